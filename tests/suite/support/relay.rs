//! A TCP relay that stands for the network between Tidegate and Redis.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{PATIENCE, Upstream};

#[derive(Clone, Copy)]
pub enum Fault {
    /// Each answer is held for this long.
    Delay(Duration),
    /// Nothing passes in either direction, and nothing is closed.
    Freeze,
    /// A call that names this limit runs, and its connection is closed in place of the answer.
    Cut(&'static str),
}

struct State {
    target: SocketAddr,
    fault: Option<Fault>,
}

pub struct Relay {
    listener: Upstream,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        let state = Arc::new(Mutex::new(State { target, fault: None }));
        let shared = state.clone();
        let listener = Upstream::scripted(move |wire, _| {
            let target = shared.lock().target;
            if let Ok(server) = TcpStream::connect(target) {
                server.set_nodelay(true).unwrap();
                join(wire.0.get_ref(), &server, || shared.lock().fault);
            }
        });
        Self { listener, state }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.listener.address)
    }

    pub fn set(&self, fault: Option<Fault>) {
        self.state.lock().fault = fault;
    }

    /// Like a change in DNS, this leaves the open connections where they are.
    pub fn point_at(&self, target: SocketAddr) {
        self.state.lock().target = target;
    }
}

fn join(client: &TcpStream, server: &TcpStream, fault: impl Fn() -> Option<Fault> + Sync) {
    let doomed = AtomicBool::new(false);
    let hold = |answering| {
        let since = Instant::now();
        let held = || match fault() {
            Some(Fault::Freeze) => since.elapsed() < PATIENCE,
            Some(Fault::Delay(delay)) => answering && since.elapsed() < delay,
            _ => false,
        };
        while held() {
            thread::sleep(Duration::from_millis(5));
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            copy(client, server, |call| {
                hold(false);
                if let Some(Fault::Cut(limit)) = fault() {
                    doomed.fetch_or(String::from_utf8_lossy(call).contains(limit), SeqCst);
                }
                true
            });
        });
        copy(server, client, |_| {
            hold(true);
            !doomed.load(SeqCst)
        });
    });
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        if !passes(&buffer[..size]) || to.write_all(&buffer[..size]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
