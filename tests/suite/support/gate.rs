//! The real `tidegate` binary.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;

use super::{Call, Process, Wire, eventually};

pub fn tidegate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command.env_remove("TIDEGATE_CONFIG").env_remove("RUST_LOG");
    command
}

pub struct Gate {
    pub process: Process,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    _folder: TempDir,
}

impl Gate {
    /// `config` is everything but the upstream and the ports.
    pub fn start(upstream: &str, config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let ports = "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'";
        let config = format!("upstream = '{upstream}'\n{ports}\n{config}");
        fs::write(folder.path().join("tidegate.toml"), config).unwrap();
        let process = Process::spawn(tidegate().arg("run").current_dir(&folder));
        let address = Self::announced(&process, "listening");
        let admin = Self::announced(&process, "serving metrics");
        Self { process, address, admin, _folder: folder }
    }

    /// The address in the log line that has `words`.
    pub fn announced(process: &Process, words: &str) -> SocketAddr {
        let line = process.line_with(words);
        line.split(' ').find_map(|word| word.strip_prefix("address=")).unwrap().parse().unwrap()
    }

    pub fn get(&self, target: &str) -> Call {
        self.call("GET", target)
    }

    pub fn call(&self, method: &str, target: &str) -> Call {
        Call::new(self.address, method, target)
    }

    pub fn connect(&self) -> Wire {
        Wire::connect(self.address)
    }

    pub fn metrics(&self) -> String {
        Call::new(self.admin, "GET", "/metrics").send().text()
    }

    /// The sum of the series that start with `prefix`, as in `decisions_total{limit="a"`.
    #[track_caller]
    pub fn metric(&self, prefix: &str) -> f64 {
        let (metrics, prefix) = (self.metrics(), format!("tidegate_{prefix}"));
        let series = metrics.lines().filter(|line| line.starts_with(&prefix));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {prefix} in\n{metrics}"))
    }

    #[track_caller]
    pub fn wait_for_metric(&self, prefix: &str, value: f64) {
        let name = format!("tidegate_{prefix}");
        eventually(&format!("{prefix} is {value}"), || {
            self.metrics().contains(&name) && self.metric(prefix) == value
        });
    }
}
