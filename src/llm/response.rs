//! Reads a model's response as it passes: JSON, lines of JSON, or server-sent events.

use bytes::{Bytes, BytesMut};

use super::Tokens;
use super::json_scanner::JsonScanner;

const DATA: &[u8] = b"data:";
/// No event with only usage in it is this long, so a longer one is passed on unfinished.
const MAX_HELD: usize = 16 * 1024;

#[derive(Default)]
pub struct ResponseReader {
    scanner: JsonScanner,
    framing: Framing,
    /// The client did not ask for the event with the usage.
    pub hides_usage: bool,
    /// The start of an event that may have to be hidden.
    held: BytesMut,
    /// Some of the current event has been passed on.
    is_passing: bool,
    hid_last_event: bool,
}

/// The first byte tells JSON from events, since not every server declares the right type.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Framing {
    #[default]
    Unknown,
    Json,
    Events(Line),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    /// So many bytes of `data:` have been seen.
    Start(usize),
    Data,
    Other,
    /// A line has ended with CR, so an LF belongs to it. That line may have ended an event.
    AfterCr {
        ended_event: bool,
    },
}

impl ResponseReader {
    pub fn new(hides_usage: bool) -> Self {
        Self { hides_usage, ..Self::default() }
    }

    /// Returns what to pass on now.
    pub fn read(&mut self, chunk: Bytes) -> Bytes {
        let mut complete = 0;
        if self.framing == Framing::Unknown {
            complete = chunk.len() - chunk.trim_ascii_start().len();
            self.framing = match chunk[complete..] {
                [] => return chunk,
                [b'{' | b'[', ..] => Framing::Json,
                _ => Framing::Events(Line::Start(0)),
            };
        }
        let Framing::Events(mut line) = self.framing else {
            self.scanner.scan(&chunk);
            return chunk;
        };

        // What is in `passed`, and then `chunk[from..complete]`, is to be passed on.
        let (mut passed, mut from) = (BytesMut::new(), 0);
        while let Some((length, is_hidden)) = self.read_event(&mut line, &chunk[complete..]) {
            let held = std::mem::take(&mut self.held);
            if is_hidden {
                passed.extend_from_slice(&chunk[from..complete]);
                from = complete + length;
            } else if !held.is_empty() {
                passed = held;
            }
            complete += length;
        }
        self.framing = Framing::Events(line);

        let unfinished = &chunk[complete..];
        self.is_passing |= self.held.len() + unfinished.len() > MAX_HELD;
        if self.hides_usage && !self.is_passing {
            self.held.extend_from_slice(unfinished);
        } else {
            passed.extend_from_slice(&self.finish());
            complete = chunk.len();
        }
        if passed.is_empty() {
            return chunk.slice(from..complete);
        }
        passed.extend_from_slice(&chunk[from..complete]);
        passed.freeze()
    }

    /// For the end of the response: what is still held of an unfinished event.
    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.held).freeze()
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn has_usage(&self) -> bool {
        self.scanner.has_usage()
    }

    /// Whether [`Self::tokens`] has nothing estimated in its output.
    pub fn has_final_usage(&self) -> bool {
        self.has_usage() && self.scanner.unstated_output() == 0
    }

    /// What the response has stated so far, and estimates for the rest.
    pub fn tokens(&self, estimated_input: u64) -> Tokens {
        self.scanner.tokens(estimated_input)
    }

    /// If an event ends in `bytes`, gives how many of them it takes, and whether to hide it.
    fn read_event(&mut self, line: &mut Line, bytes: &[u8]) -> Option<(usize, bool)> {
        let mut at = 0;
        loop {
            let byte = *bytes.get(at)?;
            match (*line, byte) {
                (Line::AfterCr { ended_event }, _) => {
                    *line = Line::Start(0);
                    at += usize::from(byte == b'\n');
                    if ended_event && byte == b'\n' {
                        return Some((at, self.hid_last_event));
                    }
                }
                (_, b'\r' | b'\n') => {
                    let ended_event = *line == Line::Start(0);
                    *line =
                        if byte == b'\r' { Line::AfterCr { ended_event } } else { Line::Start(0) };
                    at += 1;
                    if ended_event {
                        let is_only_usage = self.scanner.end_event();
                        let was_passing = std::mem::take(&mut self.is_passing);
                        self.hid_last_event = is_only_usage && self.hides_usage && !was_passing;
                        return Some((at, self.hid_last_event));
                    }
                }
                (Line::Start(seen), _) if DATA.get(seen) == Some(&byte) => {
                    *line = if seen + 1 == DATA.len() { Line::Data } else { Line::Start(seen + 1) };
                    at += 1;
                }
                (Line::Start(_), _) => *line = Line::Other,
                (Line::Data | Line::Other, _) => {
                    let rest = &bytes[at..];
                    let length = memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len());
                    if *line == Line::Data {
                        self.scanner.scan(&rest[..length]);
                    }
                    at += length;
                }
            }
        }
    }
}
