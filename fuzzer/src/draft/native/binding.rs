//! Finds arguments for a call: the input, values that earlier calls have made, and calls that make further ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::catalog::Catalog;
use super::constants::is_index;
use super::plan::{Argument, Form, FunctionId, Plan, Purpose, Slot, Step, Value};
use super::read::{Kind, Parameter, Signature, Style, Type};
use super::roles::{Role, is_named_size};
use crate::draft::words::Words;

/// How many calls in a row may make the values for one call.
const MAX_DEPTH: usize = 2;
/// How many ways to make one value are tried.
const MAX_MAKERS: usize = 3;
const MAX_STREAM_MAKERS: usize = 8;
const MAX_CALLBACKS: usize = 12;

/// A call to add to a plan.
#[derive(Clone, Copy)]
pub struct Call {
    pub function: FunctionId,
    pub purpose: Purpose,
    /// The parameter that is to get the input.
    pub input: Option<usize>,
    depth: usize,
}

impl Call {
    pub fn new(function: FunctionId, purpose: Purpose) -> Self {
        Self {
            function,
            purpose,
            input: None,
            depth: 0,
        }
    }

    pub fn feed(function: FunctionId, input: usize) -> Self {
        Self {
            input: Some(input),
            ..Self::new(function, Purpose::Feed)
        }
    }
}

/// A call whose first arguments are chosen.
#[derive(Clone)]
struct Partial {
    plan: Plan,
    /// The step inside which the call will stand.
    parent: Option<FunctionId>,
    arguments: Vec<Argument>,
}

impl Partial {
    /// The same arguments, for a call inside a step that `plan` has gained.
    fn inside(&self, plan: Plan, parent: FunctionId) -> Self {
        Self {
            plan,
            parent: Some(parent),
            arguments: self.arguments.clone(),
        }
    }
    fn and(&self, argument: Argument) -> Self {
        let mut next = self.clone();
        next.arguments.push(argument);
        next
    }
}

impl Catalog {
    /// The plans that end with this call inside `parent`. The first has the likeliest arguments, and each other
    /// differs from it in one.
    pub fn bind(&self, plan: &Plan, parent: Option<FunctionId>, call: Call) -> Vec<Plan> {
        let function = self.function(call.function);
        // Parameters with a default are left out, unless they come before one that is needed.
        let is_needed = |at: usize| {
            !function.parameters[at].has_default
                || call.input == Some(at)
                || matches!(
                    self.roles(call.function)[at],
                    Role::SizeOf(_) | Role::EndOf(_)
                )
        };
        let count = (0..function.parameters.len())
            .rfind(|&at| is_needed(at))
            .map_or(0, |last| last + 1);
        let mut partials = vec![Partial {
            plan: plan.clone(),
            parent,
            arguments: Vec::new(),
        }];
        for at in 0..count {
            let mut all = partials
                .iter()
                .map(|partial| self.next_arguments(partial, call, at));
            let mut next = all.next().unwrap_or_default();
            next.extend(all.filter_map(|others| others.into_iter().next()));
            partials = next;
        }
        let finished = partials
            .into_iter()
            .filter(|partial| partial.plan.may_call(call.function));
        finished.map(|partial| self.finish(partial, call)).collect()
    }

    fn finish(&self, partial: Partial, call: Call) -> Plan {
        let result = &self.function(call.function).result;
        let check = match result.kind {
            Kind::Bool => Some("!= 0".to_owned()),
            _ if call.purpose == Purpose::Guard => Some("!= 0".to_owned()),
            Kind::Enum(_) => self.check_of_enum(call.function),
            _ => None,
        };
        let mut step = Step {
            function: call.function,
            parent: partial.parent,
            purpose: call.purpose,
            arguments: partial.arguments,
            check,
            releases: BTreeMap::new(),
            repeats: false,
        };
        let mut plan = partial.plan;
        let around = plan.values_at(step.parent);
        for value in step.clone().values() {
            let is_writable = !self.type_of(value).target().is_const;
            if is_writable && self.is_likely_owned(value) {
                let likeliest = self.releases(value, &around).into_iter().next();
                step.releases
                    .extend(likeliest.map(|release| (value.slot, release)));
            }
        }
        plan.steps.push(step);
        plan
    }

