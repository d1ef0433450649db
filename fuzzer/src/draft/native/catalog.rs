//! Sorts a library's functions by what they do: which make a value, which free one, and which a draft must not call.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::plan::{Argument, Form, FunctionId, Release, Slot, Value};
use super::read::{Examples, Function, Interface, Kind, Parameter, Style, Type};
use super::roles::{self, Role};
use crate::draft::words::{Words, is_among};

const MAKES: &str = "new create init initialize initialise alloc allocate make default defaults begin start open \
    decoder encoder construct";
const FREES: &str = "free delete destroy close release unref decref dispose cleanup deinit fini term terminate \
    uninit dealloc del";
/// These free only as the last word of a function that takes nothing else.
const FREES_AT_END: &str = "end put done clear finalize";
/// After one of these, other values may be gone, or belong to the library.
const CHANGES: &str = "set add append insert replace remove push pop put attach detach prepend clear reset take \
    steal move swap ref incref retain register erase emplace assign merge resize reserve discard setn deln extend \
    define declare commit rollback";
const PREPARES: &str = "set enable use allow attach register configure config";
const NOT_FOR_USERS: &str =
    "unsafe unchecked internal private debug test nocheck malloc calloc realloc";
const OWNING_RESULT: &str = "new create dup duplicate copy clone print render dump dumps alloc parse load decode encode \
    serialize finish open read";

/// Whether it is the allocator that some libraries take with each call, and that may be null for the usual one.
fn is_allocator(parameter: &Parameter) -> bool {
    parameter.words.has("allocator") && parameter.ty.is_nullable() && parameter.ty.target().is_const
}

/// What a function's name says that it does.
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
struct Effects {
    makes: bool,
    frees: bool,
    changes: bool,
    is_usable: bool,
}

impl Effects {
    fn of(function: &Function, roles: &[Role]) -> Self {
        let words = &function.words;
        let gives_nothing = function.result.kind == Kind::Void || function.result.is_status();
        let others = function.parameters.iter().filter(|one| !is_allocator(one));
        let is_sole_purpose = others.count() == 1 && words.ends_with(FREES_AT_END);
        let is_in_longer_word = words.has_part("free close destroy") && !words.has("freeze closed");
        // With callbacks, a function such as `fini` hands over the last of the input.
        let is_last_read = words.has("fini") && roles.contains(&Role::Callback);
        let frees = words.has(FREES) && !is_last_read
            || gives_nothing && (is_sole_purpose || is_in_longer_word);
        // A command is a string. What is executed on bytes with a length is a parser or a pattern.
        let runs_on_bytes = words.has("exec execute") && roles.contains(&Role::Input(Form::Data));
        let changes = words.has(CHANGES);
        let mut needed = roles.iter().zip(&function.parameters);
        Self {
            makes: function.style == Style::Constructor
                || (words.has(MAKES) || words.has_part("open create")) && !frees && !changes,
            frees,
            changes,
            is_usable: !function.is_avoided
                && !function.name.ends_with('_')
                && (!words.has_effects() || runs_on_bytes)
                && !words.has(NOT_FOR_USERS)
                && !function.comment.contains("@deprecated")
                && needed.all(|(role, parameter)| *role != Role::Unusable || parameter.has_default),
        }
    }
}

/// The interface, with what has been worked out about it.
pub struct Catalog {
    pub interface: Interface,
    pub examples: Examples,
    roles: Vec<Vec<Role>>,
    effects: Vec<Effects>,
    /// Where functions leave each record, or one that is derived from it.
    sources: HashMap<String, Vec<Value>>,
    /// The functions that a draft may call, the most promising first.
    pub usable: Vec<FunctionId>,
    /// The function that sets the whole library up, if there is one.
    pub initializer: Option<FunctionId>,
}

