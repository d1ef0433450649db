//! Finds the compiler: the one in `CC` or `CXX`, else the newest clang that can link a sanitizer,
//! else gcc.

use std::env;
use std::fmt;
use std::path::Path;
use std::process::Command;

use crate::error::{Error, Result};

/// Debian and Ubuntu install these as `clang-N`, often without a plain `clang`.
const CLANG_VERSIONS: std::ops::RangeInclusive<u32> = 11..=30;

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
            Self::C => name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc"),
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
        let other = if language == Language::C { Language::Cxx } else { Language::C };
        for named in [language, other] {
            let Some(value) = env::var(named.variable()).ok().filter(|value| !value.trim().is_empty()) else {
                continue;
            };
            let words = value.split_whitespace();
            let words =
                words.map(|word| if named == language { word.to_owned() } else { language.driver(word) });
            return Self::probe(words.collect(), language).ok_or_else(|| {
                let variable = named.variable();
                Error::Usage(format!(
                    "{variable}={value} is not a compiler that runs; correct or unset {variable}"
                ))
            });
        }
        Self::installed(language)
    }

    /// The best compiler on `PATH`, whatever `CC` and `CXX` say.
    pub fn installed(language: Language) -> Result<Self> {
        let probe = |name: &str| Self::probe(vec![language.driver(name)], language);
        let clangs =
            CLANG_VERSIONS.rev().map(|version| format!("clang-{version}")).chain(["clang".to_owned()]);
        let clang = clangs.filter_map(|name| probe(&name)).find(Self::has_sanitizer_runtime);
        clang.or_else(|| probe("gcc")).or_else(|| probe("cc")).ok_or_else(|| {
            let (name, variable) = (language.driver("gcc"), language.variable());
            Error::Usage(format!("no compiler was found; install {name} or clang, or set {variable}"))
        })
    }

    pub fn probe(words: Vec<String>, language: Language) -> Option<Self> {
        let unasked = Self { words, language, version: String::new() };
        let version = unasked.ask("--version")?.lines().next()?.to_owned();
        Some(Self { version, ..unasked })
    }

    pub(crate) fn ask(&self, question: &str) -> Option<String> {
        let answer = self.command().arg(question).output().ok().filter(|answer| answer.status.success())?;
        Some(String::from_utf8_lossy(&answer.stdout).trim().to_owned())
    }

    /// Distributions ship clang's sanitizers in a package of their own.
    fn has_sanitizer_runtime(&self) -> bool {
        [format!("libclang_rt.asan-{}.a", env::consts::ARCH), "libclang_rt.asan.a".to_owned()]
            .iter()
            .filter_map(|name| self.ask(&format!("-print-file-name={name}")))
            .any(|path| Path::new(&path).is_absolute())
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    pub fn is_clang(&self) -> bool {
        self.version.contains("clang")
    }

    pub fn language(&self) -> Language {
        self.language
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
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
        for (c, cxx) in [("gcc", "g++"), ("/opt/gcc/clang-19", "/opt/gcc/clang++-19"), ("cc", "c++")] {
            assert_eq!(Language::Cxx.driver(c), cxx);
            assert_eq!(Language::C.driver(cxx), c);
        }
    }
}
