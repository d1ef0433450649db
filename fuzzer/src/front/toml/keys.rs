//! Reads a TOML table as command-line options, so that each option is a key with the same name, the
//! same values and the same checks.

use std::error::Error as _;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, Args, Command};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What is wrong, and at which byte of the file.
#[derive(Debug)]
pub struct Mistake {
    pub at: usize,
    pub text: String,
}

/// One key of a table with its value. `at` is the offset of the key in the file.
#[derive(Clone, Copy)]
pub struct KeyValue<'a> {
    pub key: &'a str,
    pub at: usize,
    pub value: &'a DeValue<'a>,
}

pub fn entries<'a>(table: &'a DeTable<'a>) -> Vec<KeyValue<'a>> {
    let entry =
        |(key, value): (&'a Spanned<std::borrow::Cow<str>>, &'a Spanned<DeValue>)| KeyValue {
            key: key.get_ref(),
            at: key.span().start,
            value: value.get_ref(),
        };
    table.iter().map(entry).collect()
}

pub fn take<'a>(entries: &mut Vec<KeyValue<'a>>, key: &str) -> Option<KeyValue<'a>> {
    entries
        .iter()
        .position(|entry| entry.key == key)
        .map(|place| entries.remove(place))
}

impl<'a> KeyValue<'a> {
    pub fn problem(&self, text: impl Into<String>) -> Mistake {
        Mistake {
            at: self.at,
            text: text.into(),
        }
    }

    pub fn table(&self, example: &str) -> Result<Vec<KeyValue<'a>>, Mistake> {
        let problem = || self.problem(format!("`{}` must be a table, as in {example}", self.key));
        self.value.as_table().map(entries).ok_or_else(problem)
    }

    fn scalar(&self, value: &DeValue) -> Result<String, Mistake> {
        match value {
            DeValue::String(text) if text.contains('\0') => {
                Err(self.problem(format!("`{}` cannot hold a NUL", self.key)))
            }
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.problem(format!("the number for `{}` is too large", self.key))),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            _ => Err(self.problem(format!(
                "`{}` takes text or a number, and this is of type {}",
                self.key,
                value.type_str()
            ))),
        }
    }

    /// The command-line arguments that mean the same as this key and value.
    fn words(&self, option: &Arg) -> Result<Vec<String>, Mistake> {
        let key = self.key;
        let value_name = option
            .get_value_names()
            .and_then(<[_]>::first)
            .map(clap::builder::Str::as_str);
        let is_switch = !option.get_action().takes_values();
        let values = match self.value {
            DeValue::Boolean(is_on) if is_switch => {
                return Ok(is_on.then(|| format!("--{key}")).into_iter().collect());
            }
            DeValue::Boolean(is_on) if value_name == Some("BOOL") => vec![is_on.to_string()],
            _ if is_switch || value_name == Some("BOOL") => {
                return Err(self.problem(format!("`{key}` is true or false, without quotes")));
            }
            DeValue::Array(items) => {
                let values = items
                    .iter()
                    .map(|item| self.scalar(item.get_ref()))
                    .collect::<Result<Vec<_>, _>>()?;
                match option.get_action() {
                    ArgAction::Append => values,
                    _ if value_name == Some("LIST") => vec![values.join(",")],
                    _ => return Err(self.problem(format!("`{key}` takes one value, not a list"))),
                }
            }
            _ if option.is_positional() => {
                return Err(self.problem(format!(
                    "`{key}` is a list of words, as in {key} = [\"--check\", \"@@\"]"
                )));
            }
            single => vec![self.scalar(single)?],
        };
        Ok(if option.is_positional() {
            values
        } else {
            values
                .iter()
                .map(|value| format!("--{key}={value}"))
                .collect()
        })
    }
}

/// Parses a table into `T`, with a key for each of its flags.
pub struct Keys<T> {
    command: Command,
    options: std::marker::PhantomData<T>,
}

fn key_of(option: &Arg) -> &str {
    option.get_long().unwrap_or(option.get_id().as_str())
}

