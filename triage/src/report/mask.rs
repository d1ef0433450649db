//! Takes the values out of a message, so that it reads the same for every input.

/// Words past this many rarely tell messages apart, and often come from the input.
const MAX_WORDS: usize = 16;

/// Keeps a message's words, and puts `_` for each run of numbers, quotations and bracketed values.
pub(crate) fn mask_values(message: &str) -> String {
    let mut words: Vec<&str> = Vec::new();
    let mut rest = message.lines().next().unwrap_or("");
    while let Some(first) = rest.chars().next()
        && words.len() < MAX_WORDS
    {
        let closer = match first {
            '"' | '\'' => Some(first),
            '[' => Some(']'),
            '{' => Some('}'),
            _ => None,
        };
        let (length, word) = if let Some(closer) = closer {
            // The last closer, because the value may hold others.
            (
                rest[1..].rfind(closer).map_or(rest.len(), |at| at + 2),
                Some("_"),
            )
        } else if first.is_alphanumeric() {
            let end = rest
                .find(|c: char| !c.is_alphanumeric() && c != '_' && c != '\'')
                .unwrap_or(rest.len());
            let word = &rest[..end];
            let is_value =
                word.contains(|c: char| c.is_ascii_digit() || !c.is_ascii()) || word == "b";
            (end, Some(if is_value { "_" } else { word }))
        } else {
            (first.len_utf8(), None)
        };
        words.extend(word.filter(|&word| word != "_" || words.last() != Some(&"_")));
        rest = &rest[length..];
    }
    words.join(" ")
}
