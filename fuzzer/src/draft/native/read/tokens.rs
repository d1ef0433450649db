//! Splits C and C++ text into tokens, with each pair of brackets as one token.

/// Brackets that nest deeper are left out with all that is in them, so that no reader runs out of stack.
const MAX_DEPTH: usize = 100;
const LONG_SIGNS: [&str; 4] = ["::", "->", "...", "&&"];

/// These stand for the attributes that matter. No source has such a token.
pub const AVOID: &str = "@avoid";
pub const USE_RESULT: &str = "@use";

#[derive(Debug, Clone, Default)]
pub struct Token<'a> {
    /// For a pair of brackets, the opening one.
    pub text: &'a str,
    pub inner: Vec<Token<'a>>,
    /// It is in one of the library's files.
    pub is_own: bool,
    /// The comments between the previous token and this one. For a `;`, the one that follows on its line.
    pub comment: &'a str,
}

impl Token<'_> {
    pub fn is_name(&self) -> bool {
        self.text
            .starts_with(|letter: char| letter.is_alphabetic() || letter == '_')
    }
}

pub fn text_at<'a>(tokens: &[Token<'a>], at: usize) -> &'a str {
    tokens.get(at).map_or("", |token| token.text)
}

/// The tokens as source text.
pub fn spell(tokens: &[Token]) -> String {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut text = String::new();
    for token in tokens {
        let is_operator = ["|", "+"].contains(&token.text);
        if is_operator
            || text.ends_with([',', '|', '+'])
            || text.ends_with(is_word) && token.text.starts_with(is_word)
        {
            text.push(' ');
        }
        text += token.text;
        if let Some(closing) = closing_of(token.text) {
            text += &spell(&token.inner);
            text += closing;
        }
    }
    text
}

/// Splits at the commas that are outside a template's arguments.
pub fn split_at_commas<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut parts = Vec::new();
    let (mut start, mut at) = (0, 0);
    while at < tokens.len() {
        if tokens[at].text == "," {
            parts.push(&tokens[start..at]);
            start = at + 1;
        }
        let follows_name = at > 0 && tokens[at - 1].is_name();
        at = after_angles(tokens, at)
            .filter(|_| follows_name)
            .unwrap_or(at + 1);
    }
    parts.extend((start < tokens.len()).then(|| &tokens[start..]));
    parts
}

/// The index after the `>` that closes the `<` at `at`. `None` if that is no `<`, or is a comparison.
pub fn after_angles(tokens: &[Token], at: usize) -> Option<usize> {
    const LONGEST: usize = 1000;
    if text_at(tokens, at) != "<" || text_at(tokens, at + 1) == "<" {
        return None;
    }
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate().skip(at).take(LONGEST) {
        match token.text {
            "<" => depth += 1,
            ">" if depth == 1 => return Some(index + 1),
            ">" => depth -= 1,
            ";" => break,
            _ => {}
        }
    }
    None
}

fn closing_of(opening: &str) -> Option<&'static str> {
    match opening {
        "(" => Some(")"),
        "[" => Some("]"),
        "{" => Some("}"),
        _ => None,
    }
}

#[derive(Default)]
pub struct Lexed<'a> {
    pub tokens: Vec<Token<'a>>,
    /// The lines of the library's files that begin with `#`, without that sign.
    pub directives: Vec<&'a str>,
}

/// `is_own` is asked about the file of each line marker, and told whether it is a system header.
pub fn lex<'a>(text: &'a str, is_own: &dyn Fn(&str, bool) -> bool) -> Lexed<'a> {
    let mut builder = Builder::default();
    let mut directives = Vec::new();
    let mut is_in_own = true;
    // No line has ended since the last token.
    let mut is_same_line = false;
    let mut comment: Option<(usize, usize)> = None;
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let length = token_length(rest, first);
        let token = &rest[..length];
        if first == '#' {
            match line_marker(token) {
                Some((file, is_system)) => is_in_own = is_own(file, is_system),
                None if is_in_own => directives.push(token[1..].trim()),
                None => {}
            }
            // Only a line marker may stand between a declaration and its comment.
            comment = comment.filter(|_| line_marker(token).is_some());
        } else if token.starts_with("/*") || token.starts_with("//") {
            if let Some(end) = builder
                .list()
                .last_mut()
                .filter(|last| last.text == ";" && is_same_line)
            {
                end.comment = token;
                at += length;
                is_same_line = false;
                continue;
            }
            comment = Some((comment.map_or(at, |(start, _)| start), at + length));
        } else if !first.is_whitespace() {
            builder.push(Token {
                text: token,
                inner: Vec::new(),
                is_own: is_in_own,
                comment: comment.take().map_or("", |(start, end)| &text[start..end]),
            });
        }
        is_same_line = (is_same_line || !first.is_whitespace()) && !token.contains('\n');
        at += length;
    }
    Lexed {
        tokens: builder.finish(),
        directives,
    }
}

