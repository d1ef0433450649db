//! Decides whether a failure is the draft's fault or the library's.

mod mends;

use cgfuzz_triage::Class;
use cgfuzz_triage::report::Frame;

use super::catalog::Catalog;
use super::outcomes::Mark;
use super::plan::{Argument, FunctionId, Plan, Purpose, Step};
use super::render::{Line, Rendered};
use super::roles::Role;
use crate::draft::confine;
use crate::draft::drafter::{Blame, DRAFT_PREFIX};
use crate::draft::trial::{Failed, Origin, Trial, is_draft_frame};

/// A failure on this share of the inputs that reach a call, and on a few at least, looks like misuse.
const ORDINARY_SHARE: f64 = 0.25;
const ORDINARY_COUNT: usize = 3;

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
        let has_null = step
            .arguments
            .iter()
            .zip(self.catalog.roles(step.function))
            .any(|(argument, role)| *argument == Argument::Null && *role != Role::Null);
        let is_null_access = matches!(class, Class::NullDereference | Class::InvalidNullArgument);
        if is_in_draft || confine::has_stopped(self.failed) || self.misuses_variable() {
            return Blame::Draft;
        } else if self.demanded_size(trial) == Some(1) {
            // A null of the draft's may fail in another way on longer inputs. If those pass, the mend shows the doubt.
            return if is_null_access && has_null {
                Blame::Draft
            } else {
                Blame::Unclear(format!(
                    "{name} fails on an empty input, which it may not allow"
                ))
            };
        }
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
            } else if self.may_be_of_guess(step)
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

    /// An index is below the library's own count. If that were the wrong count, the call would crash.
    fn may_be_of_guess(&self, step: &Step) -> bool {
        let mut arguments = step.arguments.iter();
        arguments.any(|argument| matches!(argument, Argument::Guess(_)))
            || step.index().is_some() && self.failed.diagnosis.fatal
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

    /// Why this failure may be the library's, although the `mended` draft passes.
    pub fn doubt_despite(&self, mended: &Plan) -> Option<String> {
        let (before, after) = (self.plan.feed(), mended.feed());
        let form = |step: &Step| step.arguments.iter().find_map(Argument::form);
        let reason = if self.is_misplaced_free() || self.failed.class() == Class::MemoryLeak {
            return None;
        } else if form(before) != form(after) && after.arguments.contains(&Argument::Size) {
            "reads past the length that it is given; the harness adds a terminator, which it may demand"
        } else if self.plan.least_size != mended.least_size {
            "fails on very short inputs, which it may not allow; the harness passes over those"
        } else {
            return None;
        };
        Some(format!(
            "{} {reason}",
            self.catalog.function(after.function).name
        ))
    }

    /// Whether the library has kept the address of a draft's variable beyond its end, or has taken that of one number
    /// or pointer for that of an array.
    fn misuses_variable(&self) -> bool {
        let text = &self.failed.diagnosis.text;
        let Some((_, frame)) = text.split_once("is located in stack of thread") else {
            return false;
        };
        let is_gone = matches!(
            self.failed.class(),
            Class::StackUseAfterScope | Class::StackUseAfterReturn
        );
        let is_single = |line: &str| {
            let mut names = self.rendered.single_variables.iter();
            line.contains("<== Memory access")
                && names.any(|name| line.contains(&format!("'{name}'")))
        };
        frame
            .lines()
            .take(2)
            .any(|line| line.contains(DRAFT_PREFIX))
            && (is_gone || frame.lines().any(is_single))
    }
}

impl Catalog {
    /// Whether the function that takes the input is not told how long it is.
    pub fn takes_no_length(&self, plan: &Plan) -> bool {
        self.roles(plan.feed().function).contains(&Role::Unsized)
    }
}
