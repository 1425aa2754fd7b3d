//! One connection to Redis, known to be able to run the script.

use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, ErrorKind, Script, ServerErrorKind, cmd};
use smallvec::smallvec;
use tokio::time::timeout;

use super::script::{self, Decoder, Order, Orders, Reply};
use super::{Failure, Settings};
use crate::algorithm::{Check, Counter, Digest, MAX_UNITS, OnFailure, Quota, Rate};

/// No request waits for a connection to open, so the handshake may take a few round trips.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&script::SOURCE));

#[derive(Clone)]
pub struct Connection(MultiplexedConnection);

impl Connection {
    pub async fn open(settings: &Settings) -> Result<Self, Failure> {
        let tcp = TcpSettings::default().set_nodelay(true);
        let client = redis::Client::open(settings.server.clone().set_tcp_settings(tcp))?;
        // The deadlines are ours, since they have to cover waiting in line too.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connect = client.get_multiplexed_async_connection_with_config(&config);
        let patience = (settings.timeout * 4).max(MIN_CONNECT_TIMEOUT);
        let mut connection = Self(timeout(patience, connect).await??);

        // A Redis that is full, read-only or slow answers PING, so only a real charge is proof.
        let probe = probe(&settings.prefix);
        timeout(patience, connection.charge(probe.as_ref().as_slice())).await??;
        timeout(settings.timeout, connection.ping()).await??;
        Ok(connection)
    }

    pub async fn charge(&mut self, requests: &[&Orders]) -> Result<Vec<Reply>, Failure> {
        let call = |command: &str, script: &str| {
            let mut command = cmd(command);
            command.arg(script);
            script::encode(command, requests)
        };
        let packed: Vec<u8> =
            match call("EVALSHA", SCRIPT.get_hash()).query_async(&mut self.0).await {
                // The script did not run, so this is the one case in which sending again is safe.
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    call("EVAL", &script::SOURCE).query_async(&mut self.0).await?
                }
                answer => answer?,
            };
        let mut decoder = Decoder::new(&packed).ok_or(Failure::Garbled)?;
        requests.iter().map(|orders| decoder.next(orders).ok_or(Failure::Garbled)).collect()
    }

    pub async fn ping(&mut self) -> Result<(), Failure> {
        Ok(cmd("PING").exec_async(&mut self.0).await?)
    }
}

/// A charge that always fits, on a key that no limit can name and that is gone in a moment.
fn probe(prefix: &str) -> Option<Orders> {
    let check = Check {
        counter: &Counter::new("#probe"),
        caller: Digest([0; 12]),
        quota: Quota::new(Rate::new(1000, Duration::from_secs(1))?, MAX_UNITS)?,
        cost: 1,
        on_failure: OnFailure::Open,
    };
    Some(smallvec![Order::new(prefix, &check)])
}
