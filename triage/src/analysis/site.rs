//! Chooses the few frames that say which bug a report shows.

use std::collections::{BTreeMap, HashSet};

use super::frames::{FrameRules, Place};
use super::helpers::HelperKind;
use super::names::{names_a_failure, names_an_accessor, names_an_allocator};
use super::origin::{Origin, is_entry_point};
use super::source::Sources;
use crate::class::{Class, Family};
use crate::report::{Access, Report};

/// A helper, such as `read_u16` or `xmalloc`, only does what its caller asks, so the caller joins the id.
/// Helpers may call helpers, up to this many frames in all.
const MAX_CHAIN: usize = 4;
/// A logging library takes more calls than that to get from a failed check to `abort`.
const MAX_FAILURE_CHAIN: usize = 8;
/// Without its source, a fault this close to a function's first line is taken for an accessor's.
const ACCESSOR_LINES: u32 = 2;
/// So is any fault in a stripped function of up to this many bytes.
const ACCESSOR_BYTES: u64 = 96;
const RECURSION_REPEATS: usize = 3;

/// A report's stacks, reduced to the program's own frames.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnStacks {
    /// From the faulting frame outwards. For a hang, from the function that never returned.
    pub fault: Vec<Place>,
    pub freed: Vec<Place>,
    pub allocated: Vec<Place>,
    /// The other access of a race, or the cause of a chained exception.
    other: Vec<Place>,
    /// The library frames that the innermost own frame had called.
    library: Vec<Place>,
}

/// A site is the few frames that identify a bug. Its id is their hash.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Site {
    /// The group of classes that this one bug can show as.
    pub family: Family,
    pub places: Vec<Place>,
    /// False where the line at which the failure was noticed is a matter of chance.
    pub lines_matter: bool,
    /// What sets bugs in one function apart when their lines cannot.
    pub detail: String,
    /// The local variable that was never initialized. A report may give only its function's first line.
    pub variable: Option<String>,
}

impl OwnStacks {
    pub(super) fn of(report: &Report, rules: &mut FrameRules) -> Self {
        let widened = |mut places: Vec<Place>| {
            if !lines_matter(report) {
                places.iter_mut().for_each(Place::widen_to_function);
            }
            places
        };
        let mut places = widened(rules.places(&report.stack));
        let inner = places.iter().take_while(|place| !place.is_own()).count();
        let library = places.drain(..inner).collect();
        places.retain(Place::is_own);
        let mut stacks = Self {
            fault: places,
            freed: rules.own_places(&report.freed),
            allocated: rules.own_places(&report.allocated),
            other: rules.own_places(&report.other),
            library,
        };
        let location = report.location.as_ref().map(|frame| rules.place(frame));
        if let Some(location) = location.filter(Place::is_own) {
            stacks.start_at(location, report.class() == Class::Panic);
        }
        if !report.samples.is_empty() {
            let own_places = |sample: &Vec<_>| widened(rules.own_places(sample));
            let mut samples: Vec<_> = report.samples.iter().map(own_places).collect();
            samples.insert(0, std::mem::take(&mut stacks.fault));
            stacks.fault = frames_shared_by_samples(samples);
        }
        stacks
    }

    /// Makes `location` the innermost frame. The line that a message names is exact,
    /// even where optimization has blurred the stack.
    fn start_at(&mut self, location: Place, may_name_a_caller: bool) {
        let is_named = |place: &Place| place.frame.is_on_line_of(&location.frame);
        if may_name_a_caller && let Some(at) = self.fault.iter().position(is_named) {
            self.fault.drain(..at);
        }
        match self.fault.first_mut() {
            Some(top) if top.frame.file_name() == location.frame.file_name() => {
                top.frame.line = location.frame.line;
                top.frame.column = location.frame.column.or(top.frame.column);
            }
            Some(top) if top.frame.line.is_some() => {}
            Some(top) if top.frame.function.is_some() && location.frame.function.is_none() => {
                top.frame.file = location.frame.file;
                top.frame.line = location.frame.line;
                top.frame.column = location.frame.column;
            }
            // In a stripped program, only the place that the message names stays the same across builds.
            Some(top) if top.frame.function.is_none() => self.fault = vec![location],
            Some(top) if top.name == location.name => *top = location,
            _ => self.fault.insert(0, location),
        }
    }

