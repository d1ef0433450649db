//! Stands in for the compiler in a project's build, and notes what each call makes, and from what.
//!
//! Every build system ends in calls of the compiler, so this one record serves them all. There is a file for each
//! output, which a later call replaces.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cgfuzz_base::console::Console;
use cgfuzz_base::error::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::build::arguments::{Arguments, Product};
use crate::build::linker::Word;
use crate::build::rebase::{PATH_OPTIONS, joined};
use crate::build::{Language, outputs, wrapper};

/// The first argument with which the scripts of a workspace call cgfuzz.
pub(super) const COMPILE_FOR: &str = "--compile-for";
pub(super) const FOLDER: &str = "journal";
/// Holds the flags that each compilation gets besides its own.
pub(super) const EXTRA_FLAGS: &str = "flags.json";

/// How the options begin that change what a header means, or how its types are laid out.
const INTERFACE_OPTIONS: [&str; 17] = [
    "-D",
    "-U",
    "-std=",
    "-stdlib=",
    "-pthread",
    "-fopenmp",
    "-m",
    "-fshort-",
    "-fsigned-char",
    "-funsigned-char",
    "-fpack-struct",
    "-fno-rtti",
    "-fms-extensions",
    "-fcommon",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fpermissive",
];
const LINK_OPTIONS: [&str; 5] = ["-l", "-L", "-pthread", "-fopenmp", "-stdlib="];
/// The folders in which build systems try out the compiler.
const PROBE_FOLDERS: [&str; 5] = [
    "CMakeScratch",
    "CMakeTmp",
    "CompilerIdC",
    "CompilerIdCXX",
    "meson-private",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    Object,
    SharedLibrary,
    Program,
}

/// One call of the compiler. Its paths are absolute.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Call {
    pub kind: Kind,
    pub output: PathBuf,
    pub sources: Vec<PathBuf>,
    /// The objects and libraries that it was given by their paths.
    pub inputs: Vec<PathBuf>,
    /// The flags that other code needs to use the same headers, each as one word.
    pub flags: Vec<String>,
    /// The flags and paths that name libraries, in order.
    pub libraries: Vec<String>,
}

/// Acts as the compiler, if a workspace's script has started this process for that.
pub fn compile_if_asked() -> Option<ExitCode> {
    let mut words = env::args_os().skip(1);
    words.next().filter(|word| word == COMPILE_FOR)?;
    let workspace = PathBuf::from(words.next()?);
    let language = if words.next()? == "c" {
        Language::C
    } else {
        Language::Cxx
    };
    let status = compile(&workspace, language, words.collect()).unwrap_or_else(|error| {
        Console::new().error(&error.to_string());
        2
    });
    Some(ExitCode::from(status))
}

fn compile(workspace: &Path, language: Language, mut words: Vec<OsString>) -> Result<u8> {
    let arguments = Arguments::parse(&words)?;
    let here = env::current_dir().to("find", ".")?;
    for call in calls_of(&arguments, &here) {
        // If the compiler fails, no earlier object may pass for its work.
        if call.kind == Kind::Object && call.output.is_file() {
            fs::remove_file(&call.output).to("replace", &call.output)?;
        }
        let path = entry_path(workspace, &call.output);
        fs::write(&path, serde_json::to_vec(&call).unwrap_or_default()).to("write", &path)?;
    }
    if arguments.product() != Product::Foreign {
        let path = workspace.join(EXTRA_FLAGS);
        let extra: Vec<String> =
            serde_json::from_slice(&fs::read(&path).to("read", &path)?).unwrap_or_default();
        let applies = |flag: &String| arguments.compiles() || !flag.contains("prefix-map");
        words.extend(extra.into_iter().filter(applies).map(OsString::from));
    }
    wrapper::compile(language, &words)
}

pub(super) fn entry_path(workspace: &Path, output: &Path) -> PathBuf {
    let hash = blake3::hash(output.as_os_str().as_bytes());
    workspace.join(FOLDER).join(&hash.to_hex()[..24])
}

pub(super) fn is_linker_input(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str);
    matches!(extension, Some("o" | "lo" | "obj" | "a" | "so"))
        || path
            .file_name()
            .is_some_and(|name| name.to_string_lossy().contains(".so."))
}

