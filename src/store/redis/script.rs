//! The Lua script, and the packed form in which it is asked and answers (see `lua/main.lua`).

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};
use foldhash::HashMap;
use redis::Cmd;
use smallvec::SmallVec;

use super::{Op, Operation, Reply};
use crate::algorithm::{
    Algorithm, Calendar, CallerKey, LimitStatus, Quota, Timestamp, micros, status_from_lua,
};

const MODULES: [(&str, &str); 11] = [
    ("bucket", include_str!("../../../lua/bucket.lua")),
    ("fixed_window", include_str!("../../../lua/fixed_window.lua")),
    ("sliding_window", include_str!("../../../lua/sliding_window.lua")),
    ("sliding_log", include_str!("../../../lua/sliding_log.lua")),
    ("concurrency", include_str!("../../../lua/concurrency.lua")),
    ("muldiv", include_str!("../../../lua/muldiv.lua")),
    ("calendar", include_str!("../../../lua/calendar.lua")),
    ("multi_period", include_str!("../../../lua/multi_period.lua")),
    ("ban", include_str!("../../../lua/ban.lua")),
    ("restore", include_str!("../../../lua/restore.lua")),
    ("migrate_log", include_str!("../../../lua/migrate_log.lua")),
];

/// The files of `lua/` as one script. Redis has no `require`, so the script brings its own, which
/// spends nothing on the modules that a call does not use.
pub static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let mut source = String::from(
        "local loaded = { bucket = nil }\nlocal function require(name)\nif loaded[name] then\n",
    );
    for (name, code) in MODULES {
        // Wrapping the file in a function would cost every call a closure.
        let code = code.replace("\nreturn ", "\nloaded[name] = ");
        source.extend(["elseif name == '", name, "' then\n", &code]);
    }
    source + "end\nreturn loaded[name]\nend\n" + include_str!("../../../lua/main.lua")
});

/// An [`Op`] as it is sent.
#[derive(Clone)]
pub struct ScriptOp {
    key: Box<str>,
    check: ScriptCheck,
}

/// What many operations of a batch have in common, and so is sent once.
#[derive(Clone, PartialEq)]
struct ScriptCheck {
    quota: Quota,
    operation: Operation,
    enforced: bool,
    cost: u64,
    need: u64,
    ban: Duration,
    max_held: Option<u64>,
    /// Where this window of the quota's own calendar starts, and where it and the next end.
    boundaries: Option<Box<[Timestamp; 3]>>,
}

/// One request's.
pub type ScriptOps = SmallVec<[ScriptOp; 1]>;

impl ScriptOp {
    pub fn new(
        prefix: &str,
        &Op { ref check, operation, max_held }: &Op,
        now: impl FnOnce() -> Timestamp,
    ) -> Self {
        let (quota, tag) = (check.quota, tag(check.caller));
        let tag = str::from_utf8(&tag).unwrap_or_default();
        let boundaries = (quota.calendar() != Calendar::default()).then(|| {
            let window = quota.window_at(now());
            Box::new([window.start, window.end, quota.window_at(window.end).end])
        });
        Self {
            key: key(prefix, tag, check.limit.name(), module_and_suffix(quota.algorithm()).1),
            check: ScriptCheck {
                quota,
                operation,
                enforced: check.enforced && operation == Operation::Charge,
                cost: check.cost,
                need: check.need(),
                ban: check.ban.unwrap_or_default(),
                max_held,
                boundaries,
            },
        }
    }
}

impl ScriptCheck {
    fn write(&self, holder: u64, packed: &mut Vec<u8>) {
        let (quota, rate) = (self.quota, self.quota.rate());
        let (name, units, mark) = match self.operation {
            Operation::Charge => ("charge", self.cost, Timestamp::EPOCH),
            Operation::ChargeRefused => ("charge", 0, Timestamp::EPOCH),
            Operation::Peek => ("peek", 0, Timestamp::EPOCH),
            Operation::Add(units) => ("add", units, Timestamp::EPOCH),
            Operation::Refund(units, reset) => ("refund", units, reset),
            Operation::Renew(held) => ("renew", held, Timestamp::EPOCH),
            Operation::Reset => ("reset", 0, Timestamp::EPOCH),
            Operation::Ban(left) => ("ban", micros(left), Timestamp::EPOCH),
            Operation::Restore { used, answered_at, .. } => ("restore", used, answered_at),
        };
        let lost_at = match self.operation {
            Operation::Restore { lost_at, .. } => lost_at,
            _ => Timestamp::EPOCH,
        };
        let more = if quota.algorithm() == Algorithm::Concurrency {
            [self.max_held.unwrap_or(u64::MAX), holder, 0, 0]
        } else {
            let [first, second, third] = self.boundaries.as_deref().copied().unwrap_or_default();
            [lost_at, first, second, third].map(Timestamp::as_micros)
        };

        for text in [module_and_suffix(quota.algorithm()).0, name] {
            packed.put_slice(text.as_bytes());
            packed.put_u8(0);
        }
        packed.put_u8(self.enforced.into());
        let period = if rate.is_monthly() { 0 } else { rate.period_micros() };
        let limit = [rate.count(), period, quota.capacity()];
        let numbers = [units, self.need, micros(self.ban), mark.as_micros()];
        for number in limit.into_iter().chain(numbers).chain(more) {
            packed.put_f64_le(number as f64);
        }
    }

