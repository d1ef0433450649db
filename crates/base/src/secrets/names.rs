//! Tells from the name of a variable, an option or a header whether its value is a credential.

/// How sure it is that a value is a credential. The less sure, the more it must look like one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// The name may mean something else, as a lexer's `--token` does.
    Hinted,
    /// The name clearly means a credential.
    Named,
    /// The user gave it as a credential.
    Declared,
}

/// Words for a credential that also count as the end of a longer word, as in `PGPASSWORD`.
const STEMS: &str = "password passwd passphrase secret token apikey accesskey secretkey privatekey";
/// Words for a credential that count only as whole words.
const WORDS: &str =
    "key pass pwd pw auth authorization credential credentials creds cookie pat jwt bearer";
/// Alone, these are common in programs that handle no credential.
const VAGUE: &str = "key token pass pw auth pat cookie";
/// A name that ends in one of these is only `Evidence::Hinted`.
const HINTS: &str = "secrets tokens keys passwords sig signature session sessionid salt";
/// A name that ends in one of these tells about a credential, and does not hold it.
const DESCRIPTIONS: &str = "file path dir sock socket url uri endpoint host name user username type kind \
    method mode id env var header prefix format algorithm version length size ttl timeout region arn address";
/// Words before `key` that mean it is no credential.
const OTHER_KEYS: &str =
    "public pub cache sort project primary foreign partition routing hot idempotency";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|member| member == word)
}

/// The words of `X-Api-Key`, `API_KEY_2` or `apiKey`, in lower case.
pub(super) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if previous.is_ascii_lowercase() && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphabetic() {
            letter.to_ascii_lowercase()
        } else {
            ' '
        });
        previous = letter;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub(super) fn is_vague(name: &str) -> bool {
    is_in(VAGUE, &name.to_ascii_lowercase())
}

pub(super) fn evidence(name: &str) -> Option<Evidence> {
    if name.starts_with("CGFUZZ_SECRET_") || name.starts_with("CGFUZZ_HEADER_") {
        return Some(Evidence::Declared);
    }
    let is_credential =
        |word: &str| is_in(WORDS, word) || STEMS.split(' ').any(|stem| word.ends_with(stem));
    let words = words(name);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    match words[..] {
        _ if name == "PWD" => None,
        [.., "access", "key", "id"] => Some(Evidence::Named),
        [.., "session", "id"] => Some(Evidence::Hinted),
        [.., kind, "key"] if is_in(OTHER_KEYS, kind) => None,
        [.., last] if is_in(DESCRIPTIONS, last) => None,
        [only] if is_vague(only) => Some(Evidence::Hinted),
        [.., last] if is_credential(last) => Some(Evidence::Named),
        [.., last] if is_in(HINTS, last) => Some(Evidence::Hinted),
        _ => words
            .into_iter()
            .any(is_credential)
            .then_some(Evidence::Hinted),
    }
}
