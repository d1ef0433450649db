//! Lists the first drafts of a library, and the variants of a draft.

use std::collections::HashSet;

use cgfuzz_base::hashing::hash;

use super::binding::Call;
use super::catalog::Catalog;
use super::plan::{Argument, Form, FunctionId, Plan, Purpose, Slot, Step};
use super::read::Kind;
use super::roles::{Role, is_named_size};
use crate::draft::drafter::Variant;
use crate::draft::words::Words;

/// A longer harness is no longer short enough to read.
pub const MAX_STEPS: usize = 16;
const MAX_OPENINGS: usize = 600;
const MAX_VARIANTS: usize = 600;
const OPENINGS_PER_CALL: usize = 10;
const VARIANTS_PER_CALL: usize = 3;
const SETUPS_PER_CALL: usize = 8;
/// A function with one of these words may give a further piece of the input with each call.
pub const ADVANCES: &str = "next scan read step pull poll token event frame";
pub const MAX_CHOICES: usize = 8;
/// A function that takes no length gets inputs of at least this size, or of the smallest seed's. Its first reads
/// then stay inside them.
const LEAST_UNSIZED: usize = 256;

impl Catalog {
    /// `smallest_seed` is its size, if there are seeds.
    pub fn openings(&self, smallest_seed: Option<usize>) -> Vec<Plan> {
        let start = Plan {
            catches: self
                .interface
                .exceptions()
                .into_iter()
                .map(str::to_owned)
                .collect(),
            ..Plan::default()
        };
        let mut ranked = Vec::new();
        for (rank, &id) in self.usable.iter().enumerate() {
            for (at, role) in self.roles(id).iter().enumerate() {
                let mut start = start.clone();
                match (role, smallest_seed) {
                    _ if self.frees(id) || self.changes(id) && !self.stores_input(id, *role) => {
                        continue;
                    }
                    (Role::Input(_), _) if self.is_label(id, at) => continue,
                    // A handle may take the descriptor over, and nothing would show that it is closed twice.
                    (Role::Input(Form::Descriptor), _) if self.makes(id) => continue,
                    (Role::Input(_), _) => {}
                    (Role::Unsized, Some(size)) => start.least_size = size.min(LEAST_UNSIZED),
                    (Role::Handle, _) if self.drives_stream(id, at) => {}
                    _ => continue,
                }
                let plans = self.bind(&start, None, Call::feed(id, at));
                // Each function's likeliest draft comes before the less likely ones of functions that promise as much.
                let promise = std::cmp::Reverse(self.function(id).words.promise());
                let plans = plans.into_iter().take(OPENINGS_PER_CALL).enumerate();
                ranked.extend(plans.map(|(way, plan)| ((promise, way, rank), plan)));
            }
        }
        ranked.sort_by_key(|(order, _)| *order);
        let mut seen = HashSet::new();
        let plans = ranked.into_iter().map(|(_, plan)| plan);
        plans
            .filter(|plan| seen.insert(plan.clone()))
            .take(MAX_OPENINGS)
            .collect()
    }

    /// Whether the string only names or chooses something, and is not what the library is there to read.
    fn is_label(&self, id: FunctionId, at: usize) -> bool {
        const LABELS: &str =
            "encoding name key mode sep separator prefix suffix version context label dictionary";
        let function = self.function(id);
        let has_other = self
            .roles(id)
            .iter()
            .filter(|role| matches!(role, Role::Input(_)))
            .count()
            > 1;
        let has_handle =
            self.roles(id).contains(&Role::Handle) || function.result.record().is_some();
        function.parameters[at].words.has(LABELS)
            && (has_other || has_handle && function.words.promise() < 2)
    }

