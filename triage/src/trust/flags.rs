//! Judges recorded compiler flags. Compilers have many ways to start or load a program (`-B`, `-wrapper`,
//! `-fplugin`, `-specs`, `@file`), so only flags that are listed here pass.

use std::path::Path;

use cgfuzz_runner::build::Language;

use super::project::Project;
use super::words::{is_plain_value, lists};

const SWITCHES: &str = "-ansi -no-pie -nostdinc -nostdinc++ -pedantic -pedantic-errors -pie -pipe -pthread \
    -rdynamic -static -static-libasan -static-libgcc -static-libstdc++ -static-libubsan -w --coverage";
/// Options that are harmless with any single word after their `=`.
const SETTINGS: &str = "-std --std -stdlib -march -mcpu -mtune -mfpmath -mcmodel -fsanitize -fno-sanitize \
    -fsanitize-recover -fno-sanitize-recover -fsanitize-trap -fno-sanitize-trap -fsanitize-coverage \
    -fsanitize-address-use-after-return -fsanitize-memory-track-origins -fvisibility -fuse-ld -flto \
    -fdiagnostics-color -ferror-limit -fmax-errors -ftemplate-depth -fconstexpr-depth -ffp-contract \
    -fcf-protection -ftrivial-auto-var-init -fstrict-flex-arrays -finput-charset -fexec-charset";
const LINKER_SWITCHES: &str = "--as-needed --no-as-needed --gc-sections --start-group --end-group \
    --whole-archive --no-whole-archive --allow-multiple-definition --export-dynamic -E --no-undefined \
    -Bstatic -Bdynamic -z now relro defs muldefs noexecstack";
/// Names that can run code. A `-D` macro could put one in the place of a function that is given the input.
const LAUNCHERS: &str = "system popen execl execle execlp execv execve execvp execvpe fexecve posix_spawn \
    posix_spawnp dlopen wordexp syscall asm __asm __asm__ _Pragma";

#[derive(Clone, Copy)]
enum Value {
    Folder,
    Header,
    Macro,
    Name,
}

const TAKE_A_VALUE: [(&str, Value); 11] = [
    ("-I", Value::Folder),
    ("-L", Value::Folder),
    ("-isystem", Value::Folder),
    ("-iquote", Value::Folder),
    ("-idirafter", Value::Folder),
    ("-include", Value::Header),
    ("-imacros", Value::Header),
    ("-D", Value::Macro),
    ("-U", Value::Name),
    ("-l", Value::Name),
    ("-x", Value::Name),
];

pub(super) fn first_doubtful<'a>(flags: &'a [String], project: &Project) -> Option<&'a String> {
    let mut rest = flags.iter();
    while let Some(flag) = rest.next() {
        let option = TAKE_A_VALUE
            .iter()
            .find_map(|&(name, kind)| Some((flag.strip_prefix(name)?, kind)));
        let is_harmless = match option {
            Some(("", kind)) => rest.next().is_some_and(|value| kind.allows(value, project)),
            Some((value, kind)) => kind.allows(value, project),
            None if flag.starts_with('-') => is_harmless_option(flag, project),
            None => is_allowed_input_file(flag, project),
        };
        if !is_harmless {
            return Some(flag);
        }
    }
    None
}

fn consists_of(text: &str, punctuation: &str) -> bool {
    text.chars()
        .all(|letter| letter.is_ascii_alphanumeric() || punctuation.contains(letter))
}

/// A compiler gives `@`, `=` and `$` at the start of a path meanings of their own.
fn is_usable_path(path: &str, project: &Project) -> bool {
    !path.starts_with(['@', '=', '-'])
        && !path.contains('$')
        && project.may_build_with(Path::new(path))
}

impl Value {
    fn allows(self, value: &str, project: &Project) -> bool {
        match self {
            Self::Folder => is_usable_path(value, project),
            // A header that is not here is looked for in each `-I` folder, and so in their subfolders.
            Self::Header => {
                is_usable_path(value, project)
                    && (!value.contains('/') || project.path(value).is_file())
            }
            Self::Macro => is_harmless_macro(value, project),
            Self::Name => !value.starts_with('-') && consists_of(value, "_-+.:"),
        }
    }
}

/// A macro's body is code, so it may only be a name, arithmetic, or a string that names nothing to run.
fn is_harmless_macro(definition: &str, project: &Project) -> bool {
    let (name, body) = definition.split_once('=').unwrap_or((definition, ""));
    let is_arithmetic = body
        .chars()
        .all(|letter| letter.is_ascii_digit() || "()<>+-*| ".contains(letter));
    let is_harmless = match body
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(text) => {
            consists_of(text, "_-+./ ")
                && text
                    .split_whitespace()
                    .all(|word| is_plain_value(word, project))
        }
        None => {
            is_arithmetic
                || consists_of(body, "_-. ")
                    && !body
                        .split([' ', '-', '.'])
                        .any(|word| lists(LAUNCHERS, word))
        }
    };
    consists_of(name, "_(),.") && is_harmless
}

fn is_harmless_option(flag: &str, project: &Project) -> bool {
    if let Some(list) = flag.strip_prefix("-Wl,") {
        return is_harmless_for_linker(list, project);
    }
    match flag.split_once('=') {
        Some(("-fsanitize-ignorelist" | "-fsanitize-blacklist", path)) => {
            is_usable_path(path, project)
        }
        Some((name, value)) if name.starts_with("-W") => {
            consists_of(name, "-+") && consists_of(value, "-+")
        }
        Some((name, value)) => lists(SETTINGS, name) && consists_of(value, "_-+.,"),
        None => {
            let is_family = ["-O", "-W", "-f", "-g", "-m"]
                .iter()
                .any(|start| flag.starts_with(start));
            let loads_code = ["plugin", "module", "llvm", "toolchain"]
                .iter()
                .any(|word| flag.contains(word));
            lists(SWITCHES, flag) || is_family && consists_of(flag, "_-+.") && !loads_code
        }
    }
}

fn is_harmless_for_linker(list: &str, project: &Project) -> bool {
    let mut words = list.split([',', '=']);
    while let Some(word) = words.next() {
        let is_harmless = match word {
            "-rpath" | "--rpath" | "-rpath-link" => words.next().is_some_and(|folders| {
                // A relative one would be taken from wherever the target runs.
                folders
                    .split(':')
                    .all(|folder| folder.starts_with('/') && is_usable_path(folder, project))
            }),
            "--wrap" | "-wrap" => words.next().is_some_and(|name| consists_of(name, "_")),
            _ => lists(LINKER_SWITCHES, word),
        };
        if !is_harmless {
            return false;
        }
    }
    true
}

/// Whether the word is a permitted source file, object or library. A linker reads other files as scripts.
fn is_allowed_input_file(word: &str, project: &Project) -> bool {
    let path = Path::new(word);
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    (Language::of(path).is_some() || lists("o a so s S", &extension) || word.contains(".so."))
        && is_usable_path(word, project)
}
