//! What the benchmark needs of the machine: two cores and a few packages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Programs and files, each with the Debian package that provides it.
const TOOLS: &[(&str, &str)] = &[
    ("kill", "procps"),
    ("nginx", "nginx-light"),
    ("redis-server", "redis-server"),
    ("taskset", "util-linux"),
    ("wrk", "wrk"),
    ("/usr/lib/nginx/modules/ngx_http_lua_module.so", "libnginx-mod-http-lua"),
    ("/usr/share/lua/5.1/nginx/redis.lua", "lua-nginx-redis"),
];

pub fn require_tools() -> Result<()> {
    let (missing, packages): (Vec<_>, Vec<_>) =
        TOOLS.iter().copied().filter(|(tool, _)| find(Path::new(tool)).is_none()).unzip();
    ensure!(
        missing.is_empty(),
        "cannot find {}. On Debian: apt-get install {}",
        missing.join(", "),
        packages.join(" ")
    );
    Ok(())
}

/// Looks in `PATH` and in `/usr/sbin`, where Debian keeps nginx. An absolute path finds itself.
fn find(tool: &Path) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(tool))
        .find(|path| path.is_file())
}

#[derive(Clone, Copy)]
pub struct Core(u32);

impl Core {
    /// A command pinned to this core. `taskset` becomes the program, so the pid is the program's.
    pub fn command(self, program: impl AsRef<Path>) -> Result<Command> {
        let program = program.as_ref();
        let path = find(program).with_context(|| format!("cannot find {}", program.display()))?;
        let mut command = Command::new("taskset");
        command.arg("--cpu-list").arg(self.0.to_string()).arg(path);
        Ok(command)
    }
}

#[derive(Clone, Copy)]
pub struct Cores {
    pub proxy: Core,
    /// For wrk, the upstream and Redis.
    pub others: Core,
}

impl Cores {
    /// The first and last that this process may use: the least likely to be two threads of one.
    pub fn pick() -> Result<Self> {
        let status =
            fs::read_to_string("/proc/self/status").context("the benchmark needs Linux")?;
        let allowed = status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
            .context("/proc/self/status does not list the cores")?;
        let mut cores = allowed.trim().split([',', '-']).filter_map(|n| n.parse().ok()).map(Core);
        let (others, proxy) =
            cores.next().zip(cores.next_back()).context("the benchmark needs two cores")?;
        Ok(Self { proxy, others })
    }
}
