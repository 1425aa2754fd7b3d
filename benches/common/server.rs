//! A server process that lives no longer than its value.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::{machine, usage};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than nginx takes to give up on a stuck worker and kill it.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const LOG: &str = "output.log";

/// A config file from a template whose placeholders look like `@NAME@`.
pub fn fill(template: &str, values: &[(&str, String)]) -> String {
    values.iter().fold(template.into(), |text, (name, value)| text.replace(name, value))
}

pub struct Server {
    pub address: SocketAddr,
    child: Child,
    folder: TempDir,
}

impl Server {
    /// Runs `command` in a new folder holding `files`, and waits until `is_ready`.
    pub fn start(
        command: &mut Command,
        files: &[(&str, &str)],
        address: SocketAddr,
        is_ready: impl Fn() -> bool,
    ) -> Result<Self> {
        let folder = TempDir::with_prefix("tidegate-bench-")?;
        for (name, content) in files {
            fs::write(folder.path().join(name), content)?;
        }
        let log = File::create(folder.path().join(LOG))?;
        command.env("XDG_STATE_HOME", folder.path());
        command.current_dir(&folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        let child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let mut server = Self { address, child, folder };
        server.wait_until(is_ready).with_context(|| format!("{command:?} did not start"))?;
        Ok(server)
    }

    /// Starts a stopped server again, with the `command` that started it before.
    pub fn resume(&mut self, command: &mut Command, is_ready: impl Fn() -> bool) -> Result<()> {
        self.child = command.spawn()?;
        self.wait_until(is_ready)
    }

    pub fn stop(&mut self) {
        // Once the child has been reaped, its pid may be someone else's.
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        // nginx's workers would outlive their master, so it is asked to take them along. `Child`
        // can only send SIGKILL, which is kept for a server that ignores the request.
        let _ = self.signal("TERM");
        let asked = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) {
            if asked.elapsed() > STOP_TIMEOUT {
                let _ = self.child.kill();
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The bytes of the files in and below one of the server's folders.
    pub fn size_of(&self, folder: &str) -> Result<u64> {
        let size = |file: io::Result<fs::DirEntry>| match file? {
            file if file.path().is_dir() => self.size_of(&file.path().to_string_lossy()),
            file => Ok(file.metadata()?.len()),
        };
        fs::read_dir(self.folder.path().join(folder))?.map(size).sum()
    }

    pub fn thread_cpu_time(&self, name: &str) -> Result<Duration> {
        usage::thread_cpu_time(self.child.id(), name)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        usage::cpu_time(self.child.id())
    }

    pub fn memory(&self) -> Result<f64> {
        usage::memory(self.child.id())
    }

    pub fn descriptors(&self) -> Result<usize> {
        usage::descriptors(self.child.id())
    }

    /// Replaces a file in the server's folder in one step, so that it never reads half of it.
    pub fn replace_file(&self, name: &str, content: &str) -> Result<()> {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, content)?;
        Ok(fs::rename(draft, self.folder.path().join(name))?)
    }

    pub fn signal(&self, name: &str) -> Result<()> {
        let pid = self.child.id().to_string();
        machine::output(Command::new("kill").args(["-s", name, &pid])).map(drop)
    }

    fn wait_until(&mut self, is_ready: impl Fn() -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_ready() {
            if let Some(status) = self.child.try_wait()? {
                bail!("it ended with {status}:\n{}", self.log());
            }
            if started.elapsed() > START_TIMEOUT {
                bail!("it was not ready after {START_TIMEOUT:?}:\n{}", self.log());
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join(LOG)).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