fn token_length(rest: &str, first: char) -> usize {
    let until = |end: &str, from: usize| rest[from..].find(end).map(|at| from + at + end.len());
    let while_all = |fits: fn(char) -> bool| rest.find(|letter| !fits(letter));
    let length = match first {
        '#' => until("\n", 0),
        '/' if rest.starts_with("//") => until("\n", 0),
        '/' if rest.starts_with("/*") => until("*/", 2),
        'R' if rest.starts_with("R\"(") => until(")\"", 3),
        '"' | '\'' => Some(literal_length(rest, first)),
        _ if first.is_whitespace() => while_all(char::is_whitespace),
        _ if first.is_ascii_digit() => {
            while_all(|letter| letter.is_alphanumeric() || ".'_".contains(letter))
        }
        _ if first.is_alphabetic() || first == '_' => {
            while_all(|letter| letter.is_alphanumeric() || letter == '_')
        }
        _ => {
            let sign = LONG_SIGNS.iter().find(|sign| rest.starts_with(**sign));
            Some(sign.map_or(first.len_utf8(), |sign| sign.len()))
        }
    };
    length.unwrap_or(rest.len())
}

/// A literal that is not closed ends with its line.
fn literal_length(rest: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (at, letter) in rest.char_indices().skip(1) {
        if !is_escaped && (letter == quote || letter == '\n') {
            return at + 1;
        }
        is_escaped = !is_escaped && letter == '\\';
    }
    rest.len()
}

/// The file of `# 12 "a.h" 1 3`, and whether the flag 3 marks it as a system header.
fn line_marker(line: &str) -> Option<(&str, bool)> {
    let (before, rest) = line.split_once('"')?;
    before[1..].trim().parse::<u32>().ok()?;
    let (file, flags) = rest.rsplit_once('"')?;
    Some((file, flags.contains('3')))
}

/// Puts tokens into their brackets, and takes out attributes.
#[derive(Default)]
struct Builder<'a> {
    /// The open brackets, outermost first.
    open: Vec<Token<'a>>,
    top: Vec<Token<'a>>,
    /// How many brackets are open beyond `MAX_DEPTH`.
    excess: usize,
    /// The comment of an attribute that was taken out, which belongs to the next token.
    comment: &'a str,
}

impl<'a> Builder<'a> {
    fn list(&mut self) -> &mut Vec<Token<'a>> {
        self.open
            .last_mut()
            .map_or(&mut self.top, |bracket| &mut bracket.inner)
    }

    fn push(&mut self, mut token: Token<'a>) {
        let opens = closing_of(token.text).is_some();
        let closes = [")", "]", "}"].contains(&token.text);
        if token.comment.is_empty() {
            token.comment = std::mem::take(&mut self.comment);
        }
        if self.excess > 0 || opens && self.open.len() >= MAX_DEPTH {
            self.excess = self.excess + usize::from(opens) - usize::from(closes);
        } else if opens {
            self.open.push(token);
        } else if closes {
            self.close();
        } else {
            self.list().push(token);
        }
    }

    fn close(&mut self) {
        const ATTRIBUTES: &str =
            "__attribute__ __attribute __declspec __asm__ __asm asm alignas _Alignas _Pragma";
        let Some(group) = self.open.pop() else {
            return;
        };
        let is_attribute = |word: &mut Token| {
            group.text == "(" && ATTRIBUTES.split(' ').any(|name| name == word.text)
        };
        let start = match self.list().pop_if(is_attribute) {
            Some(word) => word,
            None if group.text == "[" && text_at(&group.inner, 0) == "[" => group.clone(),
            None => return self.list().push(group),
        };
        let names = group.inner.iter().flat_map(|list| &list.inner);
        let marks = names.filter_map(|name| match name.text.trim_matches('_') {
            "deprecated" | "unavailable" | "noreturn" | "warning" | "error" => Some(AVOID),
            "warn_unused_result" | "nodiscard" | "pure" | "const" => Some(USE_RESULT),
            _ => None,
        });
        self.comment = start.comment;
        for text in marks.collect::<Vec<_>>() {
            self.push(Token {
                text,
                is_own: start.is_own,
                ..Token::default()
            });
        }
    }

    fn finish(mut self) -> Vec<Token<'a>> {
        while !self.open.is_empty() {
            self.close();
        }
        self.top
    }
}