    fn next_arguments(&self, partial: &Partial, call: Call, at: usize) -> Vec<Partial> {
        let parameter = &self.function(call.function).parameters[at];
        let roles = self.roles(call.function);
        let by_address = |argument| {
            let is_cursor = parameter.ty.pointee().is_some_and(Type::is_nullable);
            let is_size = matches!(roles[at], Role::SizeOf(_)) && parameter.ty.is_nullable();
            if is_cursor || is_size {
                Argument::Address(Box::new(argument))
            } else {
                argument
            }
        };
        let arguments = match roles[at] {
            Role::Handle => return self.handles(partial, call, at),
            Role::UnsizedOutput => return self.allocation(partial, call).into_iter().collect(),
            Role::Input(form) if call.input == Some(at) => {
                vec![by_address(Argument::Input(self.form_for(call, form)))]
            }
            Role::Unsized if call.input == Some(at) => vec![Argument::Input(Form::Data)],
            Role::Input(Form::Copy) if call.purpose == Purpose::Use => {
                vec![by_address(Argument::Buffer)]
            }
            // Two buffers that a function compares or combines may have to fit each other.
            Role::Input(Form::Data | Form::Copy)
                if call.input.is_some() && self.function(call.function).words.promise() < 2 =>
            {
                Vec::new()
            }
            Role::Input(form @ (Form::Data | Form::Copy)) if call.purpose != Purpose::Make => {
                vec![by_address(Argument::Input(form))]
            }
            Role::Input(form @ (Form::Text | Form::Standard(_))) => self.strings(call, at, form),
            Role::Output => vec![by_address(Argument::Buffer)],
            Role::SizeOf(buffer) => {
                let is_filled = roles[buffer] == Role::Output
                    || roles[buffer] == Role::Input(Form::Copy) && call.purpose == Purpose::Use;
                vec![by_address(if is_filled {
                    Argument::Capacity(buffer)
                } else {
                    Argument::Size
                })]
            }
            Role::EndOf(buffer) if matches!(roles[buffer], Role::Input(_)) => {
                vec![Argument::End(buffer)]
            }
            Role::OutVariable => vec![Argument::Zeroed],
            Role::Callback
                if parameter.words.has_part("alloc free") && call.purpose != Purpose::Setup =>
            {
                vec![Argument::Null]
            }
            Role::Callback if parameter.words.has_part("alloc free") => Vec::new(),
            Role::Callback => match parameter
                .ty
                .callback()
                .filter(|callback| can_be_stubbed(callback))
            {
                Some(callback) if callback.result.kind == Kind::Void => vec![Argument::Callback(0)],
                Some(_) => vec![Argument::Callback(0), Argument::Callback(1)],
                None if call.purpose == Purpose::Setup => Vec::new(),
                None => vec![Argument::Null],
            },
            Role::Sink => vec![Argument::Sink],
            Role::Number => return self.numbers_at(partial, call, at),
            Role::Null => vec![Argument::Null],
            Role::Input(_) | Role::Unsized | Role::EndOf(_) | Role::Unusable => Vec::new(),
        };
        arguments
            .into_iter()
            .map(|argument| partial.and(argument))
            .collect()
    }

    /// A buffer of the size that another function gives, if a comment ties the two together.
    fn allocation(&self, partial: &Partial, call: Call) -> Option<Partial> {
        let function = self.function(call.function);
        let at_hand = partial.plan.values_at(partial.parent);
        let argument_for = |(role, parameter): (&Role, &Parameter)| match role {
            Role::Handle => at_hand
                .iter()
                .copied()
                .find(|value| self.fits(*value, &parameter.ty))
                .map(Argument::Value),
            _ if call.input.is_none() => None,
            Role::Input(form @ (Form::Data | Form::Text)) => Some(Argument::Input(*form)),
            Role::SizeOf(_) | Role::Number
                if parameter.ty.is_integer() && is_named_size(&parameter.words) =>
            {
                Some(Argument::Size)
            }
            _ => None,
        };
        self.usable.iter().find_map(|&id| {
            let sizer = self.function(id);
            let is_sizer = id != call.function
                && partial.plan.may_call(id)
                && sizer.result.is_integer()
                && (is_named_size(&sizer.words) || sizer.words.has("bound max needed required"))
                && (function.mentions(sizer) || sizer.mentions(function));
            let arguments = self
                .roles(id)
                .iter()
                .zip(&sizer.parameters)
                .map(argument_for);
            let sizing = Partial {
                arguments: is_sizer.then(|| arguments.collect::<Option<_>>())??,
                ..partial.clone()
            };
            let plan = self.finish(sizing, Call::new(id, Purpose::Make));
            let size = Value {
                step: id,
                slot: Slot::Result,
            };
            Some(partial.inside(plan, id).and(Argument::Allocation(size)))
        })
    }

