//! Dictionaries in libFuzzer's and AFL's syntax: a `"token"` or `name="token"` on each line.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use cgfuzz_base::files;

const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_TOKEN_BYTES: usize = 4096;

/// Reads a dictionary file, or a folder with a token in each file, as AFL's `-x` does.
pub fn read(path: &Path) -> Result<Vec<Vec<u8>>> {
    let tokens = if path.is_dir() {
        let tokens = files::walk(path)?
            .iter()
            .map(|file| files::read_limited(file, MAX_FILE_BYTES))
            .collect::<Result<Vec<_>, _>>()?;
        tokens
            .into_iter()
            .filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()))
            .collect()
    } else {
        let text = files::read_limited(path, MAX_FILE_BYTES)?;
        parse(&text)
            .map_err(|(line, problem)| anyhow!("{}, line {line}: {problem}", path.display()))?
    };
    ensure!(
        !tokens.is_empty(),
        "the dictionary {} holds no token; write one \"token\" on each line",
        path.display()
    );
    Ok(tokens)
}

/// Text as editors save it, without its byte-order mark and with UTF-16 turned into UTF-8.
pub fn without_encoding(text: &[u8]) -> Vec<u8> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &rest
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
        .into_bytes()
    };
    match text {
        [0xef, 0xbb, 0xbf, rest @ ..] => rest.to_vec(),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => text.to_vec(),
    }
}

/// An error has the number of its line.
pub fn parse(text: &[u8]) -> Result<Vec<Vec<u8>>, (usize, String)> {
    let text = without_encoding(text);
    let separator = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = text
        .split(|&byte| byte == separator)
        .map(<[u8]>::trim_ascii)
        .zip(1..);
    let entries = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with(b"#"));
    let tokens =
        entries.map(|(line, number)| parse_entry(line).map_err(|problem| (number, problem)));
    tokens
        .filter(|token| !token.as_ref().is_ok_and(Vec::is_empty))
        .collect()
}

fn parse_entry(line: &[u8]) -> Result<Vec<u8>, String> {
    let open = memchr::memchr(b'"', line)
        .ok_or("the token needs double quotes around it, as in \"token\" or name=\"token\"")?;
    let is_end = |rest: &[u8]| rest.trim_ascii().first().is_none_or(|&byte| byte == b'#');
    let mut token = Vec::new();
    let mut rest = &line[open + 1..];
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Err("the closing quote is missing, or text follows it".to_owned()),
            // As in libFuzzer, a quote needs no backslash, so one ends the token only if the line ends too.
            [b'"', after @ ..]
                if after.is_empty()
                    || is_end(after) && (!line.ends_with(b"\"") || after[0] == b' ') =>
            {
                break;
            }
            [b'\\', b'x', after @ ..] => {
                hexadecimal(after).ok_or("\\x needs two hex digits, as in \\x0a")?
            }
            [b'\\', escaped, after @ ..] => (unescape(*escaped)?, after),
            [plain, after @ ..] => (*plain, after),
        };
        token.push(byte);
        if token.len() > MAX_TOKEN_BYTES {
            return Err(format!(
                "the token is over {MAX_TOKEN_BYTES} bytes; use it as a seed instead"
            ));
        }
    }
    Ok(token)
}

fn hexadecimal(text: &[u8]) -> Option<(u8, &[u8])> {
    let (&[high, low], rest) = text.split_first_chunk()?;
    Some((
        (char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8,
        rest,
    ))
}

fn unescape(letter: u8) -> Result<u8, String> {
    match letter {
        b'\\' | b'"' | b'\'' => Ok(letter),
        b'n' => Ok(b'\n'),
        b'r' => Ok(b'\r'),
        b't' => Ok(b'\t'),
        _ => Err(format!(
            "\\{} is no escape; write \\\\ for a backslash, or \\xHH for any byte",
            letter.escape_ascii()
        )),
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::parse;

    #[test]
    fn entries_as_people_write_them() {
        let text = "\u{feff}# tags\r\n\r\n kw@1 = \"<a href=\"#\">\"\r\n\"\\x00\\\\\\\"\\n\" # why\r\n\"\"\r\n";
        assert_eq!(
            parse(text.as_bytes()).unwrap(),
            [&b"<a href=\"#\">"[..], b"\0\\\"\n"]
        );
    }

    #[test]
    fn a_wrong_line_is_named() {
        for wrong in ["bare", "\"open", "\"\\xZ1\"", "\"\\q\"", "\"a\" b"] {
            assert_eq!(
                parse(format!("\"fine\"\n\n{wrong}\n").as_bytes())
                    .unwrap_err()
                    .0,
                3,
                "{wrong}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn escaped_tokens_come_back(tokens in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..20), 0..8)) {
            let mut text = String::new();
            for token in &tokens {
                let escaped = token.escape_ascii();
                writeln!(text, "name=\"{escaped}\"").unwrap();
            }
            prop_assert_eq!(parse(text.as_bytes()).unwrap(), tokens);
        }
    }
}
