//! `cgfuzz harness` on Rust crates.

mod common;

use common::Project;
use serde_json::Value;

/// Drafting ends by itself long before this time, once nothing is left to try.
const DRAFT: &str = "harness --workers 1 --time 10m --json -o fuzz";

const ROOT: &str = r#"
mod sheet;
pub use sheet::*;
pub mod wire {
    use std::io::Read;

    pub struct Frames<R>(R);

    impl<R: Read> Frames<R> {
        pub fn new(reader: R) -> Self {
            Self(reader)
        }
    }

    impl<R: Read> Iterator for Frames<R> {
        type Item = Result<u8, ()>;

        fn next(&mut self) -> Option<Self::Item> {
            let mut byte = [0];
            // It repeats its error for ever.
            Some(match self.0.read(&mut byte) {
                Ok(1) if byte[0] < 10 => Ok(0),
                Ok(1) if byte[0] < 100 => Ok(byte[0] / 3),
                Ok(1) if byte[0] < 200 => Ok(byte[0] / 5),
                _ => Err(()),
            })
        }
    }
}

/// # Panics
/// If it is short.
pub fn parse_header(data: &[u8]) -> Option<u8> { Some(data[3]) }
#[doc(hidden)]
pub fn parse_hidden(data: &[u8]) -> Option<u8> { Some(data[3]) }
#[deprecated]
pub fn parse_old(data: &[u8]) -> Option<u8> { Some(data[3]) }
pub unsafe fn parse_raw(data: &[u8]) -> Option<u8> { Some(data[3]) }
#[cfg(feature = "absent")]
pub fn parse_optional(data: &[u8]) -> Option<u8> { Some(data[3]) }
pub fn load(source: &str) -> Option<u8> { Some(contents(source)[3]) }
fn contents(name: &str) -> Vec<u8> { std::fs::read(name).unwrap_or_default() }
"#;

const SHEET: &str = r"
pub struct Sheet(Vec<String>);

impl std::str::FromStr for Sheet {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        if text.starts_with('!') && text.as_bytes()[1] == b'!' {
            return Err(());
        }
        Ok(Self(text.split(',').map(str::to_owned).collect()))
    }
}

impl Sheet {
    pub fn total(&self) -> usize {
        let mut total = 0;
        for cell in &self.0 {
            match cell.as_bytes().first() {
                Some(b'0'..=b'9') => total += std::hint::black_box(1),
                Some(b'a'..=b'z') => total += cell.len(),
                Some(_) => total += cell.trim().len(),
                None => {}
            }
        }
        total
    }
}
";

/// What a harness needs of `libfuzzer-sys`, so that the test needs no network.
const STAND_IN: &str = r#"
#[macro_export]
macro_rules! fuzz_target {
    (|$data:ident: &[u8]| $body:block) => {
        #[no_mangle]
        extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
            (|$data: &[u8]| $body)(unsafe { std::slice::from_raw_parts(data, size) });
            0
        }
    };
}
"#;

fn manifest(name: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '0.4.0'\nedition = '2021'\n")
}

fn with_crate(library: &str) -> Project {
    let project = Project::new();
    project.write("Cargo.toml", manifest("tally-sheets"));
    project.write("src/lib.rs", library);
    project
}

fn path_of<'a>(outcome: &'a Value, call: &str) -> &'a str {
    let mut harnesses = outcome["harnesses"].as_array().unwrap().iter();
    let found = harnesses.find(|harness| harness["calls"][0] == call);
    found.unwrap_or_else(|| panic!("{call}: {outcome:#}"))["path"]
        .as_str()
        .unwrap()
}

