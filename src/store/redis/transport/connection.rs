//! One connection to Redis, and the commands that are sent over it.

use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::{join_all, poll_immediate, try_join_all};
use redis::{
    Cmd, ConnectionAddr, ErrorKind, FromRedisValue, InfoDict, RedisResult, Script, ServerErrorKind,
    cmd,
};

use super::connect::{Socket, connect, find_wrong_scheme};
use super::timeout::timeout;
use crate::algorithm::Timestamp;
use crate::store::redis::Marker;
use crate::store::redis::error::Misconfigured;
use crate::store::redis::script::{self, ScriptOps};
use crate::store::redis::{ConnectionError, Reply, Settings};

/// Spread over the hash slots, this many keys all but surely reach every shard that matters.
const SHARD_PROBES: u8 = 32;
/// No request waits long for a connection to open, so the handshake may take a few round trips.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

const ACL_CHECK: &str = include_str!("../../../../lua/acl_check.lua");
const MARKER: &str = include_str!("../../../../lua/marker.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&script::SOURCE));

#[derive(Clone)]
pub struct Connection {
    socket: Socket,
    /// The server takes only one hash slot in a call, though it is not configured as a Cluster.
    pub is_sharded: bool,
}

impl Connection {
    pub async fn dial(
        settings: &Settings,
        address: &ConnectionAddr,
    ) -> Result<Self, ConnectionError> {
        let socket = timeout(setup_timeout(settings), connect(settings, address)).await??;
        Ok(Self { socket, is_sharded: false })
    }

    /// Also finds out whether the server is sharded. It holds the keys that have this `tag`.
    pub async fn try_script(
        &mut self,
        settings: &Settings,
        tag: &str,
    ) -> Result<(), ConnectionError> {
        timeout(setup_timeout(settings), self.probe(settings, tag)).await?
    }

    async fn probe(&mut self, settings: &Settings, tag: &str) -> Result<(), ConnectionError> {
        let probe = |tag: &str| script::probe(&settings.prefix, tag);
        if settings.is_cluster() {
            return unless_redirected(settings, self.run_script(0, &[probe(tag)], false).await)
                .map(drop);
        }

        let probes: Vec<_> = (0..SHARD_PROBES).map(|nth| probe(&nth.to_string())).collect();
        match self.run_script(0, &probes[..2], false).await {
            Err(error) if error.code().as_deref() == Some("CROSSSLOT") => {}
            result => return result.map(drop),
        }
        // A service that shards behind one address takes them all. A node of a Cluster does not.
        self.is_sharded = true;
        let run = |probe| {
            let mut connection = self.clone();
            async move { connection.run_script(0, probe, false).await }
        };
        try_join_all(probes.chunks(1).map(run)).await.map(drop)
    }

    /// `None` if a Cluster has moved the keys with this `tag` to another server.
    pub async fn write_marker(
        mut self,
        settings: &Settings,
        tag: &str,
    ) -> Result<Option<Marker>, ConnectionError> {
        let mut command = cmd("EVAL");
        command.arg(MARKER).arg(1).arg(&*script::key(&settings.prefix, tag, "#marker", ""));
        let created = self.query(&command, false).await.map_err(ConnectionError::from);
        let hash_slot = script::hash_slot_of_tag(tag.as_bytes());
        let marker = |created| Marker { hash_slot, created: Timestamp::from_micros(created) };
        Ok(unless_redirected(settings, created)?.map(marker))
    }

    /// Fails if the server would refuse any of the commands that are needed sooner or later.
    pub async fn check_acl(
        &mut self,
        settings: &Settings,
        tag: &str,
    ) -> Result<(), ConnectionError> {
        let mut command = cmd("EVAL");
        command.arg(ACL_CHECK).arg(1).arg(&*script::key(&settings.prefix, tag, "#rights", ""));
        unless_redirected(settings, self.run::<()>(settings, &command).await)?;
        self.run::<()>(settings, &cmd("PING")).await?;
        if !settings.is_cluster() {
            return Ok(());
        }
        match self.run(settings, &cmd("ASKING")).await {
            // A service that does not have the command never answers with ASK.
            Err(error) if error.code().as_deref() == Some("ERR") => Ok(()),
            result => result,
        }
    }

    /// Whether one of the addresses in the config has TLS and should not, or the reverse.
    pub async fn check_schemes(settings: &Settings) -> Result<(), Misconfigured> {
        let check = |seed| timeout(setup_timeout(settings), find_wrong_scheme(seed));
        let checked = join_all(settings.servers.seeds().iter().map(check)).await;
        checked.into_iter().flatten().flatten().next().map_or(Ok(()), Err)
    }

    /// How the server makes room once it is full, if it does and will say.
    pub async fn eviction_policy(&mut self, settings: &Settings) -> Option<String> {
        let info: InfoDict = self.run(settings, cmd("INFO").arg("memory")).await.ok()?;
        let is_bounded = info.get::<u64>("maxmemory")? > 0;
        info.get("maxmemory_policy").filter(|policy| is_bounded && policy != "noeviction")
    }

    /// Runs a command that no request waits for.
    pub async fn run<T: FromRedisValue>(
        &mut self,
        settings: &Settings,
        command: &Cmd,
    ) -> Result<T, ConnectionError> {
        Ok(timeout(setup_timeout(settings), self.query(command, false)).await??)
    }

    pub async fn run_script(
        &mut self,
        holder: u64,
        requests: &[ScriptOps],
        asking: bool,
    ) -> Result<Vec<Reply>, ConnectionError> {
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
        script::decode(&packed, requests).ok_or(ConnectionError::Garbled)
    }

    /// With `asking`, the command follows a Cluster's ASK.
    pub async fn query<T: FromRedisValue>(
        &mut self,
        command: &Cmd,
        asking: bool,
    ) -> RedisResult<T> {
        if !asking {
            return command.query_async(&mut self.socket.commands).await;
        }

        let mut both = redis::pipe();
        both.cmd("ASKING").add_command(command.clone());
        let answer =
            self.socket.commands.send_packed_commands(&both, 0, 2).await?.pop().unwrap_or_default();
        Ok(T::from_redis_value(answer.extract_error()?)?)
    }
}

/// Tells a query that was never sent from one that was cut off, for which the redis crate has one
/// error. Sending takes a turn of its task, so only the first kind fails on the spot.
async fn unless_closed<T>(
    query: impl Future<Output = RedisResult<T>>,
) -> Result<RedisResult<T>, ConnectionError> {
    let mut query = pin!(query);
    match poll_immediate(&mut query).await {
        Some(Err(error)) if error.is_io_error() => Err(ConnectionError::Closed),
        Some(answer) => Ok(answer),
        None => Ok(query.await),
    }
}

pub fn setup_timeout(settings: &Settings) -> Duration {
    (settings.timeout * 4).max(MIN_CONNECT_TIMEOUT)
}

/// A Cluster node that sends us elsewhere is in good health.
fn unless_redirected<T>(
    settings: &Settings,
    result: Result<T, ConnectionError>,
) -> Result<Option<T>, ConnectionError> {
    match result {
        Err(error) if settings.is_cluster() && error.redirect().is_some() => Ok(None),
        result => result.map(Some),
    }
}
