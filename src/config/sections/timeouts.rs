//! `[timeouts]`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::value::Parsed;
use crate::proxy::Timeouts;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct TimeoutsSection {
    /// To connect to an upstream. Default: 5s.
    connect: Option<Parsed<Duration>>,
    /// From the end of the request to the response head. Default: 60s.
    response: Option<Parsed<Duration>>,
    /// For a connection with no request. Default: 75s.
    idle: Option<Parsed<Duration>>,
    /// For a client to send a request head. Default: 15s.
    header: Option<Parsed<Duration>>,
    /// For a body that stands still, or a client that does not read. Default: 60s.
    stall: Option<Parsed<Duration>>,
    /// For silence in a tunnel, or in a response of unknown length. Default: 1h.
    stream: Option<Parsed<Duration>>,
    /// For requests to finish after SIGTERM. Default: 25s.
    drain: Option<Parsed<Duration>>,
}

impl TimeoutsSection {
    pub fn build(self) -> Timeouts {
        let or = |given: Option<Parsed<Duration>>, seconds| {
            given.map_or(Duration::from_secs(seconds), |Parsed(span)| span)
        };
        Timeouts {
            connect: or(self.connect, 5),
            response: or(self.response, 60),
            idle: or(self.idle, 75),
            header: or(self.header, 15),
            stall: or(self.stall, 60),
            stream: or(self.stream, 3600),
            drain: or(self.drain, 25),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RouteTimeoutsSection {
    /// To connect to an upstream.
    connect: Option<Parsed<Duration>>,
    /// From the end of the request to the response head.
    response: Option<Parsed<Duration>>,
    /// For a body that stands still.
    stall: Option<Parsed<Duration>>,
    /// For silence in a tunnel, or in a response of unknown length.
    stream: Option<Parsed<Duration>>,
}

impl RouteTimeoutsSection {
    pub fn build(self, general: Timeouts) -> Timeouts {
        let or = |given: Option<Parsed<Duration>>, span| given.map_or(span, |Parsed(span)| span);
        Timeouts {
            connect: or(self.connect, general.connect),
            response: or(self.response, general.response),
            stall: or(self.stall, general.stall),
            stream: or(self.stream, general.stream),
            ..general
        }
    }
}