    /// Whether a function that changes its handle gives it something to read, and not a name or a value to hold.
    fn stores_input(&self, id: FunctionId, role: Role) -> bool {
        let handles = self.roles(id).iter().filter(|role| **role == Role::Handle);
        let is_string = matches!(role, Role::Input(Form::Text | Form::Standard(_)));
        let words = &self.function(id).words;
        handles.count() <= 1
            && (!is_string || words.has("input source src") || words.promise() == 2)
    }

    /// Whether the function works through the input that its stream points at.
    fn drives_stream(&self, id: FunctionId, at: usize) -> bool {
        let function = self.function(id);
        at == 0
            && self.is_stream(&function.parameters[0].ty)
            && function.parameters.len() <= 2
            && !self.roles(id)[1..].iter().any(|role| *role != Role::Number)
            && !self.makes(id)
            && !self.changes(id)
            && function
                .words
                .iter()
                .next_back()
                .is_some_and(|last| Words::of(last).has_part("flate compress code process run"))
    }

    pub fn variants(&self, plan: &Plan) -> Vec<Variant<Plan>> {
        let mut variants = self.other_options(plan);
        let mut longer = self.repetitions(plan);
        if plan.steps.len() < MAX_STEPS {
            let mut uses = self.uses(plan, |_| true);
            uses.extend(self.setups(plan, plan.feed(), |id| self.prepares(id)));
            // Those that add one call come before those that add two, but each function's first comes before all.
            let mut seen = HashSet::new();
            let (first, others): (Vec<_>, Vec<_>) =
                uses.into_iter().partition(|(id, _)| seen.insert(*id));
            longer.extend(first.into_iter().chain(others).map(|(_, plan)| plan));
        }
        let longer = longer.into_iter().map(|draft| {
            let changed = draft.steps.iter().filter(|step| !plan.steps.contains(step));
            let key = hash(
                changed
                    .map(|step| (step.function, &step.arguments, step.repeats))
                    .collect::<Vec<_>>(),
            );
            Variant {
                draft,
                key,
                is_alternative: false,
            }
        });
        variants.splice(0..0, longer.take(MAX_VARIANTS));
        let mut seen = HashSet::new();
        variants.retain(|variant| seen.insert(variant.key));
        variants
    }

    /// The plans with one more call that uses what the input has led to, each with that function.
    fn uses(&self, plan: &Plan, is_wanted: impl Fn(FunctionId) -> bool) -> Vec<(FunctionId, Plan)> {
        let feed = plan.feed();
        let is_anchor = |step: &&Step| {
            // What a call leaves may be used only if it is known how that call shows success.
            let result = &self.function(step.function).result;
            let gives_number = step.purpose == Purpose::Use && result.is_integer();
            let is_checked = !result.is_status() || step.check.is_some() || gives_number;
            plan.is_within(step.function, feed.function)
                && !matches!(step.purpose, Purpose::Setup | Purpose::Make)
                && is_checked
        };
        let anchors: Vec<_> = plan.steps.iter().filter(is_anchor).collect();
        let mut plans = Vec::new();
        for &id in &self.usable {
            // What describes an error is for after a failure, and later calls only follow a success.
            if self.function(id).words.has("error strerror errmsg") {
                continue;
            }
            let words = &self.function(id).words;
            let makes_anew = self.makes(id)
                && (words.has("init initialize") || words.ends_with("decoder encoder"));
            if !is_wanted(id)
                || !self.roles(id).contains(&Role::Handle)
                || !plan.may_call(id)
                || self.frees(id)
                || self.changes(id)
                || makes_anew
                || self.is_other_way_in(id, feed)
            {
                continue;
            }
            if plans.len() >= MAX_VARIANTS {
                break;
            }
            for anchor in &anchors {
                let bound = self.bind(plan, Some(anchor.function), Call::new(id, Purpose::Use));
                let fitting = bound
                    .into_iter()
                    .filter(|longer| self.builds_on(longer, plan, anchor));
                plans.extend(fitting.take(VARIANTS_PER_CALL).map(|longer| (id, longer)));
            }
        }
        plans
    }