    /// Some functions take a length and yet read up to a terminator, and say so.
    fn form_for(&self, call: Call, form: Form) -> Form {
        let demands_terminator = self.function(call.function).demands_terminator();
        if demands_terminator && matches!(form, Form::Data | Form::Copy) {
            Form::Text
        } else {
            form
        }
    }

    /// For a string that is not the main way in: a name, a key, an encoding.
    fn strings(&self, call: Call, at: usize, form: Form) -> Vec<Argument> {
        let ty = &self.function(call.function).parameters[at].ty;
        let input = Argument::Input(form);
        if ty.pointee().is_some_and(|text| !text.is_const)
            || form == Form::Standard(super::read::Standard::InStream)
        {
            // It may be a place for output, of a size that is not known.
            return Vec::new();
        }
        let shown = self.shown_in_examples(call.function, at);
        let literal = Argument::literal(shown.first().unwrap_or(&"\"a\""));
        match call.purpose {
            Purpose::Use => vec![literal, input],
            Purpose::Make | Purpose::Feed if ty.is_nullable() => vec![Argument::Null, literal],
            _ => vec![literal],
        }
    }

    fn numbers_at(&self, partial: &Partial, call: Call, at: usize) -> Vec<Partial> {
        let parameter = &self.function(call.function).parameters[at];
        if call.purpose == Purpose::Use {
            let is_computed =
                |value: &Value| value.slot == Slot::Result && self.computes(value.step, parameter);
            let at_hand = partial
                .plan
                .values_at(partial.parent)
                .into_iter()
                .find(is_computed);
            let known = at_hand
                .map(Argument::Value)
                .or_else(|| self.index_for(partial, call, parameter));
            if let Some(argument) = known {
                return vec![partial.and(argument)];
            }
            // If the library has a function that computes the number, a guess would be out of place.
            let mut finders = self
                .usable
                .iter()
                .filter(|&&id| id != call.function && self.computes(id, parameter));
            if let Some(&finder) = finders.next() {
                let finding = Call {
                    depth: call.depth + 1,
                    ..Call::new(finder, Purpose::Use)
                };
                let plans = (call.depth < MAX_DEPTH)
                    .then(|| self.bind(&partial.plan, partial.parent, finding));
                let value = Value {
                    step: finder,
                    slot: Slot::Result,
                };
                let first = plans.into_iter().flatten().take(1);
                return first
                    .map(|plan| partial.inside(plan, finder).and(Argument::Value(value)))
                    .collect();
            }
        }
        let mut numbers = self.numbers(call.function, at);
        if call.purpose == Purpose::Setup {
            let values = self.values(call.function, at);
            numbers.extend(values.iter().map(|text| Argument::literal(text)));
        }
        numbers
            .into_iter()
            .map(|number| partial.and(number))
            .collect()
    }

    /// Whether the function's result is what the parameter is named after, as for `find_glyph` and `glyph_index`.
    fn computes(&self, id: FunctionId, parameter: &Parameter) -> bool {
        const TOO_COMMON: &str =
            "index idx size len length count num number value type flags options mode level max";
        let function = self.function(id);
        let is_telling = |word: &&str| word.len() >= 4 && !Words::of(word).has(TOO_COMMON);
        let mut telling = parameter.words.iter().filter(is_telling).peekable();
        let takes_it = function.parameters.iter().any(|own| {
            own.words
                .iter()
                .any(|word| is_telling(&word) && parameter.words.has(word))
        });
        let is_finder =
            function.words.has("find lookup index for") && !function.words.has("count num number");
        function.result.kind == parameter.ty.kind
            && is_finder
            && !takes_it
            && telling.peek().is_some()
            && telling.all(|word| function.words.has(word))
    }

