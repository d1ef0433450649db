//! Tells from its source whether a function only does what its caller asked.
//!
//! A fault in such a helper (`read_u16`, `xmalloc`, `die`) belongs to the caller, so the caller
//! becomes part of the id. Mistaking a function for a helper lists one bug once for each caller.
//! Missing a helper merges its callers' bugs into one, which hides some.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::definition::{Definition, Language};
use super::names::names_a_check;

/// Enough for an accessor that assembles four bytes one statement at a time.
const MAX_ACCESSOR_STATEMENTS: usize = 6;
/// Enough for a call, a check with its message and exit, and a return.
const MAX_WRAPPER_STATEMENTS: usize = 5;
/// Enough to format a message, consult a log level or a handler, and fail.
const MAX_REPORTER_STATEMENTS: usize = 20;

macro_rules! pattern {
    ($name:ident, $pattern:literal) => {
        static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("a fixed pattern"));
    };
}

pattern!(WORD, r"[A-Za-z_][A-Za-z0-9_]*");
pattern!(LOOP, r"(?-u:\b)(for|while|loop)(?-u:\b)");
// Matches a loop's bound, as in `i < count`, `..count` or `count--`, and captures the count's name.
pattern!(
    COUNTED,
    r"(?:[^<]< *|\.\.)([A-Za-z_][A-Za-z0-9_]*) *[;){]|\(([A-Za-z_][A-Za-z0-9_]*)--"
);
// Matches memory of the function's own: an allocation, a local array or container, or a constant pointer.
pattern!(
    OWN_MEMORY,
    r"(?x-u) alloca?\s*\( | dup\s*\( | \bnew\b | \bvec! | \b(vector|array)\s*< | \bmake_
    | (^|[;{\n]) \s* ((const|static|volatile|unsigned|signed|struct)\s+)* (?<type>\w+) \s+ \w+ \s* \[
    | \w \s* \* \s* (volatile\s+)? \w+ \s* = \s* (NULL|nullptr|0) \s* ; | \* \s* \) \s* (\d|NULL)"
);
// A comparison with a particular value. A function that makes one decides by itself what is wrong.
pattern!(
    OWN_RULE,
    r#"(?-u)(==|!=|<=?|>=?)\s*([1-9]|0x|b?['"])|cmp\s*\(|startswith|starts_with"#
);
pattern!(
    CONDITION,
    r"(?-u)\b(if|else|case|default|match|assert\w*|ASSERT\w*)\b|=>|\?|&&|\|\|"
);
pattern!(LOCAL_POINTER, r"(?-u)\w\s*\*\s*(?:volatile\s+)?(\w+)\s*=");

/// What a function does on behalf of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HelperKind {
    /// Reads or writes where it is told to.
    Access,
    /// Ends the program or raises, always or on a condition that it is given.
    Failure,
    /// Is a short function that its name or its format argument shows to be a `Failure`, whatever its
    /// conditions are.
    Reporting,
    /// Returns or stores the memory that it allocates.
    Allocation,
    /// Is only a thin layer over an allocator or over `free`.
    Wrapping,
}

#[derive(Clone, Debug)]
pub(super) struct HelperKinds {
    kinds: Vec<HelperKind>,
}

struct Function<'a> {
    language: Language,
    prefix: &'a str,
    parameters: &'a str,
    body: &'a str,
    /// The body up to the faulting line, and that line's part of the body.
    before: &'a str,
    line: &'a str,
}

impl HelperKinds {
    pub fn of(
        name: &str,
        definition: &Definition,
        code: &str,
        language: Language,
        line: Range<usize>,
    ) -> Self {
        let within = |at: usize| at.clamp(definition.body.start, definition.body.end);
        let part = |range: Range<usize>| code.get(range).unwrap_or("");
        let function = Function {
            language,
            prefix: part(definition.prefix.clone()),
            parameters: part(definition.parameters.clone()),
            body: part(definition.body.clone()),
            before: part(definition.body.start..within(line.start)),
            line: part(within(line.start)..within(line.end)),
        };
        let verdicts = [
            (HelperKind::Access, function.is_accessor()),
            (
                HelperKind::Failure,
                function.always_fails() || function.is_guard(),
            ),
            (HelperKind::Reporting, function.is_reporter(name)),
            (HelperKind::Allocation, !function.keeps_allocation()),
            (HelperKind::Wrapping, function.is_wrapper()),
        ];
        Self {
            kinds: verdicts
                .into_iter()
                .filter_map(|(kind, yes)| yes.then_some(kind))
                .collect(),
        }
    }

    pub fn is(&self, kind: HelperKind) -> bool {
        self.kinds.contains(&kind)
    }
}

