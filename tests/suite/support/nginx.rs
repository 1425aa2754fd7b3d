//! An nginx of the test's own.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::{Port, Process};

pub struct Nginx {
    _process: Process,
    pub port: Port,
    pub folder: TempDir,
}

impl Nginx {
    /// `http` and `server` are the directives for those blocks.
    pub fn start(http: &str, server: &str) -> Self {
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let scratch = scratch.map(|kind| format!("{kind}_temp_path scratch;")).concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr;
             events {{ worker_connections 2048; }}
             http {{ {scratch} access_log access.log; {http}
                     server {{ listen {} backlog=2048; root .; {server} }} }}",
            port.address
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("nginx");
        let process = Process::spawn(command.args(["-c", "nginx.conf", "-p"]).arg(folder.path()));
        port.wait_until_open();
        Self { _process: process, port, folder }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address)
    }

    pub fn requests_served(&self) -> usize {
        fs::read_to_string(self.folder.path().join("access.log")).unwrap().lines().count()
    }
}
