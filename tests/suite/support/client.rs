//! An HTTP/1 client that sends exactly the bytes it is given.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::SockRef;

use super::{Message, PATIENCE};

/// Either end of a connection.
pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_send(bytes).unwrap();
        self
    }

    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    #[track_caller]
    pub fn head(&mut self) -> Message {
        Message::read_head(&mut self.0).unwrap()
    }

    #[track_caller]
    pub fn receive(&mut self) -> Message {
        self.try_receive().unwrap()
    }

    pub fn try_receive(&mut self) -> io::Result<Message> {
        Message::read_head(&mut self.0)?.read_body(&mut self.0)
    }

    #[track_caller]
    pub fn chunk(&mut self) -> String {
        String::from_utf8(Message::read_chunk(&mut self.0).unwrap().unwrap()).unwrap()
    }

    /// Leaves with a reset, as a client that crashed does.
    pub fn reset(self) {
        SockRef::from(self.0.get_ref()).set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// Waits for the other end to close, and returns what it sent before that.
    #[track_caller]
    pub fn until_closed(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        match self.0.read_to_end(&mut rest) {
            Err(error) if error.kind() != ErrorKind::ConnectionReset => {
                panic!("still open: {error}")
            }
            _ => rest,
        }
    }
}

/// A request that can be sent any number of times.
#[derive(Clone)]
pub struct Call {
    address: SocketAddr,
    head: String,
    host: String,
    body: String,
}

impl Call {
    pub fn new(address: SocketAddr, method: &str, target: &str) -> Self {
        let head = format!("{method} {target} HTTP/1.1\r\n");
        Self { address, head, host: "api.test".into(), body: String::new() }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head.extend([name, ": ", value, "\r\n"]);
        self
    }

    pub fn host(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    /// As a trusted proxy would name the client.
    pub fn from(self, address: &str) -> Self {
        self.header("X-Forwarded-For", address)
    }

    pub fn key(self, key: &str) -> Self {
        self.header("X-Api-Key", key)
    }

    pub fn body(self, body: &str) -> Self {
        Self { body: body.into(), ..self.header("Content-Length", &body.len().to_string()) }
    }

    pub fn bytes(&self) -> String {
        format!("{}Host: {}\r\n\r\n{}", self.head, self.host, self.body)
    }

    /// Sends the request, and leaves the response to be read.
    pub fn begin(&self) -> Wire {
        let mut wire = Wire::connect(self.address);
        wire.send(self.bytes());
        wire
    }

    #[track_caller]
    pub fn send(&self) -> Message {
        let mut wire = self.begin();
        if self.head.starts_with("HEAD ") { wire.head() } else { wire.receive() }
    }

    #[track_caller]
    pub fn status(&self) -> u16 {
        self.send().status()
    }

    #[track_caller]
    pub fn remaining(&self) -> u64 {
        self.send().number("x-ratelimit-remaining")
    }

    /// Starts a response that goes on for as long as the result is kept.
    #[track_caller]
    pub fn hold(&self) -> Wire {
        let mut wire = self.begin();
        assert_eq!(wire.head().status(), 200);
        wire
    }

    /// How many of `tries` pass, sent one after another. The rest must be refused with 429.
    #[track_caller]
    pub fn admitted(&self, tries: usize) -> usize {
        let mut wire = Wire::connect(self.address);
        let statuses: Vec<_> =
            (0..tries).map(|_| wire.send(self.bytes()).receive().status()).collect();
        assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
        statuses.iter().filter(|&&status| status == 200).count()
    }
}
