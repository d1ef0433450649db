//! Cuts a text into the tokens that most languages share, and pairs its brackets.

use std::ops::Range;

/// The characters of operators such as `==`, `..` and `=>`, which are one token together.
const OPERATOR: &[u8] = b"+-*/%&|^~!<>=?:.";
const LONGEST_OPERATOR: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    Number,
    Quoted,
    Open,
    Close,
    Newline,
    /// Anything else, such as an operator, an escape, or a bracket without a partner.
    Symbol,
}

#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub start: u32,
    pub end: u32,
    pub kind: Kind,
    /// Equal for tokens that are spelled alike, for all numbers, and for all quoted texts.
    pub spelling: u32,
    /// The index of the next token, or for an opening bracket that of the token after its partner.
    pub next: u32,
}

impl Token {
    pub fn is_value(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Number | Kind::Quoted)
    }

    pub fn is(&self, character: u8) -> bool {
        self.spelling == u32::from(character)
    }
}

pub fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// A text with its tokens. Spaces and tabs lie between tokens.
#[derive(Default, Clone)]
pub struct Lexed {
    pub text: Vec<u8>,
    pub tokens: Vec<Token>,
    /// The brackets that wait for a partner, while `lex` runs.
    open: Vec<usize>,
}

impl Lexed {
    /// To be called whenever `text` has changed.
    pub fn lex(&mut self) {
        self.tokens.clear();
        self.open.clear();
        let mut start = 0;
        while let Some(&first) = self.text.get(start) {
            if matches!(first, b' ' | b'\t' | b'\r') {
                start += 1;
                continue;
            }
            let (kind, size) = first_token(&self.text[start..]);
            let spelling = match kind {
                Kind::Number => b'0'.into(),
                Kind::Quoted => b'"'.into(),
                _ => hash(&self.text[start..start + size]),
            };
            self.tokens.push(Token {
                start: start as u32,
                end: (start + size) as u32,
                kind,
                spelling,
                next: self.tokens.len() as u32 + 1,
            });
            if kind == Kind::Symbol && size == 1 {
                self.pair_bracket(first, start);
            }
            start += size;
        }
    }

    /// The last token is `character`. An angle bracket counts only as the start of a tag, and only if it is closed.
    fn pair_bracket(&mut self, character: u8, at: usize) {
        let last = self.tokens.len() - 1;
        let opener = match character {
            b'(' | b'[' | b'{' => return self.open.push(last),
            b'<' if starts_tag(&self.text[at..]) => return self.open.push(last),
            b')' => b'(',
            b']' => b'[',
            b'}' => b'{',
            b'>' => b'<',
            _ => return,
        };
        let tokens = &mut self.tokens;
        while opener != b'<' && self.open.pop_if(|top| tokens[*top].is(b'<')).is_some() {}
        if let Some(first) = self.open.pop_if(|top| tokens[*top].is(opener)) {
            tokens[first].kind = Kind::Open;
            tokens[first].next = last as u32 + 1;
            tokens[last].kind = Kind::Close;
        }
    }

    /// The index after the token or the bracketed group at `index`, unless its own group or the text ends there.
    pub fn step(&self, index: usize) -> Option<usize> {
        let token = self.tokens.get(index)?;
        (token.kind != Kind::Close).then_some(token.next as usize)
    }

    /// The bytes of a range of tokens. For an empty range, that is the place before its first token.
    pub fn bytes_of(&self, tokens: Range<usize>) -> Range<usize> {
        let first = self.tokens.get(tokens.start);
        let start = first.map_or(self.text.len(), |token| token.start as usize);
        if tokens.is_empty() {
            start..start
        } else {
            start..self.tokens[tokens.end - 1].end as usize
        }
    }

    pub fn text_of(&self, tokens: Range<usize>) -> &[u8] {
        &self.text[self.bytes_of(tokens)]
    }
}

fn starts_tag(text: &[u8]) -> bool {
    matches!(text, [b'<', next, ..] if next.is_ascii_alphabetic() || b"/!?".contains(next))
}

/// One byte hashes to itself.
fn hash(text: &[u8]) -> u32 {
    let add = |hash: u32, &byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte);
    text.iter().fold(0, add)
}

fn first_token(text: &[u8]) -> (Kind, usize) {
    let run = |belongs: fn(u8) -> bool| text.iter().take_while(|&&byte| belongs(byte)).count();
    match text[0] {
        b'\n' => (Kind::Newline, 1),
        b'0'..=b'9' => (Kind::Number, run(|byte| is_word_byte(byte) || byte == b'.')),
        first if is_word_byte(first) => (Kind::Word, run(is_word_byte)),
        b'"' | b'\'' | b'`' => {
            quoted_size(text).map_or((Kind::Symbol, 1), |size| (Kind::Quoted, size))
        }
        b'\\' => (Kind::Symbol, text.len().min(2)),
        // A tag's brackets stand alone, also in `</a>` and `<a/><b>`.
        _ if starts_tag(text)
            || text.starts_with(b"/>")
            || text.starts_with(b"?>")
            || text.starts_with(b"><") =>
        {
            (Kind::Symbol, 1)
        }
        _ => {
            let start = text.iter().take(LONGEST_OPERATOR);
            (
                Kind::Symbol,
                start
                    .take_while(|byte| OPERATOR.contains(byte))
                    .count()
                    .max(1),
            )
        }
    }
}

/// `None` if the quote is not closed on its line.
fn quoted_size(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr3(text[0], b'\\', b'\n', text.get(at..)?)?;
        match text[at] {
            b'\n' => return None,
            b'\\' => at += 2,
            _ => return Some(at + 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn top_level(text: &str) -> Vec<String> {
        let mut lexed = Lexed::default();
        lexed.text.extend(text.bytes());
        lexed.lex();
        let ends: Vec<_> = std::iter::successors(Some(0), |&at| lexed.step(at)).collect();
        let part = |pair: &[usize]| String::from_utf8_lossy(lexed.text_of(pair[0]..pair[1])).into();
        ends.windows(2).map(part).collect()
    }

    #[test]
    fn words_numbers_quotes_operators_and_groups_stay_whole() {
        assert_eq!(
            top_level(r#"x1 >= 2.5e3 + f(a, "\")", [b]) \d"#),
            ["x1", ">=", "2.5e3", "+", "f", r#"(a, "\")", [b])"#, r"\d"]
        );
    }

    #[test]
    fn a_tag_is_a_group_and_a_comparison_is_not() {
        assert_eq!(top_level("<a b='>'/></c>"), ["<a b='>'/>", "</c>"]);
        assert_eq!(top_level("(a <b) > ] '"), ["(a <b)", ">", "]", "'"]);
    }
}
