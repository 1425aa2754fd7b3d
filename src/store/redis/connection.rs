//! One connection to Redis, known to be able to run the script.

use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ErrorKind, FromRedisValue, RedisResult, Script,
    ServerErrorKind, cmd,
};
use tokio::time::timeout;

use super::script::{self, Operation, Order, Orders, Reply};
use super::topology::Node;
use super::{Failure, Login, Settings};
use crate::algorithm::{Check, Quota, Rate};

/// No request waits long for a connection to open, so the handshake may take a few round trips.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&script::SOURCE));

#[derive(Clone)]
pub struct Connection(MultiplexedConnection);

impl Connection {
    pub async fn open(settings: &Settings, node: &Node) -> Result<Self, Failure> {
        let mut connection = Self::dial(settings, &node.address, &settings.login).await?;
        // A Redis that is full or read-only answers PING, so only a real charge is proof.
        let probe = probe(&settings.prefix, node);
        match timeout(patience(settings), connection.charge(0, probe.as_ref().as_slice(), false))
            .await?
        {
            Err(failure) if !(settings.is_cluster() && failure.redirect().is_some()) => {
                return Err(failure);
            }
            _ => timeout(settings.timeout, connection.ping()).await??,
        }
        Ok(connection)
    }

    /// Runs one command on a connection of its own.
    pub async fn ask_once<T: FromRedisValue>(
        settings: &Settings,
        address: &ConnectionAddr,
        login: &Login,
        command: &Cmd,
    ) -> Result<T, Failure> {
        let mut connection = Self::dial(settings, address, login).await?;
        Ok(timeout(patience(settings), connection.query(command, false)).await??)
    }

    async fn dial(
        settings: &Settings,
        address: &ConnectionAddr,
        login: &Login,
    ) -> Result<Self, Failure> {
        let client = settings.client(address, login)?;
        // The deadlines are ours, since they have to cover waiting in line too.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(Self(
            timeout(
                patience(settings),
                client.get_multiplexed_async_connection_with_config(&config),
            )
            .await??,
        ))
    }

    pub async fn charge(
        &mut self,
        holder: u64,
        requests: &[&Orders],
        asking: bool,
    ) -> Result<Vec<Reply>, Failure> {
        let call = |name: &str, script: &str| {
            let mut command = cmd(name);
            command.arg(script);
            script::encode(command, holder, requests)
        };
        let packed: Vec<u8> = match self.query(&call("EVALSHA", SCRIPT.get_hash()), asking).await {
            // The script did not run, so sending it again is safe.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.query(&call("EVAL", &script::SOURCE), asking).await?
            }
            answer => answer?,
        };
        script::decode(&packed, requests).ok_or(Failure::Garbled)
    }

    /// With `asking`, the command follows a Cluster's ASK.
    pub async fn query<T: FromRedisValue>(
        &mut self,
        command: &Cmd,
        asking: bool,
    ) -> RedisResult<T> {
        if !asking {
            return command.query_async(&mut self.0).await;
        }
        let mut both = redis::pipe();
        both.cmd("ASKING").add_command(command.clone());
        let answer = self.0.send_packed_commands(&both, 0, 2).await?.pop().unwrap_or_default();
        Ok(T::from_redis_value(answer.extract_error()?)?)
    }

    pub async fn ping(&mut self) -> Result<(), Failure> {
        Ok(self.query(&cmd("PING"), false).await?)
    }
}

fn patience(settings: &Settings) -> Duration {
    (settings.timeout * 4).max(MIN_CONNECT_TIMEOUT)
}

/// Always a write, on a key that no limit can name and that soon expires.
fn probe(prefix: &str, node: &Node) -> Option<Orders> {
    let quota = Quota::token_bucket(Rate::new(1, Duration::from_millis(100))?, 1)?;
    Some(
        [Order::new(prefix, &Check::new("#probe", node.probe, quota), Operation::Absorb(1))].into(),
    )
}
