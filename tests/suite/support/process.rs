//! Child processes that do not outlive their test, and ports for them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};

use super::eventually;

const MISSING: &str = "cannot start a program; tests/run installs what the tests need";

pub struct Process {
    child: Child,
    output: Arc<Mutex<String>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::with_input(command, Stdio::null())
    }

    pub fn with_input(command: &mut Command, input: Stdio) -> Self {
        command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.spawn().unwrap_or_else(|error| panic!("{MISSING}: {command:?}: {error}"));
        let output = Arc::<Mutex<String>>::default();
        let collect = |pipe: Box<dyn Read + Send>| {
            let output = output.clone();
            let lines = BufReader::new(pipe).lines().map_while(Result::ok);
            thread::spawn(move || lines.for_each(|line| output.lock().extend([&line, "\n"])));
        };
        collect(Box::new(child.stdout.take().unwrap()));
        collect(Box::new(child.stderr.take().unwrap()));
        Self { child, output }
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        self.output.lock().clone()
    }

    /// Waits for a line that contains `text`, and returns it.
    #[track_caller]
    pub fn line_with(&self, text: &str) -> String {
        eventually(&format!("the output has {text:?}"), || self.output.lock().contains(text));
        self.output().lines().find(|line| line.contains(text)).unwrap().into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn resident_megabytes(&self) -> u64 {
        let output =
            run(Command::new("ps").args(["-o", "rss=", "-p", &self.child.id().to_string()]), "");
        String::from_utf8(output.stdout).unwrap().trim().parse::<u64>().unwrap() / 1024
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let output = self.output();
            println!("--- output of a child\n{}", &output[..output.floor_char_boundary(6000)]);
        }
    }
}

/// Runs a program to its end.
pub fn run(command: &mut Command, input: &str) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.spawn().unwrap_or_else(|error| panic!("{MISSING}: {command:?}: {error}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

/// Runs curl. Returns what it printed, or else its complaint.
pub fn curl(arguments: &[&str]) -> Result<String, String> {
    let output = run(
        Command::new("curl").args(["-sS", "--max-time", "30", "--noproxy", "*"]).args(arguments),
        "",
    );
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// An ephemeral port for a server that cannot pick its own.
pub struct Port {
    pub address: SocketAddr,
    /// On Linux, a bound socket that never listens keeps other tests off the port while letting
    /// the server have it, even across a restart.
    _reservation: Option<Socket>,
}

impl Port {
    pub fn reserve() -> Self {
        Self::at(0).unwrap()
    }

    /// `None` if it is taken.
    pub fn at(port: u16) -> Option<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).ok()?;
        socket.set_reuse_address(true).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        Some(Self { address, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }

    pub fn wait_until_open(&self) {
        eventually("the server listens", || TcpStream::connect(self.address).is_ok());
    }
}
