//! The linker's part of a compiler's command line, and the linker's errors.
//!
//! A linker option can be spelled in many ways: `-Wl,-z,defs`, `-Wl,-z -Wl,defs`, `-Xlinker -z -Xlinker defs`,
//! or in a file that `-Wl,@file` names. Here they all become the same words.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cgfuzz_base::error::Result;

use super::response_file;

/// Options whose value is the next word, which is therefore no input file.
const TAKE_A_VALUE: &str = "-o -x -I -L -l -D -U -A -B -T -u -e -z -G -F -MF -MT -MQ -MJ -include -imacros \
    -isystem -iquote -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -imultilib -include-pch \
    -ivfsoverlay -Xlinker -Xassembler -Xpreprocessor -Xclang -mllvm -target -arch -aux-info -dumpbase \
    -dumpbase-ext -dumpdir -wrapper -specs -rpath -resource-dir --param --sysroot --output --config \
    --serialize-diagnostics -serialize-diagnostics --include -cxx-isystem -iwithsysroot -dependency-file";

/// Whether `word` is in a list that is separated by spaces. A last `*` in a pattern stands for any text.
pub(super) fn matches(patterns: &str, word: &str) -> bool {
    patterns.split_whitespace().any(|pattern| {
        pattern
            .strip_suffix('*')
            .map_or(word == pattern, |start| word.starts_with(start))
    })
}

fn takes_a_value(option: &str) -> bool {
    matches(TAKE_A_VALUE, option)
}

#[derive(Debug, Clone)]
pub(super) enum Word {
    /// An input file or an option of the compiler's. `-l NAME` is always joined.
    Compiler(OsString),
    /// An option of the compiler's, and its value.
    Pair(OsString, OsString),
    Linker(OsString),
}

impl Word {
    /// A linker option's name, without the one or two dashes, and what follows its `=`.
    fn linker_option(&self) -> Option<(&str, Option<&OsStr>)> {
        let Self::Linker(word) = self else {
            return None;
        };
        let option = word.as_bytes().strip_prefix(b"-")?;
        let option = option.strip_prefix(b"-").unwrap_or(option);
        let mut parts = option.splitn(2, |&byte| byte == b'=');
        let name = str::from_utf8(parts.next()?).ok()?;
        Some((name, parts.next().map(OsStr::from_bytes)))
    }

    /// Whether it is one of these linker options, which are given without dashes.
    pub fn is_for_linker(&self, names: &str) -> bool {
        self.linker_option()
            .is_some_and(|(name, _)| matches(names, name))
    }

    /// Whether it is one of these options of the compiler's.
    pub fn is(&self, options: &str) -> bool {
        matches!(self, Self::Compiler(word) if matches(options, &word.to_string_lossy()))
    }

    /// The name after `-l`.
    pub fn library(&self) -> Option<&str> {
        match self {
            Self::Compiler(word) | Self::Linker(word) => word.to_str()?.strip_prefix("-l"),
            Self::Pair(..) => None,
        }
    }

    /// The value of a compiler's option such as `-x`, whether that is joined to it or the next word.
    pub fn value_of(&self, option: &str) -> Option<&OsStr> {
        match self {
            Self::Pair(name, value) if name == option => Some(value),
            Self::Compiler(word) => word
                .as_bytes()
                .strip_prefix(option.as_bytes())
                .map(OsStr::from_bytes),
            _ => None,
        }
    }

    /// An input file. Standard input is `-`.
    pub fn input(&self) -> Option<&Path> {
        match self {
            Self::Compiler(word) if word == "-" || !word.as_bytes().starts_with(b"-") => {
                Some(Path::new(word))
            }
            _ => None,
        }
    }

    pub fn spelled(&self) -> Vec<OsString> {
        match self {
            Self::Compiler(word) => vec![word.clone()],
            Self::Pair(option, value) => vec![option.clone(), value.clone()],
            Self::Linker(word) if word.is_empty() || word.as_bytes().contains(&b',') => {
                vec!["-Xlinker".into(), word.clone()]
            }
            Self::Linker(word) => vec![[OsStr::new("-Wl,"), word].into_iter().collect()],
        }
    }
}

/// A compiler's command line, with the words for the linker one by one.
#[derive(Debug, Clone, Default)]
pub(super) struct Words {
    pub list: Vec<Word>,
}

