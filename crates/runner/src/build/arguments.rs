//! Reads a compiler's command line: what it produces, and which arguments conflict with cgfuzz's flags.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use cgfuzz_base::error::{Error, Result};

const MAX_RESPONSE_FILES: usize = 2000;

/// Options whose value is the next word, which is therefore no input file.
const TAKE_A_VALUE: &str = "-o -x -I -L -l -D -U -A -B -T -u -e -z -G -F -MF -MT -MQ -MJ -include -imacros \
    -isystem -iquote -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -imultilib -include-pch \
    -ivfsoverlay -Xlinker -Xassembler -Xpreprocessor -Xclang -mllvm -target -arch -aux-info -dumpbase \
    -dumpbase-ext -dumpdir -wrapper -specs -rpath -resource-dir --param --sysroot --output --config \
    --serialize-diagnostics -serialize-diagnostics --include -cxx-isystem -iwithsysroot -dependency-file";

/// Options to remove. `-pipe`, `-flto` and `-fno-plt` would keep `counters.s` from inlining gcc's coverage
/// calls, sanitizers need dynamic linking, cgfuzz replaces libFuzzer, and the rest would spoil stack traces.
const DROPPED: &str = "-pipe -flto -fno-plt -fwhole-program -fwhole-program-vtables -static -static-pie -s -g0 \
    -fomit-frame-pointer -lFuzzer -lFuzzingEngine";
const DROPPED_PREFIXES: &str = "-flto= -fsanitize-coverage= -D_FORTIFY_SOURCE -Wp,-D_FORTIFY_SOURCE \
    -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE";

/// Linker options that are dropped: stripping, and the ban on undefined symbols, since a shared
/// library gets the runtime's symbols from the program that loads it.
const DROPPED_FOR_LINKER: &str = "--no-undefined -no-undefined -zdefs --unresolved-symbols=report-all -s \
    --strip-all -S --strip-debug";

fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

pub(super) fn takes_a_value(option: &str) -> bool {
    lists(TAKE_A_VALUE, option)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Product {
    /// A query such as `--version`, or code for another architecture. It is not instrumented.
    Foreign,
    /// Preprocessed text, assembly or objects.
    Unlinked,
    SharedLibrary,
    Program,
}

#[derive(Debug, Default)]
pub(super) struct Arguments {
    /// The arguments that are passed on to the compiler, with response files (`@file`) expanded.
    pub kept: Vec<OsString>,
    /// The sanitizers switched on (true) and off, in order. libFuzzer's are among them, but not in `kept`.
    pub sanitizers: Vec<(String, bool)>,
    pub had_response_file: bool,
    /// The options, without their values.
    options: Vec<String>,
    /// Each input's language as `-x` names it, or else its extension.
    inputs: Vec<String>,
}

impl Arguments {
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let (words, had_response_file) = read_response_files(words)?;
        let mut parsed = Self {
            had_response_file,
            ..Self::default()
        };
        let mut language = "none".to_owned();
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy().into_owned();
            let value = words.next_if(|_| takes_a_value(&text));
            if let Some(joined) = text.strip_prefix("-x") {
                language = value
                    .as_ref()
                    .map_or(joined.into(), |value| value.to_string_lossy())
                    .into_owned();
            }
            if let Some(value) = value {
                parsed.take_pair(word, value);
            } else if text == "-" || !text.starts_with('-') {
                parsed.take_input(word, &language);
            } else {
                parsed.take_option(word, text);
            }
        }
        Ok(parsed)
    }

    fn take_pair(&mut self, option: OsString, value: OsString) {
        if option == "-l" || option == "-Xlinker" {
            self.inputs
                .push(if option == "-l" { "a" } else { "o" }.to_owned());
        }
        if option == "-Xlinker"
            && value == "defs"
            && self.kept.ends_with(&["-Xlinker".into(), "-z".into()])
        {
            self.kept.truncate(self.kept.len() - 2);
        } else if !(option == "-z" && value == "defs"
            || option == "-Xlinker" && lists(DROPPED_FOR_LINKER, &value.to_string_lossy()))
        {
            self.kept.extend([option, value]);
        }
    }

    fn take_input(&mut self, word: OsString, language: &str) {
        let path = Path::new(&word);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_libfuzzer = lists("libFuzzer.a libFuzzingEngine.a libclang_rt.fuzzer.a", &name)
            || name.starts_with("libclang_rt.fuzzer-");
        if !is_libfuzzer {
            let extension = path.extension().unwrap_or_default().to_string_lossy();
            self.inputs.push(if language == "none" {
                extension.into_owned()
            } else {
                language.to_owned()
            });
            self.kept.push(word);
        }
    }

    fn take_option(&mut self, word: OsString, text: String) {
        if let Some((option @ ("-fsanitize" | "-fno-sanitize"), list)) = text.split_once('=') {
            self.sanitizers.extend(
                list.split(',')
                    .map(|name| (name.to_owned(), option == "-fsanitize")),
            );
            let others: Vec<_> = list
                .split(',')
                .filter(|name| !name.starts_with("fuzzer"))
                .collect();
            self.kept.extend(
                (!others.is_empty()).then(|| format!("{option}={}", others.join(",")).into()),
            );
        } else if text.starts_with("-Wl,") {
            self.inputs.push("o".to_owned());
            self.take_linker_list(word.as_bytes());
        } else if !lists(DROPPED, &text)
            && !DROPPED_PREFIXES
                .split_whitespace()
                .any(|start| text.starts_with(start))
        {
            self.inputs
                .extend(text.starts_with("-l").then(|| "a".to_owned()));
            self.kept.push(word);
            self.options.push(text);
        }
    }

    fn take_linker_list(&mut self, list: &[u8]) {
        let mut kept: Vec<&[u8]> = Vec::new();
        for word in list.split(|&byte| byte == b',') {
            if word == b"defs" && kept.pop_if(|last| *last == b"-z").is_some() {
                continue;
            }
            // The option may also be split over two arguments, as `-Wl,-z -Wl,defs`.
            if word == b"defs"
                && kept.len() == 1
                && self.kept.pop_if(|last| *last == "-Wl,-z").is_some()
            {
                continue;
            }
            if !lists(DROPPED_FOR_LINKER, &String::from_utf8_lossy(word)) {
                kept.push(word);
            }
        }
        self.kept
            .extend((kept.len() > 1).then(|| OsString::from_vec(kept.join(&b','))));
    }

    /// Whether any of these options, separated by spaces, was given.
    pub fn has(&self, options: &str) -> bool {
        self.options.iter().any(|option| lists(options, option))
    }

    pub fn sets_optimization(&self) -> bool {
        self.options.iter().any(|option| option.starts_with("-O"))
    }

    pub fn has_assembly(&self) -> bool {
        self.inputs
            .iter()
            .any(|kind| lists("s S sx asm assembler assembler-with-cpp", kind))
    }

    pub fn has_libraries(&self) -> bool {
        self.inputs.iter().any(|kind| kind == "a")
    }

    pub fn product(&self) -> Product {
        let is_header = |kind: &String| lists("h hh hpp hxx H", kind) || kind.ends_with("-header");
        let only_objects = self.inputs.iter().all(|kind| kind == "o" || kind == "a");
        if self.inputs.is_empty() || self.has("-m16 -m32 -mx32") || self.has("-r") && only_objects {
            Product::Foreign
        } else if self.has("-c -S -E -M -MM -r -fsyntax-only --precompile --analyze")
            || self.inputs.iter().all(is_header)
        {
            Product::Unlinked
        } else if self.has("-shared --shared") {
            Product::SharedLibrary
        } else {
            Product::Program
        }
    }
}

