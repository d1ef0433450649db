//! Flattens a schema for generating one value: follows references, joins `allOf`, and picks one
//! alternative of each `oneOf` and `anyOf`.

use serde_json::Value;

use super::document::Document;

const MAX_PARTS: usize = 64;
pub const TYPES: [&str; 8] = [
    "string", "integer", "number", "boolean", "object", "array", "null", "file",
];

/// Given a number of alternatives, returns the index of one.
pub type Choose<'c> = &'c mut dyn FnMut(usize) -> usize;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The schemas that one value must meet together. With none, any value is allowed.
pub struct Shape<'a> {
    document: &'a Document,
    parts: Vec<&'a Value>,
}

impl<'a> Shape<'a> {
    pub fn of(document: &'a Document, schemas: &[&'a Value], choose: Choose) -> Self {
        let mut parts = Vec::<&Value>::new();
        let mut pending = schemas.to_vec();
        while let Some(schema) = pending.pop().filter(|_| parts.len() < MAX_PARTS) {
            if !schema.is_object() || parts.iter().any(|part| std::ptr::eq(*part, schema)) {
                continue;
            }
            parts.push(schema);
            pending.push(document.follow(schema));
            pending.extend(list(&schema["allOf"]));
            for options in [list(&schema["oneOf"]), list(&schema["anyOf"])] {
                // A `null` alternative only marks the value as optional, so the others are preferred.
                let real: Vec<_> = options
                    .iter()
                    .filter(|option| option["type"] != "null")
                    .collect();
                pending.extend(real.get(choose(real.len())).copied().or(options.first()));
            }
        }
        Self { document, parts }
    }

    pub fn all(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    pub fn get(&self, keyword: &str) -> Option<&'a Value> {
        self.all(keyword).next()
    }

    pub fn text(&self, keyword: &str) -> Option<&'a str> {
        self.all(keyword).find_map(Value::as_str)
    }

    pub fn count(&self, keyword: &str) -> Option<usize> {
        self.all(keyword)
            .find_map(Value::as_f64)
            .map(|count| count as usize)
    }

    /// The type that it names, or that its keywords imply.
    pub fn kind(&self, choose: Choose) -> Option<&'a str> {
        let named = self.get("type").and_then(|named| {
            let several: Vec<_> = list(named)
                .iter()
                .filter_map(Value::as_str)
                .filter(|name| *name != "null")
                .collect();
            named
                .as_str()
                .or_else(|| several.get(choose(several.len())).copied())
        });
        let signs = [
            ("properties", "object"),
            ("additionalProperties", "object"),
            ("items", "array"),
            ("minimum", "number"),
            ("maximum", "number"),
            ("pattern", "string"),
            ("format", "string"),
            ("maxLength", "string"),
        ];
        let named = named.filter(|name| TYPES.contains(name));
        named.or_else(|| {
            signs
                .iter()
                .find(|(keyword, _)| self.get(keyword).is_some())
                .map(|&(_, kind)| kind)
        })
    }

    pub fn is_binary(&self) -> bool {
        self.text("format") == Some("binary")
            || self.text("type") == Some("file")
            || self.get("contentMediaType").is_some()
    }

    pub fn member_names(&self) -> Vec<&'a str> {
        let declared = self
            .all("properties")
            .filter_map(Value::as_object)
            .flatten()
            .map(|(name, _)| name.as_str());
        let mut names: Vec<_> = declared
            .chain(
                self.all("required")
                    .flat_map(list)
                    .filter_map(Value::as_str),
            )
            .collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn requires(&self, name: &str) -> bool {
        self.all("required")
            .flat_map(list)
            .any(|required| required == name)
    }

    #[must_use]
    pub fn member(&self, name: &str, choose: Choose) -> Self {
        let mut schemas: Vec<_> = self
            .all("properties")
            .filter_map(|members| members.get(name))
            .collect();
        if schemas.is_empty() {
            schemas.extend(self.get("additionalProperties"));
        }
        Self::of(self.document, &schemas, choose)
    }

    #[must_use]
    pub fn items(&self, choose: Choose) -> Self {
        Self::of(
            self.document,
            &self.all("items").collect::<Vec<_>>(),
            choose,
        )
    }

    #[must_use]
    pub fn item(&self, index: usize, choose: Choose) -> Self {
        match self
            .get("prefixItems")
            .or(self.get("items"))
            .and_then(|tuple| tuple.get(index))
        {
            Some(schema) => Self::of(self.document, &[schema], choose),
            None => self.items(choose),
        }
    }

    /// The shape of what a JSON pointer leads to.
    #[must_use]
    pub fn at(self, pointer: &str, choose: Choose) -> Self {
        pointer
            .split('/')
            .skip(1)
            .fold(self, |shape, key| match key.parse() {
                Ok(index) if shape.get("items").or(shape.get("prefixItems")).is_some() => {
                    shape.item(index, choose)
                }
                _ => shape.member(&key.replace("~1", "/").replace("~0", "~"), choose),
            })
    }

    /// The minimum and the maximum, each with whether it is exclusive.
    pub fn bounds(&self) -> [Option<(f64, bool)>; 2] {
        [
            ("minimum", "exclusiveMinimum"),
            ("maximum", "exclusiveMaximum"),
        ]
        .map(|(closed, open)| {
            let flagged = || {
                Some((
                    self.get(closed)?.as_f64()?,
                    self.get(open).is_some_and(|flag| flag == true),
                ))
            };
            self.get(open)
                .and_then(Value::as_f64)
                .map(|bound| (bound, true))
                .or_else(flagged)
        })
    }
}
