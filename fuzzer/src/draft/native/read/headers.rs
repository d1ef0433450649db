//! Has the user's compiler check and preprocess the headers, and says how a harness includes them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use cgfuzz_base::error::Context;
use cgfuzz_base::{files, text};
use cgfuzz_runner::build::library::Library;
use cgfuzz_runner::build::{Compiler, Language};
use regex::Regex;

use super::declarations;
use super::interface::Interface;

const LARGEST_HEADER: usize = 64 << 20;
const SHOWN_ERRORS: usize = 20;
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/include", "/usr/include"];
/// Some headers expect their users to have included these.
const PRELUDE: [&str; 5] = [
    "stdbool.h",
    "stdio.h",
    "stdlib.h",
    "string.h",
    "sys/types.h",
];

static IMPLEMENTATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^\s*#\s*if(?:def\s+|\s+defined\s*\(?\s*)(\w+_IMPL(?:EMENTATION)?)\b")
        .expect("the pattern is valid")
});

pub struct Headers {
    /// Absolute.
    paths: Vec<PathBuf>,
    pub compiler: Compiler,
    /// The standard headers that must come first.
    pub prelude: &'static [&'static str],
    /// The macros that a harness defines to get the code of a library that is all in its header.
    pub implementation_macros: Vec<String>,
    /// The folders of `-I`, absolute.
    include_folders: Vec<PathBuf>,
}

impl Headers {
    /// Finds the language in which the headers compile. The code of a library in one header becomes a source of
    /// `library`, so that it too is compiled only once.
    pub fn check(given: &[PathBuf], library: &mut Library, scratch: &Path) -> Result<Self> {
        let mut text = String::new();
        for path in given {
            ensure!(
                path.is_file(),
                "the header {} does not exist or is no file; name the library's public headers",
                path.display()
            );
            ensure!(
                !files::normalize(path)
                    .to_string_lossy()
                    .contains(['"', '\n', '\\', '\u{fffd}']),
                "the path of {} cannot stand in an #include; rename it",
                path.display()
            );
            text += &text::decode(&files::read_limited(path, LARGEST_HEADER)?);
        }
        let has_extension = |path: &PathBuf| {
            let extension = path.extension().and_then(OsStr::to_str);
            matches!(extension, Some("hpp" | "hh" | "hxx" | "h++"))
        };
        let is_cxx = given.iter().any(has_extension)
            || library.has_only_cxx() && !text.contains("extern \"C\"") && !text.contains("_DECLS");
        let mut headers = Self {
            paths: given.iter().map(|path| files::normalize(path)).collect(),
            compiler: Compiler::find(if is_cxx { Language::Cxx } else { Language::C })?,
            prelude: &[],
            implementation_macros: Vec::new(),
            include_folders: include_folders(library),
        };
        let mut macros: Vec<_> = IMPLEMENTATION
            .captures_iter(&text)
            .map(|found| found[1].to_owned())
            .collect();
        macros.sort();
        macros.dedup();
        let given_macros = take_definitions(library, &macros);
        headers.find_language(library, scratch)?;
        if !given_macros.is_empty() {
            headers.add_implementation(&given_macros, library, scratch)?;
        } else if !library.has_code() && !macros.is_empty() {
            // Further ones are mostly those of libraries that it has built in.
            let stems: Vec<_> = given.iter().filter_map(|path| path.file_stem()).collect();
            let is_named = |name: &String| {
                let start = name.rsplit_once('_').map_or("", |(start, _)| start);
                stems.iter().any(|stem| stem.eq_ignore_ascii_case(start))
            };
            if macros.iter().any(is_named) {
                macros.retain(is_named);
            }
            headers.add_implementation(&macros, library, scratch)?;
            headers.implementation_macros = macros;
        }
        Ok(headers)
    }

    pub fn is_cxx(&self) -> bool {
        self.compiler.language() == Language::Cxx
    }

