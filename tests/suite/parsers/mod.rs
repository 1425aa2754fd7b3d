//! Seeded inputs for the parsers' properties.

mod access_log;
mod http1_response;
pub mod model_response;
mod properties;
mod request_body;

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
    fn the_address_that_a_trusted_proxy_appends_always_counts(text in pieces("for=|\"|\\|,| |;|:|[|]|%|10.0.0.1|198.51.100.7|::1|80|é")) {
        properties::forwarding_header(text.as_bytes());
    }

    #[test]
    fn what_nginx_would_serve_is_always_a_reading_of_the_path(text in pieces("/|/|a|A|b|.|..|%2e|%2F|%5c|\\|;|%25|%|%61|%20|%ff|é")) {
        properties::path(&text);
    }

    #[test]
    fn a_rate_reads_the_same_when_put_back_in_words(text in "[0-9.,_]{0,8}( ?r| requests)?(/| per )[0-9. ]{0,4}(ms|s|MIN|h|days?|week|y)") {
        properties::rate(&text);
    }
}

/// The fuzzer's seeds, each of which is valid, and thousands of small changes to them.
fn mutations(target: &str, check: impl Fn(&[u8]) -> bool) {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(7), 0);
    let folder = std::fs::read_dir(crate::support::root().join("fuzz/seeds").join(target)).unwrap();
    let mut seeds: Vec<_> =
        folder.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.sort();
    assert!(seeds.iter().all(|seed| check(seed)));
    for _ in 0..3000 {
        let mut bytes = rng.choice(&seeds).unwrap().clone();
        let (at, other) = (rng.usize(..bytes.len()), *rng.choice(&bytes).unwrap());
        match rng.u8(..3) {
            0 => drop(bytes.remove(at)),
            1 => bytes.insert(at, other),
            _ => bytes[at] = rng.u8(..),
        }
        accepted += usize::from(check(&bytes));
    }
    assert!((300..2900).contains(&accepted), "{accepted}");
}

#[test]
fn an_upstreams_response_means_the_same_however_it_is_cut_into_reads() {
    mutations("http1_response", http1_response::check);
}

#[test]
fn every_line_of_an_access_log_is_a_request_or_is_counted_as_skipped() {
    mutations("access_log", |bytes| access_log::check(bytes) > 0);
}

#[test]
fn a_models_response_means_the_same_however_it_is_cut_into_chunks() {
    mutations("model_response", model_response::check);
}

#[test]
fn a_field_of_a_body_is_what_another_parser_finds_or_is_refused() {
    mutations("request_body", request_body::check);
}
