//! Socket activation and notifications, with the test in systemd's part.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{Call, PATIENCE, Process, Upstream, eventually, tidegate_after};

const CAPACITY: u64 = 50_000;

struct Manager {
    socket: TcpListener,
    notifications: UnixDatagram,
    folder: TempDir,
}

impl Manager {
    fn new(upstream: &Upstream) -> Self {
        let (socket, folder) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), TempDir::new().unwrap());
        let config = format!(
            "listen = '{}'\nupstream = '{}'\nadmin.listen = '127.0.0.1:0'\nstate_dir = 'state'
             limits.a = {{ rate = '1/hour', burst = {CAPACITY} }}",
            socket.local_addr().unwrap(),
            upstream.url()
        );
        fs::write(folder.path().join("tidegate.toml"), config).unwrap();
        let notifications = UnixDatagram::bind(folder.path().join("notify")).unwrap();
        notifications.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, notifications, folder }
    }

    fn start(&self) -> Process {
        let mut command =
            tidegate_after("exec 3<&0 </dev/null && export LISTEN_FDS=1 LISTEN_PID=$$");
        command
            .arg("run")
            .current_dir(&self.folder)
            .env("NOTIFY_SOCKET", self.folder.path().join("notify"));
        Process::with_input(&mut command, OwnedFd::from(self.socket.try_clone().unwrap()).into())
    }

    #[track_caller]
    fn hears(&self, start: &str) {
        let mut message = [0; 1024];
        let length = self.notifications.recv(&mut message).unwrap();
        let message = String::from_utf8_lossy(&message[..length]);
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn a_restart_under_load_refuses_no_connection_and_loses_no_count() {
    let upstream = Upstream::echo();
    let (manager, is_over) = (Manager::new(&upstream), AtomicBool::new(false));
    let call = || Call::new(manager.socket.local_addr().unwrap(), "GET", "/");
    let mut process = manager.start();
    let sent: usize = thread::scope(|scope| {
        let load = || {
            (0..)
                .take_while(|_| !is_over.load(SeqCst))
                .inspect(|_: &u32| assert_eq!(call().status(), 200))
                .count()
        };
        let clients = [(); 2].map(|()| scope.spawn(load));
        for _ in 0..2 {
            manager.hears("READY=1");
            let before = upstream.requests().len();
            eventually("it serves", || upstream.requests().len() > before + 20);
            process.signal(Signal::TERM);
            manager.hears("STOPPING=1");
            assert!(process.wait().success());
            process = manager.start();
        }
        is_over.store(true, SeqCst);
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    assert_eq!(call().remaining(), CAPACITY - sent as u64 - 1);
}

#[test]
fn systemd_is_told_whether_a_reload_worked_and_a_stray_socket_stops_the_start() {
    let manager = Manager::new(&Upstream::echo());
    let process = manager.start();
    manager.hears("READY=1");
    process.signal(Signal::HUP);
    manager.hears("RELOADING=1\nMONOTONIC_USEC=");
    manager.hears("READY=1\nSTATUS=serving");

    let path = manager.folder.path().join("tidegate.toml");
    fs::write(&path, "nonsense").unwrap();
    manager.hears("RELOADING=1");
    manager.hears("READY=1\nSTATUS=the reload failed");
    drop(process);

    fs::write(
        &path,
        "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\nupstream = 'http://127.0.0.1:1'",
    )
    .unwrap();
    manager.start().line_with("no such address");
}
