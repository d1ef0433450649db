//! Reads one operation of a description: its parameters, its bodies and its links.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::document::Document;
use super::schema::{Shape, TYPES, list};
use crate::request::Request;
use crate::request::sequence::{PLACES, Style, child};
use crate::request::wire::Encoding;

/// One method on one path, with one kind of body.
#[derive(Debug)]
pub struct Operation {
    /// The request without its parameter values and body.
    pub template: Request,
    /// The schema of `Request::values`: an object with `path`, `query`, `header`, `cookie` and `body`.
    pub schema: Value,
    pub id: Option<String>,
    pub statuses: Vec<String>,
    pub declared_links: Vec<DeclaredLink>,
}

/// An OpenAPI `link`: the value at `pointer` in a reply supplies a parameter of another operation.
#[derive(Debug, Clone)]
pub struct DeclaredLink {
    pub operation_id: String,
    pub parameter: String,
    pub pointer: String,
}

/// Follows a `$ref` and checks that it leads to a mapping. `place` names the value in an error.
pub(super) fn mapping<'a>(
    document: &'a Document,
    value: &'a Value,
    place: &str,
) -> Result<&'a Value, String> {
    let value = document
        .resolve(value)
        .map_err(|problem| format!("at {place}, {problem}"))?;
    if value.is_object() {
        Ok(value)
    } else {
        Err(format!("{place} must be a mapping"))
    }
}

pub(super) struct OperationBuilder<'a> {
    document: &'a Document,
    template: Request,
    schema: Value,
    checked: HashSet<*const Value>,
    unknown_types: &'a mut BTreeMap<String, String>,
}

impl<'a> OperationBuilder<'a> {
    pub fn new(
        document: &'a Document,
        template: Request,
        unknown_types: &'a mut BTreeMap<String, String>,
    ) -> Self {
        Self {
            document,
            template,
            schema: json!({}),
            checked: HashSet::new(),
            unknown_types,
        }
    }

    pub fn build(
        mut self,
        item: &'a Value,
        method: &str,
        item_place: &str,
    ) -> Result<Vec<Operation>, String> {
        let place = format!("{item_place}/{method}");
        let operation = mapping(self.document, &item[method], &place)?;
        let path = self.template.path.clone();
        if !path.starts_with('/') {
            return Err(format!("{item_place} must start with a slash"));
        }
        // A name in the path that no parameter declares still needs a value.
        for (name, _) in path
            .split('{')
            .skip(1)
            .filter_map(|rest| rest.split_once('}'))
        {
            self.add("path", name, json!({"type": "string"}), true);
        }
        for (owner, place) in [(item, item_place), (operation, &place)] {
            if !owner["parameters"].is_array() && !owner["parameters"].is_null() {
                return Err(format!("{place}/parameters must be a list"));
            }
            for (index, parameter) in list(&owner["parameters"]).iter().enumerate() {
                self.parameter(parameter, &format!("{place}/parameters/{index}"))?;
            }
        }
        let bodies = self.bodies(operation, &format!("{place}/requestBody"))?;
        let responses = operation["responses"].as_object().into_iter().flatten();
        let statuses: Vec<_> = responses
            .clone()
            .map(|(status, _)| status.clone())
            .collect();
        let links = responses
            .filter_map(|(_, response)| self.document.follow(response)["links"].as_object())
            .flatten();
        let declared_links: Vec<_> = links
            .flat_map(|(_, link)| declared_links_of(self.document.follow(link)))
            .collect();
        let id = operation["operationId"].as_str().map(str::to_owned);
        let variant = |(template, schema)| Operation {
            template,
            schema,
            id: id.clone(),
            statuses: statuses.clone(),
            declared_links: declared_links.clone(),
        };
        Ok(bodies.into_iter().map(variant).collect())
    }

    fn add(&mut self, place: &str, name: &str, schema: Value, is_required: bool) {
        add_member(
            &mut self.schema["properties"][place],
            name,
            schema,
            is_required,
        );
        require(&mut self.schema, place);
    }

