//! What a log can say about a request, whatever its format calls it.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Field {
    /// An address. Of a list, the last is the peer and the rest is X-Forwarded-For.
    Client,
    /// Always ends with a port, which sets that apart from a bare IPv6 address.
    #[value(skip)]
    ClientAndPort,
    /// When the request ended.
    Time,
    StartTime,
    /// The whole request line.
    Request,
    Method,
    /// A path, with or without its query, or a whole URL.
    Path,
    Query,
    Host,
    Status,
    User,
    ForwardedFor,
    UserAgent,
    Referer,
    /// In seconds.
    Duration,
    DurationMs,
    DurationNs,
}

/// A format's names for each field, the preferred one first.
pub type Names = &'static [(Field, &'static [&'static str])];

/// One line's fields.
#[derive(Default)]
pub struct Fields<'a> {
    values: [Option<&'a str>; Field::DurationNs as usize + 1],
    /// What the log calls the field that had the client.
    pub client_name: &'a str,
}

impl<'a> Fields<'a> {
    /// The first name that has a value wins.
    pub fn offer(&mut self, field: Field, name: &'a str, value: &'a str) {
        if self.get(field).is_none() {
            self.values[field as usize] = Some(value);
            if matches!(field, Field::Client | Field::ClientAndPort) {
                self.client_name = name;
            }
        }
    }

    pub fn set(&mut self, field: Field, value: &'a str) {
        self.values[field as usize] = Some(value);
    }

    /// Servers write a dash for nothing.
    pub fn get(&self, field: Field) -> Option<&'a str> {
        self.values[field as usize].filter(|text| !text.is_empty() && *text != "-")
    }

    /// Whether the format has the field, even if this line's is empty.
    pub fn has(&self, field: Field) -> bool {
        self.values[field as usize].is_some()
    }
}

impl Field {
    /// Whether the two are ways to say one thing, so that naming one replaces the other.
    pub fn overlaps(self, other: Self) -> bool {
        let plain = |field| match field {
            Self::ClientAndPort => Self::Client,
            Self::StartTime => Self::Time,
            Self::DurationMs | Self::DurationNs => Self::Duration,
            field => field,
        };
        plain(self) == plain(other)
    }
}

/// A format's names in order of preference, with those that the user chose in place of its own.
pub fn with_chosen(names: Names, chosen: &[(Field, String)]) -> Vec<(Field, String)> {
    let kept =
        names.iter().filter(|(own, _)| !chosen.iter().any(|(field, _)| field.overlaps(*own)));
    let kept = kept.flat_map(|(field, names)| names.iter().map(|&name| (*field, name.into())));
    chosen.iter().cloned().chain(kept).collect()
}