impl Words {
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let mut parsed = Self::default();
        let mut words = response_file::expand(words)?.into_iter().peekable();
        while let Some(mut word) = words.next() {
            match words.next_if(|_| word.to_str().is_some_and(takes_a_value)) {
                Some(value) if word == "-Xlinker" => parsed.add_for_linker(&[value])?,
                Some(value) if word == "-z" => parsed.add_for_linker(&[word, value])?,
                Some(value) if word == "-l" => {
                    word.push(value);
                    parsed.list.push(Word::Compiler(word));
                }
                Some(value) => parsed.list.push(Word::Pair(word, value)),
                None => match word.as_bytes().strip_prefix(b"-Wl,") {
                    Some(list) => parsed.add_for_linker(&split_list(list))?,
                    None => parsed.list.push(Word::Compiler(word)),
                },
            }
        }
        Ok(parsed)
    }

    fn add_for_linker(&mut self, words: &[OsString]) -> Result<()> {
        let words = response_file::expand(words)?;
        self.list.extend(words.into_iter().map(Word::Linker));
        Ok(())
    }

    /// Gives each use of the linker's option `name` the value that `change` returns. `None` removes that use.
    pub fn change_values(
        &mut self,
        name: &str,
        mut change: impl FnMut(&OsStr) -> Result<Option<OsString>>,
    ) -> Result<()> {
        let dashes = if name.len() == 1 { "-" } else { "--" };
        let mut words = std::mem::take(&mut self.list).into_iter().peekable();
        while let Some(word) = words.next() {
            let value = match word.linker_option().filter(|(found, _)| *found == name) {
                Some((_, Some(joined))) => Some(joined.to_owned()),
                Some((_, None)) => match words.next_if(|next| matches!(next, Word::Linker(_))) {
                    Some(Word::Linker(value)) => Some(value),
                    _ => None,
                },
                None => None,
            };
            let Some(value) = value else {
                self.list.push(word);
                continue;
            };
            if let Some(changed) = change(&value)? {
                let option = format!("{dashes}{name}").into();
                self.list.extend([option, changed].map(Word::Linker));
            }
        }
        Ok(())
    }

    /// Makes the linker's `option` hold for each `-l` library that `applies` accepts, and for no other.
    pub fn link_with(&mut self, option: &str, applies: impl Fn(&str) -> bool) {
        let linker = |word: &str| Word::Linker(word.into());
        for word in std::mem::take(&mut self.list) {
            if word.library().is_some_and(&applies) {
                let before = ["--push-state", option].map(linker);
                self.list.extend(before);
                self.list.extend([word, linker("--pop-state")]);
            } else {
                self.list.push(word);
            }
        }
    }

    /// The words as the compiler takes them.
    pub fn spelled(&self) -> Vec<OsString> {
        self.list.iter().flat_map(Word::spelled).collect()
    }
}

/// A makefile's empty variable leaves an empty word, which only counts as the value of `-rpath`.
fn split_list(list: &[u8]) -> Vec<OsString> {
    let mut words: Vec<OsString> = Vec::new();
    for word in list.split(|&byte| byte == b',') {
        let is_value = words
            .last()
            .is_some_and(|last| last.as_bytes().ends_with(b"-rpath"));
        if is_value || !word.is_empty() {
            words.push(OsStr::from_bytes(word).to_owned());
        }
    }
    words
}

/// The symbols that GNU ld, gold, lld or mold says are undefined.
pub(super) fn undefined_symbols(errors: &str) -> impl Iterator<Item = &str> {
    errors.lines().filter_map(|line| {
        let (_, symbol) = [
            "undefined reference to ",
            "undefined reference: ",
            "undefined symbol: ",
        ]
        .iter()
        .find_map(|words| line.split_once(words))?;
        Some(symbol.trim_matches(['`', '\'', ' ']))
    })
}

pub(super) fn misses_harness(errors: &str) -> bool {
    undefined_symbols(errors).any(|symbol| symbol == "LLVMFuzzerTestOneInput")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_option_is_changed() {
        for line in [
            "-Wl,--version-script=old,-E",
            "-Wl,-version-script,old -Wl,-E,",
            "-Wl,--version-script -Xlinker old -Xlinker -E",
        ] {
            let words: Vec<_> = line.split(' ').map(OsString::from).collect();
            let mut words = Words::parse(&words).unwrap();
            let rename = |old: &OsStr| Ok(Some(format!("not,{}", old.display()).into()));
            words.change_values("version-script", rename).unwrap();
            let expected = ["-Wl,--version-script", "-Xlinker", "not,old", "-Wl,-E"];
            assert_eq!(words.spelled(), expected, "{line}");
        }
    }

    #[test]
    fn each_linker_names_undefined_symbols_in_its_own_way() {
        let errors = "/usr/bin/ld: h.o: in function `LLVMFuzzerTestOneInput':
h.c:4: undefined reference to `bfd'
h.c:4: error: undefined reference to 'gold'
ld.lld: error: undefined symbol: lld(int, char)
>>> referenced by h.c:4";
        let found: Vec<_> = undefined_symbols(errors).collect();
        assert_eq!(found, ["bfd", "gold", "lld(int, char)"]);
    }
}
