//! One connection to Redis, known to be able to run the script.

use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::poll_immediate;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ErrorKind, FromRedisValue, InfoDict, RedisResult,
    Script, ServerErrorKind, cmd,
};

use super::patience::patiently;
use crate::algorithm::{Check, Digest, Quota, Rate};
use crate::store::redis::script::{self, Operation, Order, Orders, Reply};
use crate::store::redis::{Failure, Login, Settings};

/// No request waits long for a connection to open, so the handshake may take a few round trips.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

const RIGHTS: &str = include_str!("../../../../lua/rights.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&script::SOURCE));

#[derive(Clone)]
pub struct Connection(MultiplexedConnection);

impl Connection {
    /// `caller` is one whose keys `node` holds.
    pub async fn open(
        settings: &Settings,
        node: &ConnectionAddr,
        caller: Digest,
    ) -> Result<Self, Failure> {
        let mut connection = Self::dial(settings, node, &settings.login).await?;
        let probe = [probe(&settings.prefix, caller)];
        let charged =
            patiently(setup_timeout(settings), connection.charge(0, &probe, false)).await?;
        unless_redirected(settings, charged.map(drop))?;
        // A Redis that is too slow for requests stays down.
        patiently(settings.timeout, connection.ping()).await??;
        Ok(connection)
    }

    /// Fails if `node` would refuse any of the commands that are needed sooner or later.
    pub async fn check_rights(
        settings: &Settings,
        node: &ConnectionAddr,
        caller: Digest,
    ) -> Result<(), Failure> {
        let mut rights = cmd("EVAL");
        rights.arg(RIGHTS).arg(1).arg(&*script::key(&settings.prefix, caller, "#rights", ""));
        let asking = settings.is_cluster().then(|| cmd("ASKING"));
        for command in asking.into_iter().chain([rights]) {
            let ran = Self::ask_once(settings, node, &settings.login, &command).await;
            unless_redirected(settings, ran)?;
        }
        Self::open(settings, node, caller).await.map(drop)
    }

    /// How `node` makes room once it is full, if it does and will say.
    pub async fn eviction_policy(settings: &Settings, node: &ConnectionAddr) -> Option<String> {
        let info: InfoDict =
            Self::ask_once(settings, node, &settings.login, cmd("INFO").arg("memory"))
                .await
                .ok()?;
        let is_bounded = info.get::<u64>("maxmemory")? > 0;
        info.get("maxmemory_policy").filter(|policy| is_bounded && policy != "noeviction")
    }

    /// Runs one command on a connection of its own.
    pub async fn ask_once<T: FromRedisValue>(
        settings: &Settings,
        address: &ConnectionAddr,
        login: &Login,
        command: &Cmd,
    ) -> Result<T, Failure> {
        let mut connection = Self::dial(settings, address, login).await?;
        Ok(patiently(setup_timeout(settings), connection.query(command, false)).await??)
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
        let connecting = client.get_multiplexed_async_connection_with_config(&config);
        Ok(Self(patiently(setup_timeout(settings), connecting).await??))
    }

    pub async fn charge(
        &mut self,
        holder: u64,
        requests: &[Orders],
        asking: bool,
    ) -> Result<Vec<Reply>, Failure> {
        let call = |name: &str, script: &str| {
            let mut command = cmd(name);
            command.arg(script);
            script::encode(command, holder, requests)
        };
        let answer = unless_closed(self.query(&call("EVALSHA", SCRIPT.get_hash()), asking)).await?;
        let packed: Vec<u8> = match answer {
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

/// Tells a query that was never sent from one that was cut off, for which the redis crate has one
/// error. Sending takes a turn of its task, so only the first kind fails on the spot.
async fn unless_closed<T>(
    query: impl Future<Output = RedisResult<T>>,
) -> Result<RedisResult<T>, Failure> {
    let mut query = pin!(query);
    match poll_immediate(&mut query).await {
        Some(Err(error)) if error.is_io_error() => Err(Failure::Closed),
        Some(answer) => Ok(answer),
        None => Ok(query.await),
    }
}

fn setup_timeout(settings: &Settings) -> Duration {
    (settings.timeout * 4).max(MIN_CONNECT_TIMEOUT)
}

/// A Cluster node that sends us elsewhere is in good health.
fn unless_redirected(settings: &Settings, result: Result<(), Failure>) -> Result<(), Failure> {
    match result {
        Err(failure) if settings.is_cluster() && failure.redirect().is_some() => Ok(()),
        result => result,
    }
}

/// A Redis that is full or read-only answers PING, so only a write is proof of health. This one is
/// to a key that no limit can name, and that soon expires.
pub fn probe(prefix: &str, caller: Digest) -> Orders {
    let rate = Rate::new(1, Duration::from_millis(100));
    let quota = rate.and_then(|rate| Quota::token_bucket(rate, 1));
    let check = quota.map(|quota| Check::new("#probe", caller, quota));
    check.iter().map(|check| Order::new(prefix, check, Operation::Absorb(1))).collect()
}