    /// A loop over the indexes below a count that the library gives for the call's handle.
    fn index_for(&self, partial: &Partial, call: Call, parameter: &Parameter) -> Option<Argument> {
        let handle = partial.arguments.iter().find_map(Argument::value)?;
        let has_loop = partial
            .arguments
            .iter()
            .any(|argument| matches!(argument, Argument::Index(..)));
        if has_loop
            || !(is_index(parameter) || parameter.words.has("n") || parameter.words.is_empty())
        {
            return None;
        }
        let counts = self.usable.iter().copied().filter(|&id| {
            let function = self.function(id);
            function.words.has("count size length len num number")
                && function.result.is_integer()
                && !self.changes(id)
                && matches!(&function.parameters[..], [only] if self.fits(handle, &only.ty))
        });
        let words = &self.function(call.function).words;
        let kinship = |id: &FunctionId| {
            let own = self
                .function(*id)
                .words
                .iter()
                .filter(|word| *word != "get");
            own.filter(|own| {
                words
                    .iter()
                    .any(|word| own.trim_end_matches('s') == word.trim_end_matches('s'))
            })
            .count()
        };
        let counts: Vec<_> = counts.collect();
        let best = counts.iter().map(kinship).max()?;
        let mut best = counts.into_iter().filter(|id| kinship(id) == best);
        // If two counts fit equally well, nothing says which one bounds the index.
        let only = best.next().filter(|_| best.next().is_none());
        only.map(|count| Argument::Index(count, handle))
    }

    fn handles(&self, partial: &Partial, call: Call, at: usize) -> Vec<Partial> {
        let function = self.function(call.function);
        let parameter = &function.parameters[at];
        let wanted = &parameter.ty;
        let as_argument = |value| {
            if call.input == Some(at) {
                Argument::Stream(value)
            } else {
                Argument::Value(value)
            }
        };
        let is_first = !self.roles(call.function)[..at].contains(&Role::Handle);
        let is_initialized_here =
            is_first && self.makes(call.function) && function.style != Style::Method;
        let is_result =
            !wanted.target().is_const && parameter.words.has_part("out result dst dest");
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
        if at_hand.peek().is_some() && !is_result {
            let mut at_hand =
                at_hand.filter(|value| !self.mixes_kinds(value.step, call.function, wanted));
            return at_hand
                .find(is_free)
                .map(|value| partial.and(as_argument(value)))
                .into_iter()
                .collect();
        }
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
            let is_own_constructor =
                call.purpose == Purpose::Make || function.words.has("init initialize");
            if is_own_constructor {
                return vec![partial.and(Argument::Zeroed)];
            }
        }
        let made = self.make(partial, call, wanted).into_iter();
        let made: Vec<_> = made
            .map(|(partial, value)| partial.and(as_argument(value)))
            .collect();
        let is_optional = wanted.is_nullable() && is_optional(parameter);
        let mut ways = Vec::new();
        // A struct that the library has a way to make must be made that way, unless it is there to be filled.
        let is_handed_out = self.sources_of(wanted).any(|(id, slot)| {
            slot == Slot::Result && self.makes(id) && self.function(id).result.is_nullable()
        });
        let is_filled =
            !is_first && !wanted.target().is_const && !is_optional && !is_handed_out || is_result;
        if can_be_zeroed && is_filled {
            ways.extend(zeroed());
        }
        let is_made_elsewhere = !made.is_empty() || self.has_maker(wanted);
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
        let is_own_maker =
            |(id, slot)| slot != Slot::Result && id != user && self.family_of(id) == first;
        self.family_of(maker)
            .is_some_and(|family| Some(family) != first)
            && self.sources_of(ty).any(is_own_maker)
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

fn is_optional(parameter: &Parameter) -> bool {
    const OPTIONAL: &str = "opt conf setting param alloc alc mem err hook callback";
    parameter.words.has_part(OPTIONAL) || Words::of(&parameter.ty.spelling).has_part(OPTIONAL)
}

/// Whether a function that does nothing can stand for the callback. It cannot if it gets something to fill or to free.
fn can_be_stubbed(callback: &Signature) -> bool {
    let is_writable = |parameter: &Parameter| {
        let pointee = parameter.ty.pointee();
        pointee.is_some_and(|pointee| {
            !pointee.is_const && !pointee.target().is_const && pointee.kind != Kind::Void
        })
    };
    let parameters = &callback.parameters;
    (callback.result.kind == Kind::Void || callback.result.is_status())
        && !parameters.iter().skip(1).any(is_writable)
        && parameters
            .iter()
            .all(|parameter| !parameter.ty.spelling.is_empty())
        && !callback.is_variadic
}
