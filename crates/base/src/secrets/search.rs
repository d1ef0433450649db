//! Finds secrets in bytes, whole or cut short, in one pass.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::context::{is_in_placeholder, is_in_report_line, stands_alone};
use super::reference::Reference;
use super::sources::{SHORTEST, SHORTEST_DECLARED, Secret, is_distinctive, is_wordlike};
use super::spelling::{PLAIN, SPELLINGS};

/// A search looks up each run of this many bytes, and grows a hit in both directions.
const ANCHOR: usize = SHORTEST_DECLARED;
const FILTER_BITS: u32 = 16;
/// A shorter piece of a secret may match by chance. Replacing it with a reference would then change
/// the input once the secret changes.
const SHORTEST_REFERENCED_PIECE: usize = 16;
/// How far back the start of a line or of a name is looked for.
const LOOK_BACK: usize = 512;

/// One secret in one encoding, such as base64.
struct Form {
    secret: usize,
    spelling: &'static str,
    bytes: Vec<u8>,
    /// The bytes could occur by chance, so they match only where they stand as a word of their own.
    is_word: bool,
}

/// The place in a `Form` of one run of `ANCHOR` bytes.
struct Anchor {
    form: usize,
    offset: usize,
}

struct Match<'a> {
    form: &'a Form,
    /// The place in the searched bytes.
    range: Range<usize>,
    /// Where in the form the match begins.
    offset: usize,
}

/// The kind of text that is searched, which decides what counts as a match and what replaces it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Text,
    /// cgfuzz's own tables and JSON, where a common word is more likely the name of a function or a field.
    Results,
    Command,
    Input,
}

/// A searchable set of secrets. It has no `Debug`, so that none can be printed by mistake.
#[derive(Default)]
pub struct Secrets {
    values: Vec<Secret>,
    forms: Vec<Form>,
    anchors: HashMap<[u8; ANCHOR], Vec<Anchor>>,
    /// For each hash, whether any anchor has it. This spares most positions the look-up in `anchors`.
    filter: Vec<bool>,
}

fn filter_slot(anchor: [u8; ANCHOR]) -> usize {
    (u32::from_le_bytes(anchor).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS)) as usize
}

fn anchors_of(bytes: &[u8]) -> impl Iterator<Item = (usize, [u8; ANCHOR])> {
    bytes
        .windows(ANCHOR)
        .filter_map(|window| window.first_chunk().copied())
        .enumerate()
}

impl Secrets {
    /// This set with `found` added. A value keeps its first name, and a name that is taken gets a number.
    pub(super) fn with(self: &Arc<Self>, mut found: Vec<Secret>) -> Arc<Self> {
        found.retain(|new| self.values.iter().all(|old| old.value != new.value));
        if found.is_empty() {
            return Arc::clone(self);
        }
        let mut all = Self {
            filter: vec![false; 1 << FILTER_BITS],
            ..Self::default()
        };
        for mut secret in self.values.iter().cloned().chain(found) {
            if all.values.iter().all(|old| old.value != secret.value) {
                // The name goes into JSON and shell commands, so it must be valid as a variable's name.
                secret.name = secret
                    .name
                    .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
                let numbered =
                    (2..=all.values.len() + 1).map(|number| format!("{}_{number}", secret.name));
                let mut names = std::iter::once(secret.name.clone()).chain(numbered);
                secret.name = names
                    .find(|name| all.value_of(name).is_none())
                    .unwrap_or_default();
                all.add(secret);
            }
        }
        Arc::new(all)
    }

    fn add(&mut self, secret: Secret) {
        let first = self.forms.len();
        for spelling in &SPELLINGS {
            let bytes = (spelling.spell)(&secret.value).into_bytes();
            if self.forms[first..].iter().any(|form| form.bytes == bytes) {
                continue;
            }
            let form = self.forms.len();
            for (offset, anchor) in
                anchors_of(&bytes).take(if secret.is_structured { 1 } else { usize::MAX })
            {
                let places = self.anchors.entry(anchor).or_default();
                if places.last().is_none_or(|place| place.form != form) {
                    places.push(Anchor { form, offset });
                }
                self.filter[filter_slot(anchor)] = true;
            }
            let is_word = !is_distinctive(&bytes);
            self.forms.push(Form {
                secret: self.values.len(),
                spelling: spelling.name,
                bytes,
                is_word,
            });
        }
        self.values.push(secret);
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub(super) fn value_of(&self, name: &str) -> Option<&str> {
        self.values
            .iter()
            .find(|secret| secret.name == name)
            .map(|secret| secret.value.as_str())
    }

    /// The matches in order, none overlapping another.
    fn find(&self, bytes: &[u8], scope: Scope) -> Vec<Match<'_>> {
        let mut matches: Vec<Match> = Vec::new();
        if self.is_empty() {
            return matches;
        }
        let mut done = 0;
        for (at, anchor) in anchors_of(bytes) {
            if at < done || !self.filter[filter_slot(anchor)] {
                continue;
            }
            let grown = self
                .anchors
                .get(&anchor)
                .into_iter()
                .flatten()
                .map(|place| self.grow(bytes, done, at, place));
            let best = grown
                .filter(|found| self.is_real_match(bytes, found, scope))
                .min_by_key(|found| {
                    (
                        Reverse(found.range.len()),
                        found.range.len() < found.form.bytes.len(),
                    )
                });
            let Some(found) = best else { continue };
            done = found.range.end;
            matches.push(found);
        }
        matches
    }

