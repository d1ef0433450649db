//! A draft of a C or C++ harness as data: a tree of calls, in which a call's children run if it has succeeded.

use std::collections::{BTreeMap, BTreeSet};

use super::read::Standard;

/// An index into `Interface::functions`. A plan calls each function once, so it names a step too.
pub type FunctionId = usize;

/// Where a call leaves something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Slot {
    Result,
    /// In the variable whose address is this argument.
    Argument(usize),
}

/// Something that a step has made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value {
    pub step: FunctionId,
    pub slot: Slot,
}

/// The shape in which a call gets the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Form {
    /// The fuzzer's own bytes.
    Data,
    /// A copy that may be written to.
    Copy,
    /// A copy with a terminator.
    Text,
    File,
    Path,
    Descriptor,
    /// A callback that reads it.
    Reader,
    Standard(Standard),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Argument {
    Input(Form),
    /// The input's length.
    Size,
    /// The end of the input that this other argument is.
    End(usize),
    /// An array for the function to fill.
    Buffer,
    /// Bytes for the function to fill, as many as an earlier call has said.
    Allocation(Value),
    /// The number of elements in the buffer that this other argument is.
    Capacity(usize),
    /// The address of a variable that starts with this value.
    Address(Box<Argument>),
    /// The address of a variable that is all zeros, for the function to fill or to take its defaults from.
    Zeroed,
    /// The address of a struct whose callbacks do nothing, and return this.
    Callbacks(u8),
    /// A function that does nothing, and returns this.
    Callback(u8),
    /// A stream that discards what it gets.
    Sink,
    Value(Value),
    /// A struct with `next_in` and `avail_in`, which are pointed at the input first.
    Stream(Value),
    Null,
    /// Constants that are known to be allowed. The input's length chooses among them.
    Choice(Vec<String>),
    /// A number of which the interface does not say what it may be.
    Guess(String),
    /// Each index below what this function returns for this value.
    Index(FunctionId, Value),
}

impl Argument {
    pub fn literal(text: &str) -> Self {
        Self::Choice(vec![text.to_owned()])
    }

    pub fn form(&self) -> Option<Form> {
        match self {
            Self::Input(form) => Some(*form),
            Self::Address(inner) => inner.form(),
            Self::Stream(_) => Some(Form::Data),
            _ => None,
        }
    }

    pub fn value(&self) -> Option<Value> {
        match self {
            Self::Value(value) | Self::Stream(value) | Self::Allocation(value) => Some(*value),
            _ => None,
        }
    }
}

/// How a value is freed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Release {
    /// `None` stands for `free`.
    pub function: Option<FunctionId>,
    pub arguments: Vec<Argument>,
    /// It is freed even if the call that made it has failed.
    pub is_unconditional: bool,
}

/// Why a step is in its plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// It makes a value for its children.
    Make,
    /// It prepares a value for the steps after it.
    Setup,
    /// Its children run only if it returns true.
    Guard,
    /// It hands the input to the library. A plan has one such step.
    Feed,
    /// It uses what the input has led to.
    Use,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Step {
    pub function: FunctionId,
    pub parent: Option<FunctionId>,
    pub purpose: Purpose,
    /// In C++, those at the end that have a default may be missing.
    pub arguments: Vec<Argument>,
    /// How its result shows success, such as `== 0`. `None` until that is known.
    pub check: Option<String>,
    pub releases: BTreeMap<Slot, Release>,
    /// It is called again and again while it succeeds.
    pub repeats: bool,
}

impl Step {
    pub fn value(&self, slot: Slot) -> Value {
        Value {
            step: self.function,
            slot,
        }
    }

