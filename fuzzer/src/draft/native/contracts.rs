//! Reads what a function's comment demands of its caller.

use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use regex::Regex;

use super::read::Function;

/// For a comment that demands padding, and does not say how much.
const USUAL_PADDING: &str = "64";

static DEMAND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)\b(must|(has|have|needs?) to|should|shall|needs?|require[sd]?|expect(s|ed)|assume[sd])\b",
    )
});
static WAIVER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(not|no|if|unless|otherwise|returned|freed?)\b|n't"));
static TERMINATOR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)terminat|\\0|\bNUL\b|(zero|null) (byte|char)"));
static PADDING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)\bpad(ded|ding)\b|_PADDING|\b(extra|additional|more|readable|zero) bytes|bytes (past|beyond|after)",
    )
});
static AMOUNT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b([1-9]\d{0,3}|[A-Z][A-Z0-9_]*PAD[A-Z0-9_]*)\b"));
static EXTRA_BYTE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)\+ ?1\b|plus (one|1|a)\b|(excluding|without|not (includ|count))")
});
static PRECONDITION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)precondition|@pre\b|undefined|assumes|only (be called|valid|if|for|on)|must (be|have|hold) (an?|of|at) ",
    )
});
static LOAN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)(\bnot|n't|\bnever)\W+(be\W+)?(free|releas|delet|destroy)|\bborrowed\b")
});
static SUCCESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)\b(non-?zero|zero|true|0|1)\b[^.,;0-9]{0,24}?\b(?:on|upon|if|for|means)\b[^.,;0-9]{0,16}?\bsucce",
    )
});

impl Function {
    fn demands(&self) -> impl Iterator<Item = &str> {
        let sentences = self.comment.split(['.', ';', '@']);
        sentences.filter(|sentence| DEMAND.is_match(sentence) && !WAIVER.is_match(sentence))
    }

    /// Whether it reads past the length that it is given, and says so.
    pub fn demands_terminator(&self) -> bool {
        self.demands().any(|sentence| TERMINATOR.is_match(sentence)) || self.padding().is_some()
    }

    /// How many bytes must follow its input, as a number or a macro.
    pub fn padding(&self) -> Option<&str> {
        let sentence = self.demands().find(|sentence| PADDING.is_match(sentence))?;
        Some(
            AMOUNT
                .find(sentence)
                .map_or(USUAL_PADDING, |amount| amount.as_str()),
        )
    }

    /// Whether a size that it gives or takes leaves out the terminator.
    pub fn omits_terminator(&self) -> bool {
        EXTRA_BYTE.is_match(&self.comment)
    }

    /// Whether its comment forbids freeing what it leaves in the parameter of this name, or else in its result.
    pub fn lends(&self, parameter: Option<&str>) -> bool {
        let mut parts = self.comment.split(['@', '\\']);
        let is_about_it = |part: &str| {
            let mut words = part.split_whitespace();
            let is_of_parameter = words.next().is_some_and(|tag| tag.starts_with("param"));
            !is_of_parameter || words.next() == parameter
        };
        parts.any(|part| is_about_it(part) && LOAN.is_match(part))
    }

    pub fn has_precondition(&self) -> bool {
        PRECONDITION.is_match(&self.comment)
    }

    /// `None` if the comment does not say.
    pub fn succeeds_with_zero(&self) -> Option<bool> {
        let found = SUCCESS.captures(&self.comment)?;
        Some(["0", "zero"].contains(&&*found[1].to_lowercase()))
    }

    /// Whether its comment names the other function.
    pub fn mentions(&self, other: &Self) -> bool {
        let mut words = self
            .comment
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words.any(|word| word == other.short_name())
    }
}

#[test]
fn a_demand_is_told_from_a_promise_and_from_a_waiver() {
    for (comment, has_terminator, padding) in [
        (r"text[len] has to be '\0'.", true, None),
        ("The input must be NUL-terminated.", true, None),
        ("The input need not be NUL-terminated.", false, None),
        (
            "Gives a NUL-terminated string. The length must be right.",
            false,
            None,
        ),
        ("If len is -1, the text must be terminated.", false, None),
        ("The buffer needs 8 bytes of padding.", true, Some("8")),
        (
            "It must be followed by A_PADDING_SIZE zeros.",
            true,
            Some("A_PADDING_SIZE"),
        ),
    ] {
        // A comment on a declaration's own line belongs to it, and not to the next one.
        let text = format!(
            "/* {comment} */ int before(int n);\nint after(int n); // {comment}\nint other(int n);"
        );
        let functions = super::read::interface_of(&text).functions;
        for function in &functions[..2] {
            assert_eq!(
                (function.demands_terminator(), function.padding()),
                (has_terminator, padding),
                "{comment}"
            );
        }
        assert_eq!(functions[2].comment, "");
    }
}

#[test]
fn a_ban_on_freeing_holds_for_the_parameter_that_it_describes() {
    let text =
        "/** @param key The caller frees it.\n * @param[out] value You must *not*\n * free it. */
        char *next(char **key, char **value);";
    let function = &super::read::interface_of(text).functions[0];
    let lent = [None, Some("key"), Some("value")].map(|name| function.lends(name));
    assert_eq!(lent, [false, false, true]);
}
