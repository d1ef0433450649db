//! Pieces of text that several outputs share.

use std::fmt::Display;

/// The value after its prefix, as in ` in parse`, or nothing if there is no value.
pub(crate) fn prefixed(prefix: &str, value: Option<impl Display>) -> String {
    value.map_or(String::new(), |value| format!("{prefix}{value}"))
}
