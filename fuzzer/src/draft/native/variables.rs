//! Names a harness's variables after what they hold.

use std::collections::HashSet;

use super::read::{Function, Kind, Type};
use crate::draft::words::{Words, is_among};

/// The harness's own names, and the keywords and functions of C and C++ that a library's words may spell.
const RESERVED: &str = "data size i round auto bool break case catch char class const \
    continue default delete do double else enum explicit export extern false float for free friend goto if inline int \
    long malloc namespace new null operator private public register return short signed sizeof static std struct \
    switch template this throw true try typedef union unsigned using virtual void volatile while stdin stdout stderr \
    errno linux unix and or not";
/// These words of a type or a function do not say what its value is.
const FILLERS: &str = "t s p ptr struct const get create new from with to of by for ex c type";

pub struct Variables<'a> {
    /// The library's own names.
    foreign: &'a HashSet<String>,
    taken: HashSet<String>,
}

pub fn last_noun(words: &Words) -> Option<&str> {
    words.iter().rfind(|word| !is_among(word, FILLERS))
}

impl<'a> Variables<'a> {
    pub fn new(foreign: &'a HashSet<String>) -> Self {
        Self {
            foreign,
            taken: HashSet::new(),
        }
    }

    pub fn reserve(&mut self, name: &str) {
        self.taken.insert(name.to_owned());
    }

    /// The first of these names that is free, or else the first with a number.
    pub fn take(&mut self, wishes: impl IntoIterator<Item = String>) -> String {
        let wishes: Vec<_> = wishes.into_iter().filter(|name| !name.is_empty()).collect();
        let first = wishes.first().map_or("value", String::as_str).to_owned();
        let numbered = (2..usize::MAX).map(|number| format!("{first}_{number}"));
        let mut names = wishes.into_iter().chain(numbered);
        let is_free = |name: &String| {
            !is_among(name, RESERVED)
                && !self.foreign.contains(name)
                && self.taken.insert(name.clone())
        };
        names.find(is_free).unwrap_or_default()
    }

    /// For what the function leaves in a parameter of this name, or in its result if the name is empty.
    pub fn take_for(&mut self, function: &Function, name: &str, ty: &Type) -> String {
        // A handle may be a pointer to `void`, and only the pointer's name then says what it is.
        let named = Some(ty.target()).filter(|target| target.spelling != "void");
        let type_words = Words::of(&named.unwrap_or(ty).spelling);
        let of_type = last_noun(&type_words).filter(|_| ty.record().is_some());
        let of_function = last_noun(&function.words).unwrap_or("result");
        let own = Words::of(name).snake_case();
        let own = own.strip_suffix("_ptr").map_or(own.clone(), str::to_owned);
        // What `find_glyph_index` or `scale_for_height` gives is in the first words of its name.
        let sought = function
            .words
            .iter()
            .skip_while(|word| is_among(word, "get find lookup"));
        let sought = sought
            .take_while(|word| !is_among(word, "for by of"))
            .collect::<Vec<_>>()
            .join("_");
        let is_finder =
            function.words.has("find lookup for") && ty.record().is_none() && !sought.is_empty();
        let noun = match (of_type, &ty.kind) {
            (Some(noun), _) if is_among(&own, "out result") => noun,
            _ if own.len() > 1 => &own,
            (Some(noun), _) => noun,
            (None, Kind::Pointer(_)) if !own.is_empty() => "output",
            _ if !own.is_empty() => &own,
            (None, Kind::Enum(_)) if name.is_empty() => "status",
            _ if is_finder => &sought,
            (None, Kind::Pointer(_)) if function.words.has("print dump dumps write") => "output",
            (None, _)
                if name.is_empty() && ty.is_status() && !function.words.has("find index count") =>
            {
                "status"
            }
            _ => of_function,
        };
        // A type of the library often has the very name.
        let plain = self.foreign.contains(noun).then(|| format!("the_{noun}"));
        // The type's name may say more, as `MakerNoteData` does.
        let nouns: Vec<_> = type_words
            .iter()
            .filter(|word| !is_among(word, FILLERS))
            .collect();
        let fuller = nouns
            .last_chunk::<2>()
            .filter(|[_, last]| *last == noun && ty.record().is_some())
            .map(|two| two.join("_"));
        let longer = plain
            .into_iter()
            .chain(fuller)
            .chain((noun != of_function).then(|| format!("{of_function}_{noun}")));
        self.take(
            [noun.to_owned()]
                .into_iter()
                .chain(longer)
                .chain([format!("out_{noun}")]),
        )
    }
}
