//! Seeded inputs for the parsers' properties.

mod properties;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Strings of the pieces that a parser cares about.
fn pieces(pieces: &'static str) -> impl Strategy<Value = String> {
    let piece = prop::sample::select(pieces.split('|').collect::<Vec<_>>());
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn forwarding_headers(text in pieces("for=|\"|\\|,| |;|:|[|]|%|10.0.0.1|198.51.100.7|::1|80|é")) {
        properties::forwarding_header(text.as_bytes());
    }

    #[test]
    fn paths(text in pieces("/|/|a|A|b|.|..|%2e|%2F|%5c|\\|;|%25|%|%61|%20|%ff|é")) {
        properties::path(&text);
    }

    #[test]
    fn rates(text in "[0-9.,_]{0,8}( ?r| requests)?(/| per )[0-9. ]{0,4}(ms|s|MIN|h|days?|week|y)") {
        properties::rate(&text);
    }
}
