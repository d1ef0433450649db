//! Works out which reply can supply which parameter. OpenAPI descriptions often omit replies, so their fields
//! are learnt from the service and matched by name: `id` from `POST /artists` serves `artist_id`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::openapi::description::Description;
use crate::request::sequence::{LOCATION, child, last_key};
use crate::service::Reply;

const FIELDS_PER_OPERATION: usize = 96;
const FIELD_DEPTH: usize = 4;
const IDENTIFIERS: [&str; 7] = ["id", "uuid", "key", "slug", "name", "code", "token"];

/// A field in one operation's replies that may supply a parameter of another.
#[derive(Debug, Clone)]
pub struct LinkSource {
    pub operation: usize,
    /// A JSON pointer into the reply, or `LOCATION`.
    pub from: String,
    /// How likely it is to be the right one, relative to the other sources.
    pub weight: usize,
}

pub struct Links {
    description: Arc<Description>,
    /// For each operation, the JSON pointers at which its successful replies had a string or a number.
    fields: Vec<BTreeSet<String>>,
    sources: HashMap<(usize, String), Arc<[LinkSource]>>,
}

fn normalize_name(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|letter| letter.to_ascii_lowercase())
        .collect()
}

/// A form of the name that its singular and its plural share.
fn stem(name: &str) -> String {
    let name = normalize_name(name);
    name.strip_suffix("ies")
        .or(name.strip_suffix('y'))
        .unwrap_or(name.trim_end_matches(['s', 'e']))
        .to_owned()
}

/// What a path is about: its last fixed segment.
fn resource(path: &str) -> String {
    stem(
        path.rsplit('/')
            .find(|segment| !segment.is_empty() && !segment.contains('{'))
            .unwrap_or_default(),
    )
}

/// A path without its parameters' names, which may differ between two operations on one object.
pub fn outline(path: &str) -> String {
    let segments = path
        .trim_end_matches('/')
        .split('/')
        .map(|segment| if segment.contains('{') { "{}" } else { segment });
    segments.collect::<Vec<_>>().join("/")
}

/// For a path parameter, the part of the path before it.
pub fn collection<'a>(path: &'a str, slot: &str) -> Option<&'a str> {
    let name = slot.starts_with("/path/").then(|| last_key(slot))?;
    path.split_once(&format!("{{{name}}}"))
        .map(|(before, _)| before)
}

/// The name of the field that a pointer leads to, or of the list that holds it.
fn field_name(pointer: &str) -> &str {
    pointer
        .rsplit('/')
        .find(|key| key.parse::<usize>().is_err())
        .unwrap_or_default()
}

impl Links {
    pub fn new(description: &Arc<Description>) -> Self {
        let fields = vec![BTreeSet::new(); description.operations.len()];
        Self {
            description: Arc::clone(description),
            fields,
            sources: HashMap::new(),
        }
    }

    pub fn learn(&mut self, operation: usize, reply: &Reply) {
        let fields = &mut self.fields[operation];
        let known = fields.len();
        if !reply.is_success() || known >= FIELDS_PER_OPERATION {
            return;
        }
        fields.extend(reply.value(LOCATION).map(|_| LOCATION.to_owned()));
        let mut level: Vec<(String, &Value)> = reply
            .json()
            .map(|body| (String::new(), body))
            .into_iter()
            .collect();
        for _ in 0..=FIELD_DEPTH {
            for (pointer, value) in std::mem::take(&mut level) {
                match value {
                    Value::Object(members) => level.extend(
                        members
                            .iter()
                            .take(FIELDS_PER_OPERATION)
                            .map(|(key, member)| (child(&pointer, key), member)),
                    ),
                    Value::Array(items) => {
                        level.extend(items.first().map(|first| (format!("{pointer}/0"), first)));
                    }
                    Value::String(_) | Value::Number(_) if fields.len() < FIELDS_PER_OPERATION => {
                        fields.insert(pointer);
                    }
                    _ => {}
                }
            }
        }
        if fields.len() > known {
            self.sources.clear();
        }
    }

