//! The bytes in Redis. Later releases have to read these.
//!
//! Each time is the start of 2100 in microseconds. A key's clock never runs backwards, so nothing
//! recovers during a test.

use crate::support::{Redis, Stack};

/// A limit named `a`, with the value of 127.0.0.1's key given in hex.
struct Stored {
    stack: Stack,
    key: String,
}

impl Stored {
    fn new(suffix: &str, limit: &str, value: &str) -> Self {
        let stack = Stack::with_redis(&format!("limits.a = {{ {limit} }}\n{OTHER}"));
        let stored = Self { stack, key: format!("tidegate:{{1WJ7vuO_18VSkAnm}}:a:{suffix}") };
        let mut set = redis::cmd("SET");
        set.arg(&stored.key).arg(bytes(value)).exec(&mut stored.redis().connect()).unwrap();
        stored
    }

    fn redis(&self) -> &Redis {
        self.stack.redis.as_ref().unwrap()
    }

    fn value(&self) -> Vec<u8> {
        self.redis().ask(&format!("GET {}", self.key))
    }
}

const OTHER: &str = "limits.b = { rate = '2/day', match.path = '/b' }";

fn bytes(spaced: &str) -> Vec<u8> {
    hex::decode(spaced.replace(' ', "")).unwrap()
}

#[test]
fn buckets_and_windows_are_read_and_written() {
    // Each has 7 of 10 in use, and then all of them.
    for (suffix, limit, before, after) in [
        // Tokens missing, the part of one that is back, the time, the capacity, shelved usage.
        (
            "t",
            "rate = '10/day'",
            "0100 070000000000 000000000000e03f 00c003dd26930e 0a0000000000 000000000000",
            "0100 0a0000000000 000000000000e03f 00c003dd26930e 0a0000000000 000000000000",
        ),
        (
            "q",
            "rate = '1/day', algorithm = 'leaky-bucket', burst = 10",
            "0100 070000000000 000000000000e03f 00c003dd26930e 0a0000000000 000000000000",
            "0100 0a0000000000 000000000000e03f 00c003dd26930e 0a0000000000 000000000000",
        ),
        // The period and the size of its count; units used, the time.
        (
            "f",
            "rate = '10/day', algorithm = 'fixed-window'",
            "0200 0060d71d1400 0d0000 070000000000 00c003dd26930e",
            "0200 0060d71d1400 0d0000 0a0000000000 00c003dd26930e",
        ),
        // Units in this window and in the one before, the time.
        (
            "w",
            "rate = '10/day', algorithm = 'sliding-window'",
            "0200 0060d71d1400 130000 030000000000 040000000000 00c003dd26930e",
            "0200 0060d71d1400 130000 060000000000 040000000000 00c003dd26930e",
        ),
    ] {
        let stored = Stored::new(suffix, limit, before);
        assert_eq!(stored.stack.gate.get("/").admitted(5), 3, "{limit}");
        assert_eq!(stored.value(), bytes(after), "{limit}");
    }
}

#[test]
fn version_2_of_a_window_is_read_and_written() {
    // The period and size of each count: an hour's, a second's that has run out, and a day's.
    let (hour, second) = ("00a493d60000 0d0000 020000000000 00c003dd26930e", "40420f000000 000000");
    let day = |used| format!("0060d71d1400 0d0000 {used}0000000000 00c003dd26930e");
    let before = format!("0200 {hour} {second} {}", day("07"));
    let stored = Stored::new("f", "rate = '10/day', algorithm = 'fixed-window'", &before);
    assert_eq!(stored.stack.gate.get("/").admitted(5), 3);
    assert_eq!(stored.value(), bytes(&format!("0200 {} {hour} {second}", day("0a"))));
}

#[test]
fn a_window_lives_as_long_as_its_longest_count() {
    let value = "0200 0060d71d1400 0d0000 070000000000 00c003dd26930e";
    let stored = Stored::new("f", "rate = '10/s', algorithm = 'fixed-window'", value);
    assert_eq!(stored.stack.gate.get("/").admitted(1), 1);
    let left: u64 = stored.redis().ask(&format!("TTL {}", stored.key));
    let expires = tidegate::clock::now().unix_seconds() + left;
    let second_of_january = 4_102_444_800 + 86_400;
    assert!(expires.abs_diff(second_of_january) < 60, "{expires}");
}

