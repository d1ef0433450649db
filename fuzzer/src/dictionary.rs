//! Dictionaries in libFuzzer's and AFL's syntax: a `"token"` or `name="token"` on each line.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use cgfuzz_base::{files, text};

use crate::stray;

const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_TOKEN_BYTES: usize = 4096;

/// Returns the tokens of all the dictionaries, and adds their likely mistakes to `warnings`.
pub fn read_all(paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<Vec<Vec<u8>>> {
    let mut all = Vec::new();
    for path in paths {
        let tokens = read(path, warnings)?;
        ensure!(
            !tokens.is_empty(),
            "the dictionary {} holds no token; write one \"token\" on each line",
            path.display()
        );
        all.extend(tokens);
    }
    Ok(all)
}

/// Reads a dictionary file, or a folder with a token in each file, as AFL's `-x` does.
pub fn read(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<Vec<u8>>> {
    if path.is_dir() {
        let mut tokens = files::walk(path)?
            .iter()
            .map(|file| files::read_limited(file, MAX_FILE_BYTES))
            .collect::<Result<Vec<_>, _>>()?;
        tokens.retain(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()));
        return Ok(tokens);
    }
    let text = files::read_limited(path, MAX_FILE_BYTES)?;
    warnings.extend(stray::no_break_space_warning(path, &text));
    parse(&text).map_err(|(line, problem)| anyhow!("{}, line {line}: {problem}", path.display()))
}

/// A token may hold raw bytes that are no UTF-8, which decoding would replace. So only UTF-16 is
/// decoded, and any other file just loses its byte order mark.
pub fn decode_keeping_raw_bytes(saved: &[u8]) -> Cow<'_, [u8]> {
    match saved {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => text::decode(saved).as_bytes().to_vec().into(),
        [0xef, 0xbb, 0xbf, bytes @ ..] | bytes => bytes.into(),
    }
}

/// Returns the tokens, or the number of a wrong line and what is wrong with it.
pub fn parse(saved: &[u8]) -> Result<Vec<Vec<u8>>, (usize, String)> {
    let text = decode_keeping_raw_bytes(saved);
    let separator = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = || text.split(|&byte| byte == separator);
    let numbered = lines().map(<[u8]>::trim_ascii).zip(1..);
    let entries = numbered.filter(|(line, _)| !line.is_empty() && !line.starts_with(b"#"));
    let tokens = entries.map(|(line, number)| {
        parse_entry(line).map_err(|problem| stray::explain((number, problem), lines()))
    });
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
            // As in libFuzzer, a quote may be unescaped, so only one at the end or before a comment closes.
            [b'"', after @ ..]
                if after.is_empty()
                    || is_end(after) && (!line.ends_with(b"\"") || after[0] == b' ') =>
            {
                break;
            }
            [b'\\', b'x', after @ ..] => {
                hexadecimal(after).ok_or("\\x needs two hex digits, as in \\x0a")?
            }
            [b'\\', b'0'..=b'7', ..] => {
                octal(&rest[1..]).ok_or("an octal escape goes up to \\377")?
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

/// One to three digits, as in C. libFuzzer prints its recommended dictionary in this way.
fn octal(text: &[u8]) -> Option<(u8, &[u8])> {
    let is_digit = |byte: &&u8| matches!(byte, b'0'..=b'7');
    let (digits, rest) = text.split_at(text.iter().take(3).take_while(is_digit).count());
    Some((
        u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?,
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
    fn octal_escapes_have_up_to_three_digits() {
        let text = br#"###### Recommended dictionary. ######
"" # Uses: 1042
"\001\000\3771" # Uses: 310
"\0a\18\\101"
"#;
        assert_eq!(
            parse(text).unwrap(),
            [&b"\x01\0\xff1"[..], b"\0a\x018\\101"]
        );
    }

    #[test]
    fn raw_bytes_stay_and_utf_16_is_decoded() {
        for saved in [&b"\"\xff\xe9\""[..], b"\xef\xbb\xbf\"\xff\xe9\""] {
            assert_eq!(parse(saved).unwrap(), [b"\xff\xe9"]);
        }
        for saved in [b"\xff\xfe\"\0\xe9\0\"\0", b"\xfe\xff\0\"\0\xe9\0\""] {
            assert_eq!(parse(saved).unwrap(), ["é".as_bytes()]);
        }
    }

    #[test]
    fn a_wrong_line_is_named() {
        for wrong in [
            "bare",
            "\"open",
            "\"\\xZ1\"",
            "\"\\q\"",
            "\"\\400\"",
            "\"\\8\"",
            "\"a\" b",
        ] {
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

        #[test]
        fn octal_tokens_come_back(token in prop::collection::vec(any::<u8>(), 1..20)) {
            let mut text = String::new();
            for &byte in &token {
                if byte.is_ascii_alphanumeric() {
                    text.push(byte.into());
                } else {
                    write!(text, "\\{byte:03o}").unwrap();
                }
            }
            prop_assert_eq!(parse(format!("\"{text}\" # Uses: 7").as_bytes()).unwrap(), [token]);
        }
    }
}
