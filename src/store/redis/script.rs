//! The Lua script, and the packed form in which it is asked and answers (see `lua/main.lua`).

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use foldhash::HashMap;
use redis::Cmd;
use smallvec::SmallVec;

use super::{Op, Operation, Reply};
use crate::algorithm::{Algorithm, Calendar, CallerKey, LimitStatus, Timestamp, micros};

const MODULES: [(&str, &str); 10] = [
    ("muldiv", include_str!("../../../lua/muldiv.lua")),
    ("calendar", include_str!("../../../lua/calendar.lua")),
    ("multi_period", include_str!("../../../lua/multi_period.lua")),
    ("bucket", include_str!("../../../lua/bucket.lua")),
    ("fixed_window", include_str!("../../../lua/fixed_window.lua")),
    ("sliding_window", include_str!("../../../lua/sliding_window.lua")),
    ("sliding_log", include_str!("../../../lua/sliding_log.lua")),
    ("migrate_log", include_str!("../../../lua/migrate_log.lua")),
    ("restore", include_str!("../../../lua/restore.lua")),
    ("concurrency", include_str!("../../../lua/concurrency.lua")),
];

/// The files of `lua/` as one script. Redis has no `require`, so the script brings its own, which
/// spends nothing on the modules that a call does not use.
pub static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let shortcut = include_str!("../../../lua/charge_buckets.lua");
    let mut source = format!(
        "if ARGV[1]:byte() == 1 then\nlocal reply = (function()\n{shortcut}end)()\n\
         if reply then return reply end\nend\n\
         local loaded = {{}}\nlocal function require(name)\nif not loaded[name] then\n"
    );
    for (name, code) in MODULES {
        let _ = writeln!(
            source,
            "if name == '{name}' then loaded[name] = (function()\n{code}end)() end"
        );
    }
    source + "end\nreturn loaded[name]\nend\n" + include_str!("../../../lua/main.lua")
});

/// In place of the algorithm's number.
const WINDOW_WITH_BOUNDARIES: u8 = 7;

/// The numbers are the script's names for them.
#[derive(Clone, Copy)]
enum Opcode {
    Charge = 1,
    ChargeShadow = 2,
    ChargeRefused = 3,
    Peek = 4,
    Add = 5,
    Refund = 6,
    Renew = 7,
    Reset = 8,
    Ban = 9,
    Restore = 10,
}

/// An [`Op`] as it is sent.
#[derive(Clone)]
pub struct ScriptOp {
    key: Box<str>,
    algorithm: Algorithm,
    opcode: Opcode,
    /// Count, period, capacity, units, need, ban, and one whose meaning depends on the operation.
    numbers: [u64; 7],
    /// Lua has no time zones, so it is told where this window starts, and where it and the next end.
    boundaries: Option<Box<[Timestamp; 3]>>,
}

/// One request's.
pub type ScriptOps = SmallVec<[ScriptOp; 1]>;

impl ScriptOp {
    pub fn new(
        prefix: &str,
        Op { check, operation, max_held }: &Op,
        now: impl FnOnce() -> Timestamp,
    ) -> Self {
        let (quota, rate, need) = (check.quota, check.quota.rate(), check.need());
        let (opcode, units, need, extra) = match *operation {
            Operation::Charge if check.enforced => {
                (Opcode::Charge, check.cost, need, quota.queue())
            }
            Operation::Charge => (Opcode::ChargeShadow, check.cost, need, quota.queue()),
            Operation::ChargeRefused => (Opcode::ChargeRefused, 0, need, 0),
            Operation::Peek => (Opcode::Peek, 0, need, 0),
            Operation::Add(units) => (Opcode::Add, units, 0, 0),
            Operation::Refund(units, reset) => (Opcode::Refund, units, need, reset.as_micros()),
            Operation::Renew(held) => (Opcode::Renew, held, 0, 0),
            Operation::Reset => (Opcode::Reset, 0, 0, 0),
            Operation::Ban(left) => (Opcode::Ban, micros(left), need, 0),
            Operation::Restore { used, answered_at, lost_at } => {
                (Opcode::Restore, used, lost_at.as_micros(), answered_at.as_micros())
            }
        };
        let extra = if check.is_slot() { max_held.unwrap_or(u64::MAX) } else { extra };
        let period = if rate.is_monthly() { 0 } else { rate.period_micros() };
        let ban = micros(check.ban.unwrap_or_default());

        let tag = tag(check.caller);
        let tag = str::from_utf8(&tag).unwrap_or_default();
        Self {
            key: key(prefix, tag, check.limit.name(), suffix(quota.algorithm())),
            algorithm: quota.algorithm(),
            opcode,
            numbers: [rate.count(), period, quota.capacity(), units, need, ban, extra],
            boundaries: (quota.calendar() != Calendar::default()).then(|| {
                let window = quota.window_at(now());
                Box::new([window.start, window.end, quota.window_at(window.end).end])
            }),
        }
    }

