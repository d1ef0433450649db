//! Finds secrets in variables, commands and URLs, and ignores values that are only named like one.

use std::net::IpAddr;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{self, Evidence};
use super::reference::START;
use crate::text::{pattern, percent_decode};

/// The least length of a value that the user calls a credential. Masking a shorter one would garble text.
pub(super) const SHORTEST_DECLARED: usize = 4;
/// The least length of a value that only its name marks as a credential.
pub(super) const SHORTEST: usize = 6;
const LONGEST: usize = 16 << 10;
/// Text of this length does not occur by chance, unless it is a word or a number.
const DISTINCTIVE: usize = 8;
/// A word or a number must be this long before it is taken not to occur by chance.
const DISTINCTIVE_WORD: usize = 12;
/// A run of base64 of this length in a key file is a part of the key.
const KEY_LINE: usize = 40;
const MOST_IN_ONE_TEXT: usize = 256;
/// The variable for a secret that was written into a command starts with this.
const COMMAND_SECRET_PREFIX: &str = "CGFUZZ_SECRET_";
const PLACEHOLDERS: &str = "true false none null test enabled disabled required optional default unknown \
    undefined example changeme password secret testing masked redacted always cgfuzz";

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Secret {
    pub name: String,
    pub value: String,
    /// A key file, a JWT or a value such as `Bearer ...`. Much of its text is the same in all of its kind, so
    /// it matches only as a whole. Its secret parts are secrets of their own.
    pub is_structured: bool,
}

/// A word, a few joined words or a number: something that a program may well print for other reasons.
pub(super) fn is_wordlike(text: &[u8]) -> bool {
    let is_word = |word: &[u8]| {
        word.iter().all(u8::is_ascii_uppercase)
            || word.iter().all(u8::is_ascii_alphabetic)
                && word.iter().skip(1).all(u8::is_ascii_lowercase)
    };
    text.iter().all(u8::is_ascii_digit) || text.split(|byte| b" _-./:".contains(byte)).all(is_word)
}

fn has_variety(text: &[u8]) -> bool {
    let mut seen = [false; 256];
    text.iter()
        .filter(|&&byte| !std::mem::replace(&mut seen[usize::from(byte)], true))
        .nth(3)
        .is_some()
}

/// Whether `text` is long and varied enough that it will not occur by chance.
pub(super) fn is_distinctive(text: &[u8]) -> bool {
    text.len() >= DISTINCTIVE
        && (text.len() >= DISTINCTIVE_WORD || !is_wordlike(text))
        && has_variety(text)
}

/// A path, an address or a media type. Reports are full of them, and none is a credential.
fn is_public(value: &str) -> bool {
    let path = Path::new(value);
    let is_in_a_folder = path.is_absolute()
        && path
            .ancestors()
            .any(|folder| folder.parent().is_some() && folder.is_dir());
    let is_part_of_ours = [
        std::env::current_dir().unwrap_or_default(),
        std::env::temp_dir(),
    ]
    .iter()
    .any(|folder| folder.to_string_lossy().contains(value));
    let starts = [
        "./",
        "../",
        "~/",
        "http://",
        "https://",
        "application/",
        "text/",
    ];
    is_in_a_folder
        || is_part_of_ours
        || path.exists()
        || starts.iter().any(|start| value.starts_with(start))
        || value.parse::<IpAddr>().is_ok()
}

fn is_plausible(name: &str, value: &str, evidence: Evidence) -> bool {
    let is_long_enough = match evidence {
        Evidence::Declared => value.len() >= SHORTEST_DECLARED,
        Evidence::Named => value.len() >= SHORTEST && has_variety(value.as_bytes()),
        Evidence::Hinted => is_distinctive(value.as_bytes()),
    };
    let word = value.to_ascii_lowercase();
    let is_placeholder =
        || PLACEHOLDERS.split(' ').any(|known| known == word) || names::words(name).contains(&word);
    is_long_enough && value.len() <= LONGEST && !is_placeholder() && !is_public(value)
}

