//! The text of `ASAN_OPTIONS` and the like.

use std::env;
use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

/// The variables can override one another, so the settings that cgfuzz requires are put in all of them.
pub(crate) const VARIABLES: [&str; 5] = [
    "ASAN_OPTIONS",
    "LSAN_OPTIONS",
    "MSAN_OPTIONS",
    "TSAN_OPTIONS",
    "UBSAN_OPTIONS",
];
/// The settings that name a file, which the target would look for in its scratch folder.
const PATHS: [&str; 4] = [
    "suppressions",
    "include",
    "include_if_exists",
    "external_symbolizer_path",
];
/// The settings that cgfuzz overrides in every session.
const FIXED: &str = "symbolize abort_on_error exitcode print_stacktrace print_summary log_path color \
    stack_trace_format strip_path_prefix handle_abort handle_sigill handle_sigtrap verify_asan_link_order \
    halt_on_error";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Setting {
    pub name: String,
    pub value: String,
}

impl Setting {
    pub fn names_a_file(&self) -> bool {
        PATHS.contains(&self.name.as_str())
    }

    /// Makes the path of an existing file that it names absolute. A relative one starts at `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        let path = folder.join(&self.value);
        if self.names_a_file()
            && path.is_file()
            && let Ok(absolute) = std::path::absolute(path)
        {
            self.value = absolute.to_string_lossy().into_owned();
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, value } = self;
        let quote = if value.contains('"') { '\'' } else { '"' };
        write!(out, "{name}={quote}{value}{quote}")
    }
}

/// Splits as the sanitizers do: at spaces, commas and colons, except within a quoted value.
pub(crate) fn parse(mut text: &str) -> Vec<Setting> {
    let is_separator = |c: char| matches!(c, ':' | ',') || c.is_ascii_whitespace();
    let mut settings = Vec::new();
    while let Some((before, after)) = text.split_once('=') {
        let value;
        (value, text) = match after.chars().next() {
            Some(quote @ ('"' | '\'')) => after[1..].split_once(quote).unwrap_or((&after[1..], "")),
            _ => after.split_once(is_separator).unwrap_or((after, "")),
        };
        let name = before.rsplit(is_separator).next().unwrap_or_default();
        settings.push(Setting {
            name: name.to_owned(),
            value: value.to_owned(),
        });
    }
    settings
}

/// The one of `VARIABLES` that has this name.
pub(crate) fn variable(name: &str) -> Option<&'static str> {
    VARIABLES.into_iter().find(|variable| *variable == name)
}

pub(crate) fn is_fixed(name: &str) -> bool {
    FIXED.split_whitespace().any(|fixed| fixed == name)
}

/// Whether any of this process's variables has a setting of this name.
pub(crate) fn is_set_by_user(name: &str) -> bool {
    let lists = VARIABLES.iter().filter_map(env::var_os);
    lists
        .flat_map(|list| parse(&list.to_string_lossy()))
        .any(|setting| setting.name == name)
}

/// Whether a setting can decide if a bug shows.
pub(crate) fn can_hide_a_bug(name: &str) -> bool {
    const ONLY_FOR_REPORTS: [&str; 7] = [
        "symboliz",
        "print_",
        "color",
        "log_",
        "exitcode",
        "abort_on_error",
        "halt_on_error",
    ];
    !name.is_empty() && !ONLY_FOR_REPORTS.iter().any(|part| name.contains(part))
}

/// The settings in this process's `ASAN_OPTIONS` and the like that can decide whether a bug shows.
pub fn users_sanitizer_settings() -> Vec<String> {
    let lists: Vec<_> = VARIABLES.iter().filter_map(env::var_os).collect();
    let text = lists.join(OsStr::new(":"));
    text.to_string_lossy()
        .split([':', ',', ' ', '\t', '\n'])
        .filter(|setting| can_hide_a_bug(setting.split('=').next().unwrap_or_default()))
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_quoted_value_may_hold_separators() {
        let settings = parse(":a=1, b='x: y'\nc=\"\":d=");
        let pairs: Vec<_> = settings
            .iter()
            .map(|setting| (&*setting.name, &*setting.value))
            .collect();
        assert_eq!(pairs, [("a", "1"), ("b", "x: y"), ("c", ""), ("d", "")]);
    }
}
