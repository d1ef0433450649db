//! Writes a request's values the way HTTP carries them. The client and the curl commands both start here.

use serde_json::{Map, Value};

use cgfuzz_base::text::{all_but, percent_encode, percent_encode_set};

use super::sequence::{Request, Style, plain};

const BOUNDARY: &str = "cgfuzz-boundary";
/// These control the connection and the body's format, so a request's values may not set them.
const RESERVED_HEADERS: [&str; 9] = [
    "host",
    "content-length",
    "content-type",
    "transfer-encoding",
    "connection",
    "upgrade",
    "expect",
    "te",
    "accept-encoding",
];

/// A request as HTTP carries it, with all values encoded.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Wire {
    pub method: String,
    /// The path below the base URL, and the query.
    pub target: String,
    pub headers: Vec<(String, String)>,
    /// Each as `name=value`.
    pub cookies: Vec<String>,
    pub body: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Form,
    Multipart,
    Bytes,
}

impl Encoding {
    pub fn of(media_type: &str) -> Self {
        match media_type
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase()
            .as_str()
        {
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            other if other.ends_with("json") => Self::Json,
            _ => Self::Bytes,
        }
    }
}

/// Whether `name` is a token in HTTP's grammar, and so is valid as a header's name.
pub(crate) fn is_token(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

/// A byte for each character up to U+00FF, so that a string can hold any bytes.
pub fn to_bytes(text: &str) -> Vec<u8> {
    let encode = |letter: char| {
        u8::try_from(letter).map_or_else(|_| letter.to_string().into_bytes(), |byte| vec![byte])
    };
    text.chars().flat_map(encode).collect()
}

fn joined(value: &Value, separator: &str) -> String {
    match value {
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(separator),
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, value)| [key.clone(), plain(value)])
            .collect::<Vec<_>>()
            .join(separator),
        scalar => plain(scalar),
    }
}

fn header_text(text: &str) -> String {
    text.replace(|letter: char| !matches!(letter, ' '..='~'), "?")
        .trim()
        .to_owned()
}

impl Request {
    fn members(&self, place: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.values
            .get(place)
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(Map::iter)
    }

    /// A path template, filled in. No value can lead to another route by being empty or `..`.
    pub(crate) fn fill(&self, template: &str) -> String {
        let mut path = percent_encode_set(template, &const { all_but(b"-._~/{}:@!$&'()*+,;=%?") });
        for (name, value) in self.members("path") {
            let segment = match joined(value, ",").as_str() {
                "" => "%20".to_owned(),
                dots if dots.bytes().all(|byte| byte == b'.') => format!("{dots}_"),
                text => percent_encode_set(text, &const { all_but(b"-._~,") })
                    .replace("..%2F", "._%2F")
                    .replace("%2F..", "%2F_."),
            };
            path = path.replace(
                &format!(
                    "{{{}}}",
                    percent_encode_set(name, &const { all_but(b"-._~:@!$&'()*+,;=") })
                ),
                &segment,
            );
        }
        path.replace('{', "%7B").replace('}', "%7D")
    }

    fn form(&self, place: &str) -> String {
        let mut pairs = Vec::new();
        for (name, value) in self.members(place) {
            match (self.styles.get(name), value) {
                (Some(Style::Deep), Value::Object(members)) => {
                    pairs.extend(
                        members
                            .iter()
                            .map(|(key, value)| (format!("{name}[{key}]"), plain(value))),
                    );
                }
                (None, Value::Object(members)) if place == "query" => {
                    pairs.extend(
                        members
                            .iter()
                            .map(|(key, value)| (key.clone(), plain(value))),
                    );
                }
                (None, Value::Array(items)) => {
                    pairs.extend(items.iter().map(|item| (name.clone(), plain(item))));
                }
                (None, _) => pairs.push((name.clone(), plain(value))),
                (Some(Style::Space), _) => pairs.push((name.clone(), joined(value, " "))),
                (Some(Style::Tab), _) => pairs.push((name.clone(), joined(value, "\t"))),
                (Some(Style::Pipe), _) => pairs.push((name.clone(), joined(value, "|"))),
                (Some(_), _) => pairs.push((name.clone(), joined(value, ","))),
            }
        }
        let pair = |(name, value): &(String, String)| {
            format!("{}={}", percent_encode(name), percent_encode(value))
        };
        pairs.iter().map(pair).collect::<Vec<_>>().join("&")
    }

