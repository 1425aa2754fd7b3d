//! What every part starts from: the cores, the stand-in, and the build to measure.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::chat::{API_KEY, Chat, Client};
use crate::common::client;
use crate::common::machine::{self, Cores};
use crate::common::server::Server;
use crate::common::tidegate::{Launch, Tidegate};
use crate::stand_in;

const IN_FLIGHT: usize = 32;
const WARM_UP: Duration = Duration::from_millis(500);
/// A request is settled once its response has ended, which the client may see first.
const SETTLE: Duration = Duration::from_millis(200);

/// What Tidegate's one limit counts.
#[derive(Clone, Copy)]
pub enum Unit {
    Requests,
    Tokens,
}

pub struct Lab {
    pub cores: Cores,
    pub stand_in: Server,
    pub rounds: u32,
    spell: Duration,
    build: PathBuf,
}

impl Lab {
    pub fn open(build: &Path, rounds: u32, spell: Duration) -> Result<Self> {
        machine::require(&[("kill", "Debian's procps"), ("taskset", "Debian's util-linux")])?;
        let cores = machine::prepare()?;
        let stand_in = stand_in::start(&cores.others)?;
        Ok(Self { cores, stand_in, rounds, spell, build: build.into() })
    }

    /// The configs differ only in the unit of a limit that no part reaches.
    pub fn tidegate(&self, unit: Unit) -> Result<Tidegate> {
        let unit = match unit {
            Unit::Requests => "",
            Unit::Tokens => " tokens",
        };
        let tables = format!(
            "[identity]\napi_key_header = 'authorization'\n\
             [tenants.acme]\napi_keys = ['{API_KEY}']\n\
             [limits.roomy]\nkey = 'tenant'\nmatch = {{ method = 'POST', path = '/v1' }}\n\
             rate = '1000000000{unit}/s'\n"
        );
        let Self { cores, build, stand_in: upstream, .. } = self;
        Launch { build, pin: &cores.proxy, workers: 1, upstream, redis: None, identity: None }
            .start(&tables)
    }

    /// Warms `proxy` up, keeps it busy with `chat`, and finds its CPU time for each.
    pub fn cost(&self, proxy: &Server, chat: &Chat) -> Result<Cost> {
        let warm_up = keep_busy(proxy, chat, WARM_UP)?;
        let before = proxy.cpu_time()?;
        let measured = keep_busy(proxy, chat, self.spell)?;
        let micros = (proxy.cpu_time()? - before).as_secs_f64() * 1e6 / measured as f64;
        Ok(Cost { micros, requests: warm_up + measured })
    }

    /// The microseconds that a new Tidegate takes for each `chat`.
    pub fn micros(&self, unit: Unit, chat: &Chat) -> Result<f64> {
        let tidegate = self.tidegate(unit)?;
        let Cost { micros, requests } = self.cost(&tidegate.server, chat)?;
        if let Unit::Tokens = unit {
            require_counted(&tidegate, requests * chat.tokens())?;
        }
        Ok(micros)
    }
}

pub struct Cost {
    pub micros: f64,
    requests: u64,
}

/// An answer that was not counted is cheaper than the one that we mean to measure.
pub fn require_counted(tidegate: &Tidegate, stated: u64) -> Result<()> {
    thread::sleep(SETTLE);
    let counted = tidegate.metrics()?.sum("llm_tokens_total")?;
    ensure!(counted == stated as f64, "Tidegate counted {counted} tokens of {stated}");
    Ok(())
}

/// Returns how many requests were made. Every one is read to its end, however late that is.
fn keep_busy(proxy: &Server, chat: &Chat, spell: Duration) -> Result<u64> {
    let started = Instant::now();
    let keep_asking = async || {
        let (mut client, mut count) = (Client::open(proxy.address).await?, 0);
        while started.elapsed() < spell {
            client.complete(chat).await?;
            count += 1;
        }
        anyhow::Ok(count)
    };
    let counts =
        client::runtime()?.block_on(try_join_all((0..IN_FLIGHT).map(|_| keep_asking())))?;
    Ok(counts.into_iter().sum())
}
