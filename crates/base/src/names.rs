//! The names of the files that cgfuzz writes.

/// The folder in which a crash directory keeps its own state.
pub const STATE: &str = ".cgfuzz";

/// Marks the folder of an exported finding. Of its other files only `EXPORTED_INPUT` is an input.
pub const EXPORT_MANIFEST: &str = "cgfuzz-export.json";
pub const EXPORTED_INPUT: &str = "input.bin";
/// The folder with the inputs that must run before that of a stateful finding.
pub const EXPORTED_HISTORY: &str = "earlier";

/// A name of 16 hex digits, made by hashing the bytes.
pub fn content_name(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].to_owned()
}

pub fn is_content_name(name: &str) -> bool {
    name.len() == 16
        && name
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Splits the name `crash_<id>.<extension>` of a finding's file. `bin` is the minimized input, `orig` the
/// input as first found, `json` the record, `txt` its text for people, and `d` a folder of further inputs.
pub fn split_name(name: &str) -> Option<(&str, &str)> {
    let (id, extension) = name.strip_prefix("crash_")?.split_once('.')?;
    (is_content_name(id) && ["bin", "orig", "json", "txt", "d"].contains(&extension))
        .then_some((id, extension))
}
