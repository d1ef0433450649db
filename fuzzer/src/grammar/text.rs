//! Parses grammars in EBNF, and accepts the notations of several of its dialects.

use super::rules::{LineError, Rules, Symbol};

const DEEPEST_GROUP: usize = 64;
const LARGEST_COUNT: usize = 256;
/// The signs between a rule's name and its body. The longest come first, since some begin with
/// others.
const DEFINES: [&str; 6] = ["::=", ":=", "->", "<-", "=", ":"];
/// Nautilus looks at every alternative of a nonterminal to choose one, so a class with more bytes than this
/// is split into a choice of smaller classes.
const CLASS_WIDTH: usize = 16;

#[derive(Clone, Copy)]
struct Cursor<'a> {
    rest: &'a [u8],
    line: usize,
}

impl<'a> Cursor<'a> {
    fn fail<T>(&self, problem: impl Into<String>) -> Result<T, LineError> {
        Err((self.line, problem.into()))
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().take_while(|&&byte| wanted(byte)).count();
        self.rest.split_off(..length).unwrap_or_default()
    }

    fn take_here(&mut self, word: &str) -> bool {
        self.rest
            .strip_prefix(word.as_bytes())
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn skip_blanks(&mut self) {
        loop {
            if self.take_here("\n") {
                self.line += 1;
            } else if self.take_here("#") || self.take_here("//") {
                self.take_while(|byte| byte != b'\n');
            } else if !self.take_here("\u{a0}")
                && self
                    .take_while(|byte| b" \t\x0c".contains(&byte))
                    .is_empty()
            {
                return;
            }
        }
    }

    fn take(&mut self, word: &str) -> bool {
        self.skip_blanks();
        self.take_here(word)
    }

    /// `name` or `<name>`.
    fn name(&mut self) -> Option<String> {
        let mut ahead = *self;
        let has_brackets = ahead.take("<");
        let mut word = Vec::new();
        while let [byte, ..] = *ahead.rest
            && (byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-' && !word.is_empty())
            && !ahead.rest.starts_with(b"->")
        {
            word.push(byte);
            ahead.rest = &ahead.rest[1..];
        }
        (!word.is_empty() && (!has_brackets || ahead.take_here(">"))).then(|| {
            *self = ahead;
            String::from_utf8_lossy(&word).into_owned()
        })
    }

    /// Reads the start of a rule, such as `name ::=`, and returns the name and its line.
    fn head(&mut self) -> Option<(String, usize)> {
        let mut ahead = *self;
        let head = (ahead.name()?, ahead.line);
        DEFINES.iter().any(|sign| ahead.take(sign)).then(|| {
            *self = ahead;
            head
        })
    }

    /// The next byte of a text or a class, or `None` at its `end`.
    fn byte_before(&mut self, end: u8) -> Result<Option<u8>, LineError> {
        let digit = |digit: u8| char::from(digit).to_digit(16).unwrap_or(0) as u8;
        let (byte, length) = match *self.rest {
            [] | [b'\n', ..] => {
                return self.fail(format!("the closing {} is missing", char::from(end)));
            }
            [b'\\', b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (Some(digit(high) << 4 | digit(low)), 4)
            }
            [b'\\', b'n', ..] => (Some(b'\n'), 2),
            [b'\\', b'r', ..] => (Some(b'\r'), 2),
            [b'\\', b't', ..] => (Some(b'\t'), 2),
            [b'\\', sign, ..] if sign.is_ascii_punctuation() => (Some(sign), 2),
            [b'\\', ..] => {
                return self.fail(
                    "this is no escape; there are \\n, \\r, \\t, \\xHH, and \\\\ for a backslash",
                );
            }
            [byte, ..] if end == b']' && !byte.is_ascii() => {
                return self
                    .fail("a class holds single bytes; write other letters as (\"é\" | \"ü\")");
            }
            [byte, ..] => (Some(byte).filter(|&byte| byte != end), 1),
        };
        self.rest = &self.rest[length..];
        Ok(byte)
    }

    fn text(&mut self, quote: u8) -> Result<Symbol, LineError> {
        std::iter::from_fn(|| self.byte_before(quote).transpose())
            .collect::<Result<_, _>>()
            .map(Symbol::Text)
    }

    /// The bytes of `[a-z_]` or `[^"]`, after its bracket.
    fn class(&mut self) -> Result<Vec<u8>, LineError> {
        // Other dialects write an optional part in brackets, and reading that as a class would go unnoticed.
        if let [b' ', inside @ .., b' '] = { *self }.take_while(|byte| byte != b']')
            && !inside.is_empty()
        {
            return self.fail(
                "brackets hold a class of bytes, as in [a-z]; for an optional part write (x)?",
            );
        }
        let is_negated = self.take_here("^");
        let mut is_listed = [false; 256];
        while let Some(low) = self.byte_before(b']')? {
            let is_range = !self.rest.starts_with(b"-]") && self.take_here("-");
            let high = if is_range {
                self.byte_before(b']')?.unwrap_or(low)
            } else {
                low
            };
            if high < low {
                return self.fail(format!(
                    "{}-{} runs backwards",
                    low.escape_ascii(),
                    high.escape_ascii()
                ));
            }
            is_listed[usize::from(low)..=usize::from(high)].fill(true);
        }
        let bytes: Vec<_> = (0..=255)
            .filter(|&byte| is_listed[usize::from(byte)] != is_negated)
            .collect();
        if bytes.is_empty() {
            self.fail("the class matches nothing")
        } else {
            Ok(bytes)
        }
    }

    /// The least and the most repeats, if a sign for them follows.
    fn repeats(&mut self) -> Result<Option<(usize, Option<usize>)>, LineError> {
        let signs = [("?", (0, Some(1))), ("*", (0, None)), ("+", (1, None))];
        if let Some((_, counts)) = signs.into_iter().find(|(sign, _)| self.take(sign)) {
            return Ok(Some(counts));
        } else if !self.take("{") {
            return Ok(None);
        }
        let least = self.number();
        let most = if self.take(",") { self.number() } else { least };
        match least {
            Some(least) if self.take("}") && (least..=LARGEST_COUNT).contains(&most.unwrap_or(least)) => {
                Ok(Some((least, most)))
            }
            _ => self.fail(format!(
                "braces hold a count up to {LARGEST_COUNT}, as in x{{4}} or x{{1,3}}; for any number write (x)*"
            )),
        }
    }

    fn number(&mut self) -> Option<usize> {
        self.skip_blanks();
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        (!digits.is_empty()).then(|| {
            String::from_utf8_lossy(digits)
                .parse()
                .unwrap_or(usize::MAX)
        })
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T, LineError> {
        let shown = String::from_utf8_lossy(&self.rest[..self.rest.len().min(4)])
            .chars()
            .next();
        self.fail(match shown {
            Some('“' | '”' | '‘' | '’') => {
                "these quotes are curly; write \" or '".to_owned()
            }
            Some(sign) => format!("expected {wanted}, and found `{}`", sign.escape_debug()),
            None => format!("expected {wanted}, and the file ends"),
        })
    }
}

struct EbnfParser<'a> {
    cursor: Cursor<'a>,
    rules: Rules,
}

pub fn parse(text: &[u8]) -> Result<Rules, LineError> {
    let mut parser = EbnfParser {
        cursor: Cursor {
            rest: text,
            line: 1,
        },
        rules: Rules::default(),
    };
    loop {
        while parser.cursor.take(";") {}
        if parser.cursor.rest.is_empty() {
            return Ok(parser.rules);
        }
        let Some((name, line)) = parser.cursor.head() else {
            return parser
                .cursor
                .unexpected("a rule, as in name = \"text\" other");
        };
        let name = parser.rules.name(&name, line);
        for symbols in parser.alternatives(0)? {
            parser.rules.add(name, symbols, line)?;
        }
    }
}

impl EbnfParser<'_> {
    fn alternatives(&mut self, depth: usize) -> Result<Vec<Vec<Symbol>>, LineError> {
        // A list that has each alternative on its own line often begins with a bar.
        self.cursor.take("|");
        let mut alternatives = vec![self.sequence(depth)?];
        while self.cursor.take("|") {
            alternatives.push(self.sequence(depth)?);
        }
        Ok(alternatives)
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Symbol>, LineError> {
        let mut symbols = Vec::new();
        while let Some(mut symbol) = self.part(depth)? {
            while let Some((least, most)) = self.cursor.repeats()? {
                symbol = self.repeat(&symbol, least, most)?;
            }
            symbols.push(symbol);
            self.cursor.take(",");
        }
        Ok(symbols)
    }

    /// `None` where the sequence ends.
    fn part(&mut self, depth: usize) -> Result<Option<Symbol>, LineError> {
        self.cursor.skip_blanks();
        let line = self.cursor.line;
        let mut ahead = self.cursor;
        if matches!(ahead.rest, [] | [b'|' | b')' | b';', ..]) || ahead.head().is_some() {
            return Ok(None);
        }
        let symbol = if let Some(name) = self.cursor.name() {
            Symbol::Name(self.rules.name(&name, line))
        } else if self.cursor.take("\"") {
            self.cursor.text(b'"')?
        } else if self.cursor.take("'") {
            self.cursor.text(b'\'')?
        } else if self.cursor.take("[") {
            let bytes = self.cursor.class()?;
            self.class(&bytes)?
        } else if self.cursor.take("(") {
            if depth == DEEPEST_GROUP {
                return self.cursor.fail(format!(
                    "groups nest over {DEEPEST_GROUP} deep; name the inner ones"
                ));
            }
            let alternatives = self.alternatives(depth + 1)?;
            if !self.cursor.take(")") {
                return Err((line, "the ( is never closed".to_owned()));
            }
            self.rules.choice(alternatives, line)?
        } else {
            return self
                .cursor
                .unexpected("a name, a \"text\", a [class] or a (group)");
        };
        Ok(Some(symbol))
    }

    fn class(&mut self, bytes: &[u8]) -> Result<Symbol, LineError> {
        let alternatives = if bytes.len() <= CLASS_WIDTH {
            bytes
                .iter()
                .map(|&byte| vec![Symbol::Text(vec![byte])])
                .collect()
        } else {
            let width = bytes.len().div_ceil(bytes.len().isqrt());
            bytes
                .chunks(width)
                .map(|part| Ok(vec![self.class(part)?]))
                .collect::<Result<_, LineError>>()?
        };
        self.rules.choice(alternatives, self.cursor.line)
    }

    fn repeat(
        &mut self,
        symbol: &Symbol,
        least: usize,
        most: Option<usize>,
    ) -> Result<Symbol, LineError> {
        let line = self.cursor.line;
        let required = vec![symbol.clone(); least];
        let Some(most) = most else {
            // Recursion on the left keeps parsing linear.
            let name = self.rules.unnamed(line);
            self.rules.add(name, required, line)?;
            self.rules
                .add(name, vec![Symbol::Name(name), symbol.clone()], line)?;
            return Ok(Symbol::Name(name));
        };
        self.rules.choice(
            (least..=most)
                .map(|count| vec![symbol.clone(); count])
                .collect(),
            line,
        )
    }
}