/// A credential's value, and the parts of it that may appear on their own.
fn secrets_of(name: &str, value: &str, evidence: Evidence) -> Vec<Secret> {
    let value = value.trim();
    if !is_plausible(name, value, evidence) {
        return Vec::new();
    }
    let is_jwt = value.starts_with("eyJ") && value.matches('.').count() == 2;
    let is_file = value.contains('\n') || value.starts_with("{\"") || value.starts_with("-----");
    let scheme = ["Bearer ", "Basic ", "Token "]
        .iter()
        .find_map(|scheme| value.strip_prefix(scheme));
    let is_structured = is_jwt || is_file || scheme.is_some();
    let parts: Vec<&str> = if is_file {
        let runs =
            value.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=".contains(letter));
        // The first line of a key is the same for all keys of its kind.
        runs.filter(|run| run.len() >= KEY_LINE && !run.trim_start_matches('n').starts_with("MI"))
            .collect()
    } else if is_jwt {
        value.rsplit('.').take(1).collect()
    } else {
        // The value in `user:password` or `session=id` may also appear on its own.
        scheme
            .or(value.split_once([':', '=']).map(|(_, rest)| rest))
            .into_iter()
            .collect()
    };
    let mut found = vec![Secret {
        name: name.to_owned(),
        value: value.to_owned(),
        is_structured,
    }];
    for part in parts {
        let name = format!("{}_PART", name.trim_end_matches("_PART"));
        // What follows `Bearer` is a whole credential and may have parts itself. No other part is split
        // again.
        if scheme.is_some_and(|rest| !rest.contains(' ')) {
            found.extend(secrets_of(&name, part, evidence));
        } else if is_plausible(&name, part, evidence) {
            found.push(Secret {
                name,
                value: part.to_owned(),
                is_structured: false,
            });
        }
    }
    found
}

/// A value that follows a credential's name (its label), as in `--password x` or `API_KEY=x`.
struct Labelled<'a> {
    label: &'a str,
    value: &'a str,
    evidence: Evidence,
    is_in_url: bool,
}

impl<'a> Labelled<'a> {
    fn new(label: &'a str, value: &'a str) -> Option<Self> {
        let label = label
            .strip_prefix("-D")
            .unwrap_or(label)
            .trim_start_matches('-');
        let is_login = matches!(label, "u" | "user") && value.contains(':');
        let evidence = if is_login {
            Evidence::Hinted
        } else {
            names::evidence(label)?
        };
        Some(Self {
            label,
            value,
            evidence: evidence.min(Evidence::Named),
            is_in_url: false,
        })
    }

    /// Whether the value itself looks like a credential. Outside a command the label is not enough,
    /// since a parser's output may say `token: ` of anything.
    fn is_convincing(&self) -> bool {
        let has = |kind: fn(&u8) -> bool| self.value.as_bytes().iter().any(kind);
        !names::is_vague(self.label)
            && is_distinctive(self.value.as_bytes())
            && has(u8::is_ascii_digit)
            && has(u8::is_ascii_alphabetic)
            && !self.value.starts_with("0x")
            && !self.value.contains(['(', '[', ' '])
    }

    fn secrets(&self, prefix: &str) -> Vec<Secret> {
        let is_filled_in_later = self.value.starts_with(['$', '`'])
            && !self.value[1..].contains(|letter: char| letter.is_ascii_lowercase())
            || ["${", "$(", "@@"]
                .iter()
                .any(|mark| self.value.contains(mark));
        if is_filled_in_later || self.label.starts_with(&START[2..START.len() - 1]) {
            return Vec::new();
        }
        let name = format!(
            "{prefix}{}",
            names::words(self.label).join("_").to_ascii_uppercase()
        );
        let mut found = secrets_of(&name, self.value, self.evidence);
        if self.is_in_url && !found.is_empty() {
            found.extend(secrets_of(
                &format!("{name}_DECODED"),
                &percent_decode(self.value),
                self.evidence,
            ));
        }
        found
    }
}

fn passwords_in_urls(text: &str) -> impl Iterator<Item = Labelled<'_>> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?-u:\b)([a-z0-9+]+)://([^ \t\n/:@'"]*)(?::([^ \t\n/'"]+))?@"#)
    });
    let logins = text.contains("://").then(|| LOGIN.captures_iter(text));
    logins.into_iter().flatten().filter_map(|login| {
        let user = login.get(2)?.as_str();
        let (value, evidence) = match login.get(3).map(|password| password.as_str()) {
            // `postgres://postgres:postgres@db` hides nothing.
            Some(password) if password == user || login[1].contains(password) => return None,
            Some(password) => (password, Evidence::Named),
            None if is_wordlike(user.as_bytes()) => return None,
            None => (user, Evidence::Hinted),
        };
        Some(Labelled {
            label: "password",
            value,
            evidence,
            is_in_url: true,
        })
    })
}

