//! Turns reports into diagnoses: symbolized, ranked, and with an id that names the bug.
//!
//! An id depends on one report, its modules and their sources, and never on the reports seen before.

mod abort;
mod call_sites;
mod definition;
mod earlier_scheme;
mod frames;
mod helpers;
mod module;
mod names;
mod origin;
mod other_stacks;
mod rethrow;
mod sent_signal;
mod severity;
mod signature;
mod site;
mod source;
mod symbolizer;

use cgfuzz_runner::Sanitizer;
use serde::{Deserialize, Serialize};

pub use crate::class::Severity;
use crate::class::{Class, Family};
use crate::report::{Frame, Report, sanitizer_named};
pub(crate) use call_sites::CallSite;
pub(crate) use earlier_scheme::Outline;
use frames::FrameRules;
pub(crate) use frames::Place;
pub(crate) use names::names_a_guard;
#[doc(hidden)]
pub use names::qualified_name;
#[doc(hidden)]
pub use origin::{is_crate_dependency, is_engine_file, is_runtime_file};
pub(crate) use origin::{is_entry_point, is_library_source, is_machinery};

pub use other_stacks::OtherStack;
pub use signature::SIGNATURE_SCHEME;
pub(crate) use signature::hash_parts;
use site::SiteChooser;
pub(crate) use site::{OwnStacks, Site};
pub(crate) use source::LineQuery;
use source::Sources;
use symbolizer::Symbolizer;

/// Reports past this many in one run are not diagnosed, except for the last.
const MAX_REPORTS_PER_RUN: usize = 1000;

/// Why an [`Analyzer`] could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "`{pattern}` is not a valid pattern of frames to ignore: {reason} (write `[[]` for a literal `[`)"
    )]
    #[non_exhaustive]
    Pattern { pattern: String, reason: String },
}

#[doc(hidden)]
impl From<Error> for cgfuzz_base::error::Error {
    fn from(error: Error) -> Self {
        Self::Usage(error.to_string())
    }
}

/// What is known about one bug from one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// 16 hex digits that name the bug.
    pub id: String,
    /// The id that a machine without the source code computes for this bug, if it differs from `id`.
    pub aliases: Vec<String>,
    /// For a use after free, the id that a heap overflow at the same place would have. An access out of
    /// bounds can land in a freed block, so the two may be one bug.
    #[serde(skip)]
    pub(crate) overflow_id: Option<String>,
    /// For a leak whose stack needed full unwinding, the id that it has without that.
    #[serde(skip)]
    pub(crate) placeless_id: Option<String>,
    /// The first signature scheme may have given this bug another id.
    #[serde(skip)]
    pub(crate) may_differ_in_first_scheme: bool,
    /// The id that earlier schemes gave this bug, if it is in stripped code or in an installed part of the target.
    #[serde(skip)]
    pub(crate) third_scheme_id: Option<String>,
    /// The frames that `id` is made of.
    #[serde(skip)]
    pub(crate) site: Site,
    /// The name of the group of classes that this one bug can show as. It is part of the id.
    pub family: String,
    pub class: String,
    pub message: String,
    pub severity: Severity,
    pub severity_reason: String,
    /// The innermost function of the program's own source, unqualified.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The whole faulting stack, symbolized.
    pub stack: Vec<Frame>,
    /// A hash of the names of the program's own frames. It is stable across builds.
    pub stack_hash: u64,
    /// False for undefined behaviour that the program survived.
    pub fatal: bool,
    /// The report, with its frames symbolized.
    pub text: String,
    /// Numbered source lines around the fault.
    pub source: Option<String>,
    /// The sanitizer needed to see this bug: `address`, `undefined`, `memory`, `thread` or `leak`.
    pub sanitizer: Option<String>,
    /// The report's further stacks, such as where the memory was allocated and freed.
    #[serde(default)]
    pub other_stacks: Vec<OtherStack>,
    /// The end of what the program itself printed, if the diagnosis comes from a run.
    #[serde(default)]
    pub output: String,
    /// What a cargo-fuzz harness makes of the input, in its `Debug` form, unless that is plain bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_value: Option<String>,
}

/// A diagnosis, with the evidence behind it.
pub(crate) struct Examined {
    pub diagnosis: Diagnosis,
    pub report: Report,
    pub stacks: OwnStacks,
    /// The site that a machine without the source would choose.
    pub sourceless_site: Site,
}

