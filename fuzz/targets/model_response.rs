#![no_main]

#[path = "../../tests/suite/parsers/model_response.rs"]
mod property;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    property::check(bytes);
});
