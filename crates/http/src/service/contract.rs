//! Checks a reply against the OpenAPI description: its status, its media type, and the shape of its JSON. The
//! message for a violation quotes no value, so that it is the same for every input.

use serde_json::Value;

use super::client::Reply;
use crate::openapi::document::Document;
use crate::request::sequence::Request;
use crate::request::wire::Encoding;

/// Schemas may refer to each other without end, so a check that takes more steps passes.
const MAX_STEPS: usize = 200_000;
const MAX_DEPTH: usize = 200;

pub(super) fn check(document: &Document, request: &Request, reply: &Reply) -> Option<String> {
    let item = document.follow(&document.root["paths"][&request.path]);
    let responses = item[request.method.to_ascii_lowercase()]["responses"]
        .as_object()
        .filter(|_| reply.status != 429)?;
    let class = reply.status / 100;
    let keys = [
        reply.status.to_string(),
        format!("{class}XX"),
        format!("{class}xx"),
        "default".to_owned(),
    ];
    let Some(response) = keys
        .iter()
        .find_map(|key| responses.get(key))
        .map(|response| document.follow(response))
    else {
        return Some("the status is not documented".to_owned());
    };
    if reply.is_cut || request.method == "HEAD" || matches!(reply.status, 204 | 304) {
        return None;
    }
    let essence = |media_type: &str| {
        media_type
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase()
    };
    let media_type = essence(&reply.media_type);
    let schema = match response["content"]
        .as_object()
        .filter(|content| !content.is_empty())
    {
        Some(content) => {
            let fits = |listed: &String| {
                essence(listed) == media_type
                    || listed
                        .split_once('*')
                        .is_some_and(|(start, _)| media_type.starts_with(start))
            };
            let Some((_, media)) = content.iter().find(|(listed, _)| fits(listed)) else {
                return Some("the media type is not documented".to_owned());
            };
            media.get("schema")?
        }
        None => response.get("schema")?,
    };
    if Encoding::of(&media_type) != Encoding::Json {
        return None;
    }
    let Some(body) = reply.json() else {
        // Valid JSON can exceed the parser's limits on depth and numbers, which is no fault of the service.
        let cause = serde_json::from_slice::<Value>(&reply.body)
            .err()?
            .to_string();
        return (!cause.contains("limit") && !cause.contains("range"))
            .then(|| "the body is not JSON".to_owned());
    };
    Checker { document, steps: 0 }
        .check(schema, body, "body", 0)
        .err()
}

struct Checker<'a> {
    document: &'a Document,
    steps: usize,
}

fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn has_type(value: &Value, name: &Value) -> bool {
    match name.as_str().unwrap_or("null") {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => true,
    }
}

impl Checker<'_> {
    fn check(
        &mut self,
        schema: &Value,
        value: &Value,
        place: &str,
        depth: usize,
    ) -> Result<(), String> {
        self.steps += 1;
        let is_nullable =
            |schema: &Value| schema["nullable"] == true || schema["x-nullable"] == true;
        let referrer = schema;
        let schema = self.document.follow(schema);
        if self.steps > MAX_STEPS
            || depth > MAX_DEPTH
            || value.is_null() && (is_nullable(schema) || is_nullable(referrer))
        {
            return Ok(());
        }
        let types = list(&schema["type"]);
        let choices = list(&schema["enum"]);
        let is_same = |choice: &Value| {
            choice == value || choice.is_number() && choice.as_f64() == value.as_f64()
        };
        if !types.is_empty() && !types.iter().any(|name| has_type(value, name)) {
            return Err(format!("{place} is not of type {}", schema["type"]));
        } else if !choices.is_empty() && !choices.iter().any(is_same)
            || schema.get("const").is_some_and(|only| !is_same(only))
        {
            return Err(format!("{place} is none of the listed values"));
        }
        list(&schema["allOf"])
            .iter()
            .try_for_each(|part| self.check(part, value, place, depth + 1))?;
        // Alternatives often overlap by oversight, so `oneOf` is read as `anyOf`.
        for options in [list(&schema["anyOf"]), list(&schema["oneOf"])] {
            if !options.is_empty()
                && !options
                    .iter()
                    .any(|option| self.check(option, value, place, depth + 1).is_ok())
            {
                return Err(format!("{place} fits none of its alternatives"));
            }
        }
        if let Some(members) = value.as_object() {
            let properties = &schema["properties"];
            let is_missing = |name: &&str| {
                !members.contains_key(*name)
                    && self.document.follow(&properties[*name])["writeOnly"] != true
            };
            if let Some(name) = list(&schema["required"])
                .iter()
                .filter_map(Value::as_str)
                .find(is_missing)
            {
                return Err(format!("{place}.{name} is missing"));
            }
            let others = schema
                .get("additionalProperties")
                .filter(|_| schema.get("patternProperties").is_none());
            for (name, member) in members {
                match (properties.get(name), others) {
                    (Some(property), _) => {
                        self.check(property, member, &format!("{place}.{name}"), depth + 1)?;
                    }
                    (None, Some(Value::Bool(false))) => {
                        return Err(format!("{place} has a member that is not documented"));
                    }
                    (None, Some(others)) => {
                        self.check(others, member, &format!("{place}.*"), depth + 1)?;
                    }
                    (None, None) => {}
                }
            }
        }
        let items = value
            .as_array()
            .into_iter()
            .flatten()
            .skip(list(&schema["prefixItems"]).len());
        items.into_iter().try_for_each(|item| {
            self.check(&schema["items"], item, &format!("{place}[]"), depth + 1)
        })
    }
}
