//! Reduces any stack to the lines of the program's own source, for pointing at where a fix belongs.

use super::Analyzer;
use super::helpers::HelperKind;
use super::names::{names_an_accessor, names_an_allocator};
use super::origin::is_entry_point;
use super::signature::hash_parts;
use super::source::{LineQuery, without_spacing};
use crate::report::{Frame, base_name};

/// A macro is defined before its uses, though a comment may name it earlier still.
const MACRO_LINES_TRIED: usize = 4;

/// One frame of the program's own source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CallSite {
    /// Unqualified, as in a finding.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The function only reads, writes or allocates what its caller asks for.
    pub is_helper: bool,
    /// Its name says that it is such a helper, as `get16` and `xmalloc` do.
    pub is_primitive: bool,
    /// The function is a harness or a `main`.
    pub is_entry_point: bool,
    /// Numbered source lines around `line`.
    pub source: Option<String>,
}

/// The text of the line that an excerpt marks.
fn marked_text(excerpt: &str) -> Option<&str> {
    let marked = excerpt.lines().find(|line| line.starts_with('>'))?;
    Some(marked.split_once(" | ")?.1)
}

impl CallSite {
    /// A hash of the function's name and the line's text, which survives edits to other lines.
    pub fn key(&self) -> String {
        let position = match self.source.as_deref().and_then(marked_text) {
            Some(text) => without_spacing(text),
            None => self.line.unwrap_or(0).to_string(),
        };
        hash_parts([&self.function, &position])
    }

    /// `function (file:line)`, as far as those are known.
    pub fn place(&self) -> String {
        match (self.file.as_deref().map(base_name), self.line) {
            (Some(file), Some(line)) => format!("{} ({file}:{line})", self.function),
            _ => self.function.clone(),
        }
    }
}

impl Analyzer {
    /// The definition of the macro that the innermost frame's column points at, if that is in the same file.
    /// Debug information puts all of a macro's code at the place of its use.
    pub(crate) fn macro_at(&mut self, stack: &[Frame]) -> Option<CallSite> {
        let mut place = self.rules.own_places(stack).into_iter().next()?;
        let used = self.sources.line(&place)?;
        let from_column =
            marked_text(&used.excerpt)?.get(place.frame.column?.checked_sub(1)? as usize..)?;
        let (name, _) = from_column.split_once('(')?;
        let lines = self
            .sources
            .find_lines(place.frame.file.as_ref()?, LineQuery::CallOf(name))?;
        let definition = format!("#define{name}(");
        lines.into_iter().take(MACRO_LINES_TRIED).find_map(|line| {
            place.frame.line = Some(line);
            let excerpt = self.sources.line(&place)?.excerpt.clone();
            without_spacing(marked_text(&excerpt)?)
                .starts_with(&definition)
                .then(|| CallSite {
                    function: name.to_owned(),
                    file: place.frame.file.clone(),
                    line: Some(line),
                    is_helper: false,
                    is_primitive: false,
                    is_entry_point: false,
                    source: Some(excerpt),
                })
        })
    }

    /// The named own frames of a stack, innermost first. The stack may be raw or symbolized.
    pub(crate) fn call_sites(&mut self, mut stack: Vec<Frame>) -> Vec<CallSite> {
        self.symbolizer.symbolize(&mut stack);
        let places = self.rules.own_places(&stack);
        let named = places
            .into_iter()
            .filter(|place| place.function().is_some());
        named
            .map(|place| {
                let line = self.sources.line(&place);
                let kinds = line.as_ref().and_then(|line| line.helper_kinds.as_ref());
                let is_helper = names_an_accessor(&place.name)
                    || kinds.map_or(names_an_allocator(&place.name), |kinds| {
                        kinds.is(HelperKind::Access) || kinds.is(HelperKind::Wrapping)
                    });
                CallSite {
                    function: place.name.to_string(),
                    is_helper,
                    is_primitive: names_an_accessor(&place.name) || names_an_allocator(&place.name),
                    is_entry_point: is_entry_point(&place.name),
                    source: line.map(|line| line.excerpt.clone()),
                    file: place.frame.file,
                    line: place.frame.line,
                }
            })
            .collect()
    }
}