    fn parameter(&mut self, parameter: &'a Value, place: &str) -> Result<(), String> {
        let parameter = mapping(self.document, parameter, place)?;
        let (Some(name), Some(location)) = (parameter["name"].as_str(), parameter["in"].as_str())
        else {
            return Err(format!("{place} needs `name` and `in`"));
        };
        let in_content = parameter["content"]
            .as_object()
            .and_then(|content| content.values().next()?.get("schema"));
        // Swagger 2 writes the schema's keywords in the parameter itself.
        let schema = parameter.get("schema").or(in_content).unwrap_or(parameter);
        self.check_references(schema, place)?;
        let schema = self.with_examples(schema, parameter);
        let is_required = parameter["required"] == true;
        match location {
            "body" => add_member(&mut self.schema, "body", schema, true),
            "formData" => self.add("body", name, schema, is_required),
            "path" if !self.template.path.contains(&format!("{{{name}}}")) => {}
            "header"
                if ["accept", "authorization", "content-type"]
                    .contains(&name.to_ascii_lowercase().as_str()) => {}
            _ if PLACES.contains(&location) => {
                self.add(location, name, schema, is_required || location == "path");
            }
            _ => return Err(format!("{place}/in must be path, query, header or cookie")),
        }
        if let Some(style) = style_of(parameter, self.document.is_swagger)
            .filter(|_| matches!(location, "query" | "formData"))
        {
            self.template.styles.insert(name.to_owned(), style);
        }
        if location == "formData"
            && (parameter["type"] == "file" || self.template.media_type.is_none())
        {
            let media_type = if parameter["type"] == "file" {
                "multipart/form-data"
            } else {
                "application/x-www-form-urlencoded"
            };
            self.template.media_type = Some(media_type.to_owned());
        }
        Ok(())
    }

    fn with_examples(&self, schema: &Value, owner: &Value) -> Value {
        let named = owner["examples"].as_object().into_iter().flatten();
        let named = named.filter_map(|(_, example)| self.document.follow(example).get("value"));
        let examples: Vec<_> = named
            .chain(owner.get("example"))
            .chain(owner.get("x-example"))
            .collect();
        if examples.is_empty() {
            schema.clone()
        } else {
            json!({"allOf": [schema], "examples": examples})
        }
    }

    /// The template and the schema for each kind of body.
    fn bodies(
        &mut self,
        operation: &'a Value,
        place: &str,
    ) -> Result<Vec<(Request, Value)>, String> {
        let mut kinds: Vec<(&str, Option<Value>)> = Vec::new();
        if let Some(body) = operation.get("requestBody") {
            let content = mapping(self.document, body, place)?["content"].as_object();
            for (media_type, media) in
                content.ok_or_else(|| format!("{place}/content must be a mapping"))?
            {
                self.check_references(
                    &media["schema"],
                    &child(&format!("{place}/content"), media_type),
                )?;
                kinds.push((
                    media_type,
                    Some(self.with_examples(&media["schema"], media)),
                ));
            }
        } else if self.schema["properties"].get("body").is_some() {
            let listed = list(
                operation
                    .get("consumes")
                    .unwrap_or(&self.document.root["consumes"]),
            );
            let is_form = |media_type: &str| {
                matches!(
                    Encoding::of(media_type),
                    Encoding::Form | Encoding::Multipart
                )
            };
            let fitting = listed
                .iter()
                .filter_map(Value::as_str)
                .filter(|listed| is_form(listed) == self.template.media_type.is_some());
            kinds.extend(fitting.map(|media_type| (media_type, None)));
        }
        // Only JSON and forms can be generated from a schema. Other media types are used only if
        // the operation takes neither.
        if kinds
            .iter()
            .any(|(media_type, _)| Encoding::of(media_type) != Encoding::Bytes)
        {
            kinds.retain(|(media_type, _)| Encoding::of(media_type) != Encoding::Bytes);
        }
        let mut seen = Vec::new();
        kinds.retain(|(media_type, _)| {
            !seen.contains(&Encoding::of(media_type)) && {
                seen.push(Encoding::of(media_type));
                true
            }
        });
        let mut variants: Vec<_> = kinds
            .into_iter()
            .map(|(media_type, body)| self.variant(Some(media_type), body))
            .collect();
        if variants.is_empty() {
            variants.push(self.variant(self.template.media_type.as_deref(), None));
        }
        Ok(variants)
    }

