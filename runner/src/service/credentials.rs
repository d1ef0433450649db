//! What is added to every request. A secret is only ever stored as the name of a variable.

use base64::Engine;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sequence::replace_text;
use super::wire::{Wire, is_token, percent_encode};
use crate::error::{Error, Result};

/// Hiding anything shorter would garble the text around it.
const SHORTEST_SECRET: usize = 4;
/// An agent cuts long operands short, so a piece of a secret of this length counts as the secret.
const SHORTEST_PIECE: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Carrier {
    Header,
    Query,
    Cookie,
    /// The value is `user:password`.
    Basic,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Credential {
    #[serde(rename = "in")]
    pub carrier: Carrier,
    pub name: String,
    /// With `${NAME}` for an environment variable.
    pub value: String,
    /// A value from the command line, which stands in for the one variable in `value`.
    #[serde(skip)]
    given: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub enum Piece<'a> {
    Text(&'a str),
    Variable(&'a str),
}

impl Credential {
    pub fn new(carrier: Carrier, name: &str, value: String) -> Self {
        Self { carrier, name: name.to_owned(), value, given: None }
    }

    /// Reads `Name: value`. A literal value may be a secret that the shell filled in, so it is not stored.
    pub fn header(line: &str) -> Result<Self> {
        let Some((name, value)) = line.split_once(':').filter(|(name, _)| is_token(name.trim())) else {
            return Err(Error::Usage("write --header as 'Name: value'".to_owned()));
        };
        let mut header = Self::new(Carrier::Header, name.trim(), value.trim().to_owned());
        let name = header.name.to_ascii_lowercase();
        let is_harmless =
            name.starts_with("accept") || name.ends_with("version") || name == "user-agent" || name == "host";
        if !is_harmless && header.pieces().iter().all(|piece| matches!(piece, Piece::Text(_))) {
            let variable =
                name.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            header.given =
                Some(std::mem::replace(&mut header.value, format!("${{CGFUZZ_HEADER_{variable}}}")));
        }
        Ok(header)
    }

    pub fn is_literal(&self) -> bool {
        self.given.is_some()
    }

    pub fn replaces(&self, other: &Self) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
    }

    /// The value, split at each `$NAME` and `${NAME}`.
    pub fn pieces(&self) -> Vec<Piece<'_>> {
        let (mut pieces, mut rest) = (Vec::new(), self.value.as_str());
        while let Some((before, after)) = rest.split_once('$') {
            let inner = after.strip_prefix('{').unwrap_or(after);
            let end = inner.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            let (name, tail) = inner.split_at(end.unwrap_or(inner.len()));
            let tail = if inner.len() < after.len() { tail.strip_prefix('}') } else { Some(tail) };
            let is_name = name.starts_with(|first: char| !first.is_ascii_digit());
            let (piece, tail) = tail
                .filter(|_| is_name)
                .map_or((Piece::Text("$"), after), |tail| (Piece::Variable(name), tail));
            pieces.extend([Piece::Text(before), piece]);
            rest = tail;
        }
        pieces.push(Piece::Text(rest));
        pieces
    }
}

/// Credentials with their values filled in.
#[derive(Clone, Default)]
pub struct Secrets {
    filled: Vec<(Carrier, String, String)>,
    /// Each form that a secret takes, longest first, and its variable.
    hidden: Vec<(String, String)>,
}

impl Secrets {
    pub(super) fn read(credentials: &[Credential]) -> Result<Self> {
        let mut secrets = Self::default();
        for credential in credentials {
            let Credential { carrier, name, given, .. } = credential;
            let mut value = String::new();
            for piece in credential.pieces() {
                match piece {
                    Piece::Text(text) => value.push_str(text),
                    Piece::Variable(variable) => {
                        let set = given
                            .clone()
                            .or_else(|| std::env::var(variable).ok().filter(|text| !text.trim().is_empty()));
                        let secret = set.ok_or_else(|| {
                            Error::Usage(format!(
                                "set the environment variable {variable}, which holds the value for {name}"
                            ))
                        })?;
                        secrets.hide(secret.trim(), variable);
                        value.push_str(secret.trim());
                    }
                }
            }
            if value.contains(char::is_control) || !is_token(name) && *carrier == Carrier::Header {
                return Err(Error::Usage(format!(
                    "{name} cannot be sent: remove line breaks and control characters"
                )));
            } else if *carrier == Carrier::Basic && !value.contains(':') {
                return Err(Error::Usage(format!("{} must hold user:password", credential.value)));
            }
            secrets.filled.push((*carrier, name.clone(), value));
        }
        secrets.hidden.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        Ok(secrets)
    }

    fn hide(&mut self, secret: &str, variable: &str) {
        // `Bearer token`, `user:password` and `session=id` are also met without their first part.
        let bare = secret.split_once([' ', ':', '=']).map_or(secret, |(_, rest)| rest);
        if secret.len() >= SHORTEST_SECRET {
            let forms = [secret, bare].into_iter().flat_map(spellings).chain([base64(secret)]);
            let forms = forms.filter(|form| form.len() >= SHORTEST_SECRET);
            self.hidden.extend(forms.map(|form| (form, format!("${{{variable}}}"))));
        }
    }

    /// Puts each secret's variable in its place.
    pub fn scrub(&self, text: &str) -> String {
        self.hidden.iter().fold(text.to_owned(), |text, (secret, variable)| text.replace(secret, variable))
    }

    pub fn scrub_values(&self, values: &mut Value) {
        self.hidden.iter().for_each(|(secret, variable)| replace_text(values, secret, variable));
    }

    pub fn shows_in(&self, text: &str) -> bool {
        let end = text.floor_char_boundary(text.len().saturating_sub(SHORTEST_PIECE));
        let tail = Some(&text[end..]).filter(|tail| tail.len() >= SHORTEST_PIECE);
        self.hidden
            .iter()
            .any(|(secret, _)| text.contains(secret) || tail.is_some_and(|tail| secret.contains(tail)))
    }

    pub(super) fn add_to(&self, wire: &mut Wire) {
        for (carrier, name, value) in &self.filled {
            wire.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
            match carrier {
                Carrier::Header if name.eq_ignore_ascii_case("cookie") => wire.cookies.push(value.clone()),
                Carrier::Header => wire.headers.push((name.clone(), value.clone())),
                Carrier::Basic => wire.headers.push((name.clone(), format!("Basic {}", base64(value)))),
                Carrier::Cookie => wire.cookies.push(format!("{name}={value}")),
                Carrier::Query => {
                    wire.add_query(&format!("{}={}", percent_encode(name), percent_encode(value)));
                }
            }
        }
    }
}

/// How a reply or a log may quote `text`: as it is, in a URL, in JSON, in Python's `repr`, and in HTML.
fn spellings(text: &str) -> Vec<String> {
    let json = text.replace('\\', "\\\\").replace('"', "\\\"");
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let html = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut forms = vec![
        text.to_owned(),
        percent_encode(text),
        percent_encode(text).replace("%20", "+"),
        json.replace('/', "\\/"),
        json.encode_utf16().map(escape).collect(),
        json,
        text.replace('\\', "\\\\"),
        text.replace('\\', "\\\\").replace('\'', "\\'"),
        html.replace('"', "&quot;").replace('\'', "&#x27;"),
        html.replace('"', "&#34;").replace('\'', "&#39;"),
        html,
    ];
    forms.sort_unstable();
    forms.dedup();
    forms
}

fn base64(text: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_it_is_quoted() {
        let secrets = Secrets::read(&[Credential::header(r#"X-Key: a/b"é<'c"#).unwrap()]).unwrap();
        for quoted in [
            r#"a/b"é<'c"#,
            r#"a\/b\"é<'c"#,
            r#"a/b\"\u00e9<'c"#,
            r#"a/b"é<\'c"#,
            "a/b&#34;é&lt;&#39;c",
            "a%2Fb%22%C3%A9%3C%27c",
        ] {
            assert_eq!(secrets.scrub(&format!("bad key {quoted}.")), "bad key ${CGFUZZ_HEADER_X_KEY}.");
        }
    }
}
