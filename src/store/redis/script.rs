//! The Lua script, and the packed form in which it is asked and answers (see `lua/driver.lua`).

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use foldhash::HashMap;
use redis::Cmd;
use smallvec::SmallVec;

use crate::algorithm::{Check, Outcome, Quota, Timestamp};

/// Each module comes after those that it requires.
const MODULES: [(&str, &str); 2] = [
    ("exact", include_str!("../../../lua/exact.lua")),
    ("token_bucket", include_str!("../../../lua/token_bucket.lua")),
];

/// The files of `lua/` as one script. Redis has no `require`, so the script brings its own.
pub static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let prelude = "local modules = {}\nlocal function require(name) return modules[name] end\n";
    let modules =
        MODULES.map(|(name, code)| format!("modules.{name} = (function()\n{code}end)()\n"));
    [prelude, &modules.concat(), include_str!("../../../lua/driver.lua")].concat()
});

/// A check, in a form that can outlive its request.
pub struct Order {
    key: String,
    quota: Quota,
    cost: u64,
}

impl Order {
    pub fn new(prefix: &str, check: &Check<'_>) -> Self {
        let name = check.counter.name();
        let mut key = String::with_capacity(prefix.len() + name.len() + 20);
        // The braces put all of one caller's limits in one Cluster slot.
        key.extend([prefix, ":{"]);
        BASE64_URL_SAFE_NO_PAD.encode_string(check.caller.0, &mut key);
        key.extend(["}:", name]);
        Self { key, quota: check.quota, cost: check.cost }
    }
}

/// One request's checks.
pub type Orders = SmallVec<[Order; 2]>;
pub type Outcomes = SmallVec<[Outcome; 2]>;

/// Redis's answer to one request.
pub struct Reply {
    pub now: Timestamp,
    /// `None` if a key holds something that we cannot read. Nothing was charged then.
    pub outcomes: Option<Outcomes>,
}

/// Completes an `EVAL` or `EVALSHA` command with the keys and arguments for `requests`.
pub fn encode(mut command: Cmd, requests: &[&Orders]) -> Cmd {
    let expected = requests.len();
    let mut keys = Vec::with_capacity(expected);
    let mut positions = HashMap::with_capacity_and_hasher(expected, Default::default());
    let mut packed = Vec::with_capacity(expected * 40);
    for &orders in requests {
        packed.extend((orders.len() as u32).to_le_bytes());
        for Order { key, quota, cost } in orders {
            let position = positions.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() as u32
            });
            packed.extend(position.to_le_bytes());
            let rate = quota.rate();
            for number in [rate.count(), rate.period_micros(), quota.capacity(), *cost] {
                packed.extend((number as f64).to_le_bytes());
            }
        }
    }
    command.arg(keys.len()).arg(keys).arg(packed);
    command
}

/// Reads the script's answer, one request at a time.
pub struct Decoder<'a> {
    now: Timestamp,
    numbers: std::slice::Iter<'a, [u8; 8]>,
}

impl<'a> Decoder<'a> {
    pub fn new(packed: &'a [u8]) -> Option<Self> {
        let mut numbers = packed.as_chunks().0.iter();
        let now = Timestamp::from_micros(f64::from_le_bytes(*numbers.next()?) as u64);
        Some(Self { now, numbers })
    }

    /// `None` if the answer ends too soon.
    pub fn next(&mut self, orders: &Orders) -> Option<Reply> {
        let mut number = || self.numbers.next().copied().map(f64::from_le_bytes);
        let mut outcomes = Outcomes::new();
        for _ in orders {
            let (wait, remaining, reset) = (number()?, number()?, number()?);
            if wait >= 0.0 {
                outcomes.push(Outcome {
                    wait: (wait > 0.0).then(|| Duration::from_micros(wait as u64)),
                    remaining: remaining as u64,
                    reset: Timestamp::from_micros(reset as u64),
                });
            }
        }
        let outcomes = (outcomes.len() == orders.len()).then_some(outcomes);
        Some(Reply { now: self.now, outcomes })
    }
}
