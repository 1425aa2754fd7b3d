//! What the benchmarks need of the machine: two cores, many descriptors and a few programs.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A program or file, and where to get it.
pub type Tool = (&'static str, &'static str);

pub const BASIC_TOOLS: &[Tool] = &[
    ("kill", "Debian's procps"),
    ("nginx", "Debian's nginx-light"),
    ("redis-server", "Debian's redis-server"),
    ("taskset", "Debian's util-linux"),
];

pub fn require(tools: &[Tool]) -> Result<()> {
    let missing: Vec<_> = tools
        .iter()
        .filter(|(tool, _)| find(Path::new(tool)).is_none())
        .map(|(tool, source)| format!("{tool} (from {source})"))
        .collect();
    ensure!(missing.is_empty(), "cannot find {}", missing.join(", "));
    Ok(())
}

/// Looks in `PATH` and in `/usr/sbin`, where Debian keeps nginx. An absolute path finds itself.
fn find(tool: &Path) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(tool))
        .find(|path| path.is_file())
}

/// Runs a command to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{text}{errors}");
    Ok(text)
}

/// Where a process may run, as a list for `taskset`.
pub struct Pin(String);

impl Pin {
    /// A command that runs only here. `taskset` becomes the program, so the pid is the program's.
    pub fn command(&self, program: impl AsRef<Path>) -> Result<Command> {
        let program = program.as_ref();
        let path = find(program).with_context(|| format!("cannot find {}", program.display()))?;
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &self.0]).arg(path);
        Ok(command)
    }
}

pub struct Cores {
    pub proxy: Pin,
    /// For a proxy with two workers. On a machine with only two cores, it includes `others`.
    pub proxy_pair: Pin,
    /// For the load, the upstream and Redis.
    pub others: Pin,
}

/// Shares out the cores, keeps this process off the proxy's, and allows it every descriptor.
pub fn prepare() -> Result<Cores> {
    let allowed = allowed_cores().context("the benchmark needs Linux")?;
    // The first and the last are the least likely to be two threads of one core.
    let (first, [next_to_last, last]) =
        allowed.first().zip(allowed.last_chunk()).context("the benchmark needs two cores")?;
    let cores = Cores {
        proxy: Pin(last.to_string()),
        proxy_pair: Pin(format!("{next_to_last},{last}")),
        others: Pin(first.to_string()),
    };
    let pid = process::id().to_string();
    output(Command::new("taskset").args(["--pid", "--cpu-list", &cores.others.0, &pid]))?;

    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    Ok(cores)
}

fn allowed_cores() -> Result<Vec<u32>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let list = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
        .context("/proc/self/status does not list the cores")?;
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (from, to) = range.split_once('-').unwrap_or((range, range));
        cores.extend(from.parse::<u32>()?..=to.parse()?);
    }
    Ok(cores)
}