    /// The frame to show as where the bug is.
    pub fn culprit<'a>(&'a self, site: &Site) -> Option<&'a Place> {
        let recurses = |place: &&Place| {
            site.family == Family::Recursion
                && site.places.iter().any(|other| other.name == place.name)
        };
        self.fault.iter().find(recurses).or(self.fault.first())
    }
}

/// The outer frames that all samples share. A sample is a stack taken at one moment of a hang.
fn frames_shared_by_samples(mut samples: Vec<Vec<Place>>) -> Vec<Place> {
    samples.retain(|sample| !sample.is_empty());
    let Some(first) = samples.first() else {
        return Vec::new();
    };
    let shared_with = |other: &Vec<Place>| {
        let from_outermost = first.iter().rev().zip(other.iter().rev());
        from_outermost.take_while(|(a, b)| a.name == b.name).count()
    };
    let mut start = first.len() - samples.iter().map(shared_with).min().unwrap_or(0);
    if start == first.len() {
        // No outer frame is shared, as when deep stacks are cut off, so take the innermost one in all.
        let is_in_all = |place: &Place| {
            samples
                .iter()
                .all(|sample| sample.iter().any(|other| other.name == place.name))
        };
        start = first.iter().position(is_in_all).unwrap_or(0);
    }
    // The depth of a recursion is chance, so start at the outermost frame of a function that repeats.
    let repeats = |place: &Place| {
        let is_same = |other: &&Place| other.name == place.name;
        first[start..].iter().filter(is_same).count() > 1
    };
    let entered = first[start..].iter().rposition(repeats).unwrap_or(0);
    first[start + entered..].to_vec()
}

/// The functions that recur all through the stack, rather than only at one of its ends.
fn cycle(stack: &[Place]) -> Vec<Place> {
    let names = |places: &[Place]| {
        places
            .iter()
            .map(|place| place.name.clone())
            .collect::<HashSet<_>>()
    };
    let mut repeated: BTreeMap<&str, (usize, &Place)> = BTreeMap::new();
    for place in stack {
        repeated.entry(&place.name).or_insert((0, place)).0 += 1;
    }
    repeated.retain(|_, (count, _)| *count >= RECURSION_REPEATS);
    let (inner, outer) = stack.split_at(stack.len() / 2);
    let throughout = &names(inner) & &names(outer);
    if repeated.keys().any(|name| throughout.contains(*name)) {
        repeated.retain(|name, _| throughout.contains(*name));
    }
    repeated
        .into_values()
        .map(|(_, place)| place.clone())
        .collect()
}

fn family(report: &Report, stacks: &OwnStacks) -> Family {
    match report.class() {
        // A wild access also lands in memory that the engine freed, such as an earlier input.
        Class::HeapUseAfterFree if stacks.freed.is_empty() => Family::MemoryAccess,
        class => class.family(),
    }
}

/// False where the line at which the failure was noticed is a matter of chance.
fn lines_matter(report: &Report) -> bool {
    match report.class().family() {
        Family::Recursion | Family::Of(Class::Timeout | Class::StackSmashing) => false,
        Family::Of(Class::OutOfMemory) => {
            !report.message.contains("resident") && !report.message.contains("used: ")
        }
        _ => true,
    }
}

/// Whether a traceback quotes `return container[key]`, in a function that was passed both.
fn quotes_a_lookup(place: &Place, caller: &Place) -> bool {
    let lookup = place.frame.code.as_deref().and_then(|code| {
        code.strip_prefix("return ")?
            .strip_suffix(']')?
            .split_once('[')
    });
    let calling_line = caller.frame.code.as_deref().unwrap_or_default();
    let call = calling_line.split_once(&format!("{}(", place.name));
    let is_local = |text: &str| {
        text.starts_with(char::is_lowercase)
            && text.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    lookup.is_some_and(|(container, key)| is_local(container) && is_local(key))
        && call.is_some_and(|(_, arguments)| arguments.contains(','))
}

/// Chooses frames with the help of the source, where that is given and can be read.
pub(super) struct SiteChooser<'a> {
    sources: Option<&'a mut Sources>,
    /// It has passed over a helper at which the first signature scheme stopped.
    pub has_gone_further: bool,
}

impl<'a> SiteChooser<'a> {
    pub fn new(sources: Option<&'a mut Sources>) -> Self {
        Self {
            sources,
            has_gone_further: false,
        }
    }