    /// As a later call, such a function would only get the inputs that the first way in has accepted.
    fn is_other_way_in(&self, id: FunctionId, feed: &Step) -> bool {
        let words = &self.function(id).words;
        let verb = self.function(feed.function).words.iter().next_back();
        let mut roles = self.roles(id).iter();
        let is_same_work = words.promise() == 2
            || words.iter().next_back() == verb && self.roles(id) == self.roles(feed.function);
        is_same_work && roles.any(|role| matches!(role, Role::Input(form) if *form != Form::Copy))
    }

    /// The plan with a call such as `finish`, without which a handle may keep memory.
    pub fn with_last_call(&self, plan: &Plan) -> Option<Plan> {
        let mut plans = self.uses(plan, |id| self.is_final(id)).into_iter();
        plans.next().map(|(_, plan)| plan)
    }

    /// Whether the last of the new steps depends on what the anchor has made or been fed. If not, it belongs
    /// further out, or has nothing to do with the input.
    fn builds_on(&self, longer: &Plan, plan: &Plan, anchor: &Step) -> bool {
        let mut sources: Vec<_> = anchor.values().collect();
        if anchor.purpose == Purpose::Feed {
            sources.extend(anchor.arguments.iter().filter_map(Argument::value));
        }
        if anchor.check.is_none() && self.function(anchor.function).result.is_status() {
            sources.retain(|value| value.slot == Slot::Result);
        }
        // A struct for error messages is no reason to call a function that takes one too.
        sources.retain(|value| !Words::of(&self.type_of(*value).spelling).has("error err"));
        let mut depends = false;
        for step in &longer.steps[plan.steps.len()..] {
            depends = sources.iter().any(|value| step.uses(*value));
            sources.extend(step.values().filter(|_| depends));
        }
        depends
    }

    /// The plans with one more call before `user`, on a value that was made for it.
    pub fn setups(
        &self,
        plan: &Plan,
        user: &Step,
        is_wanted: impl Fn(FunctionId) -> bool,
    ) -> Vec<(FunctionId, Plan)> {
        let is_fresh = |value: &super::plan::Value| {
            plan.step(value.step)
                .is_some_and(|step| step.purpose == Purpose::Make)
        };
        let handles: Vec<_> = user
            .arguments
            .iter()
            .filter_map(Argument::value)
            .filter(is_fresh)
            .collect();
        let position = plan.position(user.function).unwrap_or_default();
        let mut plans = Vec::new();
        for &id in self
            .usable
            .iter()
            .filter(|&&id| plan.may_call(id) && is_wanted(id))
        {
            let bound = self
                .bind(plan, user.parent, Call::new(id, Purpose::Setup))
                .into_iter();
            let fitting = bound.filter_map(|mut longer| {
                let step = longer.steps.pop()?;
                let first = step.arguments.first()?.value()?;
                // A second handle might be taken over, and a second input would take the first one's place.
                let is_plain = |argument: &Argument| {
                    argument.value().is_none()
                        && argument.form().is_none()
                        && *argument != Argument::Null
                };
                let is_setup = longer.steps.len() == plan.steps.len()
                    && handles.contains(&first)
                    && step.arguments[1..]
                        .iter()
                        .all(|argument| is_plain(argument) || self.is_user_data(&step, argument));
                longer.steps.insert(position, step);
                is_setup.then_some((id, longer))
            });
            plans.extend(fitting.take(SETUPS_PER_CALL));
        }
        plans
    }

    /// Whether the argument is the null pointer that a call hands on to its callback.
    fn is_user_data(&self, step: &Step, argument: &Argument) -> bool {
        *argument == Argument::Null && self.roles(step.function).contains(&Role::Callback)
    }

