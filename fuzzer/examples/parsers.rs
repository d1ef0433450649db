//! A harness for cgfuzz's own parsers, which its first argument chooses among. `scripts/fuzz_self.sh`
//! builds it on stable Rust and runs it.

use std::cell::RefCell;
use std::sync::LazyLock;

use cgfuzz_runner::gcov::{Counters, LineMap, Notes};
use cgfuzz_triage::analysis::Analyzer;
use cgfuzz_triage::classify::Classifier;

fn report(input: &[u8]) {
    thread_local!(static ANALYZER: RefCell<Analyzer> = RefCell::new(Analyzer::new(&[]).unwrap()));
    ANALYZER.with_borrow_mut(|analyzer| {
        let mut classifier = Classifier::new(analyzer);
        classifier.add("log", input);
        assert!(classifier.finish().iter().all(|row| row.id.len() == 16));
        analyzer.take_warnings();
    });
}

fn gcov(input: &[u8]) {
    const SEPARATOR: &[u8] = b"<gcda>";
    let split = memchr::memmem::find(input, SEPARATOR);
    let (notes, counters) = split.map_or((input, input), |at| {
        (&input[..at], &input[at + SEPARATOR.len()..])
    });
    if let (Ok(notes), Ok(counters)) = (Notes::parse(notes), Counters::parse(counters)) {
        let _ = LineMap::lines_of(notes, &counters);
    }
}

fn dictionary(input: &[u8]) {
    match cgfuzz::parse_dictionary(input) {
        Ok(tokens) => assert!(tokens.iter().all(|token| !token.is_empty())),
        Err((line, _)) => assert!((1..=input.len()).contains(&line)),
    }
}

fn config(input: &[u8]) {
    match cgfuzz::parse_config(input) {
        Ok(config) => assert!(
            config
                .targets
                .iter()
                .all(|target| !target.name.contains('/'))
        ),
        Err((line, problem)) => {
            assert!((1..=input.len() + 1).contains(&line) && !problem.is_empty())
        }
    }
}

static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::args().nth(1).as_deref() {
    Some("report") => report,
    Some("gcov") => gcov,
    Some("dictionary") => dictionary,
    Some("config") => config,
    _ => panic!("the first argument must be report, gcov, dictionary or config"),
});

/// # Safety
///
/// `data` must point to `size` bytes.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: the engine passes a buffer of that size, which outlives the call.
    PARSER(if size == 0 {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(data, size) }
    });
    0
}
