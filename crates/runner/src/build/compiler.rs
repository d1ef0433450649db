//! Finds the compiler: the one in `CGFUZZ_CC` or `CC` (for C++, `CGFUZZ_CXX` or `CXX`), else the newest
//! clang that can link a sanitizer, else gcc.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fmt, fs};

use cgfuzz_base::error::{Context, Error, Result};

use super::response_file;
use crate::cache;

/// Debian and Ubuntu install these as `clang-N`, often without a plain `clang`.
const CLANG_VERSIONS: std::ops::RangeInclusive<u32> = 11..=30;
/// This variable counts a process's cgfuzz ancestors, to detect a `CC` that leads back to `cgfuzz cc`.
const NESTING: &str = "CGFUZZ_NESTING";
const MAX_NESTING: u32 = 2;
/// A command with more bytes than this goes into a response file. Linux allows at least twice as many.
const LONGEST_COMMAND: usize = 64 << 10;
/// How long the choice of a compiler is cached. It is short, as `PATH` does not show a new sanitizer runtime.
const CACHE_TIME: Duration = Duration::from_mins(10);

pub(super) fn nesting() -> u32 {
    env::var(NESTING)
        .ok()
        .and_then(|depth| depth.parse().ok())
        .unwrap_or(0)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    C,
    Cxx,
}

impl Language {
    pub fn of(source: &Path) -> Option<Self> {
        match source.extension()?.to_str()? {
            "c" => Some(Self::C),
            "cc" | "cpp" | "cxx" | "c++" | "C" => Some(Self::Cxx),
            _ => None,
        }
    }

    /// Whether the flag is anything but a standard of the other language.
    pub(super) fn takes(self, flag: &std::ffi::OsStr) -> bool {
        let text = flag.to_string_lossy();
        !text.starts_with("-std=") || text.contains("++") == (self == Self::Cxx)
    }

    fn variable(self) -> &'static str {
        match self {
            Self::C => "CC",
            Self::Cxx => "CXX",
        }
    }

    /// The same compiler's driver for this language: `g++-12` for `gcc-12`, and back.
    fn driver(self, other: &str) -> String {
        let (folder, name) = other.split_at(other.rfind('/').map_or(0, |slash| slash + 1));
        let name = match self {
            Self::C => name
                .replace("clang++", "clang")
                .replace("g++", "gcc")
                .replace("c++", "cc"),
            Self::Cxx if name == "cc" => "c++".to_owned(),
            Self::Cxx if name.contains("++") => name.to_owned(),
            Self::Cxx => name.replace("gcc", "g++").replace("clang", "clang++"),
        };
        format!("{folder}{name}")
    }
}

#[derive(Debug, Clone)]
pub struct Compiler {
    /// The program and its fixed arguments, as in `ccache gcc`.
    words: Vec<String>,
    language: Language,
    version: String,
}

impl Compiler {
    pub fn find(language: Language) -> Result<Self> {
        Self::named(language).unwrap_or_else(|| Self::installed(language))
    }

    /// Finds the compiler when an outer cgfuzz has run this one as its compiler, so that `CC` would
    /// only lead back here.
    pub(super) fn find_when_nested(language: Language) -> Result<Self> {
        if nesting() >= MAX_NESTING {
            return Err(Error::Usage(
                "`cgfuzz cc` keeps finding itself; set CGFUZZ_CC to the real compiler".to_owned(),
            ));
        }
        Self::installed(language)
    }

    /// Like `find`, but cached on disk: a search takes tens of milliseconds, and a build calls
    /// `cgfuzz cc` many times.
    pub(super) fn find_cached(language: Language) -> Result<Self> {
        let modified = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
        let variables = ["PATH", "CGFUZZ_CC", "CGFUZZ_CXX", "CC", "CXX"].map(env::var_os);
        let folders = env::split_paths(variables[0].as_deref().unwrap_or_default());
        let changes: Vec<_> = folders.map(|folder| modified(&folder)).collect();
        let key = blake3::hash(format!("{language:?} {variables:?} {changes:?}").as_bytes());
        let folder = cache::root()?.join("compilers");
        let path = folder.join(&key.to_hex()[..16]);
        if modified(&path)
            .and_then(|time| time.elapsed().ok())
            .is_some_and(|age| age < CACHE_TIME)
            && let Ok(text) = fs::read_to_string(&path)
            && let Some((words, version)) = text
                .strip_suffix("\n.")
                .and_then(|text| text.split_once('\n'))
        {
            return Ok(Self {
                words: words.split(' ').map(str::to_owned).collect(),
                language,
                version: version.to_owned(),
            });
        }
        let found = Self::find(language)?;
        // The final dot tells a whole file from one that is still being written.
        let _ = fs::create_dir_all(folder)
            .and_then(|()| fs::write(path, format!("{found}\n{}\n.", found.version)));
        Ok(found)
    }

