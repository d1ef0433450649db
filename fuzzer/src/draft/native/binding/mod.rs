//! Finds arguments for a call: the input, values that earlier calls have made, and calls that make further ones.

mod handles;
mod numbers;

use std::collections::BTreeMap;

use super::catalog::Catalog;
use super::plan::{Argument, Form, FunctionId, Plan, Purpose, Slot, Step, Value};
use super::read::{Kind, Parameter, Signature, Type};
use super::roles::{Role, is_named_size};

/// How many calls in a row may make the values for one call.
const MAX_DEPTH: usize = 2;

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
        let function = self.function(call.function);
        let words = &function.parameters[at].words;
        if function.words.has_part("open") && (words.has("mode") || words.is_empty()) {
            return vec![Argument::literal("\"rb\"")];
        }
        let shown = self.shown_in_examples(call.function, at);
        let literal = Argument::literal(shown.first().unwrap_or(&"\"a\""));
        match call.purpose {
            Purpose::Use => vec![literal, input],
            Purpose::Make | Purpose::Feed if ty.is_nullable() => vec![Argument::Null, literal],
            _ => vec![literal],
        }
    }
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
