//! A Rust draft as data, the functions that can take the input, and the steps that can follow.

use std::cmp::Reverse;

use super::interface::{Function, Interface, Receiver};
use super::types::Shape;
use crate::draft::calls;
use crate::draft::words::Words;

const MAX_STEPS: usize = 32;

/// How the input is passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Passing {
    pub expression: &'static str,
    pub form: Form,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Bytes,
    Text,
    Reader,
}

/// A call that takes the input.
pub struct Entry {
    pub function: usize,
    pub form: Form,
    /// For a method, the expression that makes its object.
    pub maker: Option<String>,
    /// From the turbofish, if it has one, to the closing parenthesis.
    pub arguments: String,
    /// What it returns, without a `Result` or an `Option` around that.
    pub value: Shape,
    /// The steps are done to the object and not to the value, since the object keeps the input.
    pub is_fed: bool,
}

/// What is done to the value. The order is that of the steps in a harness.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Call(usize),
    Display,
    Debug,
    /// Calls a method such as `next_event` until it fails.
    Pull(usize),
    /// This and the later ones use the value up.
    Consume(usize),
    Iterate,
    Read,
}

impl Step {
    pub fn consumes(self) -> bool {
        matches!(self, Self::Consume(_) | Self::Iterate | Self::Read)
    }

