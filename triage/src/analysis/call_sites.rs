//! Reduces any stack to the lines of the program's own source, for pointing at where a fix belongs.

use super::Analyzer;
use super::helpers::HelperKind;
use super::names::{names_an_accessor, names_an_allocator};
use super::origin::is_entry_point;
use super::signature::hash_parts;
use super::source::without_spacing;
use crate::report::{Frame, base_name};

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

impl CallSite {
    /// A hash of the function's name and the line's text, which survives edits to other lines.
    pub fn key(&self) -> String {
        let marked = self
            .source
            .iter()
            .flat_map(|source| source.lines())
            .find(|line| line.starts_with('>'));
        let position = match marked.and_then(|line| line.split_once(" | ")) {
            Some((_, text)) => without_spacing(text),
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