#[test]
fn version_1_of_slots_is_read() {
    // A holder, its slots, and the end of its lease.
    let value = "0100 010000000000 070000000000 00c003dd26930e";
    let status = |limit| Stored::new("c", limit, value).stack.gate.get("/").status();
    assert_eq!(["concurrency = 7", "concurrency = 8"].map(status), [429, 200]);
}

#[test]
fn a_sliding_log_of_version_2_becomes_a_hash_of_version_3_and_keeps_its_expiry() {
    // The time and the total before any entry; then the time and running total of each.
    let before = "0200 0060d71d1400 200000 \
                  008007ba4d262d43 0000000000000040 008007ba4d262d43 0000000000002240";
    let limit =
        "rate = '10/day', algorithm = 'sliding-log', costs = { match.path = '/free', cost = 0 }";
    let stored = Stored::new("l", limit, before);
    stored.redis().ask::<()>(&format!("EXPIRE {} 5000", stored.key));
    assert_eq!(stored.stack.gate.get("/free").remaining(), 3);
    assert!((4900..=5001).contains(&stored.redis().ask::<u64>(&format!("TTL {}", stored.key))));

    assert_eq!(stored.stack.gate.get("/").admitted(5), 3);
    // The time, the units in use, the period of its pages, the size of their index; then each entry.
    let after = "0300 0060d71d1400 200000 00c003dd26930e 0a00000000 0060d71d1400 0000 \
                 00c003dd26930e 0a00000000";
    assert_eq!(stored.redis().ask::<Vec<u8>>(&format!("HGET {} log", stored.key)), bytes(after));
}

#[test]
fn a_long_log_of_version_2_is_put_in_pages_even_if_its_caller_is_only_refused() {
    // As above, with 1,000 entries a microsecond apart.
    let number = |number: f64| hex::encode(number.to_le_bytes());
    let start = 4_102_444_800e6;
    let entry = |nth: u32| number(start + f64::from(nth)) + &number(nth.into());
    let entries: String = (1..=1000).map(entry).collect();
    let before =
        format!("0200 0060d71d1400 903e00 {} {} {entries}", number(start + 1e3), number(0.0));
    let stored = Stored::new("l", "rate = '1000/day', algorithm = 'sliding-log'", &before);
    assert_eq!(stored.stack.gate.get("/").status(), 429);
    let size: u64 = stored.redis().ask(&format!("HSTRLEN {} log", stored.key));
    assert!((100..500).contains(&size), "{size}");
}

#[test]
fn a_ban_with_its_cause_is_read() {
    // When it began; the refused request's count, period, capacity and need; a window with room.
    let value = "0202 008007ba4d262d43 \
                 0000000000002440 00000060d71d3442 0000000000002440 000000000000f03f \
                 0060d71d1400 0d0000 000000000000 00c003dd26930e";
    let limit = "rate = '10/day', algorithm = 'fixed-window'";
    let status = |limit: &str| Stored::new("f", limit, value).stack.gate.get("/").status();
    assert_eq!([status(&format!("{limit}, ban = '1h'")), status(limit)], [429, 200]);
}

#[test]
fn a_value_of_another_version_or_size_affects_its_own_key_alone() {
    for value in [
        "0300 070000000000 00c003dd26930e",
        "0200 0060d71d1400 0d0000 07",
        "0200 0060d71d1400 010000 07",
        "0100 0700",
        "0101",
        "",
    ] {
        let stored = Stored::new("f", "rate = '4/300days', algorithm = 'fixed-window'", value);
        let gate = &stored.stack.gate;
        // The limit beside it is still decided in Redis, and this one by the instance.
        assert_eq!(gate.get("/b").admitted(3), 2);
        assert_eq!(gate.get("/").admitted(5), 2);
        let unreadable = gate.metric("store_errors_total{kind=\"unreadable\"");
        assert_eq!((unreadable, gate.metric("fallback_decisions_total")), (8.0, 8.0));

        assert_eq!(gate.get("/").from("192.0.2.1").admitted(5), 4);
        assert_eq!((gate.metric("fallback_decisions_total"), gate.metric("store_up")), (8.0, 1.0));
        assert_eq!((stored.value(), stored.redis().keys("*:b:t").len()), (bytes(value), 1));
    }
}