    pub fn fields(&self, operation: usize) -> &BTreeSet<String> {
        &self.fields[operation]
    }

    /// The replies that may hold the value for one of an operation's slots.
    pub fn sources(&mut self, operation: usize, slot: &str) -> Arc<[LinkSource]> {
        let name = normalize_name(field_name(slot));
        if !slot.starts_with("/path/")
            && !IDENTIFIERS
                .iter()
                .any(|end| name.trim_end_matches('s').ends_with(end))
        {
            return Arc::default();
        }
        let key = (operation, slot.to_owned());
        if !self.sources.contains_key(&key) {
            let producers = 0..self.fields.len();
            let found = producers
                .flat_map(|producer| self.sources_in(producer, operation, slot))
                .collect();
            self.sources.insert(key.clone(), found);
        }
        Arc::clone(&self.sources[&key])
    }

    fn sources_in(&self, producer: usize, consumer: usize, slot: &str) -> Vec<LinkSource> {
        let producing = &self.description.operations[producer];
        let consuming = &self.description.operations[consumer];
        let path = &producing.template.path;
        let name = normalize_name(field_name(slot));
        let within = collection(&consuming.template.path, slot);
        // An operation whose own path needs this parameter cannot be the one to supply it.
        let needs_it_too = within
            .is_some_and(|within| outline(path).starts_with(&format!("{}/{{}}", outline(within))));
        if self.fields[producer].is_empty() || needs_it_too || producing.template.method == "DELETE"
        {
            return Vec::new();
        }
        let singular = name.strip_suffix('s').unwrap_or(&name);
        // The kind of object that the slot identifies, such as `artist` for `artist_id`.
        let owner = IDENTIFIERS
            .iter()
            .find_map(|end| singular.strip_suffix(end))
            .map(stem)
            .filter(|owner| !owner.is_empty());
        let about = resource(path);
        let is_related = within
            .is_some_and(|within| outline(within) == outline(path) || resource(within) == about)
            || owner.as_ref().is_some_and(|owner| {
                *owner == about || owner == "parent" && about == resource(&consuming.template.path)
            });
        let is_declared = |from: &str| {
            producing.declared_links.iter().any(|link| {
                Some(&link.operation_id) == consuming.id.as_ref()
                    && link.parameter == last_key(slot)
                    && link.pointer == from
            })
        };
        let source = |from: &String| {
            let field = normalize_name(field_name(from));
            let fit = match field.as_str() {
                _ if is_declared(from) => 256,
                _ if field == name && is_related => 64,
                _ if is_related
                    && IDENTIFIERS.contains(&field.as_str())
                    && singular.ends_with(&field) =>
                {
                    48
                }
                _ if is_related && (from == LOCATION || from.is_empty() || field == "id") => 16,
                _ if is_related
                    && field
                        .strip_suffix("id")
                        .is_some_and(|owner| stem(owner) == about) =>
                {
                    16
                }
                // A field of the same name counts only for ids, tokens and path parameters. Copying
                // any other would just make a second object collide with the first.
                _ if field == name
                    && producer != consumer
                    && (owner.is_some() && name.ends_with("id")
                        || name.ends_with("token")
                        || within.is_some() && name != "id") =>
                {
                    2
                }
                _ if is_related && within.is_some() && IDENTIFIERS.contains(&field.as_str()) => 1,
                _ => return None,
            };
            // An object that the sequence creates itself will be there in a replay, and one that it
            // only reads may not. Deeply nested fields are less likely.
            let weight =
                fit * if producing.template.method == "POST" {
                    64
                } else {
                    2
                } / from.matches('/').count().max(1).pow(3);
            Some(LinkSource {
                operation: producer,
                from: from.clone(),
                weight: weight.max(1),
            })
        };
        self.fields[producer].iter().filter_map(source).collect()
    }
}
