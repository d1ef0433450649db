//! Decides whether a failure is the draft's fault or the library's, and how the draft might be mended.

use std::cmp::Reverse;
use std::sync::LazyLock;

use cgfuzz_triage::Class;
use cgfuzz_triage::report::Frame;
use regex::Regex;

use super::binding::Call;
use super::catalog::Catalog;
use super::outcomes::Mark;
use super::plan::{Argument, Form, FunctionId, Plan, Purpose, Step};
use super::read::Kind;
use super::render::{Line, Rendered};
use super::roles::Role;
use crate::draft::drafter::{Blame, DRAFT_PREFIX};
use crate::draft::trial::{Failed, Origin, Trial, is_draft_frame};

/// A failure on this share of the inputs that reach a call, and on a few at least, looks like misuse.
const ORDINARY_SHARE: f64 = 0.25;
const ORDINARY_COUNT: usize = 3;
/// An assertion that only shorter inputs fail is taken for a demand on their size.
const LEAST_SIZES: [usize; 4] = [1, 4, 16, 64];
/// These mean that the library has lost track, and are no way to reject an input.
const FAULTY_EXCEPTIONS: &str = "out_of_range length_error bad_ logic_error";

static THROWN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:instance of '|exception of type )([\w:]+)").expect("the pattern is valid")
});

/// A failure, with its place in the draft.
pub struct Case<'a> {
    catalog: &'a Catalog,
    plan: &'a Plan,
    rendered: Rendered,
    failed: &'a Failed,
}

impl<'a> Case<'a> {
    pub fn new(
        catalog: &'a Catalog,
        plan: &'a Plan,
        rendered: Rendered,
        failed: &'a Failed,
    ) -> Self {
        Self {
            catalog,
            plan,
            rendered,
            failed,
        }
    }

    fn line_in(&self, stack: &[Frame]) -> Option<Line> {
        let frame = stack.iter().rfind(|frame| is_draft_frame(frame))?;
        *self.rendered.lines.get(frame.line? as usize - 1)?
    }

    fn line(&self) -> Option<Line> {
        self.line_in(&self.failed.diagnosis.stack)
    }

    fn line_where(&self, event: &str) -> Option<Line> {
        let mut stacks = self.failed.diagnosis.other_stacks.iter();
        self.line_in(&stacks.find(|stack| stack.event == event)?.frames)
    }

