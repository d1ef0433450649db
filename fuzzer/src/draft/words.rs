//! Reads the words in a name, such as `parse` and `length` in `cJSON_ParseWithLength`.

/// The words of the functions that most often take untrusted input, and of those that come next.
const READS: &str = "parse decode decompress uncompress inflate load loads read deserialize unpack unmarshal \
    feed scan tokenize lex compile open from import slurp";
const TRANSFORMS: &str = "validate check verify convert normalize render process eval match unescape input \
    memory mem buffer string str bytes to";
/// A function with one of these words may act outside its process, so no draft calls it.
const HAS_EFFECTS: &str = "system exec execv execute spawn popen shell fork kill unlink rmdir mkdir rename chmod chown \
    chdir symlink socket connect listen bind download upload fetch send sendto resolve dlopen plugin daemon reboot \
    mount exit abort fatal panic sleep wait stdin main install uninstall rmtree purge wipe";

/// A name in lower-case words.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Words(Vec<String>);

impl Words {
    pub fn of(name: &str) -> Self {
        let letters: Vec<_> = name.chars().collect();
        let mut words = vec![String::new()];
        for (at, &letter) in letters.iter().enumerate() {
            let before = at.checked_sub(1).map(|before| letters[before]);
            let ends_capitals = before.is_some_and(char::is_uppercase)
                && letters.get(at + 1).is_some_and(|next| next.is_lowercase());
            let starts_word = letter.is_uppercase()
                && (before.is_some_and(|before| !before.is_uppercase()) || ends_capitals);
            if starts_word || !letter.is_alphabetic() {
                words.push(String::new());
            }
            if let Some(word) = words.last_mut().filter(|_| letter.is_alphabetic()) {
                word.extend(letter.to_lowercase());
            }
        }
        words.retain(|word| !word.is_empty());
        Self(words)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Drops the first word if it is `prefix`, and not the only one. Returns whether it has.
    pub fn drop_first(&mut self, prefix: &str) -> bool {
        let is_dropped = self.0.len() > 1 && self.0[0] == prefix;
        self.0.drain(..usize::from(is_dropped));
        is_dropped
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has one of these words, which are separated by spaces.
    pub fn has(&self, list: &str) -> bool {
        self.iter().any(|word| is_among(word, list))
    }

    pub fn ends_with(&self, list: &str) -> bool {
        self.0.last().is_some_and(|last| is_among(last, list))
    }

    /// Like `has`, but a longer word may also begin or end with one of them, as `errbuf` does with `err`.
    pub fn has_part(&self, list: &str) -> bool {
        let fits = |word: &str, part: &str| word.starts_with(part) || word.ends_with(part);
        self.iter()
            .any(|word| list.split_whitespace().any(|part| fits(word, part)))
    }

    pub fn shared_with(&self, other: &Self) -> usize {
        self.0.iter().filter(|word| other.0.contains(word)).count()
    }

    /// Those that the other lacks.
    pub fn without(&self, other: &Self) -> Self {
        let own = self.0.iter().filter(|word| !other.0.contains(word));
        Self(own.cloned().collect())
    }

    /// How likely a function of this name is to be a way in for untrusted input, from 0 to 2.
    pub fn promise(&self) -> u8 {
        if self.has(READS) || self.has_part("parse decode decompress load") {
            2
        } else {
            self.has(TRANSFORMS).into()
        }
    }

    pub fn has_effects(&self) -> bool {
        self.has(HAS_EFFECTS)
    }

    pub fn snake_case(&self) -> String {
        self.0.join("_")
    }
}

pub fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

#[test]
fn names_of_every_style_split_into_words() {
    for (name, words) in [
        ("XML_ParserCreateNS", "xml_parser_create_ns"),
        ("parseHTTPHeader", "parse_http_header"),
        ("stbtt_InitFont", "stbtt_init_font"),
        ("BZ2_bzDecompress", "bz_bz_decompress"),
        ("toml::v3::parse", "toml_v_parse"),
        ("__", ""),
    ] {
        assert_eq!(Words::of(name).snake_case(), words);
    }
}
