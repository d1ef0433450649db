//! Makes values that meet a schema, so that a request gets past validation.

use cgfuzz_http::openapi::schema::{Shape, list};
use cgfuzz_http::request::sequence::UNIQUE;
use libafl_bolts::rands::{Rand, StdRand};
use regex_syntax::hir::{Class, ClassUnicodeRange, Hir, HirKind};
use serde_json::{Map, Value, json};

use crate::random::RandExt;

/// Past this depth only required values are made. Past twice this depth none are, which ends a
/// recursive schema.
const DEPTH: usize = 6;
/// The most values in one request.
const BUDGET: usize = 500;
/// The most characters in one string.
pub const LONGEST_TEXT: usize = 5000;
/// A field whose name ends like this gets a unique value, because services often refuse a duplicate.
const UNIQUE_NAMES: [&str; 9] = [
    "name", "id", "key", "slug", "login", "code", "title", "sku", "user",
];

/// How many of the optional fields and parameters are generated: none, about half, or all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    Least,
    Some,
    Most,
}

pub struct Generator<'a> {
    rand: &'a mut StdRand,
    fill: Fill,
    budget: usize,
}

impl<'a> Generator<'a> {
    pub fn new(rand: &'a mut StdRand, fill: Fill) -> Self {
        Self {
            rand,
            fill,
            budget: BUDGET,
        }
    }

    /// Generates a value for the schema `shape`. `name` is the name of its field or parameter.
    pub fn value(&mut self, shape: &Shape, name: &str, depth: usize) -> Value {
        self.budget = self.budget.saturating_sub(1);
        if let Some(value) = shape
            .get("const")
            .or_else(|| self.rand.pick(list(shape.get("enum")?)))
        {
            return value.clone();
        }
        let examples: Vec<_> = shape
            .all("examples")
            .flat_map(list)
            .chain(shape.all("example"))
            .chain(shape.all("default"))
            .collect();
        let wants_example = self.fill == Fill::Most || self.rand.one_in(3);
        if let Some(&example) = self
            .rand
            .pick(&examples)
            .filter(|example| wants_example && !example.is_null())
        {
            return example.clone();
        }
        let kind = shape.kind(&mut |count| self.rand.under(count));
        let any = ["string", "string", "integer", "boolean", "object", "array"];
        match kind
            .or_else(|| self.rand.pick(&any).copied())
            .unwrap_or_default()
        {
            "null" => Value::Null,
            "boolean" => self.rand.one_in(2).into(),
            "integer" => self.number(shape, true),
            "number" => self.number(shape, false),
            "object" => self.object(shape, depth),
            "array" => self.array(shape, name, depth),
            _ => self.text(shape, name).into(),
        }
    }

    fn wants_optional(&mut self, depth: usize) -> bool {
        depth < DEPTH
            && self.budget > BUDGET / 2
            && (self.fill == Fill::Most || self.fill == Fill::Some && self.rand.one_in(2))
    }

    fn object(&mut self, shape: &Shape, depth: usize) -> Value {
        let mut members = Map::new();
        let names = shape.member_names();
        let is_map = names.is_empty()
            && depth > 0
            && shape
                .get("additionalProperties")
                .is_none_or(|others| others != false);
        for name in names.into_iter().chain(is_map.then_some("a")) {
            if self.budget == 0 && depth > 1
                || depth > 2 * DEPTH
                || !shape.requires(name) && !self.wants_optional(depth)
            {
                continue;
            }
            let member = shape.member(name, &mut |count| self.rand.under(count));
            if member.get("readOnly").is_none_or(|flag| flag != true) {
                let value = self.value(&member, name, depth + 1);
                if depth > 0 || name == "body" || value != json!({}) {
                    members.insert(name.to_owned(), value);
                }
            }
        }
        members.into()
    }

    fn array(&mut self, shape: &Shape, name: &str, depth: usize) -> Value {
        let least = shape.count("minItems").unwrap_or(0);
        let extra = if self.wants_optional(depth) {
            1 + self.rand.under(3)
        } else {
            usize::from(depth < 3)
        };
        let count = least
            .max(extra)
            .min(shape.count("maxItems").unwrap_or(usize::MAX));
        let mut items = Vec::new();
        while items.len() < count && self.budget > 0 && depth <= 2 * DEPTH {
            let item = shape.item(items.len(), &mut |count| self.rand.under(count));
            items.push(self.value(&item, name, depth + 1));
        }
        items.into()
    }

    fn number(&mut self, shape: &Shape, is_whole: bool) -> Value {
        let step = shape
            .get("multipleOf")
            .and_then(Value::as_f64)
            .filter(|step| *step > 0.0);
        let [low, high] = shape.bounds();
        let span = low
            .zip(high)
            .map_or(f64::MAX, |((low, _), (high, _))| high - low);
        let step = step.unwrap_or(if is_whole {
            1.0
        } else {
            (span / 8.0).clamp(1e-9, 0.5)
        });
        let low = low.map(|(bound, is_open)| {
            if is_open {
                (bound / step).floor() + 1.0
            } else {
                (bound / step).ceil()
            }
        });
        let high = high.map(|(bound, is_open)| {
            if is_open {
                (bound / step).ceil() - 1.0
            } else {
                (bound / step).floor()
            }
        });
        let offset = self.rand.span(64) as f64;
        let steps = match self.rand.under(8) {
            0 if self.fill == Fill::Some => low.unwrap_or(0.0),
            1 if self.fill == Fill::Some => high.unwrap_or(offset * 1000.0),
            _ => low.filter(|low| *low > 0.0).unwrap_or(0.0) + offset,
        };
        let steps = steps.min(high.unwrap_or(f64::MAX));
        number(steps.max(low.unwrap_or(f64::MIN)) * step)
    }