    /// Its result, and the variables that it fills.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        let is_filled = |(_, argument): &(_, &Argument)| **argument == Argument::Zeroed;
        let filled = self.arguments.iter().enumerate().filter(is_filled);
        let slots = [Slot::Result]
            .into_iter()
            .chain(filled.map(|(at, _)| Slot::Argument(at)));
        slots.map(|slot| self.value(slot))
    }

    pub fn uses(&self, value: Value) -> bool {
        let mut arguments = self.arguments.iter();
        arguments.any(|argument| argument.value() == Some(value))
    }

    /// The function that counts its indexes, and the value that it counts them of.
    pub fn index(&self) -> Option<(FunctionId, Value)> {
        self.arguments.iter().find_map(|argument| match argument {
            Argument::Index(count, value) => Some((*count, *value)),
            _ => None,
        })
    }

    pub fn has_guess(&self) -> bool {
        let is_guess =
            |argument: &Argument| matches!(argument, Argument::Guess(_) | Argument::Index(..));
        self.arguments.iter().any(is_guess)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Plan {
    /// A parent comes before its children.
    pub steps: Vec<Step>,
    /// Shorter inputs are passed over.
    pub least_size: usize,
    /// The C++ exceptions by which the library rejects an input.
    pub catches: BTreeSet<String>,
    /// The functions that it has lost for a failure, and that are not tried again.
    pub excluded: BTreeSet<FunctionId>,
}

impl Plan {
    pub fn position(&self, function: FunctionId) -> Option<usize> {
        self.steps.iter().position(|step| step.function == function)
    }

    pub fn step(&self, function: FunctionId) -> Option<&Step> {
        self.steps.iter().find(|step| step.function == function)
    }

    pub fn may_call(&self, function: FunctionId) -> bool {
        self.step(function).is_none() && !self.excluded.contains(&function)
    }

    pub fn feed(&self) -> &Step {
        let mut steps = self.steps.iter();
        let feed = steps.find(|step| step.purpose == Purpose::Feed);
        feed.expect("every plan has a step that takes the input")
    }

    pub fn children(&self, parent: Option<FunctionId>) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |step| step.parent == parent)
    }

    /// The step and those around it, innermost first.
    pub fn lineage(&self, step: Option<FunctionId>) -> impl Iterator<Item = &Step> {
        let first = step.and_then(|step| self.step(step));
        std::iter::successors(first, |step| self.step(step.parent?))
    }

    /// The values that a step inside `parent` can use, innermost first.
    pub fn values_at(&self, parent: Option<FunctionId>) -> Vec<Value> {
        self.lineage(parent).flat_map(Step::values).collect()
    }

    pub fn is_within(&self, step: FunctionId, ancestor: FunctionId) -> bool {
        self.lineage(Some(step))
            .any(|step| step.function == ancestor)
    }

    /// Whether this value is the size of a buffer.
    pub fn allocates(&self, value: Value) -> bool {
        let mut arguments = self.steps.iter().flat_map(|step| &step.arguments);
        arguments.any(|argument| *argument == Argument::Allocation(value))
    }

    /// Whether any step has this value as an argument.
    pub fn uses(&self, value: Value) -> bool {
        self.steps.iter().any(|step| step.uses(value))
    }

    /// A copy in which the step at this position is changed.
    pub fn with(&self, position: usize, change: impl FnOnce(&mut Step)) -> Self {
        let mut plan = self.clone();
        change(&mut plan.steps[position]);
        plan
    }

    /// Makes the change that leads from `base` to `variant`. `None` if that changes nothing, or its place is gone.
    pub fn combine(&self, base: &Self, variant: &Self) -> Option<Self> {
        let mut merged = self.clone();
        for (position, step) in variant.steps.iter().enumerate() {
            match (base.step(step.function), merged.position(step.function)) {
                (None, None) => {
                    let later = variant.steps[position..].iter();
                    let before = later
                        .filter_map(|later| merged.position(later.function))
                        .min();
                    let before = before.unwrap_or(merged.steps.len());
                    merged.steps.insert(before, step.clone());
                }
                // An earlier change has made the same value.
                (None, Some(at)) if merged.steps[at].parent == step.parent => {}
                (Some(before), Some(at)) => merged.steps[at].take_change(before, step),
                _ => return None,
            }
        }
        merged.catches.extend(variant.catches.iter().cloned());
        merged.least_size = merged.least_size.max(variant.least_size);
        (merged != *self).then_some(merged)
    }

    /// A copy without the step and its children.
    pub fn without(&self, function: FunctionId) -> Self {
        let mut plan = self.clone();
        plan.steps
            .retain(|step| !self.is_within(step.function, function));
        plan.excluded.insert(function);
        // A standard exception may have been caught only for this call. If not, a mend catches it again.
        plan.catches.retain(|name| !name.starts_with("std::"));
        // What only made a value for it, or guarded it, goes too.
        while let Some(position) = plan.steps.iter().position(|step| {
            matches!(step.purpose, Purpose::Make | Purpose::Guard)
                && plan
                    .children(Some(step.function))
                    .all(|child| child.purpose == Purpose::Setup)
        }) {
            let idle = plan.steps.remove(position).function;
            plan.steps.retain(|step| step.parent != Some(idle));
        }
        plan
    }
}

impl Step {
    fn take_change(&mut self, before: &Self, after: &Self) {
        self.repeats |= after.repeats;
        if before.releases != after.releases {
            self.releases.clone_from(&after.releases);
        }
        let pairs = before.arguments.iter().zip(&after.arguments);
        for (own, (before, after)) in self.arguments.iter_mut().zip(pairs) {
            match (&mut *own, after) {
                _ if before == after => {}
                (Argument::Choice(values), Argument::Choice(more)) => {
                    let new: Vec<_> = more.iter().filter(|one| !values.contains(one)).collect();
                    values.extend(new.into_iter().cloned());
                }
                (Argument::Guess(value), Argument::Choice(more)) => {
                    *own = Argument::Choice([std::slice::from_ref(value), more].concat());
                }
                _ => own.clone_from(after),
            }
        }
    }
}
