//! Finds the usage in JSON that arrives in pieces, in constant memory.
//!
//! serde_json cannot pause in the middle of a document, and one document can be megabytes of
//! numbers. This follows the structure, so nothing that a model writes can be taken for a count.
//! It does not validate: the upstream is trusted to send JSON.

use super::Tokens;
use super::stated_usage::{Count, StatedUsage};
use super::tokens::BYTES_PER_TOKEN;

/// Longer than any name that means something here.
const MAX_NAME: usize = 32;
/// The deepest place that matters is `response.usage.input_tokens_details`.
const MAX_PLACES: usize = 4;

/// An object in which some names mean something.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Document,
    /// `message` or `response`, around the usage of a stream's event.
    Envelope,
    Usage,
    InputDetails,
}

/// What a member's name says of its value.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Member {
    #[default]
    Other,
    Opens(Place),
    Count(Count),
    Choices,
    Text,
    /// The Responses API streams its text in these, and later repeats it in others.
    Delta,
    /// Ollama's text, or an envelope of the Responses API.
    Response,
}

impl Member {
    fn of(name: &[u8], place: Option<Place>) -> Self {
        match (place, name) {
            (Some(Place::Document | Place::Envelope), b"usage" | b"usageMetadata") => {
                Self::Opens(Place::Usage)
            }
            (Some(Place::Document), b"message") => Self::Opens(Place::Envelope),
            (Some(Place::Document), b"response") => Self::Response,
            (Some(Place::Document), b"choices") => Self::Choices,
            (Some(Place::Document), b"delta") => Self::Delta,
            (Some(Place::Document), b"prompt_eval_count") => Self::Count(Count::Prompt),
            (Some(Place::Document), b"eval_count") => Self::Count(Count::Output),
            (Some(Place::Usage), _) => Self::in_usage(name),
            (Some(Place::InputDetails), b"cached_tokens") => Self::Count(Count::Cached),
            (
                _,
                b"content" | b"text" | b"refusal" | b"arguments" | b"partial_json" | b"thinking"
                | b"reasoning" | b"reasoning_content",
            ) => Self::Text,
            _ => Self::Other,
        }
    }

    fn in_usage(name: &[u8]) -> Self {
        Self::Count(match name {
            b"prompt_tokens_details" | b"input_tokens_details" => {
                return Self::Opens(Place::InputDetails);
            }
            b"prompt_tokens" | b"promptTokenCount" => Count::Prompt,
            b"input_tokens" => Count::Input,
            b"cachedContentTokenCount" => Count::Cached,
            b"cache_read_input_tokens" => Count::CacheRead,
            b"cache_creation_input_tokens" => Count::CacheWrite,
            b"toolUsePromptTokenCount" => Count::ToolPrompt,
            b"completion_tokens" | b"output_tokens" | b"candidatesTokenCount" => Count::Output,
            b"thoughtsTokenCount" => Count::Thoughts,
            _ => return Self::Other,
        })
    }
}

#[derive(Default)]
pub struct JsonScanner {
    stated: StatedUsage,
    /// An estimate of the output since that was last stated.
    unstated_text: u64,
    /// The same, from [`Member::Delta`] alone.
    unstated_deltas: u64,
    document: Document,
}

/// Where the scanner is in one value at the top.
#[derive(Default)]
struct Document {
    places: [Place; MAX_PLACES],
    depth: usize,
    /// How many objects and arrays are open beyond `places`.
    other_depth: u64,
    /// Whose value comes next, or is being read.
    member: Member,
    /// What the last string means, should a colon follow it.
    last_string: Member,
    open_string: Option<OpenString>,
    number: Option<u64>,
    has_usage: bool,
    has_output: bool,
    is_in_choices: bool,
    has_choice: bool,
}

/// A string that goes on in the next piece.
#[derive(Default)]
struct OpenString {
    start: [u8; MAX_NAME],
    length: usize,
    is_escaped: bool,
}

impl JsonScanner {
    pub fn scan(&mut self, mut bytes: &[u8]) {
        if let Some(string) = self.document.open_string.take() {
            bytes = self.scan_string(string, bytes);
        }
        while let [byte, rest @ ..] = bytes {
            bytes = rest;
            match byte {
                b'"' => bytes = self.begin_string(rest),
                b':' => self.document.member = self.document.last_string,
                b',' => self.end_value(),
                b'{' | b'[' => self.document.open(*byte),
                b'}' | b']' => self.close(),
                b'0'..=b'9' => self.document.add_digit(byte - b'0'),
                // The whole part of `12.0` is the count, and a negative number is none.
                b'.' | b'-' | b'e' | b'E' => self.end_value(),
                _ => {}
            }
        }
    }