    /// The longest match around the anchor at `at` that begins no earlier than `from`.
    fn grow(&self, bytes: &[u8], from: usize, at: usize, anchor: &Anchor) -> Match<'_> {
        let form = &self.forms[anchor.form];
        let (before, after) = form.bytes.split_at(anchor.offset);
        let is_same = |(ours, theirs): &(&u8, &u8)| ours == theirs;
        let back = before
            .iter()
            .rev()
            .zip(bytes[from..at].iter().rev())
            .take_while(is_same)
            .count();
        let forth = after.iter().zip(&bytes[at..]).take_while(is_same).count();
        Match {
            form,
            range: at - back..at + forth,
            offset: anchor.offset - back,
        }
    }

    fn is_real_match(&self, bytes: &[u8], found: &Match, scope: Scope) -> bool {
        let text = &bytes[found.range.clone()];
        let is_whole = text.len() == found.form.bytes.len();
        let before = &bytes[found.range.start.saturating_sub(LOOK_BACK)..found.range.start];
        let is_telling = if found.form.is_word {
            is_whole
                && matches!(scope, Scope::Text | Scope::Command)
                && stands_alone(before, &bytes[found.range.end..])
        } else {
            let is_reversible = matches!(scope, Scope::Command | Scope::Input);
            is_whole
                || !self.values[found.form.secret].is_structured
                    && is_distinctive(text)
                    && (!is_reversible || text.len() >= SHORTEST_REFERENCED_PIECE)
        };
        // Finding ids are hashed from a report's heading and frames, so a match that may be a
        // function's name is left there.
        let may_be_a_name = || !is_whole || found.form.is_word || is_wordlike(text);
        is_telling && !is_in_placeholder(before) && !(may_be_a_name() && is_in_report_line(before))
    }

    fn replace<'a>(&self, bytes: &'a [u8], scope: Scope) -> Cow<'a, [u8]> {
        let matches = self.find(bytes, scope);
        if matches.is_empty() {
            return Cow::Borrowed(bytes);
        }
        let mut replaced = Vec::with_capacity(bytes.len());
        let mut done = 0;
        for Match {
            form,
            range,
            offset,
        } in matches
        {
            let name = &self.values[form.secret].name;
            let stand_in = if matches!(scope, Scope::Text | Scope::Results) {
                format!("${{{name}}}")
            } else {
                let piece = (range.len() < form.bytes.len()).then(|| offset..offset + range.len());
                Reference {
                    name,
                    spelling: form.spelling,
                    piece,
                }
                .to_string()
            };
            replaced.extend_from_slice(&bytes[done..range.start]);
            replaced.extend_from_slice(stand_in.as_bytes());
            done = range.end;
        }
        replaced.extend_from_slice(&bytes[done..]);
        Cow::Owned(replaced)
    }

    fn replace_text(&self, text: &str, scope: Scope) -> String {
        String::from_utf8_lossy(&self.replace(text.as_bytes(), scope)).into_owned()
    }

    /// Puts `${NAME}` in the place of each secret, and of each piece of one.
    pub fn mask(&self, text: &str) -> String {
        self.replace_text(text, Scope::Text)
    }

    pub fn mask_bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.replace(text, Scope::Text)
    }

    /// Like `mask`, for cgfuzz's own tables and JSON. A secret that is a common word is not masked.
    pub fn mask_results(&self, text: &str) -> String {
        self.replace_text(text, Scope::Results)
    }

    /// JSON whose strings are masked as by `mask_results`. Masking the finished text could split an escape.
    pub fn to_json(&self, value: &impl Serialize) -> serde_json::Result<String> {
        let mut json = Vec::new();
        value.serialize(&mut serde_json::Serializer::with_formatter(
            &mut json,
            MaskingFormatter(self),
        ))?;
        Ok(String::from_utf8_lossy(&json).into_owned())
    }

    pub fn mask_values(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_values(item)),
            Value::Object(members) => members
                .values_mut()
                .for_each(|member| self.mask_values(member)),
            _ => {}
        }
    }

    /// Puts references in a command or an argument, which [`reveal`](super::reveal) fills in again.
    pub fn conceal(&self, command: &str) -> String {
        self.replace_text(command, Scope::Command)
    }

    /// Puts references in an input, which `reveal_input` fills in again.
    pub fn conceal_input<'a>(&self, input: &'a [u8]) -> Cow<'a, [u8]> {
        self.replace(input, Scope::Input)
    }

    pub fn is_in_input(&self, input: &[u8]) -> bool {
        !self.find(input, Scope::Results).is_empty()
    }

    /// Whether a compared value or a dictionary token gives a secret away. Programs often compare
    /// only a secret's first bytes.
    pub fn is_in_operand(&self, operand: &[u8]) -> bool {
        let is_start = || self.plain_values().any(|value| value.starts_with(operand));
        operand.len() >= SHORTEST && is_start() || !self.find(operand, Scope::Text).is_empty()
    }

    pub fn has_secret_prefix(&self, bytes: &[u8]) -> bool {
        let is_there = |value: &[u8]| {
            memchr::memmem::find(bytes, &value[..value.len().min(SHORTEST)]).is_some()
        };
        bytes.len() >= SHORTEST_DECLARED && self.plain_values().any(is_there)
    }

    fn plain_values(&self) -> impl Iterator<Item = &[u8]> {
        let is_plain =
            |form: &&Form| form.spelling == PLAIN && !self.values[form.secret].is_structured;
        self.forms
            .iter()
            .filter(is_plain)
            .map(|form| form.bytes.as_slice())
    }
}

struct MaskingFormatter<'a>(&'a Secrets);

impl serde_json::ser::Formatter for MaskingFormatter<'_> {
    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(self.0.mask_results(text).as_bytes())
    }
}