    /// The compiler that the environment names, unless that is cgfuzz itself.
    fn named(language: Language) -> Option<Result<Self>> {
        let other = if language == Language::C {
            Language::Cxx
        } else {
            Language::C
        };
        let is_cgfuzz = |word: &str| {
            matches!(
                word.rsplit('/').next(),
                Some("cgfuzz" | "cgfuzz-cc" | "cgfuzz-c++")
            )
        };
        let mut variables = ["CGFUZZ_", ""].into_iter().flat_map(|prefix| {
            [language, other].map(|named| (named, format!("{prefix}{}", named.variable())))
        });
        variables.find_map(|(named, variable)| {
            let value = env::var(&variable).ok()?;
            let words = value.split_whitespace();
            if value.trim().is_empty() || words.clone().any(is_cgfuzz) {
                return None;
            }
            let words = words.map(|word| {
                if named == language {
                    word.to_owned()
                } else {
                    language.driver(word)
                }
            });
            Some(Self::probe(words.collect(), language).ok_or_else(|| {
                Error::Usage(format!(
                    "{variable}={value} is not a compiler that runs; correct or unset {variable}"
                ))
            }))
        })
    }

    /// The best compiler on `PATH`, whatever `CC` and `CXX` say.
    pub fn installed(language: Language) -> Result<Self> {
        let probe = |name: &str| Self::probe(vec![language.driver(name)], language);
        let clangs = CLANG_VERSIONS
            .rev()
            .map(|version| format!("clang-{version}"))
            .chain(["clang".to_owned()]);
        let clang = clangs
            .filter_map(|name| probe(&name))
            .find(Self::has_sanitizer_runtime);
        clang
            .or_else(|| probe("gcc"))
            .or_else(|| probe("cc"))
            .ok_or_else(|| {
                let name = language.driver("gcc");
                let variable = language.variable();
                Error::Usage(format!(
                    "no compiler was found; install {name} or clang, or set {variable}"
                ))
            })
    }

    pub fn probe(words: Vec<String>, language: Language) -> Option<Self> {
        let without_version = Self {
            words,
            language,
            version: String::new(),
        };
        let version = without_version.ask("--version")?.lines().next()?.to_owned();
        Some(Self {
            version,
            ..without_version
        })
    }

    pub(crate) fn ask(&self, option: &str) -> Option<String> {
        let answer = self
            .command()
            .arg(option)
            .output()
            .ok()
            .filter(|answer| answer.status.success())?;
        Some(String::from_utf8_lossy(&answer.stdout).trim().to_owned())
    }

    /// Distributions ship clang's sanitizers in a package of their own.
    fn has_sanitizer_runtime(&self) -> bool {
        [
            format!("libclang_rt.asan-{}.a", env::consts::ARCH),
            "libclang_rt.asan.a".to_owned(),
        ]
        .iter()
        .any(|name| self.has_library(name))
    }

    /// Whether a file of this name is in its search path for libraries.
    pub(super) fn has_library(&self, name: &str) -> bool {
        self.ask(&format!("-print-file-name={name}"))
            .is_some_and(|path| Path::new(&path).is_absolute())
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .env(NESTING, (nesting() + 1).to_string());
        command
    }

    /// Runs it on our own stdin and stdout, and collects its stderr.
    pub(super) fn run(&self, words: &[OsString]) -> Result<Output> {
        let mut command = self.command();
        command.stdin(Stdio::inherit()).stdout(Stdio::inherit());
        let mut file = None;
        if words.iter().map(|word| word.len() + 9).sum::<usize>() > LONGEST_COMMAND {
            let file = file.insert(tempfile::NamedTempFile::new().to("write in", env::temp_dir())?);
            file.write_all(&response_file::join(words))
                .to("write", file.path())?;
            let mut argument = OsString::from("@");
            argument.push(file.path());
            command.arg(argument);
        } else {
            command.args(words);
        }
        command.output().to("run the compiler", self.to_string())
    }

    pub fn is_clang(&self) -> bool {
        self.version.contains("clang")
    }

    pub fn language(&self) -> Language {
        self.language
    }

    /// clang's major version. One that does not print it is taken for the newest.
    pub(super) fn major_version(&self) -> u32 {
        let number = self
            .version
            .split_once("clang version ")
            .and_then(|(_, rest)| rest.split('.').next());
        number
            .and_then(|number| number.parse().ok())
            .unwrap_or(u32::MAX)
    }

    /// Changes when the compiler does, also if it is a script that has been edited.
    pub(super) fn identity(&self) -> String {
        let folders: Vec<_> = env::var_os("PATH")
            .iter()
            .flat_map(env::split_paths)
            .collect();
        let file_of = |word: &String| {
            let found = folders.iter().map(|folder| folder.join(word));
            let file = found
                .chain([word.into()])
                .find_map(|path| fs::metadata(path).ok())?;
            Some(format!("{} {:?}", file.len(), file.modified().ok()?))
        };
        let files: Vec<_> = self.words.iter().map(file_of).collect();
        format!("{self} {} {files:?}", self.version)
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.words.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::Language;

    #[test]
    fn drivers_pair_up() {
        for (c, cxx) in [
            ("gcc", "g++"),
            ("/opt/gcc/clang-19", "/opt/gcc/clang++-19"),
            ("cc", "c++"),
        ] {
            assert_eq!(Language::Cxx.driver(c), cxx);
            assert_eq!(Language::C.driver(cxx), c);
        }
    }
}
