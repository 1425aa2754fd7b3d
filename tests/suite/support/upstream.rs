//! An upstream that does what a test tells it to.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;

use super::{Message, Wire};

pub struct Upstream {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Message>>>,
    connections: Arc<AtomicUsize>,
    stopped: Arc<AtomicBool>,
}

impl Upstream {
    pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

    /// Runs `script` for each connection, with the connection's number.
    pub fn scripted(script: impl Fn(Wire, usize) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let upstream = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
            connections: Arc::default(),
            stopped: Arc::default(),
        };
        let (script, count, stopped) =
            (Arc::new(script), upstream.connections.clone(), upstream.stopped.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !stopped.load(SeqCst)) {
                let (script, number) = (script.clone(), count.fetch_add(1, SeqCst));
                thread::spawn(move || script(Wire::new(stream), number));
            }
        });
        upstream
    }

    /// Keeps each request, and sends what `answer` makes of it.
    pub fn answering(answer: impl Fn(&Message) -> String + Send + Sync + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<Message>>>::default();
        let kept = requests.clone();
        let mut upstream = Self::scripted(move |mut wire, _| {
            while let Ok(request) = wire.try_receive() {
                let response = answer(&request);
                kept.lock().push(request);
                let _ = wire.try_send(response);
            }
        });
        upstream.requests = requests;
        upstream
    }

    /// Answers with the request's body. `X-Status` picks the status, and each `X-Reply` adds a
    /// header.
    pub fn echo() -> Self {
        Self::answering(|request| {
            let status = request.header("x-status").unwrap_or("200");
            let asked = request.headers.iter().filter(|(name, _)| name == "x-reply");
            let headers: String = asked.flat_map(|(_, header)| [header, "\r\n"]).collect();
            let (length, body) = (request.body.len(), request.text());
            format!("HTTP/1.1 {status} Echo\r\n{headers}Content-Length: {length}\r\n\r\n{body}")
        })
    }

    /// Keeps requests in flight: a path with `/stream` in it gets a body that never ends, `/hang`
    /// gets nothing, and `/break` is cut off in mid-body.
    pub fn holding() -> Self {
        const BEGUN: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n";
        Self::scripted(|mut wire, _| {
            while let Ok(request) = wire.try_receive() {
                let has = |word| request.first_line.contains(word);
                if !has("/hang") {
                    let _ = wire.try_send(if has("/stream") || has("/break") {
                        BEGUN
                    } else {
                        Self::OK
                    });
                }
                if has("/break") {
                    return;
                }
            }
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn requests(&self) -> Vec<Message> {
        self.requests.lock().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Message {
        self.requests.lock().last().expect("no request reached the upstream").clone()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}