    fn word(&mut self, length: usize) -> String {
        (0..length)
            .map(|_| char::from(b'a' + self.rand.under(26) as u8))
            .collect()
    }

    fn text(&mut self, shape: &Shape, name: &str) -> String {
        let least = shape.count("minLength").unwrap_or(0).min(LONGEST_TEXT);
        let most = shape
            .count("maxLength")
            .unwrap_or(LONGEST_TEXT)
            .min(LONGEST_TEXT);
        let pattern = shape.text("pattern");
        let pattern = pattern.filter(|pattern| pattern.len() < LONGEST_TEXT);
        // In OpenAPI, as in JavaScript, `\d` and `\w` match only ASCII.
        let pattern =
            pattern.map(|text| text.replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]"));
        if let Some(Ok(pattern)) = pattern.as_deref().map(regex_syntax::parse) {
            let mut text = String::new();
            for attempt in 0..8 {
                text.clear();
                let spread = if attempt % 2 == 0 { 6 } else { 2 * least + 2 };
                self.matching(&pattern, spread, &mut text, &mut LONGEST_TEXT.clone());
                if (least..=most).contains(&text.chars().count()) {
                    break;
                }
            }
            return text;
        }
        let name = name.to_ascii_lowercase();
        let hinted = ["email", "url", "uuid", "date"]
            .into_iter()
            .find(|hint| name.ends_with(hint));
        if let Some(text) = shape
            .text("format")
            .or(hinted)
            .and_then(|format| self.formatted(format))
        {
            return text;
        }
        let length = (3 + self.rand.under(6)).max(least).min(most);
        if UNIQUE_NAMES.iter().any(|end| name.ends_with(end)) && most > UNIQUE.len() {
            return self.word(least.saturating_sub(UNIQUE.len()).max(1)) + UNIQUE;
        }
        self.word(length)
    }

    /// Generates a string of an OpenAPI `format`. It uses only reserved hosts and addresses, since a service
    /// may connect to what it is given.
    fn formatted(&mut self, format: &str) -> Option<String> {
        let date = format!(
            "{}-{:02}-{:02}",
            1990 + self.rand.under(50),
            1 + self.rand.under(12),
            1 + self.rand.under(28)
        );
        let time = format!("{:02}:{:02}:00Z", self.rand.under(24), self.rand.under(60));
        Some(match format {
            "date" => date,
            "time" => time,
            "date-time" => format!("{date}T{time}"),
            "duration" => format!("PT{}M", self.rand.under(100)),
            "email" | "idn-email" => format!("{}{UNIQUE}@example.com", self.word(1)),
            "uuid" | "uuid4" => {
                format!(
                    "{:08x}-0000-4000-8000-{:012x}",
                    self.rand.next() >> 32,
                    self.rand.next() >> 16
                )
            }
            "uri" | "url" | "iri" | "uri-reference" => {
                format!("http://cgfuzz.invalid/{}", self.word(3))
            }
            "hostname" | "idn-hostname" => "cgfuzz.invalid".to_owned(),
            "ipv4" => format!("192.0.2.{}", self.rand.under(256)),
            "ipv6" => "2001:db8::1".to_owned(),
            "byte" | "base64" => self.word(8),
            "password" => format!("{}A1!", self.word(9)),
            "decimal" | "int32" | "int64" => self.rand.span(1000).to_string(),
            _ => return None,
        })
    }

    /// Appends a text that matches `pattern`. `spread` is the most optional repeats, and `steps`
    /// bounds the work on repeats within repeats.
    fn matching(&mut self, pattern: &Hir, spread: usize, text: &mut String, steps: &mut usize) {
        *steps = steps.saturating_sub(1);
        match pattern.kind() {
            _ if *steps == 0 => {}
            HirKind::Literal(literal) => text.push_str(&String::from_utf8_lossy(&literal.0)),
            HirKind::Class(Class::Unicode(class)) => {
                let holds = |letter: &char| {
                    class
                        .ranges()
                        .iter()
                        .any(|range| (range.start()..=range.end()).contains(letter))
                };
                let printable: Vec<_> = (' '..='~').filter(holds).collect();
                let first = class.ranges().first().map(ClassUnicodeRange::start);
                text.extend(self.rand.pick(&printable).copied().or(first));
            }
            HirKind::Repetition(repeat) => {
                let count = (repeat.min as usize + self.rand.under(spread + 1))
                    .min(repeat.max.unwrap_or(u32::MAX) as usize);
                (0..count.min(*steps))
                    .for_each(|_| self.matching(&repeat.sub, spread, text, steps));
            }
            HirKind::Capture(group) => self.matching(&group.sub, spread, text, steps),
            HirKind::Concat(parts) => {
                parts
                    .iter()
                    .for_each(|part| self.matching(part, spread, text, steps));
            }
            HirKind::Alternation(options) => {
                let option = &options[self.rand.under(options.len())];
                self.matching(option, spread, text, steps);
            }
            _ => {}
        }
    }
}

/// A JSON number, without a fraction if it is whole.
pub fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 9e18 {
        (value as i64).into()
    } else {
        value.into()
    }
}
