//! The credentials that are added to every request. A secret is stored only as the name of a variable.

use base64::Engine;
use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::secrets;
use cgfuzz_base::text::percent_encode;
use serde::{Deserialize, Serialize};

use super::wire::{Wire, is_token};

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
    /// It may hold `${NAME}`, which stands for an environment variable.
    pub value: String,
    /// A literal value from the command line. It is never stored, and fills in the one variable in `value`.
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
        Self {
            carrier,
            name: name.to_owned(),
            value,
            given: None,
        }
    }

    /// Reads `Name: value`. A literal value may be a secret that the shell filled in, so it is not stored.
    pub fn header(line: &str) -> Result<Self> {
        let Some((name, value)) = line
            .split_once(':')
            .filter(|(name, _)| is_token(name.trim()))
        else {
            return Err(Error::Usage("write --header as 'Name: value'".to_owned()));
        };
        let mut header = Self::new(Carrier::Header, name.trim(), value.trim().to_owned());
        let name = header.name.to_ascii_lowercase();
        let is_harmless = name.starts_with("accept")
            || name.ends_with("version")
            || name == "user-agent"
            || name == "host";
        if !is_harmless
            && header
                .pieces()
                .iter()
                .all(|piece| matches!(piece, Piece::Text(_)))
        {
            let variable = name
                .to_ascii_uppercase()
                .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            secrets::learn_credential(&format!("CGFUZZ_HEADER_{variable}"), &header.value);
            header.given = Some(std::mem::replace(
                &mut header.value,
                format!("${{CGFUZZ_HEADER_{variable}}}"),
            ));
        }
        // A value with a variable in it may have a literal secret beside that.
        secrets::learn_command(line);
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
        let mut pieces = Vec::new();
        let mut rest = self.value.as_str();
        while let Some((before, after)) = rest.split_once('$') {
            let inner = after.strip_prefix('{').unwrap_or(after);
            let end = inner.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            let (name, tail) = inner.split_at(end.unwrap_or(inner.len()));
            let tail = if inner.len() < after.len() {
                tail.strip_prefix('}')
            } else {
                Some(tail)
            };
            let is_name = name.starts_with(|first: char| !first.is_ascii_digit());
            let (piece, tail) = tail
                .filter(|_| is_name)
                .map_or((Piece::Text("$"), after), |tail| {
                    (Piece::Variable(name), tail)
                });
            pieces.extend([Piece::Text(before), piece]);
            rest = tail;
        }
        pieces.push(Piece::Text(rest));
        pieces
    }
}

pub(crate) struct FilledCredentials(Vec<Credential>);

impl FilledCredentials {
    pub(crate) fn read(credentials: &[Credential]) -> Result<Self> {
        let mut filled = Vec::new();
        for credential in credentials {
            let Credential {
                carrier,
                name,
                given,
                ..
            } = credential;
            let mut value = String::new();
            for piece in credential.pieces() {
                match piece {
                    Piece::Text(text) => value.push_str(text),
                    Piece::Variable(variable) => {
                        let set = given.clone().or_else(|| {
                            std::env::var(variable)
                                .ok()
                                .filter(|text| !text.trim().is_empty())
                        });
                        let secret = set.ok_or_else(|| {
                            Error::Usage(format!(
                                "set the environment variable {variable}, which holds the value for {name}"
                            ))
                        })?;
                        secrets::learn_credential(variable, &secret);
                        value.push_str(secret.trim());
                    }
                }
            }
            if value.contains(char::is_control) || !is_token(name) && *carrier == Carrier::Header {
                return Err(Error::Usage(format!(
                    "{name} cannot be sent: remove line breaks and control characters"
                )));
            } else if *carrier == Carrier::Basic && !value.contains(':') {
                return Err(Error::Usage(format!(
                    "{} must hold user:password",
                    credential.value
                )));
            }
            filled.push(Credential::new(*carrier, name, value));
        }
        Ok(Self(filled))
    }

    pub(crate) fn add_to(&self, wire: &mut Wire) {
        for Credential {
            carrier,
            name,
            value,
            ..
        } in &self.0
        {
            wire.headers
                .retain(|(other, _)| !other.eq_ignore_ascii_case(name));
            match carrier {
                Carrier::Header if name.eq_ignore_ascii_case("cookie") => {
                    wire.cookies.push(value.clone());
                }
                Carrier::Header => wire.headers.push((name.clone(), value.clone())),
                Carrier::Basic => wire
                    .headers
                    .push((name.clone(), format!("Basic {}", base64(value)))),
                Carrier::Cookie => wire.cookies.push(format!("{name}={value}")),
                Carrier::Query => {
                    wire.add_query(&format!(
                        "{}={}",
                        percent_encode(name),
                        percent_encode(value)
                    ));
                }
            }
        }
    }
}

fn base64(text: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(text)
}
