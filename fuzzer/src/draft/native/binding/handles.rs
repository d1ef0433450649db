//! Finds a handle or a struct for a call: one that is at hand, one that a further call makes, or one of zeros.

use std::cmp::Reverse;

use super::{Call, MAX_DEPTH, Partial, can_be_stubbed};
use crate::draft::native::catalog::Catalog;
use crate::draft::native::plan::{Argument, FunctionId, Purpose, Slot, Value};
use crate::draft::native::read::{Parameter, Style, Type};
use crate::draft::native::roles::Role;
use crate::draft::words::Words;

/// How many ways to make one value are tried.
const MAX_MAKERS: usize = 3;
const MAX_STREAM_MAKERS: usize = 8;
const MAX_CALLBACKS: usize = 12;

impl Catalog {
    pub(super) fn handles(&self, partial: &Partial, call: Call, at: usize) -> Vec<Partial> {
        let function = self.function(call.function);
        let parameter = &function.parameters[at];
        let wanted = &parameter.ty;
        // A function that may change one of two values of a kind could link them, and they would be freed twice.
        let is_free = |value: &Value| {
            wanted.target().is_const
                && function.parameters[..at]
                    .iter()
                    .all(|other| other.ty.target().is_const)
                || !partial
                    .arguments
                    .iter()
                    .filter_map(Argument::value)
                    .any(|other| self.type_of(other).record() == self.type_of(*value).record())
        };
        let mut at_hand = partial
            .plan
            .values_at(partial.parent)
            .into_iter()
            .filter(|value| self.fits(*value, wanted))
            .peekable();
        if at_hand.peek().is_some() && !is_result(parameter) {
            let mut at_hand =
                at_hand.filter(|value| !self.mixes_kinds(value.step, call.function, wanted));
            return at_hand
                .find(is_free)
                .map(|value| partial.and(as_argument(value, call, at)))
                .into_iter()
                .collect();
        }
        if self.is_left_null(call, parameter) {
            vec![partial.and(Argument::Null)]
        } else {
            self.new_handles(partial, call, at)
        }
    }

    /// The ways to get a value that is not at hand.
    fn new_handles(&self, partial: &Partial, call: Call, at: usize) -> Vec<Partial> {
        let function = self.function(call.function);
        let parameter = &function.parameters[at];
        let (wanted, is_result) = (&parameter.ty, is_result(parameter));
        let is_first = !self.roles(call.function)[..at].contains(&Role::Handle);
        let is_initialized_here =
            is_first && self.makes(call.function) && function.style != Style::Method;
        let record = self.interface.record_of(wanted);
        let can_be_zeroed = record.is_some_and(|record| {
            record.fields.is_some() && !record.has_constructor && !record.is_template
        }) && !wanted.target().spelling.is_empty()
            && call.input != Some(at);
        let zeroed = || {
            self.zeroed(wanted)
                .into_iter()
                .map(|argument| partial.and(argument))
        };
        if is_initialized_here && can_be_zeroed && wanted.is_nullable() && !wanted.target().is_const
        {
            let is_own_constructor = call.purpose == Purpose::Make
                && function
                    .result
                    .record()
                    .is_none_or(|made| Some(made) == wanted.record())
                || function.words.has("init initialize");
            if is_own_constructor {
                return vec![partial.and(Argument::Zeroed)];
            }
        }
        let made = self.make(partial, call, wanted).into_iter();
        let made: Vec<_> = made
            .map(|(partial, value)| partial.and(as_argument(value, call, at)))
            .collect();
        let is_made_elsewhere = !made.is_empty() || self.has_maker(wanted);
        // A handle may be named like options, as that of a library for configuration files is.
        let is_subject = is_first && !wanted.target().is_const && !made.is_empty();
        let is_optional = wanted.is_nullable() && is_optional(parameter) && !is_subject;
        let mut ways = Vec::new();
        // A struct that the library has a way to make must be made that way, unless it is there to be filled.
        let is_handed_out = self.sources_of(wanted).any(|(id, slot)| {
            slot == Slot::Result && self.makes(id) && self.function(id).result.is_nullable()
        });
        let is_filled = !is_first
            && !wanted.target().is_const
            && !is_optional
            && !is_handed_out
            && !function.words.has("emit write put dump")
            || is_result;
        // Each way to begin reading may set up the struct by itself, as `begin_from_memory` and `begin_from_file` do.
        let is_begun_here = is_initialized_here
            && call.purpose == Purpose::Feed
            && made.is_empty()
            && !is_handed_out
            && !wanted.target().is_const;
        if can_be_zeroed && (is_filled || is_begun_here && is_made_elsewhere) {
            ways.extend(zeroed());
        }
        let fields = self.interface.fields_of(wanted).unwrap_or_default();
        let needs_functions = is_optional
            && !self.has_callbacks(wanted)
            && fields.iter().any(|field| field.ty.callback().is_some());
        let is_null = needs_functions
            || is_optional && wanted.target().is_const && !self.has_callbacks(wanted);
        ways.extend(made);
        if is_null {
            ways.push(partial.and(Argument::Null));
        }
        if can_be_zeroed && !is_filled && !needs_functions && (!is_made_elsewhere || is_optional) {
            ways.extend(zeroed());
        }
        if ways.is_empty() && is_optional {
            ways.push(partial.and(Argument::Null));
        }
        ways
    }

