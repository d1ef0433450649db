//! What a program exports. Its shared libraries and plug-ins need the runtime and the sanitizers in it.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use cgfuzz_base::error::Result;
use object::{Object, ObjectSymbol, SymbolScope};
use regex::bytes::{Captures, Regex};

use super::linker::Words;
use crate::cache::{self, Embedded};

/// What the runtime's object does not define itself: the marks that cgfuzz reads even from a stripped program,
/// and gcov's list of modules. gold warns of a pattern that matches a hidden symbol, so these are narrow.
const PATTERNS: [&str; 5] = [
    "cgfuzz_sanitizer_[almtu]*",
    "cgfuzz_setting_*",
    "LLVMFuzzer*",
    "__gcov_master",
    "__lsan_is_turned_off",
];

/// In a version script: a comment, a label, the end of a version, or a pattern.
const TOKEN: &str = r#"(?s-u)/\*.*?\*/|#[^\n]*|"[^"]*"|(?:local|global)\s*:|[{}]|[^\s;{}"\#]+"#;

fn write(name: &'static str, text: Vec<u8>) -> Result<PathBuf> {
    let bytes = text.leak();
    Embedded { name, bytes }.path()
}

/// The flags that export the runtime and none of the program's own symbols. `-rdynamic` would make a plug-in
/// call the program's function in place of its own of that name, and would keep `--gc-sections` from working.
pub(super) fn of_runtime() -> Result<[OsString; 2]> {
    let runtime = object::File::parse(cache::RUNTIME.bytes);
    let symbols = runtime.iter().flat_map(Object::symbols);
    let names = symbols
        .filter(|symbol| !symbol.is_undefined() && symbol.scope() == SymbolScope::Dynamic)
        .filter_map(|symbol| symbol.name().ok());
    let mut list = String::from("{\n");
    for name in names.chain(PATTERNS) {
        let _ = writeln!(list, "  {name};");
    }
    let mut option = OsString::from("--dynamic-list=");
    option.push(write("exports.list", (list + "};\n").into_bytes())?);
    Ok(["-Xlinker".into(), option])
}

/// Keeps a program's linker options from hiding the runtime, or the `malloc` of clang's sanitizers.
pub(super) fn keep_visible(words: &mut Words) -> Result<()> {
    words.change_values("exclude-libs", |libraries| {
        Ok((libraries != "ALL").then(|| libraries.to_owned()))
    })?;
    words.change_values("version-script", |path| open_up(path).map(Some))
}

/// A script that cannot be read is left for the linker to find, or to complain of.
fn open_up(path: &OsStr) -> Result<OsString> {
    let script = fs::read(path).unwrap_or_default();
    let opened = without_local_wildcards(&script);
    if opened == script {
        return Ok(path.to_owned());
    }
    Ok(write("version.map", opened)?.into())
}

/// Makes each wildcard under `local:` match nothing. To list our symbols under `global:` instead would give them
/// that version, and the C library would then not find them.
fn without_local_wildcards(script: &[u8]) -> Vec<u8> {
    let mut is_local = false;
    let mut depth = 0_usize;
    let token = Regex::new(TOKEN).expect("a fixed pattern");
    let replaced = token.replace_all(script, |found: &Captures| {
        match &found[0] {
            b"{" => depth += 1,
            b"}" => {
                depth = depth.saturating_sub(1);
                is_local &= depth > 0;
            }
            [b'/', b'*', ..] | [b'#' | b'"', ..] => {}
            label @ [.., b':'] => is_local = label.starts_with(b"local"),
            pattern if is_local && pattern.iter().any(|byte| b"*?[".contains(byte)) => {
                return b"cgfuzz_hides_nothing*".to_vec();
            }
            _ => {}
        }
        found[0].to_vec()
    });
    replaced.into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::without_local_wildcards;

    #[test]
    fn only_local_wildcards_change() {
        let script = "V1 { global:a*; local:@; /* global: */ own; extern \"C++\" { @; \"f(int*)\"; }; @; }; # local:
                      V2 { b*; } V1;";
        let changed = without_local_wildcards(script.replace('@', "*").as_bytes());
        assert_eq!(
            String::from_utf8(changed).unwrap(),
            script.replace('@', "cgfuzz_hides_nothing*")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn a_script_that_hides_nothing_stays(script in "(global:|[{};*/#\" a\n]){0,30}") {
            prop_assert_eq!(without_local_wildcards(script.as_bytes()), script.as_bytes());
        }
    }
}