    /// The outer `None` is for an answer that ends too soon, and the inner for an unreadable key.
    fn read_status(&self, answer: &mut &[u8], now: Timestamp) -> Option<Option<LimitStatus>> {
        let outcome = answer.try_get_u8().ok()?;
        if outcome == b'u' {
            return Some(None);
        }
        let ban_ends = if self.ban.is_zero() { 0.0 } else { answer.try_get_f64_le().ok()? };
        let waits = matches!(
            self.operation,
            Operation::Charge | Operation::ChargeRefused | Operation::Peek
        );
        let lacks = (waits && outcome == b'r').then_some(self.need);
        let mut status = status_from_lua(answer, self.quota, lacks, now).ok()?;
        if outcome != b'c' || self.operation != Operation::Charge {
            status.delay = Duration::ZERO;
        }
        Some(Some(status.banned_until(Timestamp::from_micros(ban_ends as u64), now)))
    }
}

/// The braces put all the keys with one `tag` in one Cluster slot.
pub(super) fn key(prefix: &str, tag: &str, name: &str, suffix: &str) -> Box<str> {
    [prefix, ":{", tag, "}:", name, suffix].concat().into()
}

/// The algorithm's file in `lua/`, and the end of its keys.
fn module_and_suffix(algorithm: Algorithm) -> (&'static str, &'static str) {
    match algorithm {
        Algorithm::TokenBucket => ("bucket", ":t"),
        Algorithm::LeakyBucket => ("bucket", ":q"),
        Algorithm::FixedWindow => ("fixed_window", ":f"),
        Algorithm::SlidingWindow => ("sliding_window", ":w"),
        Algorithm::SlidingLog => ("sliding_log", ":l"),
        Algorithm::Concurrency => ("concurrency", ":c"),
    }
}

/// Reads a key that no limit can name, to show that a server can run the script.
pub(super) fn probe(prefix: &str, tag: &str) -> ScriptOps {
    let peek = |quota| ScriptOp {
        key: key(prefix, tag, "#probe", ""),
        check: ScriptCheck {
            quota,
            operation: Operation::Peek,
            enforced: false,
            cost: 0,
            need: 0,
            ban: Duration::ZERO,
            max_held: None,
            boundaries: None,
        },
    };
    Quota::concurrency(1).into_iter().map(peek).collect()
}

fn tag(caller: CallerKey) -> [u8; 16] {
    let mut tag = [0; 16];
    // Twelve bytes always fit.
    let _ = BASE64_URL_SAFE_NO_PAD.encode_slice(caller.0, &mut tag);
    tag
}

pub(super) fn hash_slot(caller: CallerKey) -> u16 {
    hash_slot_of_tag(&tag(caller))
}

pub(super) fn hash_slot_of_tag(tag: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag) % 16_384
}

/// Completes an `EVAL` or `EVALSHA` command with the keys and arguments for `requests`.
pub fn encode(mut command: Cmd, holder: u64, requests: &[ScriptOps]) -> Cmd {
    let mut keys = Vec::with_capacity(requests.len());
    let mut positions = HashMap::with_capacity_and_hasher(requests.len(), Default::default());
    // Positions count from 1, as in Lua. The first four bytes are filled in last.
    let (mut packed, mut checks) = (Vec::with_capacity(128 + requests.len() * 12), Vec::new());
    packed.put_u32_le(0);

    let mut entries = Vec::with_capacity(requests.len() * 12);
    for ops in requests {
        entries.put_u32_le(ops.len() as u32);
        for ScriptOp { key, check } in ops {
            entries.put_u32_le(*positions.entry(key).or_insert_with(|| {
                keys.push(&**key);
                keys.len() as u32
            }));
            // Searching only the latest keeps the time linear when every check differs.
            let known = checks
                .iter()
                .rev()
                .take(8)
                .find(|(known, _)| *known == check)
                .map(|(_, start)| *start);
            entries.put_u32_le(known.unwrap_or_else(|| {
                let start = packed.len() as u32 + 1;
                checks.push((check, start));
                check.write(holder, &mut packed);
                start
            }));
        }
    }
    let requests_start = packed.len() as u32 + 1;
    packed[..4].copy_from_slice(&requests_start.to_le_bytes());
    packed.extend(entries);
    command.arg(keys.len()).arg(keys).arg(packed);
    command
}

/// `None` if the answer ends too soon.
pub fn decode(mut answer: &[u8], requests: &[ScriptOps]) -> Option<Vec<Reply>> {
    let now = Timestamp::from_micros(answer.try_get_f64_le().ok()? as u64);
    let reply = |ops: &ScriptOps| {
        let statuses = ops.iter().map(|op| op.check.read_status(&mut answer, now));
        Some(Reply { now, statuses: statuses.collect::<Option<_>>()? })
    };
    requests.iter().map(reply).collect()
}
