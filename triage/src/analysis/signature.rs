//! A bug's id: a hash of names and source text, never of directories or line numbers. Only stripped code, which
//! has neither, is known by its offsets.

use super::frames::Place;
use super::origin::is_entry_point;
use super::site::Site;
use super::source::{Sources, without_spacing};

/// The version of the rules that make ids. Raise it with any change that alters an id.
pub const SIGNATURE_SCHEME: u32 = 4;

/// The first 16 hex digits of the BLAKE3 hash of `parts`.
pub(crate) fn hash_parts<T: AsRef<str>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_ref().as_bytes()).update(b"\0");
    }
    hasher.finalize().to_hex()[..16].to_owned()
}

pub(super) fn id(site: &Site, mut sources: Option<&mut Sources>) -> String {
    let mut parts = vec![site.family.word().to_owned()];
    let mut has_exact_line = false;
    for (index, place) in site.places.iter().enumerate() {
        parts.push(place.name.to_string());
        // Every harness has the same name, and many may share a crash directory.
        if index == 0 && is_entry_point(&place.name) {
            parts.extend(place.frame.file_name().map(str::to_owned));
        }
        let position = position(place, sources.as_deref_mut()).filter(|_| site.lines_matter);
        has_exact_line |= index == 0 && position.is_some();
        parts.push(position.unwrap_or_default());
    }
    // With a known line, the detail (read or write, or the message) is left out: one line is one bug.
    if !has_exact_line {
        parts.push(site.detail.clone());
    }
    parts.extend(site.variable.clone());
    hash_parts(parts)
}

/// Identifies a frame's line in the way that best survives edits: by its text, else by its distance from the
/// start of its function, else by its number.
fn position(place: &Place, sources: Option<&mut Sources>) -> Option<String> {
    if let Some(line) = sources.and_then(|sources| sources.line(place)) {
        return Some(line.identity.clone());
    }
    let quoted = place.frame.code.as_deref().map(without_spacing);
    let relative = || place.lines_into_function().map(|lines| format!("+{lines}"));
    // With only a file to go by, leaving the line out would make all its bugs one.
    let absolute = || {
        let line = place
            .frame
            .line
            .filter(|_| place.frame.function.is_none())?;
        Some(format!(":{line}"))
    };
    // A library that the target only calls may be updated at any time, and its offsets with it.
    let in_bytes = || {
        let bytes = place.bytes_into_function().filter(|_| place.is_own())?;
        Some(format!("+{bytes:#x}"))
    };
    quoted.or_else(relative).or_else(absolute).or_else(in_bytes)
}