    fn variant(&self, media_type: Option<&str>, body: Option<Value>) -> (Request, Value) {
        let mut template = self.template.clone();
        let mut schema = self.schema.clone();
        if let Some(body) = body {
            add_member(&mut schema, "body", body, true);
        }
        template.media_type = media_type.map(|named| match named {
            "*/*" | "application/*" => "application/json".to_owned(),
            _ => named.replace("/*+", "/").replace("/*", "/octet-stream"),
        });
        if template.encoding() == Encoding::Multipart {
            let is_file = |shape: &Shape| shape.is_binary() || shape.items(&mut |_| 0).is_binary();
            let body = Shape::of(self.document, &[&schema["properties"]["body"]], &mut |_| 0);
            let names = body
                .member_names()
                .into_iter()
                .filter(|name| is_file(&body.member(name, &mut |_| 0)));
            template.files = names.map(str::to_owned).collect();
        }
        (template, schema)
    }

    fn check_references(&mut self, schema: &'a Value, place: &str) -> Result<(), String> {
        let mut pending = vec![schema];
        while let Some(value) = pending.pop() {
            let value = self
                .document
                .resolve(value)
                .map_err(|problem| format!("under {place}, {problem}"))?;
            if self.checked.insert(value) {
                let types = list(&value["type"])
                    .iter()
                    .chain([&value["type"]])
                    .filter_map(Value::as_str);
                for name in types.filter(|name| !TYPES.contains(name)) {
                    self.unknown_types
                        .entry(name.to_owned())
                        .or_insert_with(|| place.to_owned());
                }
                let is_data = |key: &str| {
                    [
                        "example",
                        "examples",
                        "default",
                        "enum",
                        "const",
                        "discriminator",
                    ]
                    .contains(&key)
                        || key.starts_with("x-")
                };
                pending.extend(
                    value
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter(|(key, _)| !is_data(key))
                        .map(|(_, inner)| inner),
                );
                pending.extend(value.as_array().into_iter().flatten());
            }
        }
        Ok(())
    }
}

fn require(object: &mut Value, name: &str) {
    match &mut object["required"] {
        Value::Array(names) => names.push(name.into()),
        other => *other = json!([name]),
    }
}

fn add_member(object: &mut Value, name: &str, schema: Value, is_required: bool) {
    if !object["properties"].is_object() {
        *object = json!({"properties": {}});
    }
    object["properties"][name] = schema;
    if is_required {
        require(object, name);
    }
}

fn style_of(parameter: &Value, is_swagger: bool) -> Option<Style> {
    match parameter["style"]
        .as_str()
        .or(parameter["collectionFormat"].as_str())
    {
        Some("deepObject") => Some(Style::Deep),
        _ if parameter["explode"] == true => None,
        Some("spaceDelimited" | "ssv") => Some(Style::Space),
        Some("pipeDelimited" | "pipes") => Some(Style::Pipe),
        Some("tsv") => Some(Style::Tab),
        Some("multi") => None,
        _ => (parameter["explode"] == false || is_swagger && parameter["type"] == "array")
            .then_some(Style::Comma),
    }
}

fn declared_links_of(link: &Value) -> impl Iterator<Item = DeclaredLink> {
    link["parameters"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(name, source)| {
            let pointer = source.as_str()?.strip_prefix("$response.body#")?;
            let name = name
                .strip_prefix("path.")
                .or(name.strip_prefix("query."))
                .unwrap_or(name);
            Some(DeclaredLink {
                operation_id: link["operationId"].as_str()?.to_owned(),
                parameter: name.to_owned(),
                pointer: pointer.to_owned(),
            })
        })
}