/// The value at the start of `text`: a quotation, or what comes before the next separator.
fn first_value(text: &str) -> &str {
    let schemes = ["Bearer ", "Basic ", "Token "];
    let text = schemes
        .iter()
        .find_map(|scheme| text.strip_prefix(scheme))
        .unwrap_or(text);
    let text = &text[..text.floor_char_boundary(LONGEST)];
    let unescaped = text.trim_start_matches('\\');
    if let Some(quote @ ('"' | '\'')) = unescaped.chars().next() {
        return unescaped[1..]
            .split(quote)
            .next()
            .unwrap_or_default()
            .trim_end_matches('\\');
    }
    let end = text.find(|letter: char| letter.is_whitespace() || "\"'`&;|<>".contains(letter));
    let value = &text[..end.unwrap_or(text.len())];
    if value.contains("${") {
        value
    } else {
        value.trim_end_matches([',', ')', ']', '}', '\\'])
    }
}

/// `NAME=value`, `Name: value`, `"name": "value"`, `--name value`, and the passwords in URLs.
fn labelled(text: &str) -> impl Iterator<Item = Labelled<'_>> {
    static LABEL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"([A-Za-z_-][A-Za-z0-9_.-]*)(?:\\?["']?(?:=|: *)|["']? +)"#));
    let labels = text
        .contains(['=', ':', ' '])
        .then(|| LABEL.captures_iter(text));
    let assigned = labels.into_iter().flatten().filter_map(|found| {
        let whole = found.get(0)?;
        let label = found.get(1)?.as_str();
        let before = &text[..whole.start()];
        let rest = &text[whole.end()..];
        let is_assignment = whole.as_str().contains(['=', ':']);
        let is_option = label.starts_with('-') && !rest.starts_with('-');
        if !is_assignment && !is_option || before.ends_with("${") || before.ends_with("://") {
            return None;
        }
        // Most labels name no credential, so the label is tried with a dummy before a long value is read.
        Labelled::new(label, ":")?;
        Some(Labelled {
            is_in_url: before.ends_with(['?', '&']),
            ..Labelled::new(label, first_value(rest))?
        })
    });
    passwords_in_urls(text)
        .chain(assigned)
        .take(MOST_IN_ONE_TEXT)
}

pub(super) fn in_variable(name: &str, value: &str) -> Vec<Secret> {
    // A password in a URL is the secret, and not the host or the scheme around it.
    let is_url = value
        .split_once("://")
        .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte > b'*'));
    let evidence = names::evidence(name).filter(|_| !is_url || value.starts_with('{'));
    let mut found = evidence
        .map(|evidence| secrets_of(name, value, evidence))
        .unwrap_or_default();
    for inner in labelled(value).filter(|inner| inner.is_in_url || inner.is_convincing()) {
        found.extend(inner.secrets(&format!("{name}_")));
    }
    found
}

pub(super) fn in_credential(name: &str, value: &str) -> Vec<Secret> {
    let mut found = secrets_of(name, value, Evidence::Declared);
    found.extend(labelled(value).flat_map(|inner| inner.secrets(&format!("{name}_"))));
    found
}

pub(super) fn in_command(command: &str) -> Vec<Secret> {
    // The shell fills in `$name`, so that is no value.
    let literal = labelled(command).filter(|found| !found.value.starts_with('$'));
    literal
        .flat_map(|found| found.secrets(COMMAND_SECRET_PREFIX))
        .collect()
}

pub(super) fn in_arguments(words: &[String]) -> Vec<Secret> {
    let mut found = Vec::new();
    for (index, word) in words.iter().enumerate() {
        // No shell splits an argument, so the value is all the rest of it, spaces and `;` included.
        let is_label = |label: &str| !label.contains(['/', ':', ' ', '{']);
        let whole = match (word.split_once('='), words.get(index + 1)) {
            (Some((label, value)), _) if is_label(label) => {
                Labelled::new(label, value.trim_matches(['"', '\'']))
            }
            (None, Some(next))
                if word.starts_with('-') && is_label(word) && !next.starts_with('-') =>
            {
                Labelled::new(word, next)
            }
            _ => None,
        };
        found.extend(
            whole
                .into_iter()
                .chain(labelled(word))
                .flat_map(|found| found.secrets(COMMAND_SECRET_PREFIX)),
        );
    }
    found
}

pub(super) fn in_text(text: &str) -> Vec<Secret> {
    // Text may quote a fuzzed input, so only an upper-case variable, a password in a URL and an Authorization
    // header count.
    let is_setting = |found: &Labelled| {
        found.is_in_url && found.label == "password"
            || found.label.eq_ignore_ascii_case("authorization")
            || !found
                .label
                .contains(|letter: char| letter.is_ascii_lowercase())
    };
    labelled(text)
        .filter(is_setting)
        .filter(Labelled::is_convincing)
        .flat_map(|found| found.secrets(COMMAND_SECRET_PREFIX))
        .collect()
}
