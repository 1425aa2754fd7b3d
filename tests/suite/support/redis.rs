//! A Redis server of the test's own.

use std::process::Command;

use redis::{Connection, FromRedisValue};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Port, Process};

pub struct Redis {
    process: Option<Process>,
    pub port: Port,
    folder: TempDir,
    options: Vec<String>,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(options: &[&str]) -> Self {
        let mut redis = Self::stopped();
        redis.options = options.iter().map(ToString::to_string).collect();
        redis.restart();
        redis
    }

    /// Has an address, at which nothing listens yet.
    pub fn stopped() -> Self {
        Self {
            process: None,
            port: Port::reserve(),
            folder: TempDir::new().unwrap(),
            options: Vec::new(),
        }
    }

    /// Comes back empty.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port"]);
        command.arg(self.port.address.port().to_string()).args(&self.options);
        self.process = Some(Process::spawn(command.current_dir(&self.folder)));
        self.port.wait_until_open();
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Stops the process with its sockets open.
    pub fn freeze(&self) {
        self.process.as_ref().unwrap().signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.process.as_ref().unwrap().signal(Signal::CONT);
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address)
    }

    /// With a timeout that a busy test machine does not reach.
    pub fn section(&self) -> String {
        self.section_with_timeout("20s")
    }

    pub fn section_with_timeout(&self, timeout: &str) -> String {
        format!("[redis]\nurl = '{}'\ntimeout = '{timeout}'\n", self.url())
    }

    pub fn connect(&self) -> Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        redis::Cmd::new().arg(words).query(&mut self.connect()).unwrap()
    }

    /// How often `command` has been run.
    pub fn calls(&self, command: &str) -> u64 {
        let stats: String = self.ask("INFO commandstats");
        let rest = stats.split_once(&format!("cmdstat_{command}:calls="));
        rest.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
    }
}