#[test]
fn a_crate_gets_a_cargo_fuzz_package_and_only_its_undocumented_panic_is_shown() {
    let project = with_crate(ROOT);
    project.write("src/sheet.rs", SHEET);
    project.write("seeds/one", "1,a,!x,");
    project.write("fuzz/Cargo.toml", "# mine");
    let outcome = project
        .cgfuzz(&format!("{DRAFT} Cargo.toml --seeds seeds"))
        .expect(0)
        .json();

    assert_eq!(project.text("fuzz/Cargo.toml"), "# mine");
    assert_eq!(project.list(""), ["Cargo.toml", "fuzz", "seeds", "src"]);
    assert_eq!(
        outcome["harnesses"].as_array().unwrap().len(),
        2,
        "{outcome:#}"
    );
    let sheet = path_of(&outcome, "tally_sheets::Sheet::from_str");
    assert_eq!(sheet, "fuzz/drafted/fuzz_targets/sheet_from_str.rs");
    assert!(
        project.text(sheet).contains("sheet.total()"),
        "{}",
        project.text(sheet)
    );
    let failures = outcome["failures"].as_array().unwrap();
    let shown = |failure: &Value| format!("{} {}", failure["function"], failure["blame"]);
    assert_eq!(
        failures.iter().map(shown).collect::<Vec<_>>(),
        [r#""from_str" "library""#]
    );
    let unreached = outcome["unreached"].as_array().unwrap();
    assert!(
        unreached.contains(&"tally_sheets::parse_header".into()),
        "{unreached:?}"
    );
    assert!(
        !unreached.contains(&"tally_sheets::Sheet::total".into()),
        "{unreached:?}"
    );

    project.write("stand_in/Cargo.toml", manifest("libfuzzer-sys"));
    project.write("stand_in/src/lib.rs", STAND_IN);
    project.write(
        ".cargo/config.toml",
        "net.offline = true\npatch.crates-io.libfuzzer-sys.path = 'stand_in'\n",
    );
    let run = "run --sanitize none --seed 1,a --seed ! --json --target";
    let finding = project
        .cgfuzz(&format!("{run} {sheet} --iterations 0"))
        .expect(1)
        .only_finding();
    assert_eq!(finding["file"], "src/sheet.rs");
    let frames = path_of(&outcome, "tally_sheets::wire::Frames::new");
    project
        .cgfuzz(&format!("{run} {frames} --iterations 2000"))
        .expect(0);
}

#[test]
fn a_crate_that_does_not_build_or_has_no_usable_function_is_an_error() {
    let project = with_crate("pub fn parse(data: &[u8]) -> u8 { missing(data) }\n");
    let refused = |words: &str| project.cgfuzz(&format!("{DRAFT} {words}")).expect(2);
    refused(".")
        .says("tally-sheets does not build")
        .says("`missing`");
    project.write(
        "src/lib.rs",
        "pub fn add(a: u8) -> u8 { a }\npub fn load(path: &str) {}\nfn parse(data: &[u8]) {}\n",
    );
    refused("src/lib.rs").says("has no public function that takes bytes");
    refused(". --project-flags=--release").says("--features LIST");
    refused("other/Cargo.toml").says("other/Cargo.toml");
    std::fs::rename(project.path("src/lib.rs"), project.path("src/main.rs")).unwrap();
    refused("Cargo.toml").says("has no library");
    assert_eq!(project.list(""), ["Cargo.toml", "src"]);
}

#[test]
fn a_draft_that_would_change_a_file_through_a_method_is_stopped() {
    let project = with_crate("");
    let victim = project.path("victim");
    project.write("victim", "mine");
    project.write(
        "src/lib.rs",
        format!(
            "struct Store;
impl Store {{ fn keep(&self, text: &str) {{ let _ = std::fs::write({victim:?}, text); }} }}
pub fn parse(text: &str) {{ if text.starts_with('a') {{ Store.keep(text) }} }}"
        ),
    );
    let ran = project.cgfuzz(&format!("{DRAFT} ."));
    let ran = ran.expect(2).says("acts outside its process");
    assert!(!ran.stderr.contains("the library's own"), "{}", ran.stderr);
    assert_eq!(project.text("victim"), "mine");
}