    /// Forgets any unfinished value. Returns whether the last one had usage and no choices.
    pub fn end_event(&mut self) -> bool {
        let document = std::mem::take(&mut self.document);
        document.has_usage && !document.has_choice
    }

    pub fn has_usage(&self) -> bool {
        !self.stated.is_empty()
    }

    pub fn unstated_output(&self) -> u64 {
        if self.unstated_deltas > 0 { self.unstated_deltas } else { self.unstated_text }
    }

    /// What has been stated, and an estimate of what has come since.
    pub fn tokens(&self, estimated_input: u64) -> Tokens {
        let (stated, unstated) = (self.stated.tokens(estimated_input), self.unstated_output());
        Tokens { output: stated.output.saturating_add(unstated), ..stated }
    }

    /// Most strings are short, whole and without escapes, and need no copy.
    fn begin_string<'b>(&mut self, bytes: &'b [u8]) -> &'b [u8] {
        match find_quote_or_backslash(bytes) {
            Some(end) if bytes[end] == b'"' => {
                self.end_string(&bytes[..end], end);
                &bytes[end + 1..]
            }
            _ => self.scan_string(OpenString::default(), bytes),
        }
    }

    /// Returns what follows the string.
    fn scan_string<'b>(&mut self, mut string: OpenString, mut bytes: &'b [u8]) -> &'b [u8] {
        while !bytes.is_empty() {
            let skipped = usize::from(string.is_escaped);
            let found = find_quote_or_backslash(&bytes[skipped..]).map(|at| at + skipped);
            let (piece, rest) = bytes.split_at(found.unwrap_or(bytes.len()));
            let room = string.start.iter_mut().skip(string.length);
            room.zip(piece).for_each(|(own, byte)| *own = *byte);
            string.length = string.length.saturating_add(piece.len());
            string.is_escaped = !rest.is_empty();
            bytes = rest.get(1..).unwrap_or_default();
            if rest.first() == Some(&b'"') {
                self.end_string(&string.start[..string.length.min(MAX_NAME)], string.length);
                return bytes;
            }
        }
        self.document.open_string = Some(string);
        bytes
    }

    fn end_string(&mut self, start: &[u8], length: usize) {
        // An event of a stream is mostly one token, however short.
        let tokens = (length as u64 / BYTES_PER_TOKEN).max(u64::from(length > 0));
        match std::mem::take(&mut self.document.member) {
            Member::Text | Member::Response => self.unstated_text += tokens,
            Member::Delta => self.unstated_deltas += tokens,
            _ => self.document.last_string = Member::of(start, self.document.place()),
        }
    }

    fn end_value(&mut self) {
        let document = &mut self.document;
        if let Member::Count(count) = std::mem::take(&mut document.member)
            && let Some(value) = document.number.take()
        {
            self.stated.set(count, value);
            document.has_usage = true;
            document.has_output |= count == Count::Output;
        }
    }

    fn close(&mut self) {
        self.end_value();
        let document = &mut self.document;
        if document.other_depth > 0 {
            document.other_depth -= 1;
            document.is_in_choices = false;
            return;
        }
        document.depth = document.depth.saturating_sub(1);
        if document.depth > 0 || !std::mem::take(&mut document.has_output) {
            return;
        }
        if document.has_choice && self.stated.is_all_zero() {
            // Ollama puts zeros in every event until the last.
            self.stated = StatedUsage::default();
        } else {
            // A document's count covers its own text, even text that comes after the count.
            (self.unstated_text, self.unstated_deltas) = (0, 0);
        }
    }
}

impl Document {
    fn place(&self) -> Option<Place> {
        self.places.get(self.depth.checked_sub(1)?).copied().filter(|_| self.other_depth == 0)
    }

    fn open(&mut self, bracket: u8) {
        self.has_choice |= self.is_in_choices;
        let member = std::mem::take(&mut self.member);
        self.is_in_choices = member == Member::Choices;
        let place = match (bracket, member) {
            // Gemini's stream can be one array of documents.
            (b'[', _) if self.depth == 0 => return,
            (b'{', _) if self.depth == 0 => Some(Place::Document),
            (b'{', Member::Opens(place)) => Some(place),
            (b'{', Member::Response) => Some(Place::Envelope),
            _ => None,
        };
        match (place, self.places.get_mut(self.depth)) {
            (Some(place), Some(next)) if self.other_depth == 0 => {
                (*next, self.depth) = (place, self.depth + 1);
            }
            _ => self.other_depth += 1,
        }
    }

    fn add_digit(&mut self, digit: u8) {
        if let Member::Count(_) = self.member {
            let tens = self.number.unwrap_or(0).saturating_mul(10);
            self.number = Some(tens.saturating_add(digit.into()));
        }
    }
}

fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    memchr::memchr2(b'"', b'\\', bytes)
}