impl<T: Args> Keys<T> {
    pub fn new() -> Self {
        let mut command = T::augment_args(
            Command::new("key")
                .no_binary_name(true)
                .disable_help_flag(true),
        );
        command.build();
        Self {
            command,
            options: std::marker::PhantomData,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.command.get_arguments().map(key_of)
    }

    pub fn has(&self, key: &str) -> bool {
        self.names().any(|name| name == key)
    }

    /// The command line for the entries that are keys of `T`.
    pub fn words(&self, entries: &[KeyValue]) -> Result<Vec<String>, Mistake> {
        let mut named = Vec::new();
        let mut last = Vec::new();
        for entry in entries {
            if let Some(option) = self
                .command
                .get_arguments()
                .find(|option| key_of(option) == entry.key)
            {
                if option.is_positional() {
                    &mut last
                } else {
                    &mut named
                }
                .extend(entry.words(option)?);
            }
        }
        named.extend(last.first().map(|_| "--".to_owned()));
        Ok([named, last].concat())
    }

    /// Parses the entries that are keys of `T`, after the arguments in `preset`. `at` is the offset
    /// of the table.
    pub fn parse(
        &mut self,
        entries: &[KeyValue],
        preset: &[String],
        at: usize,
    ) -> Result<T, Mistake> {
        let words = [preset, &self.words(entries)?].concat();
        let matches = self.command.try_get_matches_from_mut(words);
        matches
            .and_then(|matches| T::from_arg_matches(&matches))
            .map_err(|error| explain(&error, entries, at))
    }
}

/// Rewords clap's error in terms of keys, and finds the key's place in the file.
fn explain(error: &clap::Error, entries: &[KeyValue], at: usize) -> Mistake {
    let context = |kind| match error.get(kind) {
        Some(ContextValue::String(text)) => vec![text.as_str()],
        Some(ContextValue::Strings(texts)) => texts.iter().map(String::as_str).collect(),
        _ => Vec::new(),
    };
    let key_in = |kind| {
        context(kind)
            .first()
            .and_then(|usage| usage.trim_start_matches('-').split(' ').next())
    };
    let key = key_in(ContextKind::InvalidArg).unwrap_or_default();
    let value = context(ContextKind::InvalidValue).concat();
    let choices = context(ContextKind::ValidValue);
    let text = match (error.kind(), error.source(), key_in(ContextKind::PriorArg)) {
        (ErrorKind::MissingRequiredArgument, ..) => format!("this table needs the key `{key}`"),
        (ErrorKind::ArgumentConflict, _, Some(other)) => {
            format!("`{key}` cannot be used with `{other}`")
        }
        (_, Some(cause), _) => format!("`{key}` cannot be {value:?}: {cause}"),
        _ if !choices.is_empty() => {
            format!(
                "`{key}` cannot be {value:?}: choose from {}",
                choices.join(", ")
            )
        }
        (kind, ..) if !value.is_empty() => format!("`{key}` cannot be {value:?}: {kind}"),
        _ => format!("`{key}` needs a value"),
    };
    Mistake {
        at: entries
            .iter()
            .find(|entry| entry.key == key)
            .map_or(at, |entry| entry.at),
        text,
    }
}

/// Refuses the first entry whose key is not in `known`. `elsewhere` may give advice on where it belongs.
pub fn check_known(
    entries: &[KeyValue],
    known: &[&str],
    elsewhere: impl Fn(&str) -> Option<&'static str>,
) -> Result<(), Mistake> {
    let Some(entry) = entries.iter().find(|entry| !known.contains(&entry.key)) else {
        return Ok(());
    };
    let key: String = entry.key.chars().take(80).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&key.to_lowercase().replace('_', "-"), name);
    let nearest = known
        .iter()
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let advice = match (elsewhere(&key), nearest) {
        (Some(advice), _) => advice.to_owned(),
        (_, Some(name)) if likeness(name) > 0.8 => format!("did you mean `{name}`?"),
        _ => format!("the keys here are {}", known.join(", ")),
    };
    Err(entry.problem(format!("unknown key `{key}`; {advice}")))
}
