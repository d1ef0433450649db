//! Reads a compiler's command line: what it produces, and which arguments conflict with cgfuzz's flags.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cgfuzz_base::error::Result;

use super::linker::{Word, Words, matches};

// In these lists of options, a last `*` stands for any text.

/// The first three would keep `counters.s` from inlining gcc's coverage calls, and the last needs LTO.
const AGAINST_COUNTERS: &str = "-pipe -fno-plt -fwhole-program -fsanitize-cfi-*";
/// Link-time optimization would lose the counters too. The other options here need it.
const LTO: &str =
    "-flto -flto=* -fwhole-program-vtables -fvirtual-function-elimination -fthinlto-index=*";
/// Sanitizers need dynamic linking.
const STATIC: &str = "-static --static -static-pie";
/// These would spoil stack traces, or lead around the sanitizers' checks.
const AGAINST_REPORTS: &str = "-s -g0 -fomit-frame-pointer -D_FORTIFY_SOURCE* -Wp,-D_FORTIFY_SOURCE* \
    -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE*";
/// cgfuzz replaces libFuzzer.
const LIBFUZZER: &str =
    "-lFuzzer -lFuzzingEngine -l:libFuzzer.a -l:libFuzzingEngine.a -fsanitize-coverage=*";
const LIBFUZZER_FILES: &str =
    "libFuzzer.a libFuzzingEngine.a libclang_rt.fuzzer.a libclang_rt.fuzzer-* libclang_rt.fuzzer_*";
/// What is taken out of `-fsanitize=`: libFuzzer, and hardening that cannot share a program with our flags.
const DROPPED_SANITIZERS: &str = "fuzzer* cfi* safe-stack";

/// Linker options that are dropped: stripping, and the ban on undefined symbols, since a shared
/// library gets the runtime's symbols from the program that loads it.
const DROPPED_FOR_LINKER: &str =
    "s strip-all S strip-debug no-undefined zdefs no-allow-shlib-undefined";
/// With one of these, the linker only prints something, unless it has inputs.
const LINKER_QUERIES: &str = "v V version help";

/// The kinds of input that the compiler passes to the linker as they are.
const LINKER_INPUTS: &str = "o lo obj a so";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Product {
    /// A query such as `--version`, code for another architecture, or a program without a C library. It is
    /// not instrumented.
    Foreign,
    /// Preprocessed text, assembly or objects.
    Unlinked,
    /// One object that the linker makes of several.
    PartialLink,
    SharedLibrary,
    Program,
}

#[derive(Debug, Default)]
pub(super) struct Arguments {
    /// The arguments that are passed on to the compiler.
    pub kept: Words,
    /// The sanitizers switched on (true) and off, in order. libFuzzer's are among them, but not in `kept`.
    pub sanitizers: Vec<(String, bool)>,
    pub names_libfuzzer: bool,
    /// The input files. Standard input is `-`.
    pub files: Vec<PathBuf>,
    pub output: Option<PathBuf>,
    /// The options, without their values. Those that were dropped are among them.
    options: Vec<String>,
    /// Each input's language as `-x` names it, or else its extension.
    inputs: Vec<String>,
}