    /// Whether `lua/charge_buckets.lua` can do it.
    fn is_plain_bucket_charge(&self) -> bool {
        let [_, period, capacity, _, _, ban, _] = self.numbers;
        matches!((self.algorithm, self.opcode, ban), (Algorithm::TokenBucket, Opcode::Charge, 0))
            && capacity.saturating_mul(period) <= 1 << 51
    }

    /// Reads a key that no limit can name, to show that a server can run the script.
    pub(super) fn probe(prefix: &str, tag: &str) -> Self {
        let (key, numbers) = (key(prefix, tag, "#probe", ""), [1, 1, 1, 0, 0, 0, 0]);
        Self {
            key,
            algorithm: Algorithm::TokenBucket,
            opcode: Opcode::Peek,
            numbers,
            boundaries: None,
        }
    }
}

/// The braces put all the keys with one `tag` in one Cluster slot.
pub(super) fn key(prefix: &str, tag: &str, name: &str, suffix: &str) -> Box<str> {
    [prefix, ":{", tag, "}:", name, suffix].concat().into()
}

fn suffix(algorithm: Algorithm) -> &'static str {
    match algorithm {
        Algorithm::TokenBucket => ":t",
        Algorithm::LeakyBucket => ":q",
        Algorithm::FixedWindow => ":f",
        Algorithm::SlidingWindow => ":w",
        Algorithm::SlidingLog => ":l",
        Algorithm::Concurrency => ":c",
    }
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
    let mut packed = Vec::with_capacity(9 + requests.len() * 66);
    packed.push(u8::from(requests.iter().flatten().all(ScriptOp::is_plain_bucket_charge)));
    packed.extend((holder as f64).to_le_bytes());

    for ops in requests {
        packed.extend((ops.len() as u32).to_le_bytes());
        for ScriptOp { key, algorithm, opcode, numbers, boundaries } in ops {
            let position = positions.entry(key).or_insert_with(|| {
                keys.push(&**key);
                keys.len() as u32
            });
            packed.extend(position.to_le_bytes());
            let kind = if boundaries.is_some() { WINDOW_WITH_BOUNDARIES } else { *algorithm as u8 };
            packed.extend([kind, *opcode as u8]);
            let boundaries = boundaries.iter().flat_map(|all| all.map(Timestamp::as_micros));
            for number in numbers.iter().copied().chain(boundaries) {
                packed.extend((number as f64).to_le_bytes());
            }
        }
    }
    command.arg(keys.len()).arg(keys).arg(packed);
    command
}

/// `None` if the answer ends too soon.
pub fn decode(packed: &[u8], requests: &[ScriptOps]) -> Option<Vec<Reply>> {
    let mut numbers = packed.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
    let now = Timestamp::from_micros(numbers.next()? as u64);
    let mut status = |_: &ScriptOp| {
        let [wait, delay, remaining, reset] = [(); 4].map(|()| numbers.next());
        let (wait, reset) = (wait?, Timestamp::from_micros(reset? as u64));
        Some((wait >= 0.0).then_some(LimitStatus {
            wait: (wait > 0.0).then(|| Duration::from_micros(wait as u64)),
            delay: Duration::from_micros(delay? as u64),
            remaining: remaining? as u64,
            reset,
        }))
    };
    let reply = |ops: &ScriptOps| {
        Some(Reply { now, statuses: ops.iter().map(&mut status).collect::<Option<_>>()? })
    };
    requests.iter().map(reply).collect()
}
