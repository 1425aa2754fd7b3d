//! Takes a response's body out of the bytes that have arrived so far.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use http::HeaderMap;
use http_body::Frame;

use super::fields::{MAX_FIELDS, Malformed, Section, field};
use crate::proxy::MAX_HEAD_BYTES;

/// The longest line that may state the size of a chunk, extensions included.
const MAX_SIZE_LINE: usize = 4 * 1024;
const BAD_CHUNK: Malformed = Malformed("a chunk is not valid");

/// What comes next in a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Framing {
    /// So many bytes, and then the end.
    Sized(u64),
    UntilClosed,
    ChunkSize,
    /// So many bytes, and then a line end.
    Chunk(u64),
    Trailers(Section),
}

pub enum Step {
    Frame(Frame<Bytes>),
    NeedMore,
    End,
}

impl Framing {
    pub const DONE: Self = Self::Sized(0);
    pub const CHUNKED: Self = Self::ChunkSize;

    pub fn step(&mut self, input: &mut BytesMut) -> Result<Step, Malformed> {
        loop {
            *self = match self {
                Self::Sized(0) => return Ok(Step::End),
                _ if input.is_empty() => return Ok(Step::NeedMore),
                Self::UntilClosed => return Ok(Step::Frame(Frame::data(input.split().freeze()))),
                Self::Chunk(0) => match input[..] {
                    [b'\r'] => return Ok(Step::NeedMore),
                    [b'\r', b'\n', ..] => {
                        input.advance(2);
                        Self::ChunkSize
                    }
                    _ => return Err(BAD_CHUNK),
                },
                Self::Sized(left) | Self::Chunk(left) => {
                    let data = input.split_to((*left).min(input.len() as u64) as usize);
                    *left -= data.len() as u64;
                    return Ok(Step::Frame(Frame::data(data.freeze())));
                }
                Self::ChunkSize => match chunk_size(input)? {
                    None => return Ok(Step::NeedMore),
                    Some(0) => Self::Trailers(Section::within(MAX_HEAD_BYTES)),
                    Some(size) => Self::Chunk(size),
                },
                Self::Trailers(section) => {
                    let Some(section) = section.take(input)? else { return Ok(Step::NeedMore) };
                    *self = Self::DONE;
                    return trailers(&section);
                }
            }
        }
    }

    /// The upstream has closed the connection.
    pub fn closed(&mut self) -> io::Result<()> {
        if *self != Self::UntilClosed {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        *self = Self::DONE;
        Ok(())
    }

    pub fn remaining(&self) -> Option<u64> {
        if let Self::Sized(left) = self { Some(*left) } else { None }
    }
}

fn chunk_size(input: &mut BytesMut) -> Result<Option<u64>, Malformed> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_SIZE_LINE)]) else {
        return if input.len() < MAX_SIZE_LINE { Ok(None) } else { Err(BAD_CHUNK) };
    };
    // httparse would read a missing size as zero, which ends the body.
    match httparse::parse_chunk_size(&input[..=end]) {
        Ok(httparse::Status::Complete((length, size))) if input[0].is_ascii_hexdigit() => {
            input.advance(length);
            Ok(Some(size))
        }
        _ => Err(BAD_CHUNK),
    }
}

fn trailers(section: &Bytes) -> Result<Step, Malformed> {
    if matches!(section[..], [b'\n'] | [b'\r', b'\n']) {
        return Ok(Step::End);
    }
    let mut room = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let httparse::Status::Complete((_, fields)) = httparse::parse_headers(section, &mut room)?
    else {
        return Err(BAD_CHUNK);
    };
    let fields: Result<HeaderMap, _> = fields.iter().map(|parsed| field(parsed, section)).collect();
    Ok(Step::Frame(Frame::trailers(fields?)))
}
