//! Judges whether a recorded command's arguments could start another program or reach outside the project.

use std::path::Path;

use cgfuzz_base::files;
use cgfuzz_runner::target::{FILE_PLACEHOLDER, python};

use super::project::{Project, is_executable, is_on_search_path};

const MAX_SOURCE_BYTES: usize = 32 << 20;

/// Programs that start no other program, and whose names are also common as subcommands or format names.
const HARMLESS_PROGRAMS: &str = "as base32 base64 bzip2 cat cmp col column compress convert cut date diff dir \
    dump echo expand expr factor false file fmt fold gzip head hexdump id identify import info join json link \
    list lz4 lzma nl od paste print printf raw reset seq size sort split stat strings sum tail test tr true \
    uncompress uniq unzip verify wc xml xz yes zip zstd";
/// Words in the name of an option whose value is run or loaded.
const RUNNING_OPTIONS: &str =
    "cmd command eval exec execute hook plugin preload shell spawn wrapper";

pub(super) fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// The pieces of a word that a program may take for a file or a command.
fn values(word: &str) -> impl Iterator<Item = &str> {
    let joined = word
        .strip_prefix('-')
        .filter(|rest| !rest.starts_with('-'))
        .and_then(|rest| rest.get(1..));
    let parts = [word]
        .into_iter()
        .chain(joined)
        .flat_map(|word| word.split(['=', ',', ':', '@']));
    parts.filter(|part| !part.is_empty())
}

pub(super) fn names_relative_path(word: &str) -> bool {
    values(word)
        .map(Path::new)
        .any(|path| path.is_relative() && path.exists())
}

/// Whether a piece names no program, and no file outside the project.
pub(super) fn is_plain_value(value: &str, project: &Project) -> bool {
    let path = Path::new(value);
    if lists("/dev/null /dev/stdin /dev/stdout /dev/stderr", value) {
        return true;
    }
    let is_command =
        !value.contains('/') && is_on_search_path(value) && !lists(HARMLESS_PROGRAMS, value);
    project.has(path) && !is_executable(&project.path(path)) && !is_command
}

fn is_plain(word: &str, project: &Project) -> bool {
    let name = word
        .split('=')
        .next()
        .filter(|name| name.starts_with('-'))
        .unwrap_or_default();
    // `-la` is more likely two options than `-l` with a program `a`, so only an attached path counts.
    let is_joined_word = |value: &str| !value.contains('/') && name.get(2..) == Some(value);
    word.chars()
        .all(|letter| letter.is_alphanumeric() || "_-+=.,/:@%".contains(letter))
        && !word.contains("://")
        && !name
            .split(['-', '_'])
            .any(|part| lists(RUNNING_OPTIONS, part))
        && values(&word.replace(FILE_PLACEHOLDER, ""))
            .all(|value| is_joined_word(value) || is_plain_value(value, project))
}

pub(super) fn first_doubtful<'a>(arguments: &'a [String], project: &Project) -> Option<&'a String> {
    arguments.iter().find(|word| !is_plain(word, project))
}

/// Whether a shell command is one program or Python file of the project, with plain arguments.
pub(super) fn starts_project_program(command: &str, project: &Project) -> bool {
    // With no other characters than these, the shell splits at spaces and does nothing else.
    if !command
        .chars()
        .all(|letter| letter.is_alphanumeric() || " _-+=.,/:".contains(letter))
    {
        return false;
    }
    let is_own =
        |file: &str| !file.starts_with('-') && !file.contains('=') && project.owns(Path::new(file));
    let words: Vec<_> = command.split_whitespace().collect();
    let arguments = match words.as_slice() {
        [interpreter, ..] if interpreter.contains('=') => return false,
        [interpreter, file, rest @ ..] if project.has_python(Path::new(interpreter)) => {
            Some(rest).filter(|_| is_own(file) && python::is_source(Path::new(file)))
        }
        [program, rest @ ..] => Some(rest).filter(|_| program.contains('/') && is_own(program)),
        [] => None,
    };
    arguments.is_some_and(|words| words.iter().all(|word| is_plain(word, project)))
}

/// Whether a Python file has a `def` or a `class` for each part of the name. What it only imports,
/// such as `os.system`, would be handed the stored input.
pub(super) fn defines(file: &Path, function: &str) -> bool {
    let source = files::read_limited(file, MAX_SOURCE_BYTES).unwrap_or_default();
    let source = String::from_utf8_lossy(&source);
    let defined: Vec<_> = source
        .lines()
        .filter_map(|line| {
            ["def ", "async def ", "class "]
                .iter()
                .find_map(|start| line.trim_start().strip_prefix(start))
        })
        .filter_map(|rest| rest.trim_start().split(['(', ':', '[', ' ']).next())
        .collect();
    function.split('.').all(|part| defined.contains(&part))
}