/// Diagnoses reports, and caches what it reads of modules and sources. Make a new one after a rebuild.
pub struct Analyzer {
    rules: FrameRules,
    symbolizer: Symbolizer,
    sources: Sources,
}

#[doc(hidden)]
pub fn symbolize_text(text: &str) -> String {
    Symbolizer::default().symbolize_text(text)
}

impl Analyzer {
    /// `ignored_frames` are globs of functions, files or modules that are not to count as the program's own.
    pub fn new(ignored_frames: &[String]) -> Result<Self, Error> {
        Ok(Self {
            rules: FrameRules::new(ignored_frames)?,
            symbolizer: Symbolizer::default(),
            sources: Sources::default(),
        })
    }

    /// Ties the analyzer to a running program, so that a later rebuild or source edit changes no id.
    pub(crate) fn of_running(mut self, target: &cgfuzz_runner::Target) -> Self {
        let image = &target.artifact.image;
        self.symbolizer.image = Some(image.clone());
        self.symbolizer.target_modules = target.named_libraries().unwrap_or_default();
        self.symbolizer.target_modules.push(image.name().to_owned());
        self.sources.built_before = Some(std::time::SystemTime::now());
        self
    }

    /// One diagnosis for each bug among the reports of one run, in order.
    pub fn diagnose(&mut self, mut reports: Vec<Report>) -> Vec<Diagnosis> {
        if reports.len() > MAX_REPORTS_PER_RUN {
            reports.drain(MAX_REPORTS_PER_RUN - 1..reports.len() - 1);
        }
        let mut diagnoses: Vec<Diagnosis> = Vec::new();
        for report in reports {
            let text = self.symbolizer.symbolize_text(&report.text);
            let next = Diagnosis {
                text,
                ..self.examine(report).diagnosis
            };
            match diagnoses
                .iter_mut()
                .find(|earlier| earlier.id == next.id || earlier.leads_to(&next))
            {
                Some(earlier) => earlier.merge(next),
                None => diagnoses.push(next),
            }
        }
        diagnoses
    }

    /// What the user should know about modules that could not be symbolized, each said once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.symbolizer.warnings)
    }

    /// Whether today's source has other lines, in the functions of `diagnosis`, at which a failure would
    /// get an id that `is_wanted`. If so, the bug with that id has not moved to where `diagnosis` is.
    pub(crate) fn has_other_line(
        &mut self,
        diagnosis: &Diagnosis,
        is_wanted: impl Fn(&str) -> bool,
    ) -> bool {
        let mut site = diagnosis.site.clone();
        for (depth, place) in diagnosis.site.places.iter().enumerate() {
            for line in self.sources.lines_of_function(place) {
                let frame = &mut site.places[depth].frame;
                frame.line = Some(line);
                frame.code = None;
                if self.sources.line(&site.places[depth]).is_some()
                    && is_wanted(&signature::id(&site, Some(&mut self.sources)))
                {
                    return true;
                }
            }
            site.places[depth] = place.clone();
        }
        false
    }

    /// The numbers of the lines of a source file that are `wanted`; `None` if it is not at hand.
    pub(crate) fn find_lines(&mut self, file: &str, wanted: LineQuery) -> Option<Vec<u32>> {
        self.sources.find_lines(file, wanted)
    }

    fn is_raised_by_the_program(&mut self, report: &Report) -> bool {
        let raiser = match report
            .stack
            .iter()
            .position(|frame| frame.function.as_deref() == Some("__cxa_throw"))
        {
            Some(throw) => report.stack.get(throw + 1),
            None if report.python => report.stack.first(),
            None => report.location.as_ref(),
        };
        raiser.is_none_or(|frame| self.rules.place(frame).is_own())
    }

    /// Diagnoses one report, leaving the diagnosis's `text` empty.
    pub(crate) fn examine(&mut self, mut report: Report) -> Examined {
        for stack in report.stacks_mut() {
            self.symbolizer.symbolize(stack);
        }
        abort::explain(&mut report);
        sent_signal::ignore_address(&mut report);
        rethrow::move_to_origin(&mut report, &mut self.rules);
        if report.explicit && !self.is_raised_by_the_program(&report) {
            // A library raised this. One call to it may fail in several ways, and is still one bug.
            report.explicit = false;
            report.detail.clear();
        }
        let stacks = OwnStacks::of(&report, &mut self.rules);
        let sourceless_site = SiteChooser::new(None).site(&report, &stacks);
        let mut with_source = SiteChooser::new(Some(&mut self.sources));
        let site = with_source.site(&report, &stacks);
        let may_differ_in_first_scheme = with_source.has_gone_further
            || earlier_scheme::may_differ_in_first_scheme(&report, &stacks);
        let id = signature::id(&site, Some(&mut self.sources));
        let alias = Some(signature::id(&sourceless_site, None)).filter(|alias| *alias != id);
        let overflow_id = (site.family == Family::Of(Class::HeapUseAfterFree)).then(|| {
            let mut overflow = report.clone();
            overflow.set_class(&Class::HeapBufferOverflow);
            let site = SiteChooser::new(Some(&mut self.sources)).site(&overflow, &stacks);
            signature::id(&site, Some(&mut self.sources))
        });
        let third_scheme_id = earlier_scheme::as_third_scheme_saw(&report).map(|report| {
            let stacks = OwnStacks::of(&report, &mut self.rules);
            let site = SiteChooser::new(Some(&mut self.sources)).site(&report, &stacks);
            signature::id(&site, Some(&mut self.sources))
        });
        let culprit = stacks.culprit(&site);
        let (severity, reason) = severity::assess(&report);
        let stack_hash = hash_parts(stacks.fault.iter().map(|place| &place.name));
        let diagnosis = Diagnosis {
            id,
            aliases: alias.into_iter().collect(),
            overflow_id,
            placeless_id: None,
            may_differ_in_first_scheme,
            third_scheme_id,
            class: report.class.clone(),
            message: report.message.clone(),
            severity,
            severity_reason: reason.to_owned(),
            function: culprit
                .and_then(Place::function)
                .or(report.operation.as_deref())
                .map(str::to_owned),
            file: culprit.and_then(|place| place.frame.file.clone()),
            line: culprit.and_then(|place| place.frame.line),
            stack: if report.stack.is_empty() {
                report.location.iter().cloned().collect()
            } else {
                report.stack.clone()
            },
            stack_hash: u64::from_str_radix(&stack_hash, 16).unwrap_or_default(),
            fatal: report.fatal,
            text: String::new(),
            source: culprit
                .and_then(|place| self.sources.line(place))
                .map(|line| line.excerpt.clone()),
            sanitizer: report.sanitizer.clone(),
            other_stacks: OtherStack::all_of(&report),
            output: String::new(),
            input_value: None,
            family: site.family.word().to_owned(),
            site,
        };
        Examined {
            diagnosis,
            report,
            stacks,
            sourceless_site,
        }
    }
}