    pub fn site(&mut self, report: &Report, stacks: &OwnStacks) -> Site {
        let family = family(report, stacks);
        let innermost = || stacks.fault.iter().take(1).cloned().collect::<Vec<_>>();
        let lines_matter = lines_matter(report);
        let mut places = match family {
            Family::Recursion => {
                let found = [&stacks.fault, &stacks.library]
                    .into_iter()
                    .map(|stack| cycle(stack))
                    .find(|cycle| !cycle.is_empty());
                found.unwrap_or_else(innermost)
            }
            _ if report.is_place_arbitrary => Vec::new(),
            _ if !lines_matter => innermost(),
            Family::Of(Class::UseOfUninitializedValue) => {
                let created = [&stacks.allocated, &stacks.freed]
                    .into_iter()
                    .find(|stack| !stack.is_empty());
                let created = self.chain(
                    created.map_or(&[], Vec::as_slice),
                    HelperKind::Wrapping,
                    false,
                );
                [self.fault_site(report, &family, stacks), created].concat()
            }
            Family::Of(Class::HeapUseAfterFree) => self.free_site(&stacks.freed, &stacks.fault),
            Family::Of(Class::DoubleFree) => [
                self.free_site(&stacks.fault, &stacks.freed),
                self.free_site(&stacks.freed, &stacks.fault),
            ]
            .concat(),
            Family::Of(Class::BadFree) => self.free_site(&stacks.fault, &stacks.allocated),
            Family::Of(Class::DataRace | Class::LockOrderInversion) => {
                let accesses = [stacks.fault.first(), stacks.other.first()];
                let mut pair: Vec<Place> = accesses.into_iter().flatten().cloned().collect();
                pair.sort_by_key(|place| (place.name.clone(), place.frame.line));
                pair
            }
            _ => self.fault_site(report, &family, stacks),
        };
        if places.is_empty() && !report.is_place_arbitrary {
            places.extend(stacks.library.first().cloned());
        }
        let detail = match report.access {
            Some(Access::Read) if family == Family::MemoryAccess => "read".to_owned(),
            Some(Access::Write) if family == Family::MemoryAccess => "write".to_owned(),
            _ => report.detail.clone(),
        };
        let is_uninitialized = family == Family::Of(Class::UseOfUninitializedValue);
        Site {
            variable: report.variable.clone().filter(|_| is_uninitialized),
            family,
            places,
            lines_matter,
            detail,
        }
    }

    fn fault_site(&mut self, report: &Report, family: &Family, stacks: &OwnStacks) -> Vec<Place> {
        let Some(top) = stacks.fault.first() else {
            return Vec::new();
        };

        let is_access = report.detail.starts_with("index")
            || matches!(
                family,
                Family::MemoryAccess
                    | Family::Of(
                        Class::IndexError
                            | Class::KeyError
                            | Class::StructError
                            | Class::UncaughtException
                    )
            );
        let mut places = match family {
            Family::Of(Class::MemoryLeak | Class::OutOfMemory) => {
                self.chain(&stacks.fault, HelperKind::Allocation, true)
            }
            Family::Of(Class::Abort | Class::UnexpectedExit) => {
                self.chain(&stacks.fault, HelperKind::Failure, true)
            }
            _ if report.explicit => self.chain(&stacks.fault, HelperKind::Failure, true),
            Family::Of(Class::AssertionFailure | Class::AssertionError) => {
                self.chain(&stacks.fault, HelperKind::Failure, false)
            }
            Family::Of(Class::Panic) if report.detail.starts_with("assertion") => {
                self.chain(&stacks.fault, HelperKind::Failure, false)
            }
            Family::Of(Class::Panic) if report.detail.starts_with("unwrap") => {
                self.chain(&stacks.fault, HelperKind::Reporting, false)
            }
            Family::Of(Class::SystemExit) => {
                let chain = self.chain(&stacks.fault, HelperKind::Failure, false);
                self.has_gone_further |= chain.len() > 1;
                chain
            }
            Family::Of(class) if class.is_signal() => {
                self.chain(&stacks.fault, HelperKind::Failure, false)
            }
            _ if is_access => self.chain(&stacks.fault, HelperKind::Access, false),
            _ => vec![top.clone()],
        };
        // A package may fail because of how it was called, unless it is what the harness tests.
        if places
            .iter()
            .all(|place| place.origin == Origin::Dependency)
        {
            let caller = stacks
                .fault
                .iter()
                .find(|place| place.origin == Origin::Own);
            let caller = caller.filter(|caller| !is_entry_point(&caller.name));
            places.extend(caller.cloned());
        }
        // A harness that calls a library directly is testing that library. So may any stripped function be.
        if is_entry_point(&top.name) || top.frame.stripped.is_some() {
            places.extend(stacks.library.first().cloned());
        }
        // One handler may wrap exceptions from anywhere, so the place of the cause joins the id.
        let is_elsewhere =
            |cause: &Place| (&cause.name, cause.frame.line) != (&top.name, top.frame.line);
        if stacks.other.first().is_some_and(is_elsewhere) {
            places.extend(self.chain(&stacks.other, HelperKind::Failure, false));
        }
        places
    }

