#![no_main]

#[path = "../../tests/suite/parsers/request_body.rs"]
mod property;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    property::check(bytes);
});
