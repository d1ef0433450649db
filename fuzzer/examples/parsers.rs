//! A harness for cgfuzz's own parsers, which its first argument chooses among. `scripts/fuzz_self.sh`
//! builds it on stable Rust and runs it.

use std::cell::RefCell;
use std::path::Path;
use std::sync::LazyLock;

use cgfuzz_http::openapi::description::Description;
use cgfuzz_http::request::Sequence;
use cgfuzz_runner::gcov::{Counters, LineMap, Notes};
use cgfuzz_triage::analysis::Analyzer;
use cgfuzz_triage::classify::Classifier;
use cgfuzz_triage::remote::{decode_finding, pack};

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
        Ok(config) => {
            assert!(
                config
                    .targets
                    .iter()
                    .all(|target| !target.name.contains('/'))
            );
        }
        Err((line, problem)) => {
            assert!((1..=input.len() + 1).contains(&line) && !problem.is_empty());
        }
    }
}

/// For the parsers that take a path. The working directory is the run's scratch folder.
fn saved(input: &[u8]) -> &'static Path {
    let path = Path::new("parser-input");
    std::fs::write(path, input).unwrap();
    path
}

fn grammar(input: &[u8]) {
    if let Ok(grammar) = cgfuzz::Grammar::read(saved(input)) {
        // The last line, which a seed has as a comment, also serves as an input in that grammar.
        let _ = grammar.parse(input.rsplit(|&byte| byte == b'#').next().unwrap());
    }
}

fn openapi(input: &[u8]) {
    if let Ok(description) = Description::read(saved(input), &[]) {
        assert!(!description.operations.is_empty());
        for operation in &description.operations {
            let _ = operation.template.wire();
        }
    }
}

fn requests(input: &[u8]) {
    if let Ok(sequence) = Sequence::parse(input) {
        assert!(Sequence::parse(&sequence.to_bytes()).is_ok());
        for request in &sequence.requests {
            let _ = request.wire();
        }
    }
}

fn findings_pack(input: &[u8]) {
    let Some(pack) = pack::Pack::check(&pack::name_of(input), input.to_vec()) else {
        return;
    };
    for (record, contents) in pack.items().into_iter().flat_map(decode_finding) {
        assert!(record.contents().all(|name| contents.contains_key(name)));
    }
}

static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::args().nth(1).as_deref() {
    Some("report") => report,
    Some("gcov") => gcov,
    Some("dictionary") => dictionary,
    Some("config") => config,
    Some("grammar") => grammar,
    Some("openapi") => openapi,
    Some("requests") => requests,
    Some("pack") => findings_pack,
    _ => panic!("the first argument must name a target of parsers.toml"),
});

/// # Safety
///
/// `data` must point to `size` bytes.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    let input = if size == 0 {
        &[]
    } else {
        // SAFETY: the engine passes a buffer of that size, which outlives the call.
        unsafe { std::slice::from_raw_parts(data, size) }
    };
    PARSER(input);
    0
}