    /// The innermost frame and, as long as a frame is only a helper, its caller too. `presumed` says whether
    /// the innermost counts as a helper when its source is not at hand.
    fn chain(&mut self, stack: &[Place], kind: HelperKind, presumed: bool) -> Vec<Place> {
        let mut chain = Vec::new();
        let longest = if kind == HelperKind::Failure {
            MAX_FAILURE_CHAIN
        } else {
            MAX_CHAIN
        };
        for (depth, place) in stack.iter().take(longest).enumerate() {
            chain.push(place.clone());
            self.has_gone_further |= depth >= MAX_CHAIN;
            let kind = if kind == HelperKind::Allocation && depth > 0 {
                HelperKind::Wrapping
            } else {
                kind
            };
            let is_presumed = match kind {
                HelperKind::Access => stack
                    .get(depth + 1)
                    .is_some_and(|caller| quotes_a_lookup(place, caller)),
                _ => presumed && depth == 0,
            };
            if !self.is_helper(place, kind, is_presumed) {
                break;
            }
        }
        chain
    }

    /// The frames of a `free`: from the call outwards through wrappers, but no further than a function
    /// that is also on the stack of the `other` event, such as the use or the allocation.
    fn free_site(&mut self, stack: &[Place], other: &[Place]) -> Vec<Place> {
        let mut chain = Vec::new();
        for (depth, place) in stack.iter().take(MAX_CHAIN).enumerate() {
            chain.push(place.clone());
            // A wrapper that frees twice is on both stacks too, but is called from two lines, so go on.
            let in_other = other
                .iter()
                .position(|candidate| candidate.name == place.name);
            let holds_both = in_other.is_some_and(|at| {
                let line_of = |stack: &[Place], at: usize| {
                    stack
                        .get(at)
                        .map(|place| (place.name.clone(), place.frame.line))
                };
                other[at].frame.line != place.frame.line
                    || line_of(other, at + 1) == line_of(stack, depth + 1)
            });
            if holds_both || (depth > 0 && !self.is_helper(place, HelperKind::Wrapping, false)) {
                break;
            }
        }
        chain
    }

    fn is_helper(&mut self, place: &Place, kind: HelperKind, presumed: bool) -> bool {
        if is_entry_point(&place.name) {
            return false;
        }
        if kind == HelperKind::Wrapping && names_an_allocator(&place.name) {
            return true;
        }
        let line = self
            .sources
            .as_mut()
            .and_then(|sources| sources.line(place));
        if let Some(helper_kinds) = line.as_ref().and_then(|line| line.helper_kinds.as_ref()) {
            let reports = match kind {
                HelperKind::Failure => !helper_kinds.is(kind),
                _ => kind == HelperKind::Reporting,
            } && helper_kinds.is(HelperKind::Reporting);
            self.has_gone_further |= reports;
            return reports || helper_kinds.is(kind);
        } else if kind == HelperKind::Reporting {
            return false;
        }
        // A stripped frame counts as a helper, since it may even be a sanitizer's. But no accessor is large.
        let is_large = place
            .frame
            .stripped
            .is_some_and(|function| function.size > ACCESSOR_BYTES && !function.may_be_sanitizers);
        let is_stripped = place.frame.function.is_none()
            && place.frame.file.is_none()
            && !(kind == HelperKind::Access && is_large);
        let is_near_start = place
            .lines_into_function()
            .is_some_and(|lines| lines <= ACCESSOR_LINES);
        let is_hinted = match kind {
            HelperKind::Access => is_near_start || names_an_accessor(&place.name),
            HelperKind::Failure => names_a_failure(&place.name),
            HelperKind::Reporting | HelperKind::Allocation | HelperKind::Wrapping => false,
        };
        presumed || is_stripped || is_hinted
    }
}
