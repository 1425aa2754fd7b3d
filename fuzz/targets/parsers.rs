#![no_main]

#[path = "../../tests/suite/parsers/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    properties::forwarding_header(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        properties::path(text);
        properties::rate(text);
        // Errors quote the line, so they have to cope with any.
        if let Err(error) = tidegate::config::Config::parse("fuzz.toml".as_ref(), text) {
            error.to_string();
        }
    }
});