impl Catalog {
    pub fn new(interface: Interface, examples: Examples) -> Self {
        let functions = &interface.functions;
        let roles: Vec<_> = functions
            .iter()
            .map(|function| roles::of(function, &interface))
            .collect();
        let effects: Vec<_> = functions
            .iter()
            .zip(&roles)
            .map(|(function, roles)| Effects::of(function, roles))
            .collect();
        let mut usable: Vec<_> = (0..functions.len())
            .filter(|&id| effects[id].is_usable)
            .collect();
        usable.sort_by_key(|&id| {
            let function = &functions[id];
            let is_getter = function.words.has("get is has version error");
            let is_in_examples = examples.calls(function.short_name()) > 0;
            (
                Reverse(function.words.promise()),
                is_getter,
                !is_in_examples,
            )
        });
        let is_initializer = |id: &&FunctionId| {
            let function = &functions[**id];
            function
                .words
                .has("init initialize initialise startup setup")
                && function.style == Style::Free
                && (function.result.kind == Kind::Void || function.result.is_status())
                && roles[**id].iter().all(|role| *role == Role::Number)
                && !function.words.has("is thread")
        };
        let initializers = usable.iter().filter(is_initializer);
        let initializer = initializers
            .min_by_key(|&&id| functions[id].name.len())
            .copied();
        let mut catalog = Self {
            interface,
            examples,
            roles,
            effects,
            sources: HashMap::new(),
            usable,
            initializer,
        };
        catalog.index_sources();
        catalog
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.interface.functions[id]
    }

    pub fn roles(&self, id: FunctionId) -> &[Role] {
        &self.roles[id]
    }

    /// The type of the variable that holds the value.
    pub fn type_of(&self, value: Value) -> &Type {
        let function = self.function(value.step);
        match value.slot {
            Slot::Result => &function.result,
            Slot::Argument(at) => match &function.parameters[at].ty.kind {
                Kind::Pointer(inner) | Kind::Reference(inner) => inner,
                _ => &function.parameters[at].ty,
            },
        }
    }

    /// Whether the value is a handle that can be given to a parameter of this type.
    pub fn fits(&self, value: Value, wanted: &Type) -> bool {
        let ty = self.type_of(value);
        let is_by_value = matches!(wanted.kind, Kind::Record(_));
        let keeps_const = !ty.target().is_const || wanted.target().is_const || is_by_value;
        let records = ty.record().zip(wanted.record());
        keeps_const && records.is_some_and(|(record, wanted)| self.interface.is_a(record, wanted))
    }

    pub fn makes(&self, id: FunctionId) -> bool {
        self.effects[id].makes
    }

    pub fn frees(&self, id: FunctionId) -> bool {
        self.effects[id].frees
    }