    /// If the stack is too deep to show the draft, the step that takes the input is the likeliest.
    fn step(&self) -> &'a Step {
        let step = self.line().and_then(|line| self.plan.step(line.step));
        step.unwrap_or_else(|| self.plan.feed())
    }

    /// Whether a draft needs the step to take the input at all.
    fn is_essential(&self, step: FunctionId) -> bool {
        self.plan.is_within(self.plan.feed().function, step)
    }

    /// Whether the failure is in the very function that the draft has called.
    fn is_at_entry(&self) -> bool {
        let called = self.catalog.function(self.step().function).short_name();
        self.failed.diagnosis.function.as_deref() == Some(called)
    }

    fn is_refusal(&self) -> bool {
        matches!(
            self.failed.class(),
            Class::AssertionFailure | Class::Abort | Class::UnexpectedExit
        )
    }

    fn is_misplaced_free(&self) -> bool {
        let class = self.failed.class();
        matches!(
            class,
            Class::HeapUseAfterFree
                | Class::DoubleFree
                | Class::BadFree
                | Class::AllocDeallocMismatch
        )
    }

    /// How many inputs have reached the step and passed. An empty one gives it nothing to fail on.
    fn passing(&self, trial: &Trial) -> usize {
        let position = self.plan.position(self.step().function).unwrap_or_default();
        let passed = trial
            .runs
            .iter()
            .filter(|run| !run.has_failed && !run.input.bytes.is_empty());
        passed
            .filter(|run| Mark::Reached.is_in(run, position))
            .count()
    }

    /// Whether inputs fail that a caller would meet every day.
    fn is_ordinary(&self, trial: &Trial) -> bool {
        let step = self.step();
        let failing = self.failed.runs.len();
        if self.failed.is_on_seed {
            return true;
        } else if self.catalog.takes_no_length(self.plan) {
            return false;
        }
        let passing = self.passing(trial);
        let is_junk = |run: &&usize| trial.runs[**run].input.origin == Origin::Junk;
        let is_often = |failing: usize, all: usize| {
            failing >= ORDINARY_COUNT && failing as f64 >= all as f64 * ORDINARY_SHARE
        };
        if step.purpose == Purpose::Feed {
            let junk = trial
                .runs
                .iter()
                .filter(|run| run.input.origin == Origin::Junk)
                .count();
            return is_often(self.failed.runs.iter().filter(is_junk).count(), junk);
        }
        passing == 0 || is_often(failing, failing + passing)
    }

    pub fn blame(&self, trial: &Trial) -> Blame {
        let diagnosis = &self.failed.diagnosis;
        let step = self.step();
        let name = &self.catalog.function(step.function).name;
        let class = self.failed.class();
        if class == Class::MemoryLeak {
            return self.blame_for_leak(trial);
        }
        let is_in_draft = diagnosis.function.as_ref().is_some_and(|function| {
            function.contains(DRAFT_PREFIX) || function.starts_with("LLVMFuzzer")
        });
        // The filter of `confine.c` ends a process that has blocked the signal.
        let is_stopped =
            diagnosis.class == "sigsys" || diagnosis.text.contains("has_outside_effect");
        if is_in_draft || is_stopped || self.overruns_single_variable() {
            return Blame::Draft;
        }
        let has_null = step
            .arguments
            .iter()
            .zip(self.catalog.roles(step.function))
            .any(|(argument, role)| *argument == Argument::Null && *role != Role::Null);
        let is_null_access = matches!(class, Class::NullDereference | Class::InvalidNullArgument);
        if self.is_ordinary(trial) {
            let fails_always = diagnosis.fatal
                && self.passing(trial) == 0
                && self.failed.runs.len() >= ORDINARY_COUNT;
            let has_passed_seed = trial
                .runs
                .iter()
                .any(|run| run.input.origin == Origin::Seed && !run.has_failed);
            let is_harmless = !diagnosis.fatal && !is_null_access;
            return if fails_always
                || self.is_refusal() && self.is_at_entry()
                || is_null_access && (has_null || self.is_at_entry())
                || self.is_misplaced_free() && !has_passed_seed
            {
                Blame::Draft
            } else if is_harmless
                || has_passed_seed
                    && self.failed.is_on_seed
                    && self.is_essential(step.function)
                    && !self.is_refusal()
            {
                Blame::Library(format!(
                    "{name} fails deep inside on an input that is not special"
                ))
            } else if step.has_guess() {
                Blame::Draft
            } else {
                Blame::Unclear(format!(
                    "{name} fails on ordinary inputs, as it would if it were called wrongly"
                ))
            };
        }
        let freer = self.line_where("freed").filter(|line| {
            self.is_misplaced_free() && !self.is_essential(line.step) && line.step != step.function
        });
        if let Some(line) = freer {
            let freer = &self.catalog.function(line.step).name;
            return Blame::Unclear(format!(
                "the memory was freed by an earlier call, {freer}, which may be meant to"
            ));
        } else if is_null_access && has_null && self.is_at_entry() {
            return Blame::Draft;
        } else if !self.is_essential(step.function) {
            let is_documented = self.catalog.function(step.function).has_precondition();
            if self.is_refusal() && self.is_at_entry() || is_documented {
                return Blame::Unclear(format!(
                    "{name} has a precondition, which the draft may not meet"
                ));
            } else if step.has_guess()
                && (self.is_at_entry() || !self.catalog.takes_no_length(self.plan))
            {
                return Blame::Unclear(format!("the draft guesses a number for {name}"));
            }
        }
        Blame::Library(if self.catalog.takes_no_length(self.plan) {
            "the library takes no length, and so trusts what an input says of itself; the same calls pass on the seeds".to_owned()
        } else if self.catalog.function(step.function).has_precondition() {
            format!(
                "the same calls pass on other inputs; but check them against what the comment of {name} demands"
            )
        } else {
            format!("the same calls pass on other inputs, and the fault is inside {name}")
        })
    }

    fn blame_for_leak(&self, trial: &Trial) -> Blame {
        let step = self.step();
        let name = &self.catalog.function(step.function).name;
        let position = self.plan.position(step.function).unwrap_or_default();
        let run = &trial.runs[self.failed.runs[0]];
        let around = self.plan.values_at(step.parent);
        let has_given = Mark::Result.is_in(run, position) || Mark::Filled.is_in(run, position);
        let is_unfreed = step.values().any(|value| {
            let ty = self.catalog.type_of(value);
            let may_be_owned = if ty.is_nullable() {
                has_given && !ty.target().is_const
            } else {
                !self.catalog.releases(value, &around).is_empty()
            };
            may_be_owned && !step.releases.contains_key(&value.slot)
        });
        let has_passed_before = trial.runs[..self.failed.runs[0]]
            .iter()
            .any(|earlier| !earlier.has_failed && Mark::Reached.is_in(earlier, position));
        if is_unfreed || step.purpose == Purpose::Make && !has_passed_before {
            Blame::Draft
        } else if self.failed.is_on_seed || !has_passed_before {
            Blame::Unclear(format!(
                "{name} leaks on an ordinary input, and the draft may lack the call that frees this"
            ))
        } else {
            Blame::Library(format!(
                "the same calls leak nothing on other inputs, and {name} has allocated it"
            ))
        }
    }

    /// Whether the library has taken the address of one number or pointer for that of an array.
    fn overruns_single_variable(&self) -> bool {
        let mut lines = self
            .failed
            .diagnosis
            .text
            .lines()
            .filter(|line| line.contains("<== Memory access"));
        let is_in_draft = self.line_where("allocated").is_some()
            || self.failed.diagnosis.text.contains(DRAFT_PREFIX);
        is_in_draft
            && lines.any(|line| {
                self.rendered
                    .single_variables
                    .iter()
                    .any(|name| line.contains(&format!("'{name}'")))
            })
    }

    /// The draft without the step that is to blame, or else without the options that it has been given.
    pub fn without(&self) -> Option<Plan> {
        let freer = self.line_where("freed").map(|line| line.step);
        let mut suspects = freer.into_iter().chain([self.step().function]);
        let last_added = self.plan.steps.iter().rev().map(|step| step.function);
        let is_spare = |step: &FunctionId| !self.is_essential(*step);
        if let Some(step) = suspects.find(is_spare) {
            return Some(self.plan.without(step));
        }
        let mut plain = self.plan.clone();
        for argument in plain.steps.iter_mut().flat_map(|step| &mut step.arguments) {
            if let Argument::Choice(values) = argument {
                values.truncate(1);
            }
        }
        if plain != *self.plan {
            return Some(plain);
        }
        last_added
            .into_iter()
            .find(is_spare)
            .map(|step| self.plan.without(step))
    }

    /// Other drafts that may not fail so, the likeliest first.
    pub fn mends(&self, trial: &Trial) -> Vec<Plan> {
        let plan = &self.catalog.with_checks(self.plan, trial);
        match self.failed.class() {
            Class::MemoryLeak => {
                let mut mends = self.other_releases(plan);
                let place = mends.len().min(3);
                mends.splice(place..place, self.catalog.with_last_call(plan));
                return mends;
            }
            Class::UncaughtException => return self.with_catch(plan).into_iter().collect(),
            _ => {}
        }
        let longest = self
            .failed
            .runs
            .iter()
            .map(|&run| trial.runs[run].input.bytes.len())
            .max()
            .unwrap_or(0);
        let demands_size =
            longest == 0 || self.is_refusal() && self.is_at_entry() && !self.failed.is_on_seed;
        let least_size = LEAST_SIZES.into_iter().find(|&size| size > longest);
        if let Some(least_size) =
            least_size.filter(|_| demands_size && self.step().purpose == Purpose::Feed)
        {
            return vec![Plan {
                least_size,
                ..plan.clone()
            }];
        } else if !self.is_ordinary(trial) {
            return Vec::new();
        }
        let mut mends = Vec::new();
        // The draft has freed what it does not own, or in the wrong way, or after the call had failed.
        for line in [self.line_where("freed"), self.line()]
            .into_iter()
            .flatten()
        {
            if let (Some(slot), Some(position)) = (line.release, plan.position(line.step)) {
                mends.push(plan.with(position, |step| drop(step.releases.remove(&slot))));
            }
        }
        mends.extend((plan != self.plan).then(|| plan.clone()));
        mends.extend(self.with_terminator(plan));
        if !self.is_misplaced_free() {
            mends.extend(self.with_guard(plan));
            mends.extend(self.with_setup(plan));
        }
        mends
    }

    fn other_releases(&self, plan: &Plan) -> Vec<Plan> {
        // What one call has allocated, a later one may have handed over.
        let mut positions: Vec<_> = (0..plan.steps.len()).rev().collect();
        positions.sort_by_key(|&position| plan.steps[position].function != self.step().function);
        let (mut missing, mut different) = (Vec::new(), Vec::new());
        for position in positions {
            let step = &plan.steps[position];
            let around = plan.values_at(step.parent);
            for value in step.values() {
                let mut ways = self.catalog.releases(value, &around);
                let present = step.releases.get(&value.slot);
                if let Some(present) = present {
                    ways.retain(|way| {
                        way.function != present.function && step.function == self.step().function
                    });
                    let mut always = present.clone();
                    always.is_unconditional = true;
                    let is_checked = self.catalog.function(step.function).result.is_status();
                    ways.splice(0..0, (is_checked && always != *present).then_some(always));
                }
                let plans = ways.into_iter().map(|way| {
                    plan.with(position, |step| drop(step.releases.insert(value.slot, way)))
                });
                if present.is_some() {
                    &mut different
                } else {
                    &mut missing
                }
                .extend(plans);
            }
        }
        let own = missing.len().min(4);
        missing.splice(own..own, different);
        missing
    }

    fn with_catch(&self, plan: &Plan) -> Option<Plan> {
        let diagnosis = &self.failed.diagnosis;
        let found = THROWN.captures(&diagnosis.text)?;
        let is_faulty = FAULTY_EXCEPTIONS
            .split(' ')
            .any(|name| found[1].starts_with(&format!("std::{name}")));
        let mut plan = plan.clone();
        (!is_faulty && plan.catches.insert(found[1].to_owned())).then_some(plan)
    }

    fn with_terminator(&self, plan: &Plan) -> Option<Plan> {
        let step = self.step();
        let is_bare =
            |argument: &Argument| matches!(argument, Argument::Input(Form::Data | Form::Copy));
        let at = step.arguments.iter().position(is_bare)?;
        let position = plan.position(step.function)?;
        (self.failed.class() == Class::HeapBufferOverflow && !self.catalog.takes_no_length(plan))
            .then(|| {
                plan.with(position, |step| {
                    step.arguments[at] = Argument::Input(Form::Text);
                })
            })
    }

    /// The drafts that first ask whether the value is of the kind that the call is for, as `is_array` does.
    fn with_guard(&self, plan: &Plan) -> Vec<Plan> {
        let (catalog, step) = (self.catalog, self.step());
        let Some(position) = plan
            .position(step.function)
            .filter(|_| step.purpose == Purpose::Use)
        else {
            return Vec::new();
        };
        let words = &catalog.function(step.function).words;
        let is_guard = |&&id: &&FunctionId| {
            let function = catalog.function(id);
            function.words.has("is isa has")
                && function.words.shared_with(words) > 0
                && matches!(
                    function.result.kind,
                    Kind::Bool | Kind::Integer { .. } | Kind::Byte
                )
                && catalog.roles(id) == [Role::Handle]
        };
        let mut guards: Vec<_> = catalog.usable.iter().filter(is_guard).copied().collect();
        guards.sort_by_key(|&id| Reverse(catalog.function(id).words.shared_with(words)));
        let guarded = |id| {
            let mut longer = catalog
                .bind(plan, step.parent, Call::new(id, Purpose::Guard))
                .into_iter()
                .next()?;
            let guard = longer
                .steps
                .pop()
                .filter(|_| longer.steps.len() == plan.steps.len())?;
            longer.steps[position].parent = Some(id);
            longer.steps.insert(position, guard);
            Some(longer)
        };
        guards.into_iter().filter_map(guarded).take(2).collect()
    }

    /// The drafts that make a call first which the library may need, such as one that the examples make.
    fn with_setup(&self, plan: &Plan) -> Vec<Plan> {
        let (catalog, step) = (self.catalog, self.step());
        let user = catalog.function(step.function);
        let shown = |id: FunctionId| {
            catalog
                .examples
                .calls_before(catalog.function(id).short_name(), user.short_name())
        };
        let is_start = |id: FunctionId| {
            catalog.makes(id) || catalog.function(id).words.has("prepare setup reset ready")
        };
        let is_wanted =
            |id| !catalog.frees(id) && (is_start(id) || catalog.prepares(id) || shown(id) > 0);
        let mut setups = catalog.setups(plan, step, is_wanted);
        setups.dedup_by_key(|(id, _)| *id);
        setups.sort_by_key(|&(id, _)| {
            let function = catalog.function(id);
            Reverse((
                user.comment.contains(function.short_name()),
                shown(id),
                is_start(id),
                function.words.has("output input"),
            ))
        });
        setups.into_iter().map(|(_, plan)| plan).collect()
    }
}

impl Catalog {
    /// Whether the function that takes the input is not told how long it is.
    pub fn takes_no_length(&self, plan: &Plan) -> bool {
        self.roles(plan.feed().function).contains(&Role::Unsized)
    }

    /// Why a mend may have hidden a bug of the library's.
    pub fn doubt_despite(&self, original: &Plan, mended: &Plan) -> Option<String> {
        let name = &self.function(mended.feed().function).name;
        let form = |plan: &Plan| plan.feed().arguments.iter().find_map(Argument::form);
        let reason = if form(original) == form(mended) {
            let skips_more = original.least_size != mended.least_size;
            skips_more.then_some(
                "fails on very short inputs, which it may not allow; the harness passes over those",
            )?
        } else {
            "reads past the length that it is given; the harness adds a terminator, which it may demand"
        };
        Some(format!("{name} {reason}"))
    }
}
