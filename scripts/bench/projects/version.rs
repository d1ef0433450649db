//! Parses the input as a semantic version.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = semver::Version::parse(text);
});