fn mentions(code: &str, word: &str) -> bool {
    WORD.find_iter(code).any(|found| found.as_str() == word)
}

impl Function<'_> {
    fn statements(&self) -> usize {
        match self.language {
            // A Python line does about twice as much as a C statement. Docstrings are blank but for quotes.
            Language::Python => {
                let is_code = |line: &&str| line.contains(char::is_alphanumeric);
                2 * self.body.lines().filter(is_code).count()
            }
            _ => self.body.matches(';').count().saturating_sub(
                2 * (self.body.matches("for (").count() + self.body.matches("for(").count()),
            ),
        }
    }

    fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.parameters.split(',').filter_map(|parameter| {
            let ends: &[char] = if self.language == Language::C {
                &['[', '=']
            } else {
                &[':', '=']
            };
            WORD.find_iter(parameter.split(ends).next()?)
                .last()
                .map(|word| word.as_str())
                .filter(|&word| word != "void")
        })
    }

    /// A C++ method is defined inside its class, or under its class's name.
    fn is_method(&self) -> bool {
        self.language == Language::C
            && (self.prefix.starts_with([' ', '\t']) || self.prefix.ends_with("::"))
    }

    fn is_accessor(&self) -> bool {
        let is_parameter = |word: &str| self.parameter_names().any(|name| name == word);
        let follows_the_callers_count = COUNTED.captures_iter(self.body).any(|found| {
            let mut counts = found.iter().skip(1).flatten();
            counts.any(|count| is_parameter(count.as_str()))
        });
        let owns_memory = OWN_MEMORY.captures_iter(self.body).any(|found| {
            found
                .name("type")
                .is_none_or(|word| !matches!(word.as_str(), "return" | "else"))
        });
        if self.statements() > MAX_ACCESSOR_STATEMENTS
            || owns_memory
            || (LOOP.is_match(self.body) && !follows_the_callers_count)
        {
            return false;
        }
        let indexes_parameter = self.parameter_names().any(|name| {
            ["[", "->"]
                .iter()
                .any(|use_| self.line.contains(&format!("{name}{use_}")))
                || (name == "self" && self.line.contains("self.") && self.line.contains('['))
        });
        let uses_pointer = self.parameters.contains(['*', '&', '['])
            && (self.parameter_names().any(|name| mentions(self.line, name))
                || LOCAL_POINTER.is_match(self.before));
        indexes_parameter || self.is_method() || (self.language != Language::Python && uses_pointer)
    }

    /// Whether the faulting line is reached on every call: no condition and no `return` comes in its way.
    fn always_fails(&self) -> bool {
        let previous = self.before.trim_end();
        let is_outermost = if self.language == Language::Python {
            let indentation = |line: &str| line.len() - line.trim_start().len();
            self.body
                .lines()
                .find(|line| !line.trim().is_empty())
                .map(indentation)
                == Some(indentation(self.line))
        } else {
            previous.matches('{').count() == previous.matches('}').count()
                && (previous.is_empty() || previous.ends_with([';', '}']))
        };
        is_outermost && !mentions(self.before, "return") && !CONDITION.is_match(self.line)
    }

    /// Whether the function is a short check of what it is given, with no rule of its own.
    fn is_guard(&self) -> bool {
        let is_told_what = self.parameter_names().next().is_some() || self.is_method();
        self.statements() <= MAX_ACCESSOR_STATEMENTS
            && is_told_what
            && !LOOP.is_match(self.body)
            && !OWN_RULE.is_match(self.body)
    }

    fn is_reporter(&self, name: &str) -> bool {
        let takes_format = self.language == Language::C
            && (self.parameters.ends_with("...") || mentions(self.parameters, "va_list"));
        self.statements() <= MAX_REPORTER_STATEMENTS && (takes_format || names_a_check(name))
    }

    /// Whether the line allocates into a local pointer that is neither returned nor stored.
    fn keeps_allocation(&self) -> bool {
        let Some(local) = LOCAL_POINTER
            .captures(self.line)
            .and_then(|found| found.get(1))
        else {
            return false;
        };
        let escapes = self.body.split(';').any(|statement| {
            let value = statement
                .split_once("return")
                .or_else(|| statement.rsplit_once('='))
                .map_or("", |(_, value)| value);
            mentions(value, local.as_str()) && !value.contains('[')
        });
        !escapes && !self.prefix.contains('*')
    }

    fn is_wrapper(&self) -> bool {
        let passes_parameter = self.parameter_names().any(|name| mentions(self.line, name));
        self.statements() <= MAX_WRAPPER_STATEMENTS
            && !LOOP.is_match(self.body)
            && (self.prefix.contains('*') || (passes_parameter && self.statements() <= 2))
    }
}