    pub fn extension(&self) -> &'static str {
        if self.is_cxx() { "cc" } else { "c" }
    }

    /// The lines with which a file anywhere includes the headers.
    pub fn absolute_includes(&self) -> String {
        let mut text = String::new();
        for name in ["stddef.h", "stdint.h"].iter().chain(self.prelude) {
            let _ = writeln!(text, "#include <{name}>");
        }
        for path in &self.paths {
            let _ = writeln!(text, "#include \"{}\"", path.display());
        }
        text
    }

    /// What follows `#include` for each header, in a harness that lies in `folder`.
    pub fn includes_from(&self, folder: &Path) -> Vec<String> {
        let spell = |path: &PathBuf| {
            let ways = self.include_folders.iter();
            let inside = ways.filter_map(|above| path.strip_prefix(above).ok());
            let mut in_system = SYSTEM_FOLDERS.iter();
            if let Some(name) = inside.min_by_key(|name| name.iter().count()) {
                format!("\"{}\"", name.display())
            } else if let Some(name) = in_system.find_map(|above| path.strip_prefix(above).ok()) {
                format!("<{}>", name.display())
            } else if files::shortest(path).is_relative() && files::shortest(folder).is_relative() {
                let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
                format!("\"{}\"", files::relative_to(path, &folder).display())
            } else {
                format!("\"{}\"", path.display())
            }
        };
        self.paths.iter().map(spell).collect()
    }

    fn compile(&self, library: &Library, scratch: &Path, options: &[&str]) -> Result<Output> {
        let source = scratch.join("interface").with_extension(self.extension());
        fs::write(&source, self.absolute_includes()).to("write", &source)?;
        let mut command = library.command(&self.compiler)?;
        let output = command.args(options).arg("-w").arg(&source).output();
        Ok(output.to("run the compiler", command.get_program())?)
    }

    fn find_language(&mut self, library: &Library, scratch: &Path) -> Result<()> {
        let mut compilers = vec![self.compiler.clone()];
        if !self.is_cxx() {
            compilers.extend(Compiler::find(Language::Cxx));
        }
        let mut errors = Vec::new();
        for compiler in compilers {
            self.compiler = compiler;
            for prelude in [&[][..], &PRELUDE] {
                self.prelude = prelude;
                let output = self.compile(library, scratch, &["-fsyntax-only"])?;
                if output.status.success() {
                    return Ok(());
                }
                errors.push(String::from_utf8_lossy(&output.stderr).into_owned());
            }
        }
        // The attempt with the fewest errors is nearest to what the user meant.
        let nearest = errors
            .iter()
            .min_by_key(|text| text.matches("error").count());
        let lines = nearest.into_iter().flat_map(|text| text.lines());
        let lines = lines.filter(|line| !line.contains(&*scratch.to_string_lossy()));
        bail!(
            "the header does not compile:\n{}\nMend it, or give the flags that it needs, such as -I and -D, after `--`",
            lines.take(SHOWN_ERRORS).collect::<Vec<_>>().join("\n")
        )
    }

    fn add_implementation(
        &self,
        macros: &[String],
        library: &mut Library,
        scratch: &Path,
    ) -> Result<()> {
        let source = scratch
            .join("implementation")
            .with_extension(self.extension());
        let mut text = String::new();
        for name in macros {
            let _ = writeln!(text, "#define {name} 1");
        }
        fs::write(&source, text + &self.absolute_includes()).to("write", &source)?;
        library.sources.push(source);
        Ok(())
    }

    pub fn read(&self, library: &Library, scratch: &Path) -> Result<Interface> {
        let output = self.compile(library, scratch, &["-E", "-C", "-dD"])?;
        ensure!(
            output.status.success(),
            "the header cannot be preprocessed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let known = RefCell::new(HashMap::new());
        let is_own = |file: &str, is_system: bool| {
            let mut known = known.borrow_mut();
            // The expansion of a system header's macro is marked too, so only a file's first marker counts.
            *known
                .entry(file.to_owned())
                .or_insert_with(|| !file.starts_with('<') && (!is_system || self.is_near(file)))
        };
        let text = String::from_utf8_lossy(&output.stdout);
        Ok(declarations::read(&text, self.is_cxx(), &is_own))
    }

    /// Whether an installed header belongs with the given ones, as `lzma/base.h` does with `lzma.h`.
    fn is_near(&self, file: &str) -> bool {
        let file = files::normalize(Path::new(file));
        self.paths.iter().any(|path| {
            let folder = path.parent().filter(|folder| {
                !folder.ends_with("include") && !folder.to_string_lossy().contains("-linux-")
            });
            file == *path
                || file.starts_with(path.with_extension(""))
                || folder.is_some_and(|folder| file.starts_with(folder))
        })
    }
}

fn include_folders(library: &Library) -> Vec<PathBuf> {
    let mut flags = library
        .compile_flags
        .iter()
        .map(|flag| flag.to_string_lossy());
    let mut folders = Vec::new();
    while let Some(flag) = flags.next() {
        let mut options = ["-I", "-isystem", "-iquote"].into_iter();
        let folder = match options.find_map(|option| flag.strip_prefix(option)) {
            Some("") => flags.next().map(|next| PathBuf::from(&*next)),
            joined => joined.map(PathBuf::from),
        };
        folders.extend(folder.and_then(|folder| folder.canonicalize().ok()));
    }
    folders
}

/// Takes the `-D` flags for these macros from the library's, and returns the macros that they name.
fn take_definitions(library: &mut Library, macros: &[String]) -> Vec<String> {
    let mut taken = Vec::new();
    let mut flags = std::mem::take(&mut library.compile_flags)
        .into_iter()
        .peekable();
    while let Some(mut flag) = flags.next() {
        if let Some(value) = flags.next_if(|_| flag == "-D") {
            flag.push(value);
        }
        let text = flag.to_string_lossy();
        let name = text
            .strip_prefix("-D")
            .and_then(|rest| rest.split('=').next());
        match macros.iter().find(|known| Some(known.as_str()) == name) {
            Some(name) => taken.push(name.clone()),
            None => library.compile_flags.push(flag),
        }
    }
    taken
}