    pub fn function(self) -> Option<usize> {
        match self {
            Self::Call(index) | Self::Pull(index) | Self::Consume(index) => Some(index),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Draft {
    pub entry: usize,
    /// In order.
    pub steps: Vec<Step>,
}

fn passing(shape: &Shape) -> Option<Passing> {
    let (expression, form) = match shape {
        Shape::Bytes => ("data", Form::Bytes),
        Shape::Text => ("text", Form::Text),
        Shape::ByteVector => ("data.to_vec()", Form::Bytes),
        Shape::String => ("text.to_owned()", Form::Text),
        Shape::Reader { seeks: false } => ("data", Form::Reader),
        Shape::Reader { seeks: true } => ("Cursor::new(data)", Form::Reader),
        Shape::Shared(inner) => match **inner {
            Shape::Bytes | Shape::Text => return passing(inner),
            Shape::ByteVector => ("&data.to_vec()", Form::Bytes),
            Shape::String => ("&text.to_owned()", Form::Text),
            _ => return None,
        },
        Shape::Mutable(inner) => match &**inner {
            Shape::Reader { .. } => ("&mut Cursor::new(data)", Form::Reader),
            Shape::Shared(rest) if **rest == Shape::Bytes => ("&mut &data[..]", Form::Bytes),
            Shape::Shared(rest) if **rest == Shape::Text => ("&mut &text[..]", Form::Text),
            _ => return None,
        },
        _ => return None,
    };
    Some(Passing { expression, form })
}

/// Whether a call can say that it has failed.
pub fn is_fallible(output: &Shape) -> bool {
    matches!(output, Shape::Result(_) | Shape::Option(_))
}

impl Interface {
    /// An expression that makes a value of the type without any input.
    fn maker(&self, index: usize) -> Option<String> {
        let kind = &self.types[index];
        let path = kind.path.as_ref()?;
        let has_new = self.functions.iter().any(|function| {
            function.owner == Some(index)
                && function.name == "new"
                && function.can_be_called
                && function.parameters.is_empty()
                && function.output == Shape::Own(index)
        });
        if has_new {
            Some(format!("{path}::new()"))
        } else if kind.has("Default") {
            Some(format!("{path}::default()"))
        } else {
            Some(format!("{path}::{}", kind.plain_variant.as_ref()?))
        }
    }

    /// An argument that is valid whatever the function. No number is, since it may be an index or a length.
    fn filler(&self, shape: &Shape) -> Option<String> {
        Some(match shape {
            Shape::Bool => "false".to_owned(),
            Shape::Option(_) => "None".to_owned(),
            Shape::Writer => "Vec::<u8>::new()".to_owned(),
            Shape::Own(index) => self.maker(*index)?,
            Shape::Shared(inner) if matches!(**inner, Shape::Own(_)) => {
                format!("&{}", self.filler(inner)?)
            }
            Shape::Mutable(inner) => match **inner {
                Shape::ByteVector | Shape::Vector => "&mut Vec::new()".to_owned(),
                Shape::String => "&mut String::new()".to_owned(),
                Shape::Writer | Shape::Own(_) => format!("&mut {}", self.filler(inner)?),
                _ => return None,
            },
            _ => return None,
        })
    }

    /// The arguments of a call that gets no input. `None` if one cannot be supplied.
    pub fn fillers(&self, function: &Function) -> Option<String> {
        let fillers = function
            .parameters
            .iter()
            .map(|(_, shape)| self.filler(shape));
        Some(fillers.collect::<Option<Vec<_>>>()?.join(", "))
    }

    /// The crate's own type for any document, such as `serde_json::Value`.
    fn any_value(&self) -> Option<(usize, &str)> {
        let mut types = self.types.iter().enumerate();
        types.find_map(|(index, kind)| {
            let is_fit = kind.name == "Value" && kind.has("Deserialize");
            Some((index, kind.path.as_deref().filter(|_| is_fit)?))
        })
    }

    /// The most promising first.
    pub fn entries(&self) -> Vec<Entry> {
        let indexes = 0..self.functions.len();
        let mut entries: Vec<_> = indexes.filter_map(|index| self.entry(index)).collect();
        entries.sort_by_cached_key(|entry| {
            let function = &self.functions[entry.function];
            let score = Words::of(&function.name).promise()
                + u8::from(is_fallible(&function.output))
                + u8::from(self.first_step(entry).is_some());
            (Reverse(score), function.path.matches("::").count())
        });
        entries
    }

    fn entry(&self, index: usize) -> Option<Entry> {
        let function = &self.functions[index];
        let words = Words::of(&function.name);
        if !function.can_be_called || !calls::may_call(&words) || words.has("set static") {
            return None;
        }
        let mut parameters = function.parameters.iter().enumerate();
        let (at, name, passing) =
            parameters.find_map(|(at, (name, shape))| Some((at, name, passing(shape)?)))?;
        if passing.form == Form::Text && calls::names_location(&words, name) {
            return None;
        }
        let arguments = function
            .parameters
            .iter()
            .enumerate()
            .map(|(other, (_, shape))| {
                if other == at {
                    Some(passing.expression.to_owned())
                } else {
                    self.filler(shape)
                }
            });
        let mut arguments = format!("({})", arguments.collect::<Option<Vec<_>>>()?.join(", "));
        let mut value = match &function.output {
            Shape::Result(inner) | Shape::Option(inner) => (**inner).clone(),
            plain => plain.clone(),
        };
        if function.type_parameters.contains(&Shape::Deserialized) {
            let (any_value, path) = self.any_value()?;
            let parameters = function.type_parameters.iter();
            let names: Vec<_> = parameters
                .map(|shape| {
                    if *shape == Shape::Deserialized {
                        path
                    } else {
                        "_"
                    }
                })
                .collect();
            arguments = format!("::<{}>{arguments}", names.join(", "));
            if value == Shape::Deserialized {
                value = Shape::Own(any_value);
            }
        }
        let maker = match function.receiver {
            Receiver::None => None,
            _ => Some(self.maker(function.owner?)?),
        };
        let is_fed = function.receiver == Receiver::Mutable
            && !matches!(value, Shape::Own(_) | Shape::Iterator(_));
        Some(Entry {
            function: index,
            form: passing.form,
            maker,
            arguments,
            value,
            is_fed,
        })
    }

    /// The type to which an entry's steps are done, if it is the crate's.
    pub fn subject(&self, entry: &Entry) -> Option<usize> {
        match entry.value {
            _ if entry.is_fed => self.functions[entry.function].owner,
            Shape::Own(index) => Some(index),
            _ => None,
        }
    }

    /// What an entry's value yields, if it is an iterator.
    pub fn item<'a>(&'a self, entry: &'a Entry) -> Option<&'a Shape> {
        match &entry.value {
            Shape::Iterator(item) => Some(item),
            _ => self.types[self.subject(entry)?].item.as_ref(),
        }
    }

    /// The step without which the value does little or nothing with the input.
    pub fn first_step(&self, entry: &Entry) -> Option<Step> {
        let is_reader = self
            .subject(entry)
            .is_some_and(|index| self.types[index].has("Read"));
        if self.item(entry).is_some() {
            Some(Step::Iterate)
        } else if is_reader || matches!(entry.value, Shape::Reader { .. }) {
            Some(Step::Read)
        } else if entry.is_fed && calls::feeds(&Words::of(&self.functions[entry.function].name)) {
            let finishes = |index: usize| calls::finishes(&self.functions[index].name);
            let mut steps = self.steps(entry).into_iter();
            steps.find(|step| step.function().is_some_and(finishes))
        } else {
            let mut steps = self.steps(entry).into_iter();
            steps.find(|step| matches!(step, Step::Pull(_)))
        }
    }

    /// The most promising first.
    pub fn steps(&self, entry: &Entry) -> Vec<Step> {
        let Some(subject) = self.subject(entry) else {
            return Vec::new();
        };
        let mut ranked = Vec::new();
        for (index, function) in self.functions.iter().enumerate() {
            let words = Words::of(&function.name);
            let is_fit = function.owner == Some(subject)
                && function.can_be_called
                && index != entry.function
                && (calls::may_follow(&words) || calls::finishes(&function.name))
                && !words.has("set with")
                && self.fillers(function).is_some();
            let pulls = words.has("next read pull") && is_fallible(&function.output);
            let step = match function.receiver {
                _ if !is_fit => continue,
                Receiver::None => continue,
                Receiver::Mutable if pulls => Step::Pull(index),
                Receiver::Owned => Step::Consume(index),
                _ => Step::Call(index),
            };
            ranked.push((step, 2 * (words.promise() + u8::from(pulls))));
        }
        let kind = &self.types[subject];
        ranked.extend(kind.has("Display").then_some((Step::Display, 3)));
        // A derived `Debug` has many edges and no bugs.
        ranked.extend(kind.has_written_debug.then_some((Step::Debug, 0)));
        ranked.sort_by_key(|&(_, score)| Reverse(score));
        ranked
            .into_iter()
            .take(MAX_STEPS)
            .map(|(step, _)| step)
            .collect()
    }
}