    fn is_left_null(&self, call: Call, parameter: &Parameter) -> bool {
        // A value that is read needs no place in an earlier one, and the library might free that with it.
        let is_parent = matches!(call.purpose, Purpose::Make | Purpose::Feed)
            && parameter.words.has("parent top global")
            && self.function(call.function).result.record().is_some();
        // A table of functions for reading mostly stands in for those of the C library, which null chooses.
        let fields = self.interface.fields_of(&parameter.ty).unwrap_or_default();
        let is_table = fields.iter().all(|field| field.ty.callback().is_some())
            && fields.iter().any(|field| field.words.has_part("read"))
            && self.callbacks_of(&parameter.ty).len() < fields.len();
        parameter.ty.pointee().is_some() && (is_parent || is_table)
    }

    fn has_callbacks(&self, ty: &Type) -> bool {
        (1..=MAX_CALLBACKS).contains(&self.callbacks_of(ty).len())
    }

    /// The fields of a struct that can point to a function that does nothing.
    pub fn callbacks_of(&self, ty: &Type) -> Vec<&Parameter> {
        let fields = self.interface.fields_of(ty).unwrap_or_default();
        let is_callback = |field: &&Parameter| field.ty.callback().is_some_and(can_be_stubbed);
        let is_allocator = |field: &Parameter| field.words.has_part("alloc free");
        let has_allocator = fields.iter().any(is_allocator);
        fields
            .iter()
            .filter(is_callback)
            .filter(|_| !has_allocator)
            .collect()
    }

    fn zeroed(&self, ty: &Type) -> Vec<Argument> {
        if self.has_callbacks(ty) {
            vec![Argument::Callbacks(0), Argument::Callbacks(1)]
        } else {
            vec![Argument::Zeroed]
        }
    }

    fn has_maker(&self, wanted: &Type) -> bool {
        let mut sources = self.sources_of(wanted);
        sources.any(|(id, slot)| slot == Slot::Result || self.makes(id))
    }

    /// Whether `user` is for the values of another kind than those of `maker`.
    fn mixes_kinds(&self, maker: FunctionId, user: FunctionId, ty: &Type) -> bool {
        let first = self.function(user).words.iter().next();
        let is_own_maker = |(id, slot)| {
            (slot != Slot::Result || self.function(id).words.has("open"))
                && id != user
                && self.family_of(id) == first
        };
        // A copy is of the kind that its function is named for.
        let named = self.function(maker).words.iter().next();
        let has_family = self.family_of(maker).is_some()
            || self
                .sources_of(ty)
                .any(|(id, _)| self.family_of(id) == named);
        has_family && named != first && self.sources_of(ty).any(is_own_maker)
    }

    /// The ways to add a call that makes a value of this type, each with that value.
    fn make(&self, partial: &Partial, call: Call, wanted: &Type) -> Vec<(Partial, Value)> {
        if call.depth >= MAX_DEPTH {
            return Vec::new();
        }
        let user = self.function(call.function);
        let at_hand = partial.plan.values_at(partial.parent);
        let is_derived = |id: FunctionId| {
            let mut parameters = self.function(id).parameters.iter();
            call.purpose == Purpose::Use
                && call.depth == 0
                && !self.changes(id)
                && !self.frees(id)
                && parameters
                    .any(|parameter| at_hand.iter().any(|value| self.fits(*value, &parameter.ty)))
        };
        let mut makers: Vec<_> = self
            .sources_of(wanted)
            .filter(|&(id, _)| {
                self.is_usable(id) && id != call.function && partial.plan.may_call(id)
            })
            .filter(|&(id, _)| self.makes(id) || is_derived(id))
            .filter(|&(id, _)| !self.mixes_kinds(id, call.function, wanted))
            .collect();
        makers.sort_by_key(|&(id, _)| {
            let maker = self.function(id);
            let is_shown = self
                .examples
                .calls_before(maker.short_name(), user.short_name())
                > 0;
            let kinship = maker.words.shared_with(&user.words);
            (
                Reverse((
                    is_derived(id),
                    kinship,
                    is_shown,
                    maker.words.has("decoder"),
                )),
                maker.parameters.len(),
                maker.name.len(),
            )
        });
        let most = if self.is_stream(wanted) {
            MAX_STREAM_MAKERS
        } else {
            MAX_MAKERS
        };
        let ways_of = |(id, slot): (FunctionId, Slot)| {
            let purpose = if is_derived(id) {
                Purpose::Use
            } else {
                Purpose::Make
            };
            let making = Call {
                depth: call.depth + 1,
                ..Call::new(id, purpose)
            };
            let value = Value { step: id, slot };
            let mut plans = self.bind(&partial.plan, partial.parent, making);
            plans.retain(|plan| {
                plan.step(id)
                    .is_some_and(|step| step.values().any(|made| made == value))
            });
            let made = plans
                .into_iter()
                .take(if call.purpose == Purpose::Feed { 2 } else { 1 });
            made.map(|plan| (partial.inside(plan, id), value))
                .collect::<Vec<_>>()
        };
        let ways = makers.into_iter().take(4 * most).map(ways_of);
        ways.filter(|ways| !ways.is_empty())
            .take(most)
            .flatten()
            .collect()
    }
}

fn as_argument(value: Value, call: Call, at: usize) -> Argument {
    if call.input == Some(at) {
        Argument::Stream(value)
    } else {
        Argument::Value(value)
    }
}

fn is_result(parameter: &Parameter) -> bool {
    !parameter.ty.target().is_const && parameter.words.has_part("out result dst dest")
}

fn is_optional(parameter: &Parameter) -> bool {
    const OPTIONAL: &str = "opt conf setting param alloc alc mem err hook callback";
    parameter.words.has_part(OPTIONAL) || Words::of(&parameter.ty.spelling).has_part(OPTIONAL)
}
