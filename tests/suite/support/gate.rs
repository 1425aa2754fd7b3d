//! The real `tidegate` binary.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use rusqlite::Connection;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Call, Process, Wire, eventually};

pub fn tidegate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command.env_remove("TIDEGATE_CONFIG").env_remove("RUST_LOG");
    command
}

/// The binary, after a line of shell such as `ulimit -n 64`.
pub fn tidegate_after(shell: &str) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{shell} && exec \"$0\" \"$@\""));
    command
        .arg(env!("CARGO_BIN_EXE_tidegate"))
        .env_remove("TIDEGATE_CONFIG")
        .env_remove("RUST_LOG");
    command
}

pub struct Gate {
    pub process: Process,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub folder: TempDir,
    preamble: String,
}

impl Gate {
    /// `config` is everything but the ports and the upstreams, which are separated by spaces.
    pub fn start(upstreams: &str, config: &str) -> Self {
        Self::launch(tidegate(), upstreams, config)
    }

    pub fn launch(command: Command, upstreams: &str, config: &str) -> Self {
        let mut preamble = String::from("listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\n");
        if !upstreams.is_empty() {
            preamble += &format!("upstream = {:?}\n", upstreams.split(' ').collect::<Vec<_>>());
        }
        Self::with_preamble(command, preamble, config)
    }

    /// The `preamble` has the ports, and stays through a rewrite of the config.
    pub fn with_preamble(mut command: Command, preamble: String, config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("tidegate.toml"), [&preamble, config].concat()).unwrap();
        let process = Self::spawn(&mut command, &folder);
        let address = Self::announced(&process, "listening");
        let admin = Self::announced(&process, "serving metrics");
        Self { process, address, admin, folder, preamble }
    }

    pub fn spawn(command: &mut Command, folder: &TempDir) -> Process {
        Process::spawn(command.arg("run").current_dir(folder).env("XDG_STATE_HOME", folder.path()))
    }

    /// Kills it unless it has stopped, and starts it again in the same folder.
    pub fn restart(&mut self) {
        self.restart_with(&mut tidegate());
    }

    pub fn restart_with(&mut self, command: &mut Command) {
        self.process.kill();
        self.process = Self::spawn(command, &self.folder);
        self.address = Self::announced(&self.process, "listening");
        self.admin = Self::announced(&self.process, "serving metrics");
    }

    /// As a service manager would.
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success());
    }

    /// The folder of its own in the default `state_dir`.
    pub fn state_folder(&self) -> PathBuf {
        let mut entries = fs::read_dir(self.folder.path().join("tidegate")).unwrap().flatten();
        entries.find(|entry| entry.path().is_dir()).unwrap().path()
    }

    /// Waits until the saved state has `text` in it.
    pub fn wait_until_saved(&self, text: &str) {
        eventually(&format!("{text} is saved"), || {
            let database = Connection::open(self.state_folder().join("state.db")).unwrap();
            let query = "SELECT count(*) FROM items WHERE instr(name || '=' || value, ?)";
            database.query_row(query, [text], |row| row.get::<_, bool>(0)).unwrap()
        });
    }

    /// Waits until `status` exits with 3 and has `words` in it or, for `None`, exits with 0.
    #[track_caller]
    pub fn wait_for_problem(&self, words: Option<&str>) {
        eventually(&format!("status says {words:?}"), || {
            let (code, printed) = self.command("status");
            words.map_or(code == 0, |words| code == 3 && printed.contains(words))
        });
    }

    /// Replaces the config file, as an editor would.
    pub fn rewrite(&self, config: &str) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, [&self.preamble, config].concat()).unwrap();
        fs::rename(draft, self.folder.path().join("tidegate.toml")).unwrap();
    }

    pub fn reload(&self, config: &str) {
        self.rewrite(config);
        // The first reload to end may have read the file before it was rewritten.
        for _ in 0..2 {
            let reloads = self.metric("config_reloads_total");
            self.process.signal(Signal::HUP);
            eventually("the config is reloaded", || self.metric("config_reloads_total") > reloads);
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn tls_url(&self) -> String {
        format!("https://{}", Self::announced(&self.process, "listening for HTTPS"))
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