impl Diagnosis {
    pub(crate) fn class(&self) -> Class {
        Class::of(&self.class)
    }

    pub(crate) fn family(&self) -> Family {
        Family::of(&self.family)
    }

    pub(crate) fn sanitizer(&self) -> Option<Sanitizer> {
        sanitizer_named(self.sanitizer.as_deref()?)
    }

    /// Whether its id is made of the program's own code, and not only of a library's.
    pub(crate) fn has_own_frame(&self) -> bool {
        self.site.places.iter().any(Place::is_own)
    }

    /// The functions that its id is made of.
    pub(crate) fn site_functions(&self) -> impl Iterator<Item = &str> {
        self.site.places.iter().filter_map(Place::function)
    }

    /// Whether this is a UBSan report on the same line as `later`, so that the two count as one bug.
    pub(crate) fn leads_to(&self, later: &Self) -> bool {
        self.sanitizer() == Some(Sanitizer::Undefined)
            && self.line.is_some()
            && (self.line, &self.file) == (later.line, &later.file)
            && !matches!(later.class(), Class::MemoryLeak | Class::Timeout)
    }

    /// Whether this may be only the abort with which UBSan halts after its own report.
    pub(crate) fn may_be_a_halt(&self) -> bool {
        matches!(
            self.class(),
            Class::Abort | Class::Unknown | Class::UnexpectedExit
        )
    }

    /// Keeps the graver of two reports of one bug, and the text of both.
    fn merge(&mut self, mut later: Self) {
        let is_repeat =
            self.id == later.id && self.class() == later.class() && self.fatal == later.fatal;
        let fatal = self.fatal || later.fatal;
        let mut text = std::mem::take(&mut self.text);
        if !is_repeat && text.len() < crate::report::MAX_TEXT_BYTES {
            text.push_str(&std::mem::take(&mut later.text));
        }
        if !later.may_be_a_halt() && (later.fatal, later.severity) > (self.fatal, self.severity) {
            *self = later;
        }
        self.fatal = fatal;
        self.text = text;
    }
}