    /// The plans in which one call is made again and again, as for the next token.
    fn repetitions(&self, plan: &Plan) -> Vec<Plan> {
        let may_repeat = |step: &Step| {
            let function = self.function(step.function);
            let first = function.parameters.first().map(|first| &first.ty);
            let is_stream = matches!(step.arguments.first(), Some(Argument::Stream(_)));
            let advances = function.words.has(ADVANCES) || function.words.has("parse decode");
            !step.repeats
                && (is_stream || step.purpose == Purpose::Use && advances && !step.has_guess())
                && first.is_some_and(|ty| ty.record().is_some() && !ty.target().is_const)
                && (step.check.is_some() || function.result.is_nullable())
        };
        let positions = (0..plan.steps.len()).filter(|&at| may_repeat(&plan.steps[at]));
        positions
            .map(|at| plan.with(at, |step| step.repeats = true))
            .collect()
    }

    /// The plans in which one flag or mode has another value.
    fn other_options(&self, plan: &Plan) -> Vec<Variant<Plan>> {
        let mut variants = Vec::new();
        for (position, step) in plan.steps.iter().enumerate() {
            for (at, argument) in step.arguments.iter().enumerate() {
                let present = match argument {
                    _ if self.roles(step.function)[at] != Role::Number => continue,
                    Argument::Choice(values) if values.len() < MAX_CHOICES => &values[..],
                    Argument::Guess(value) => std::slice::from_ref(value),
                    _ => continue,
                };
                let mut values = self.values(step.function, at);
                // A guess that the library has taken may be a switch.
                if values.is_empty()
                    && step.purpose != Purpose::Use
                    && !is_named_size(&self.function(step.function).words)
                    && !is_named_size(&self.function(step.function).parameters[at].words)
                    && [["0"], ["1"]].iter().any(|switch| present == switch)
                    && matches!(argument, Argument::Guess(_))
                {
                    values = vec!["0".to_owned(), "1".to_owned()];
                }
                for value in values.iter().filter(|value| !present.contains(value)) {
                    variants.push(Variant {
                        draft: plan.with(position, |step| {
                            step.arguments[at] = Argument::literal(value);
                        }),
                        key: hash((step.function, at, value)),
                        is_alternative: true,
                    });
                }
            }
        }
        variants
    }

    /// The variant with each number that it guesses made far too large. A function that bears this checks its
    /// arguments, so the guess breaks no contract.
    pub fn proof(&self, base: &Plan, variant: &Plan) -> Option<Plan> {
        let mut proof = variant.clone();
        let is_new =
            |step: &&mut Step| base.step(step.function).is_none() && step.purpose == Purpose::Use;
        for step in proof.steps.iter_mut().filter(is_new) {
            for (argument, parameter) in step
                .arguments
                .iter_mut()
                .zip(&self.function(step.function).parameters)
            {
                if let Argument::Guess(text) = argument {
                    let is_wide = matches!(parameter.ty.kind, Kind::Integer { .. });
                    *text = String::from(if is_wide { "30000" } else { "127" });
                }
            }
        }
        (proof != *variant).then_some(proof)
    }

    /// Files are slower than memory, a string ends at its first zero, and each further argument is more to read. A
    /// function that writes a format meets fewer hostile inputs than one that reads it.
    pub fn merit(&self, plan: &Plan) -> f64 {
        let of_form = match plan.feed().arguments.iter().find_map(Argument::form) {
            Some(Form::Path | Form::Descriptor) => 0.7,
            Some(Form::File | Form::Reader) => 0.85,
            Some(Form::Text) => 0.93,
            _ => 1.0,
        };
        let guesses = plan.steps.iter().filter(|step| step.has_guess()).count();
        let arguments: usize = plan.steps.iter().map(|step| step.arguments.len()).sum();
        let writes = self
            .function(plan.feed().function)
            .words
            .has("compress deflate encode write pack");
        let of_purpose = if writes { 0.5 } else { 1.0 };
        of_form * of_purpose * (1.0 - 0.002 * arguments as f64 - 0.01 * guesses as f64)
    }
}
