//! Nautilus's own format: a JSON array of `["Name", "text with {Name} in it"]`.

use super::rules::{LineError, Rules, Symbol};

fn is_comment(line: &[u8]) -> bool {
    [&b"#"[..], b"//"]
        .iter()
        .any(|sign| line.trim_ascii().starts_with(sign))
}

/// The lines, with those that are comments emptied.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .map(|line| if is_comment(line) { &[] } else { line })
}

pub fn is_json(text: &[u8]) -> bool {
    matches!(
        lines(text).find_map(|line| line.trim_ascii().first()),
        Some(b'[' | b'{')
    )
}

pub fn parse(text: &[u8]) -> Result<Rules, LineError> {
    let text = lines(text).collect::<Vec<_>>().join(&b'\n');
    let pairs: Vec<(String, String)> = serde_json::from_slice(&text).map_err(|error| {
        let message = error.to_string();
        let cause = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(cause, _)| cause);
        (
            error.line(),
            format!("{cause}; a JSON grammar is an array of [\"Name\", \"expansion\"] pairs"),
        )
    })?;
    let mut rules = Rules::default();
    for ((name, expansion), line) in pairs.iter().zip(lines_of_pairs(&text)) {
        let name = rules.name(name, line);
        let symbols = expand(&mut rules, expansion.as_bytes(), line)?;
        rules.add(name, symbols, line)?;
    }
    Ok(rules)
}

/// The line on which each inner array begins. `text` must be valid JSON.
fn lines_of_pairs(text: &[u8]) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut line = 1;
    let mut is_in_string = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\n' => line += 1,
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b'[' if !is_in_string => starts.push(line),
            _ => {}
        }
    }
    starts.split_off(1)
}

fn expand(rules: &mut Rules, mut rest: &[u8], line: usize) -> Result<Vec<Symbol>, LineError> {
    let mut symbols = Vec::new();
    let mut text = Vec::new();
    loop {
        rest = match rest {
            [] => break,
            [b'{', after @ ..] => {
                let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-:".contains(byte);
                let (inside, after) = after.split_at(after.iter().take_while(is_in_name).count());
                let Some(after) = after.strip_prefix(b"}").filter(|_| !inside.is_empty()) else {
                    return Err((
                        line,
                        "a brace must hold a name, as in {Name}; write \\\\{ for a plain one"
                            .to_owned(),
                    ));
                };
                // Nautilus allows a label after the name, and ignores it.
                let inside = String::from_utf8_lossy(inside);
                let name = rules.name(inside.split(':').next().unwrap_or_default(), line);
                symbols.extend([Symbol::Text(std::mem::take(&mut text)), Symbol::Name(name)]);
                after
            }
            [b'\\', byte @ (b'{' | b'}'), after @ ..] | [byte, after @ ..] => {
                text.push(*byte);
                after
            }
        };
    }
    symbols.push(Symbol::Text(text));
    Ok(symbols)
}