impl Arguments {
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let mut parsed = Self {
            kept: Words::parse(words)?,
            ..Self::default()
        };
        let mut language = "none".to_owned();
        for word in std::mem::take(&mut parsed.kept.list) {
            match &word {
                Word::Pair(option, value) if option == "-x" => {
                    language = value.to_string_lossy().into_owned();
                }
                Word::Pair(option, value) if option == "-o" => parsed.output = Some(value.into()),
                Word::Pair(option, value)
                    if option == "-D" && matches("_FORTIFY_SOURCE*", &value.to_string_lossy()) =>
                {
                    continue;
                }
                Word::Pair(..) => {}
                Word::Linker(_) if word.is_for_linker(LINKER_QUERIES) => {}
                Word::Linker(_) => parsed.inputs.push("o".to_owned()),
                Word::Compiler(text) => {
                    if let Some(joined) = text.to_string_lossy().strip_prefix("-x") {
                        joined.clone_into(&mut language);
                    }
                    parsed.take(text, &language);
                    continue;
                }
            }
            parsed.kept.list.push(word);
        }
        parsed.drop_conflicts()?;
        Ok(parsed)
    }

    fn take(&mut self, word: &OsStr, language: &str) {
        let text = word.to_string_lossy().into_owned();
        if let Some((option @ ("-fsanitize" | "-fno-sanitize"), list)) = text.split_once('=') {
            self.take_sanitizers(option, list);
        } else if text == "-" || !text.starts_with('-') {
            self.take_input(Path::new(word), language);
        } else if matches(LIBFUZZER, &text) {
            self.names_libfuzzer = true;
        } else {
            self.inputs
                .extend(text.starts_with("-l").then(|| "a".to_owned()));
            self.kept.list.push(Word::Compiler(word.to_owned()));
            self.options.push(text);
        }
    }

    fn take_input(&mut self, path: &Path, language: &str) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if matches(LIBFUZZER_FILES, &name) {
            self.names_libfuzzer = true;
            return;
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        self.inputs.push(match language {
            "none" if name.contains(".so.") => "so".to_owned(),
            "none" => extension.into_owned(),
            _ => language.to_owned(),
        });
        self.files.push(path.to_owned());
        self.kept.list.push(Word::Compiler(path.into()));
    }

    fn take_sanitizers(&mut self, option: &str, list: &str) {
        let mut kept = Vec::new();
        for name in list.split(',') {
            let is_dropped = matches(DROPPED_SANITIZERS, name);
            if !is_dropped || name.starts_with("fuzzer") {
                self.sanitizers
                    .push((name.to_owned(), option == "-fsanitize"));
            }
            kept.extend((!is_dropped).then_some(name));
        }
        if !kept.is_empty() {
            let word = format!("{option}={}", kept.join(","));
            self.kept.list.push(Word::Compiler(word.into()));
        }
    }

    fn drop_conflicts(&mut self) -> Result<()> {
        let compiles = self.compiles();
        let kept = &mut self.kept;
        // A command that only links keeps `-flto`, for an archive of bitcode that another compiler made.
        if compiles {
            drop_what_hinders_counters(kept)?;
        }
        kept.list.retain(|word| {
            !(word.is(STATIC)
                || word.is(AGAINST_COUNTERS)
                || word.is(AGAINST_REPORTS)
                || word.is_for_linker(DROPPED_FOR_LINKER))
        });
        kept.change_values("z", |value| Ok((value != "defs").then(|| value.into())))?;
        kept.change_values("unresolved-symbols", |value| {
            let bans = value == "report-all" || value == "ignore-in-shared-libs";
            Ok((!bans).then(|| value.into()))
        })
    }

    /// Whether any of these options, separated by spaces, was given. A last `*` stands for any text.
    pub fn has(&self, options: &str) -> bool {
        self.options.iter().any(|option| matches(options, option))
    }

    fn has_for_linker(&self, names: &str) -> bool {
        self.kept.list.iter().any(|word| word.is_for_linker(names))
    }

    /// Whether any input needs more than the linker.
    pub fn compiles(&self) -> bool {
        self.inputs.iter().any(|kind| !matches(LINKER_INPUTS, kind))
    }

    pub fn reads_stdin(&self) -> bool {
        self.files
            .iter()
            .any(|file| file == Path::new("-") || file == Path::new("/dev/stdin"))
    }

    pub fn is_static(&self) -> bool {
        self.has(STATIC)
    }

    pub fn has_assembly(&self) -> bool {
        self.inputs
            .iter()
            .any(|kind| matches("s S sx asm assembler assembler-with-cpp", kind))
    }

    pub fn has_libraries(&self) -> bool {
        self.inputs.iter().any(|kind| kind == "a")
    }

    /// Whether a program starts at a `_start` of its own, and not at the C library's.
    pub fn has_own_start(&self) -> bool {
        let is_start_file = |file: &PathBuf| file.to_string_lossy().ends_with("crt1.o");
        self.has("-nostdlib -nostartfiles") && !self.files.iter().any(is_start_file)
    }

    pub fn product(&self) -> Product {
        let is_header =
            |kind: &String| matches("h hh hpp hxx H", kind) || kind.ends_with("-header");
        let is_object = |file: &PathBuf| {
            matches(
                LINKER_INPUTS,
                &file.extension().unwrap_or_default().to_string_lossy(),
            )
        };
        if self.inputs.is_empty() || self.has("-m16 -m32 -mx32") {
            Product::Foreign
        } else if self.has("-c -S -E -M -MM -fsyntax-only --precompile --analyze")
            || self.inputs.iter().all(is_header)
        {
            Product::Unlinked
        } else if self.has("-r") || self.has_for_linker("r i Ur relocatable") {
            Product::PartialLink
        } else if self.has("-shared --shared") || self.has_for_linker("shared Bshareable") {
            Product::SharedLibrary
        } else if self.has_own_start() && !self.has_libraries() && !self.files.iter().any(is_object)
        {
            Product::Foreign
        } else {
            Product::Program
        }
    }
}

/// Removes the options under which a source would not get its edge counters.
pub(super) fn drop_what_hinders_counters(words: &mut Words) -> Result<()> {
    words
        .list
        .retain(|word| !word.is(AGAINST_COUNTERS) && !word.is(LTO));
    words.change_values("plugin-opt", |_| Ok(None))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Arguments {
        let words: Vec<_> = line.split_whitespace().map(OsString::from).collect();
        Arguments::parse(&words).unwrap()
    }

    #[test]
    fn the_product_follows_from_inputs_and_options() {
        for (line, product) in [
            ("--version", Product::Foreign),
            ("-v -I include -o out", Product::Foreign),
            ("-Wl,--version", Product::Foreign),
            ("-nostdlib -static start.c", Product::Foreign),
            ("-r a.o b.o -o all.o", Product::PartialLink),
            ("a.c -Xlinker --relocatable", Product::PartialLink),
            ("-E -", Product::Unlinked),
            ("-x c-header all -o all.gch", Product::Unlinked),
            ("-MD -MF -c a.c", Product::Program),
            ("-Xlinker -E -lmain", Product::Program),
            ("a.o -Wl,-rpath,lib", Product::Program),
            ("-shared a.o", Product::SharedLibrary),
            ("-Wl,-Bshareable a.o", Product::SharedLibrary),
        ] {
            assert_eq!(parse(line).product(), product, "{line}");
        }
    }

    #[test]
    fn only_conflicting_words_go() {
        let line = "-pipe -fsanitize=fuzzer,address -fsanitize=fuzzer-no-link a.c -Wl,-z,defs,-z,now -z defs \
                    -Xlinker -z -Xlinker defs -Wl,-z -Wl,defs -Wl,--no-undefined -o -s /lib/libFuzzer.a";
        assert_eq!(
            parse(line).kept.spelled(),
            ["-fsanitize=address", "a.c", "-Wl,-z", "-Wl,now", "-o", "-s"]
        );
    }
}
