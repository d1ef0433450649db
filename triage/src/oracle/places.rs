//! The source line of each edge, and what kind of code it is.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use cgfuzz_base::locking::lock;
use cgfuzz_base::secrets;
use cgfuzz_base::text::pattern;
use cgfuzz_runner::edge_map::{EdgeMap, EdgePlace};
use regex::Regex;

use crate::analysis::{CallSite, hash_parts};
use crate::class::Class;
use crate::experiment::SharedAnalyzer;
use crate::report::{Frame, Report};
use crate::store::{self, Branch};
use crate::subject::AnyTarget;

/// Functions that an assertion calls to compare its two sides, or to print them.
static COMPARES_OR_PRINTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(^|_)(eq|ne|equals?|same)(_|$)|[a-z](Eq|Equals?)$|^(Equal|operator(==|!=|<<))|^(fmt|__repr__|__str__|hexdump)$",
    )
});
/// Functions that may do the same, and may also be the code under test.
static MAY_REPORT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)err|fail|dump|report|compare|check|verify"));
/// A line that gives up, or that only ends a block.
static GIVES_UP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) \b(goto|raise|throw|except|catch)\b | (?i:err|fail|invalid) | \?; | ^[\ \t{}]*$
        | \breturn\b [\ (]* (\(\w+\)\ *)? (-[0-9]|0\ *;|NULL|nullptr|[fF]alse|None)",
    )
});

/// The text of the line that an excerpt marks, without a comment at its end.
pub(super) fn marked_line(excerpt: Option<&str>) -> Option<&str> {
    let marked = excerpt?.lines().find(|line| line.starts_with('>'))?;
    let text = marked.split_once(" | ")?.1;
    let comments = [" //", "/*", "  #"].map(|start| text.find(start));
    Some(text[..comments.into_iter().flatten().min().unwrap_or(text.len())].trim())
}

impl CallSite {
    pub(super) fn compares_or_prints(&self) -> bool {
        COMPARES_OR_PRINTS.is_match(&self.function)
    }

    pub(super) fn may_print(&self) -> bool {
        let name = self.function.to_ascii_lowercase();
        ["print", "dump", "report", "show"]
            .iter()
            .any(|word| name.contains(word))
    }

    pub(super) fn is_error_exit(&self) -> bool {
        MAY_REPORT.is_match(&self.function)
            || marked_line(self.source.as_deref()).is_some_and(|text| GIVES_UP.is_match(text))
            || self.chooses_an_exit()
    }

    /// clang puts an edge on the line of its condition, and not on the `return` that it leads to.
    fn chooses_an_exit(&self) -> bool {
        let excerpt = self.source.as_deref().unwrap_or_default().lines();
        let from_mark = excerpt.skip_while(|line| !line.starts_with('>'));
        let lines: Vec<_> = from_mark
            .filter_map(|line| Some(line.split_once(" | ")?.1.trim()))
            .collect();
        let leaves = |line: &&str| {
            ["return", "goto", "raise", "throw"]
                .iter()
                .any(|word| line.starts_with(word))
        };
        let [condition, rest @ ..] = &lines[..] else {
            return false;
        };
        condition.starts_with("if")
            && !condition.contains(';')
            && rest.first().is_some_and(leaves)
            && rest
                .iter()
                .any(|line| leaves(line) && GIVES_UP.is_match(line))
    }

    pub(super) fn to_branch(&self) -> Branch {
        let position = match marked_line(self.source.as_deref()) {
            Some(text) => text.split_whitespace().collect(),
            None => self.line.unwrap_or(0).to_string(),
        };
        Branch {
            key: hash_parts([&self.function, &position]),
            function: self.function.clone(),
            file: self.file.as_deref().map(store::project_path),
            line: self.line,
            source: self.source.as_deref().map(secrets::mask),
        }
    }
}

#[derive(Default)]
struct Cache {
    map: Option<EdgeMap>,
    /// Each with whether it counts equal operands, which sets it apart from a block in the same column.
    frames: HashMap<u32, (Frame, bool)>,
    sites: HashMap<u32, Option<Arc<CallSite>>>,
    origins: HashMap<u32, Option<String>>,
}

/// Reads the program's code when it is first asked, and is shared by all of a target's threads.
#[derive(Clone)]
pub(crate) struct EdgePlaces {
    target: AnyTarget,
    analyzer: SharedAnalyzer,
    cache: Arc<Mutex<Cache>>,
}

impl EdgePlaces {
    pub fn new(target: &AnyTarget, analyzer: &SharedAnalyzer) -> Self {
        Self {
            target: target.clone(),
            analyzer: analyzer.clone(),
            cache: Arc::default(),
        }
    }

    /// The innermost line of the program's own source at an edge of an experiment's trace.
    pub fn site(&self, edge: u32) -> Option<Arc<CallSite>> {
        let AnyTarget::Program(target) = &self.target else {
            return None;
        };
        let Cache {
            map, sites, frames, ..
        } = &mut *lock(&self.cache);
        let look_up = || {
            let place = map.get_or_insert_with(|| EdgeMap::of(target)).place(edge)?;
            let is_equality =
                matches!(&place, EdgePlace::Code { counting, .. } if counting.counts_equality);
            let frame = self.frame_at(place);
            frames.insert(edge, (frame.clone(), is_equality));
            self.innermost(frame).map(Arc::new)
        };
        sites.entry(edge).or_insert_with(look_up).clone()
    }

    /// A hash of an edge's line and column, and of the calls that it is inlined into. Its copies in an unrolled
    /// loop have the same.
    pub(super) fn origin(&self, edge: u32) -> Option<String> {
        self.site(edge)?;
        let Cache {
            frames, origins, ..
        } = &mut *lock(&self.cache);
        let look_up = || {
            let mut report = Report::without_stack(Class::Unknown.word(), "");
            let (frame, is_equality) = frames.get(&edge)?;
            report.stack.push(frame.clone());
            let stack = self.analyzer.lock().examine(report).report.stack;
            let positions = stack
                .iter()
                .map(|frame| format!("{:?}", (&frame.file, frame.line, frame.column)));
            stack
                .first()?
                .column
                .map(|_| hash_parts(positions.chain([is_equality.to_string()])))
        };
        origins.entry(edge).or_insert_with(look_up).clone()
    }

    fn innermost(&self, frame: Frame) -> Option<CallSite> {
        let calls = self.analyzer.lock().call_sites(vec![frame]);
        calls.into_iter().next()
    }

    fn frame_at(&self, place: EdgePlace) -> Frame {
        match place {
            EdgePlace::Code { module, counting } => {
                let at = |offset| Frame {
                    module: Some(module.display().to_string()),
                    offset: Some(offset),
                    ..Frame::default()
                };
                let own = self.innermost(at(counting.instruction));
                let has_line = own.is_some_and(|call| call.line.is_some());
                at(counting
                    .branch
                    .filter(|_| !has_line)
                    .unwrap_or(counting.instruction))
            }
            EdgePlace::Python {
                file,
                line,
                function,
            } => Frame {
                file: Some(file.display().to_string()),
                line: Some(line),
                function: Some(function),
                ..Frame::default()
            },
        }
    }
}
