//! The ways in which a reply, a log or an input may quote a secret.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::text::percent_encode;

pub(super) struct Spelling {
    /// Stored in references, so it must not change.
    pub name: &'static str,
    pub spell: fn(&str) -> String,
}

pub(super) const PLAIN: &str = "plain";

pub(super) const SPELLINGS: [Spelling; 20] = [
    Spelling {
        name: PLAIN,
        spell: str::to_owned,
    },
    Spelling {
        name: "lower",
        spell: str::to_lowercase,
    },
    Spelling {
        name: "upper",
        spell: str::to_uppercase,
    },
    Spelling {
        name: "json",
        spell: json,
    },
    Spelling {
        name: "json-slash",
        spell: |text| json(text).replace('/', "\\/"),
    },
    Spelling {
        name: "json-ascii",
        spell: json_in_ascii,
    },
    Spelling {
        name: "url",
        spell: percent_encode,
    },
    Spelling {
        name: "url-path",
        spell: |text| percent_encode(text).replace("%2F", "/"),
    },
    Spelling {
        name: "form",
        spell: |text| percent_encode(text).replace("%20", "+"),
    },
    Spelling {
        name: "python",
        spell: python,
    },
    Spelling {
        name: "python-quote",
        spell: |text| python(text).replace('\'', "\\'"),
    },
    Spelling {
        name: "bytes",
        spell: |text| text.as_bytes().escape_ascii().to_string(),
    },
    Spelling {
        name: "shell",
        spell: |text| text.replace('\'', r"'\''"),
    },
    Spelling {
        name: "html",
        spell: |text| html(text, "\"", "'"),
    },
    Spelling {
        name: "html-named",
        spell: |text| html(text, "&quot;", "&#x27;"),
    },
    Spelling {
        name: "html-numbered",
        spell: |text| html(text, "&#34;", "&#39;"),
    },
    Spelling {
        name: "base64",
        spell: |text| STANDARD.encode(text),
    },
    Spelling {
        name: "base64-url",
        spell: |text| URL_SAFE_NO_PAD.encode(text),
    },
    Spelling {
        name: "base64-1",
        spell: |text| base64_after(1, text),
    },
    Spelling {
        name: "base64-2",
        spell: |text| base64_after(2, text),
    },
];

fn json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn json_in_ascii(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json(text).encode_utf16().map(escape).collect()
}

fn python(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}

fn html(text: &str, quote: &str, apostrophe: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    text.replace('"', quote).replace('\'', apostrophe)
}

/// The base64 characters that depend only on `text`, when `offset` other bytes are encoded before it. Basic
/// authentication puts a user name of any length before the password.
fn base64_after(offset: usize, text: &str) -> String {
    let encoded = STANDARD.encode([&[0, 0][..offset], text.as_bytes()].concat());
    encoded
        .get(offset + 1..(offset + text.len()) * 4 / 3)
        .unwrap_or_default()
        .to_owned()
}