fn calls_of(arguments: &Arguments, here: &Path) -> Vec<Call> {
    let files = arguments.files.iter().map(|file| joined(here, file));
    let (inputs, sources): (Vec<_>, Vec<_>) = files.partition(|file| is_linker_input(file));
    let words: Vec<_> = arguments
        .kept
        .list
        .iter()
        .filter_map(|word| one_word(word, here))
        .collect();
    let begins =
        |word: &String, options: &[&str]| options.iter().any(|start| word.starts_with(start));
    let is_for_headers = |word: &&String| {
        begins(word, &INTERFACE_OPTIONS) || begins(word, &PATH_OPTIONS) && !word.starts_with("-L")
    };
    let names_library = |word: &&String| {
        begins(word, &LINK_OPTIONS) || word.starts_with('/') && is_linker_input(Path::new(word))
    };
    let call = |kind, output: &Path, sources| Call {
        kind,
        output: joined(here, output),
        sources,
        inputs: inputs.clone(),
        flags: words.iter().filter(is_for_headers).cloned().collect(),
        libraries: words.iter().filter(names_library).cloned().collect(),
    };
    let output = arguments.output.as_deref().unwrap_or(Path::new("a.out"));
    let mut calls = match arguments.product() {
        Product::Unlinked
            if arguments.has("-c") && !arguments.has("-E -M -MM -S -fsyntax-only") =>
        {
            let objects = outputs::objects_of(arguments).into_iter().zip(sources);
            objects
                .map(|(object, source)| call(Kind::Object, &object, vec![source]))
                .collect()
        }
        Product::SharedLibrary => vec![call(Kind::SharedLibrary, output, sources)],
        Product::Program => vec![call(Kind::Program, output, sources)],
        _ => Vec::new(),
    };
    calls.retain(|call| {
        let is_probe = |part: &OsStr| {
            PROBE_FOLDERS.iter().any(|name| part == *name)
                || part.as_bytes().starts_with(b"conftest")
        };
        !call.output.iter().any(is_probe) && !call.output.starts_with("/dev")
    });
    calls
}

/// An option joined to its value, or an input file, with any path made absolute.
fn one_word(word: &Word, here: &Path) -> Option<String> {
    let text = match word {
        Word::Compiler(text) => text.to_str()?.to_owned(),
        Word::Pair(option, value) if option != "-mllvm" && option != "-include-pch" => {
            format!("{}{}", option.to_str()?, value.to_str()?)
        }
        _ => return None,
    };
    let option = PATH_OPTIONS
        .into_iter()
        .find(|option| text.starts_with(option));
    let Some(option) = option.or((!text.starts_with('-')).then_some("")) else {
        return Some(text);
    };
    let path = joined(here, &text[option.len()..]);
    // A forced header may also be found on the include path.
    let is_searched = matches!(option, "-include" | "-imacros") && !path.exists();
    Some(if is_searched {
        text
    } else {
        format!("{option}{}", path.to_str()?)
    })
}

/// The calls whose sources are still there, in the order of their outputs. Objects that are out of date are deleted.
pub(super) fn read(workspace: &Path) -> Vec<Call> {
    let entries = fs::read_dir(workspace.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten();
    let parse =
        |entry: fs::DirEntry| serde_json::from_slice::<Call>(&fs::read(entry.path()).ok()?).ok();
    let mut calls: Vec<_> = entries.filter_map(parse).collect();
    calls.retain(|call| call.sources.iter().all(|source| source.is_file()));
    // An object that the build no longer makes stays behind when its source is edited.
    let modified = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
    for call in calls.iter().filter(|call| call.kind == Kind::Object) {
        if modified(&call.output) < modified(&call.sources[0]) {
            let _ = fs::remove_file(&call.output);
        }
    }
    calls.sort_by(|one, other| one.output.cmp(&other.output));
    calls
}

#[test]
fn a_call_is_noted_with_absolute_paths_and_only_the_flags_that_matter() {
    let parse = |line: &str| {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        calls_of(&Arguments::parse(&words).unwrap(), Path::new("/p/build"))
    };
    let calls = parse("-c -I ../inc -DA=1 -Wall -O3 -MD -MF a.d -std=c99 ../a.c ../b.c");
    assert_eq!(calls[1].output, Path::new("/p/build/b.o"));
    assert_eq!(calls[1].sources, [Path::new("/p/b.c")]);
    assert_eq!(calls[1].flags, ["-I/p/inc", "-DA=1", "-std=c99"]);
    let calls = parse("-shared a.o -L. -l z /usr/lib/libm.so -Wl,-soname,x -o libx.so");
    assert_eq!(calls[0].kind, Kind::SharedLibrary);
    assert_eq!(
        calls[0].libraries,
        ["/p/build/a.o", "-L/p/build", "-lz", "/usr/lib/libm.so"]
    );
    assert!(parse("-o conftest conftest.c").is_empty() && parse("--version").is_empty());
}
