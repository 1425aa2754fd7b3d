//! An HTTP/1 message as it came off the wire.

use std::io::{self, BufRead, ErrorKind, Read};

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub first_line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
}

impl Message {
    pub fn read_head(wire: &mut impl BufRead) -> io::Result<Self> {
        Ok(Self { first_line: line(wire)?, headers: fields(wire)?, ..Self::default() })
    }

    /// Fails if the body is cut short.
    pub fn read_body(mut self, wire: &mut impl BufRead) -> io::Result<Self> {
        if self.header("transfer-encoding").is_some() {
            while let Some(chunk) = Self::read_chunk(wire)? {
                self.body.extend(chunk);
            }
            self.trailers = fields(wire)?;
        } else if let Some(length) = self.header("content-length") {
            self.body = exactly(wire, length.parse().unwrap())?;
        } else if self.first_line.starts_with("HTTP/")
            && !matches!(self.status(), 100..200 | 204 | 304)
        {
            wire.read_to_end(&mut self.body)?;
        }
        Ok(self)
    }

    /// `None` for the last chunk.
    pub fn read_chunk(wire: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
        match usize::from_str_radix(&line(wire)?, 16).unwrap() {
            0 => Ok(None),
            size => exactly(wire, size).and_then(|chunk| line(wire).map(|_| Some(chunk))),
        }
    }

    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    /// The value of a header, which must not be there twice.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.headers.iter().filter(|(own, _)| own == name);
        let first = values.next();
        assert!(values.next().is_none(), "{name} is repeated in {:?}", self.headers);
        first.map(|(_, value)| &**value)
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.header(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).parse().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }
}

fn line(wire: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    wire.read_until(b'\n', &mut line)?;
    let line = line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(line).into())
}

fn fields(wire: &mut impl BufRead) -> io::Result<Vec<(String, String)>> {
    let mut fields = Vec::new();
    while let Some((name, value)) = line(wire)?.split_once(':') {
        fields.push((name.to_lowercase(), value.trim().into()));
    }
    Ok(fields)
}

fn exactly(wire: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    wire.read_exact(&mut bytes).map(|()| bytes)
}
