//! The load: one wrk thread, posing as a load balancer with many clients behind it.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::machine::Core;
use crate::server::Server;

pub const CONNECTIONS: u32 = 64;
pub const ADDRESSES: u64 = 10_000;

pub struct Wrk<'a> {
    core: Core,
    target: &'a Server,
    script: NamedTempFile,
}

impl<'a> Wrk<'a> {
    pub fn new(core: Core, target: &'a Server) -> Result<Self> {
        let script = NamedTempFile::with_prefix("tidegate-bench-")?;
        fs::write(&script, include_str!("wrk.lua"))?;
        Ok(Self { core, target, script })
    }

    /// Fills the pools, and goes round the addresses twice so that each is sure to have its key.
    pub fn warm_up(&self) -> Result<()> {
        for seconds in [1, 2, 4, 8] {
            if self.run(seconds)?.requests() >= 2 * ADDRESSES {
                return Ok(());
            }
        }
        bail!("too slow to warm up {ADDRESSES} addresses")
    }

    pub fn run(&self, seconds: u32) -> Result<Load> {
        let output = self
            .core
            .command("wrk")?
            .args(["--threads", "1", "--connections", &CONNECTIONS.to_string()])
            .args(["--duration", &seconds.to_string(), "--script"])
            .arg(self.script.path())
            .args([format!("http://{}/", self.target.address), ADDRESSES.to_string()])
            .output()?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "wrk failed:\n{text}");
        Load::parse(&text).with_context(|| format!("wrk reported:\n{text}"))
    }
}

/// What one run of wrk saw.
pub struct Load {
    pub elapsed: Duration,
    pub p99: Duration,
    responses_by_status: BTreeMap<u16, u64>,
}

impl Load {
    pub fn requests(&self) -> u64 {
        self.responses_by_status.values().sum()
    }

    pub fn require_status(&self, expected: u16) -> Result<()> {
        let seen = &self.responses_by_status;
        ensure!(seen.keys().eq([&expected]), "expected only status {expected}, but got {seen:?}");
        Ok(())
    }

    /// Reads the `name=value` lines that `wrk.lua` adds to wrk's own report.
    fn parse(report: &str) -> Result<Self> {
        let figures: BTreeMap<_, _> = report.lines().filter_map(|l| l.split_once('=')).collect();
        let figure = |name| -> Result<u64> {
            Ok(figures.get(name).with_context(|| format!("{name} is missing"))?.parse()?)
        };
        let socket_errors = figure("socket_errors")?;
        ensure!(socket_errors == 0, "{socket_errors} socket errors");

        Ok(Self {
            elapsed: Duration::from_micros(figure("elapsed_us")?),
            p99: Duration::from_micros(figure("p99_us")?),
            responses_by_status: figures
                .iter()
                .filter_map(|(name, count)| Some((name.strip_prefix("status_")?, count)))
                .map(|(status, count)| Ok((status.parse()?, count.parse()?)))
                .collect::<Result<_>>()?,
        })
    }
}