    fn multipart(&self) -> Vec<u8> {
        let mut body = Vec::new();
        for (name, value) in self.members("body") {
            for part in value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
            {
                let quoted = percent_encode_set(name, &const { all_but(b"-._~[] ") });
                body.extend(
                    format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"{quoted}\"")
                        .bytes(),
                );
                if self.files.contains(name) {
                    body.extend(b"; filename=\"file.bin\"\r\nContent-Type: application/octet-stream\r\n\r\n");
                    body.extend(to_bytes(&plain(part)));
                } else {
                    body.extend(format!("\r\n\r\n{}", plain(part)).bytes());
                }
                body.extend(b"\r\n");
            }
        }
        body.extend(format!("--{BOUNDARY}--\r\n").bytes());
        body
    }

    pub fn encoding(&self) -> Encoding {
        if self.raw {
            Encoding::Bytes
        } else {
            self.media_type
                .as_deref()
                .map_or(Encoding::Json, Encoding::of)
        }
    }

    /// The request with its values as they stand; links are for the caller to fill in first.
    pub fn wire(&self) -> Wire {
        let is_free = |name: &str| {
            is_token(name) && !RESERVED_HEADERS.contains(&name.to_ascii_lowercase().as_str())
        };
        let headers = self.members("header").filter(|(name, _)| is_free(name));
        let mut headers: Vec<_> = headers
            .map(|(name, value)| (name.clone(), header_text(&joined(value, ","))))
            .collect();
        let cookies = self.members("cookie").map(|(name, value)| {
            format!(
                "{}={}",
                percent_encode(name),
                percent_encode_set(
                    &joined(value, ","),
                    &const { all_but(b"-._~!#$&'()*+/:<=>?@[]^`{|}") }
                )
            )
        });
        let body = self.values.get("body").map(|body| match self.encoding() {
            Encoding::Json => body.to_string().into_bytes(),
            Encoding::Form => self.form("body").into_bytes(),
            Encoding::Multipart => self.multipart(),
            Encoding::Bytes => to_bytes(&plain(body)),
        });
        if body.is_some() {
            let media_type = match self.media_type.as_deref().unwrap_or("application/json") {
                named if Encoding::of(named) == Encoding::Multipart => {
                    format!("multipart/form-data; boundary={BOUNDARY}")
                }
                named => header_text(named),
            };
            headers.push(("Content-Type".to_owned(), media_type));
        }
        let mut wire = Wire {
            method: self.method.clone(),
            target: self.fill(&self.path),
            headers,
            cookies: cookies.collect(),
            body,
        };
        wire.add_query(&self.form("query"));
        wire
    }
}

impl Wire {
    pub fn add_query(&mut self, pairs: &str) {
        if !pairs.is_empty() {
            self.target
                .push(if self.target.contains('?') { '&' } else { '?' });
            self.target.push_str(pairs);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_go_to_their_places() {
        let mut request = Request::new("POST", "/a b/{id}/{up}");
        request.values = json!({
            "path": {"id": "x/y?", "up": ".."},
            "query": {"list": [1, 2], "piped": ["a", "b"], "deep": {"k": "&"}},
            "header": {"X-A": "1\r\nX-B: 2", "Host": "elsewhere.invalid"},
            "cookie": {"c": "a; b=1"},
            "body": {"f": "é"},
        });
        request.styles = [
            ("piped".to_owned(), Style::Pipe),
            ("deep".to_owned(), Style::Deep),
        ]
        .into();
        request.media_type = Some("application/x-www-form-urlencoded".to_owned());
        let wire = request.wire();
        assert_eq!(
            wire.target,
            "/a%20b/x%2Fy%3F/.._?deep%5Bk%5D=%26&list=1&list=2&piped=a%7Cb"
        );
        assert_eq!(wire.headers[0], ("X-A".to_owned(), "1??X-B: 2".to_owned()));
        assert_eq!(wire.headers.len(), 2);
        assert_eq!(wire.cookies, ["c=a%3B%20b=1"]);
        assert_eq!(wire.body.unwrap(), b"f=%C3%A9");
    }
}