/// Replaces each `@file` by its words. As with gcc, one that cannot be read stays as it is.
pub(super) fn read_response_files(words: &[OsString]) -> Result<(Vec<OsString>, bool)> {
    let mut waiting: Vec<_> = words.iter().rev().cloned().collect();
    let mut done = Vec::new();
    let mut files = 0;
    while let Some(word) = waiting.pop() {
        let Some(text) = word
            .as_bytes()
            .strip_prefix(b"@")
            .and_then(|path| fs::read(OsStr::from_bytes(path)).ok())
        else {
            done.push(word);
            continue;
        };
        files += 1;
        if files > MAX_RESPONSE_FILES {
            return Err(Error::Usage(format!(
                "{} leads to more than {MAX_RESPONSE_FILES} response files; see whether one names itself",
                word.display()
            )));
        }
        waiting.extend(split_response(&text).into_iter().rev());
    }
    Ok((done, files > 0))
}

fn split_response(text: &[u8]) -> Vec<OsString> {
    let mut words = Vec::new();
    let mut word = None::<Vec<u8>>;
    let mut quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'\'' | b'"' if quote.is_none() => quote = Some(byte),
            _ => word.push(byte),
        }
    }
    words
        .into_iter()
        .chain(word)
        .map(OsString::from_vec)
        .collect()
}

pub(super) fn join_response(words: &[OsString]) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        for &byte in word.as_bytes() {
            text.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            text.push(byte);
        }
        text.extend(b"\"\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Arguments {
        Arguments::parse(&split_response(line.as_bytes())).unwrap()
    }

    #[test]
    fn the_product_follows_from_inputs_and_options() {
        for (line, product) in [
            ("--version", Product::Foreign),
            ("-v -I include -o out", Product::Foreign),
            ("-r a.o b.o -o all.o", Product::Foreign),
            ("-E -", Product::Unlinked),
            ("-x c-header all -o all.gch", Product::Unlinked),
            ("-MD -MF -c a.c", Product::Program),
            ("-Xlinker -E -lmain", Product::Program),
            ("-shared a.o", Product::SharedLibrary),
        ] {
            assert_eq!(parse(line).product(), product, "{line}");
        }
    }

    #[test]
    fn only_conflicting_words_go() {
        let line = "-pipe -fsanitize=fuzzer,address -fsanitize=fuzzer-no-link a.o -Wl,-z,defs,-z,now -z defs \
                    -Xlinker -z -Xlinker defs -Wl,-z -Wl,defs -Wl,--no-undefined -o -s /lib/libFuzzer.a";
        assert_eq!(
            parse(line).kept,
            ["-fsanitize=address", "a.o", "-Wl,-z,now", "-o", "-s"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_response_file_keeps_every_word(words in prop::collection::vec("[a '\"\\\\\n]{0,6}", 0..5)) {
            let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
            prop_assert_eq!(split_response(&join_response(&words)), words);
        }
    }
}