    /// The functions that leave a value of this type, each with the place where they do.
    pub fn sources_of<'a>(
        &'a self,
        wanted: &'a Type,
    ) -> impl Iterator<Item = (FunctionId, Slot)> + 'a {
        let all = wanted.record().and_then(|record| self.sources.get(record));
        let fitting = all
            .into_iter()
            .flatten()
            .filter(|value| self.fits(**value, wanted));
        fitting.map(|value| (value.step, value.slot))
    }

    fn index_sources(&mut self) {
        let mut sources = HashMap::<_, Vec<_>>::new();
        for (id, function) in self.interface.functions.iter().enumerate() {
            let is_filled = |&(at, role): &(usize, &Role)| match role {
                Role::OutVariable => true,
                Role::Handle if at == 0 && self.makes(id) && function.style != Style::Method => {
                    let ty = &function.parameters[0].ty;
                    !ty.target().is_const && self.interface.fields_of(ty).is_some()
                }
                _ => false,
            };
            let filled = self.roles[id].iter().enumerate().filter(is_filled);
            for slot in filled
                .map(|(at, _)| Slot::Argument(at))
                .chain([Slot::Result])
            {
                let value = Value { step: id, slot };
                let records = self.type_of(value).record().into_iter();
                for record in records.flat_map(|record| self.interface.lineage(record)) {
                    sources.entry(record.to_owned()).or_default().push(value);
                }
            }
        }
        self.sources = sources;
    }

    pub fn is_usable(&self, id: FunctionId) -> bool {
        self.effects[id].is_usable
    }

    /// The first word of a function that makes a value, if that names a kind, as in `inflate_init` and `deflate_init`.
    /// The two kinds then share a type, and yet must not be mixed.
    pub fn family_of(&self, maker: FunctionId) -> Option<&str> {
        let first = self.function(maker).words.iter().next();
        first.filter(|word| self.makes(maker) && !is_among(word, MAKES))
    }

    pub fn changes(&self, id: FunctionId) -> bool {
        self.effects[id].changes
    }

    pub fn prepares(&self, id: FunctionId) -> bool {
        self.function(id).words.has(PREPARES) && !self.frees(id)
    }

    /// Whether nothing may be done with its handle afterwards, except to free it.
    pub fn is_final(&self, id: FunctionId) -> bool {
        self.function(id)
            .words
            .has("finish fini final finalize end complete")
    }

    /// Whether it is a struct with `next_in` and `avail_in`, as those of compression libraries are.
    pub fn is_stream(&self, ty: &Type) -> bool {
        let fields = self.interface.fields_of(ty).unwrap_or_default();
        let names = ["next_in", "avail_in", "next_out", "avail_out"];
        names
            .iter()
            .all(|name| fields.iter().any(|field| field.name == *name))
    }

    /// What a field of a struct of zeros must hold for the library to take it: its version, or its size.
    pub fn stamp(&self, ty: &Type, field: &Parameter, variable: &str) -> Option<String> {
        if !field.ty.is_integer() {
            return None;
        }
        match field.words.snake_case().as_str() {
            "struct_size" => Some(format!("sizeof {variable}")),
            "version" => {
                let words = Words::of(&ty.spelling).without(&Words::of("struct_t"));
                let wanted = format!("{}_VERSION", words.snake_case().to_uppercase());
                let mut constants = self.interface.constants.iter();
                constants.any(|(name, _)| *name == wanted).then_some(wanted)
            }
            _ => None,
        }
    }

    /// Whether the step is likely to leave the value for its caller to free. A trial shows whether that is so.
    pub fn is_likely_owned(&self, value: Value) -> bool {
        let function = self.function(value.step);
        let is_named_so = function.words.has(OWNING_RESULT) && !function.words.has("get")
            || self.makes(value.step);
        match value.slot {
            // In C++ a plain pointer is mostly to something that another object owns.
            Slot::Result => is_named_so && function.style != Style::Method && !function.lends(None),
            // What is looked up is mostly lent. If it is not, a leak shows that at once, while a wrong free may not.
            Slot::Argument(at) => {
                let is_lent = function.words.has("get lookup find peek next")
                    || function.lends(Some(&function.parameters[at].name));
                !is_lent || !self.type_of(value).is_nullable()
            }
        }
    }

    /// The ways to free a value, the likeliest first. `around` has the other values that are at hand.
    pub fn releases(&self, value: Value, around: &[Value]) -> Vec<Release> {
        let ty = self.type_of(value);
        let is_pointer = ty.pointee().is_some();
        if !is_pointer && (ty.is_const || !matches!(ty.kind, Kind::Record(_))) {
            return Vec::new();
        }
        let maker = self.function(value.step);
        let mut found = Vec::new();
        for id in
            (0..self.roles.len()).filter(|&id| self.frees(id) && !self.function(id).is_avoided)
        {
            let Some((arguments, is_typed)) = self.release_arguments(id, value, around) else {
                continue;
            };
            let function = self.function(id);
            if ty.record().is_none() && self.frees_for_another(id, maker) {
                continue;
            }
            let rank = (
                maker.comment.contains(function.short_name())
                    && (is_typed || ty.record().is_none()),
                is_typed,
                // Where references are counted, the function that frees at once is for the library's own use.
                function.words.has("unref decref"),
                function.words.has_part("close") == maker.words.has_part("open"),
                Reverse(arguments.iter().filter_map(Argument::value).count()),
                function.words.has(FREES) || self.is_stream(ty),
                maker.words.shared_with(&function.words),
                self.examples
                    .calls_before(maker.short_name(), function.short_name()),
                Reverse(function.name.len()),
            );
            found.push((Reverse(rank), is_typed, Some(id), arguments));
        }
        found.sort_by_key(|(rank, ..)| *rank);
        // To free a handle as plain memory would leak its parts, on the inputs that give it any.
        let has_own_way = ty.record().is_some() && found.iter().any(|(_, is_typed, ..)| *is_typed);
        found.retain(|(_, is_typed, ..)| *is_typed || !has_own_way);
        let ways = found
            .into_iter()
            .map(|(_, _, id, arguments)| (id, arguments));
        let is_opaque = self
            .interface
            .record_of(ty)
            .is_some_and(|record| record.fields.is_none());
        let may_be_plain = !has_own_way && (!is_opaque || maker.comment.contains("free"));
        let plain = (is_pointer && !ty.target().is_const && may_be_plain)
            .then(|| (None, vec![Argument::Value(value)]));
        let is_message = match value.slot {
            Slot::Argument(at) => maker.parameters[at].words.has_part("err msg message"),
            Slot::Result => false,
        };
        let release = |(function, arguments)| Release {
            function,
            arguments,
            is_unconditional: is_message,
        };
        ways.take(3).chain(plain).map(release).collect()
    }

    /// Whether it is named after another function than `maker`, as `to_xml_free` is after `to_xml`.
    fn frees_for_another(&self, id: FunctionId, maker: &Function) -> bool {
        let name = self.function(id).name.strip_suffix("_free");
        name.is_some_and(|name| {
            let mut functions = self.interface.functions.iter();
            !maker.name.starts_with(name) && functions.any(|other| other.name == name)
        })
    }

    /// Also returns whether the function is for this very type, and not for any memory.
    fn release_arguments(
        &self,
        id: FunctionId,
        value: Value,
        around: &[Value],
    ) -> Option<(Vec<Argument>, bool)> {
        let ty = self.type_of(value);
        let function = self.function(id);
        let is_same = |other: &Type| {
            ty.pointee()
                .zip(other.pointee())
                .is_some_and(|(one, other)| {
                    one.kind == other.kind && (one.is_const || !other.is_const)
                })
        };
        let mut is_typed = None;
        let mut arguments = Vec::new();
        for (parameter, role) in function.parameters.iter().zip(self.roles(id)) {
            let wanted = &parameter.ty;
            let is_untyped = wanted
                .pointee()
                .is_some_and(|pointee| pointee.kind == Kind::Void);
            let is_own = self.fits(value, wanted)
                || is_same(wanted)
                || wanted.pointee().is_some_and(is_same);
            let is_any =
                is_untyped && ty.is_nullable() && !parameter.words.has_part("user ctx opaque");
            let other = around
                .iter()
                .find(|other| **other != value && self.fits(**other, wanted));
            arguments.push(match other {
                _ if is_typed.is_none() && (is_own || is_any) => {
                    is_typed = Some(is_own);
                    Argument::Value(value)
                }
                Some(other) => Argument::Value(*other),
                None if is_untyped || is_allocator(parameter) => Argument::Null,
                // As for `close(file, &error)`. A number may be an index, and the call would then free a part.
                None if *role == Role::OutVariable && is_typed.is_some() => Argument::Zeroed,
                None => return None,
            });
        }
        // A function that frees its first argument is not the way to free its second, unless that one is the last.
        let is_last = arguments.iter().rev().find_map(Argument::value) == Some(value);
        (is_last && function.style != Style::Method).then_some((arguments, is_typed?))
    }
}
