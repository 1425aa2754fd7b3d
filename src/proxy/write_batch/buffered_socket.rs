//! A socket, and the bytes that are held for it.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{SendFlags, send};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::sleep;

/// Copying more would cost what holding it saves.
pub const MAX_HELD: usize = 8 * 1024;
/// A buffer up to this size is kept for the next write. An idle connection keeps no larger one.
const MAX_IDLE_BUFFER: usize = 1024;
/// How long a peer has to make room for what a writer has left behind.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
#[cfg(target_os = "linux")]
const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
/// macOS has no such flag. Rust programs ignore SIGPIPE anyway.
#[cfg(not(target_os = "linux"))]
const SEND_FLAGS: SendFlags = SendFlags::empty();

pub struct BufferedSocket {
    pub socket: TcpStream,
    held: Mutex<WriteBuffer>,
    abandoned: Notify,
    _guard: Box<dyn Send + Sync>,
}

#[derive(Default)]
struct WriteBuffer {
    bytes: Vec<u8>,
    /// The write batcher has this socket, and will not let go of it while there are bytes.
    queued: bool,
    /// Once a write has failed, nothing may follow the gap, not even a clean end.
    failure: Option<ErrorKind>,
}

impl BufferedSocket {
    pub fn new(socket: TcpStream, guard: Box<dyn Send + Sync>) -> Self {
        Self { socket, held: Mutex::default(), abandoned: Notify::new(), _guard: guard }
    }

    /// Calls `enqueue` if the write batcher has yet to be told.
    pub fn try_hold(&self, bytes: &[u8], enqueue: impl FnOnce()) -> bool {
        let held = &mut *self.held.lock();
        if held.failure.is_some() || held.bytes.len() + bytes.len() > MAX_HELD {
            return false;
        }
        held.bytes.extend_from_slice(bytes);
        if !mem::replace(&mut held.queued, true) {
            enqueue();
        }
        true
    }

    /// Returns whether nothing is left.
    pub fn try_send(&self) -> io::Result<bool> {
        let held = &mut *self.held.lock();
        let sent = held.try_send(&self.socket);
        held.failure.map_or(Ok(sent), |kind| Err(kind.into()))
    }

    /// The same for the write batcher, which then lets go of the socket.
    pub fn try_deliver(&self) -> bool {
        let held = &mut *self.held.lock();
        held.queued = !held.try_send(&self.socket);
        !held.queued
    }

    pub async fn deliver_slowly(self: Arc<Self>) {
        let deliver =
            async { while self.socket.writable().await.is_ok() && !self.try_deliver() {} };
        let give_up = async {
            self.abandoned.notified().await;
            sleep(CLOSE_TIMEOUT).await;
        };
        tokio::select! {
            () = deliver => {}
            () = give_up => {}
        }
    }

    pub fn abandon(&self) {
        self.abandoned.notify_one();
    }
}

impl WriteBuffer {
    fn try_send(&mut self, socket: &TcpStream) -> bool {
        while !self.bytes.is_empty() {
            // tokio's own write goes through libc, whose support for `pthread_cancel` takes 30 ns.
            let send = || Ok(send(socket, &self.bytes, SEND_FLAGS)?);
            match socket.try_io(Interest::WRITABLE, send) {
                Ok(sent) if sent < self.bytes.len() => drop(self.bytes.drain(..sent)),
                Ok(_) if self.bytes.capacity() <= MAX_IDLE_BUFFER => self.bytes.clear(),
                Ok(_) => self.bytes = Vec::new(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error) => {
                    // The writer may by now be waiting for an answer.
                    let _ = SockRef::from(socket).shutdown(Shutdown::Read);
                    (self.bytes, self.failure) = (Vec::new(), Some(error.kind()));
                }
            }
        }
        true
    }
}
