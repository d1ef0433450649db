//! Changes a draft so that it may no longer fail.

use std::cmp::Reverse;
use std::sync::LazyLock;

use cgfuzz_base::text::pattern;
use cgfuzz_triage::Class;
use regex::Regex;

use super::Case;
use crate::draft::native::binding::Call;
use crate::draft::native::plan::{Argument, Form, FunctionId, Plan, Purpose};
use crate::draft::native::read::Kind;
use crate::draft::native::roles::Role;
use crate::draft::trial::Trial;

/// An assertion that only shorter inputs fail is taken for a demand on their size.
const LEAST_SIZES: [usize; 4] = [1, 4, 16, 64];
/// These mean that the library has lost track, and are no way to reject an input.
const FAULTY_EXCEPTIONS: &str = "out_of_range length_error bad_ logic_error";

static THROWN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:instance of '|exception of type )([\w:]+)"));

impl Case<'_> {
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
        if let Some(least_size) = self.demanded_size(trial) {
            return vec![Plan {
                least_size,
                ..plan.clone()
            }];
        } else if !self.is_ordinary(trial) {
            return self.without_release_of_taken(plan).into_iter().collect();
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

    /// The least size of an input, if the failure looks like a demand for one.
    pub(super) fn demanded_size(&self, trial: &Trial) -> Option<usize> {
        let sizes = self
            .failed
            .runs
            .iter()
            .map(|&run| trial.runs[run].input.bytes.len());
        let longest = sizes.max().unwrap_or(0);
        let is_demand =
            longest == 0 || self.is_refusal() && self.is_at_entry() && !self.failed.is_on_seed;
        let least_size = LEAST_SIZES.into_iter().find(|&size| size > longest);
        least_size.filter(|_| is_demand && self.step().purpose == Purpose::Feed)
    }

    /// The draft that does not free a value which a later call has freed. That call takes the value over, or else
    /// the mended draft leaks.
    fn without_release_of_taken(&self, plan: &Plan) -> Option<Plan> {
        let line = self.line().filter(|_| self.is_misplaced_free())?;
        let (slot, position) = (line.release?, plan.position(line.step)?);
        let taker = plan.step(self.line_where("freed")?.step)?;
        let is_taken =
            !self.is_essential(taker.function) && taker.uses(plan.steps[position].value(slot));
        is_taken.then(|| plan.with(position, |step| drop(step.releases.remove(&slot))))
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
                    // After a string, a number without a name is no length.
                    let parameters = &self.catalog.function(step.function).parameters;
                    for (argument, parameter) in step.arguments.iter_mut().zip(parameters) {
                        if *argument == Argument::Size && parameter.name.is_empty() {
                            *argument = Argument::literal("0");
                        }
                    }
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
            // A buffer may fill up, and what is left after that error is seldom documented.
            let has_sink = catalog.roles(id).contains(&Role::Sink);
            let function = catalog.function(id);
            Reverse((
                user.comment.contains(function.short_name()),
                has_sink,
                shown(id),
                is_start(id),
                function.words.has("output input"),
            ))
        });
        setups.into_iter().map(|(_, plan)| plan).collect()
    }
}
