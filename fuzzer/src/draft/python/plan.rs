//! A Python draft as data, and the choice of the functions that get the input.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use super::interface::{Function, Interface, Kind, Name, Parameter};
use crate::draft::calls;
use crate::draft::words::{Words, is_among};

const STREAMS: &str = "fp f fh fd file fileobj infile stream reader readable io handle";
const BYTES: &str = "bytes bytearray b buf buffer raw blob packet payload binary";
/// These take an object and give text, or only store what they get.
const NO_READERS: &str = "dump dumps serialize emit represent set add remove log warn print";

/// How the input is passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Bytes,
    Text,
    ByteStream,
    TextStream,
}

impl Form {
    fn is_stream(self) -> bool {
        matches!(self, Self::ByteStream | Self::TextStream)
    }

    fn of_type(name: &str) -> &'static [Self] {
        let (outer, inner) = name.split_once('[').unwrap_or((name, ""));
        let is_stream = is_among(outer, "IO SupportsRead IOBase");
        match outer {
            "str" | "Text" => &[Self::Text],
            "bytes" | "ByteString" | "Buffer" | "ReadableBuffer" => &[Self::Bytes],
            "AnyStr" => &[Self::Text, Self::Bytes],
            "BinaryIO" | "BytesIO" | "BufferedIOBase" => &[Self::ByteStream],
            "TextIO" | "StringIO" | "TextIOBase" => &[Self::TextStream],
            _ if is_stream && inner == "bytes]" => &[Self::ByteStream],
            _ if is_stream && inner == "str]" => &[Self::TextStream],
            _ if is_stream => &[Self::ByteStream, Self::TextStream],
            _ => &[],
        }
    }
}

/// A function and a way to hand it the input.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Entry {
    pub function: usize,
    pub form: Form,
    pub keyword: Option<String>,
    /// No annotation says that it takes this form.
    pub is_guess: bool,
    /// Its name or its parameter's says that it reads input, and it is meant for the library's users.
    pub is_for_input: bool,
    /// The method that ends the input of an object that is fed.
    pub finish: Option<usize>,
}

/// What a follow-up is done to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// The object whose method got the input.
    Receiver,
    /// The result, if it is of this class.
    Instance(usize),
    Result,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// A method or a property of the subject, or a function that takes it.
    Call(usize),
    /// A built-in, such as `str`.
    Convert(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FollowUp {
    pub subject: Subject,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Draft {
    pub entry: Entry,
    /// In order.
    pub follow_ups: Vec<FollowUp>,
    /// The exceptions that it caught in its trial.
    pub caught: BTreeSet<Name>,
    /// Further ones, which the functions that it has reached can raise.
    pub foreseen: BTreeSet<Name>,
}

/// The most promising first.
pub fn entries(interface: &Interface) -> Vec<Entry> {
    let mut seen = HashSet::new();
    let mut ranked = Vec::new();
    for (index, function) in interface.functions.iter().enumerate() {
        let found = entries_of(interface, index);
        // A method that many classes inherit is tried on the first of them.
        let is_repeat = !found.is_empty()
            && function.place.is_some()
            && !seen.insert((&function.place, function.line));
        if !is_repeat {
            ranked.extend(found.into_iter().enumerate());
        }
    }
    ranked.sort_by_key(|(alternative, entry)| {
        let function = &interface.functions[entry.function];
        let is_plain = matches!(function.kind, Kind::Function | Kind::Static);
        let score = promise(function)
            + u8::from(entry.is_for_input)
            + u8::from(function.is_exported)
            + u8::from(is_plain);
        // Another function is more likely to reach new code than another form of the input is.
        let score = usize::from(score).saturating_sub(*alternative);
        (
            Reverse(score),
            *alternative,
            function.name.path.matches('.').count(),
        )
    });
    ranked.into_iter().map(|(_, entry)| entry).collect()
}

fn promise(function: &Function) -> u8 {
    let words = Words::of(function.short_name());
    let is_reader = words.has("parser reader decoder lexer tokenizer scanner loader unpacker");
    if is_reader { 2 } else { words.promise() }
}

fn entries_of(interface: &Interface, index: usize) -> Vec<Entry> {
    let function = &interface.functions[index];
    let class = function.class.map(|class| &interface.classes[class]);
    let words = Words::of(function.short_name());
    let is_callable = match function.kind {
        Kind::Function | Kind::Constructor => true,
        Kind::Static => class.is_some_and(|class| class.is_public),
        Kind::Method => class.is_some_and(|class| class.can_be_made_empty),
        Kind::Property => false,
    };
    let may_call = calls::may_call(&words) && calls::may_call(&Words::of(function.name.last()));
    let is_inner_step = interface.is_inner_step(function) && !calls::feeds(&words);
    if !is_callable || !may_call || is_inner_step || words.has(NO_READERS) {
        return Vec::new();
    }
    let unknown = Parameter {
        name: String::new(),
        types: Vec::new(),
        is_required: true,
        is_keyword_only: false,
    };
    let first = function.parameters.iter().flatten().next();
    let parameter = match function.required().as_deref() {
        None => &unknown,
        Some(&[only]) => only,
        Some([]) => match first.filter(|first| looks_like_input(first)) {
            Some(first) => first,
            None => return Vec::new(),
        },
        Some(_) => return Vec::new(),
    };
    let is_reader = promise(function) > 0 || looks_like_input(parameter);
    let (forms, is_guess) = forms_of(parameter, &words);
    // A plural asks for a list, and a string would pass for one.
    let is_plural = parameter.name.ends_with('s')
        && !parameter.name.ends_with("ss")
        && !looks_like_input(parameter);
    if is_guess && (!is_reader || is_plural) {
        return Vec::new();
    }
    let finish = interface.functions.iter().position(|other| {
        function.kind == Kind::Method
            && calls::feeds(&words)
            && (other.kind, other.class) == (Kind::Method, function.class)
            && calls::finishes(other.short_name())
            && other.required().is_none_or(|required| required.is_empty())
    });
    let entry = |form| Entry {
        function: index,
        form,
        keyword: parameter.is_keyword_only.then(|| parameter.name.clone()),
        is_guess,
        is_for_input: is_reader && (function.is_exported || function.has_docstring),
        finish,
    };
    forms.into_iter().map(entry).collect()
}

fn looks_like_input(parameter: &Parameter) -> bool {
    calls::names_input(&parameter.name) || Words::of(&parameter.name).has(STREAMS)
}

/// The forms that a parameter may take, and whether they are guessed from its name.
fn forms_of(parameter: &Parameter, function: &Words) -> (Vec<Form>, bool) {
    let types = &parameter.types;
    let declared = types.iter().flat_map(|name| Form::of_type(name));
    let mut forms: Vec<_> = declared.copied().collect();
    let is_guess = types.iter().all(|name| is_among(name, "Any object None"));
    let words = Words::of(&parameter.name);
    if is_guess {
        forms = if words.has(STREAMS) || function.has("load") {
            vec![Form::ByteStream, Form::TextStream, Form::Text, Form::Bytes]
        } else if words.has(BYTES) || function.has("bytes") {
            vec![Form::Bytes]
        } else if words.has("source src input") {
            vec![Form::Text, Form::Bytes, Form::ByteStream]
        } else {
            vec![Form::Text, Form::Bytes]
        };
    }
    let may_be_path = calls::names_location(function, &parameter.name)
        || types.iter().any(|name| name.contains("Path"))
        || words.has("fp f fh fd fileobj infile");
    forms.retain(|form| form.is_stream() || !may_be_path);
    if is_guess && may_be_path && !words.has(STREAMS) {
        forms.clear();
    }
    (forms, is_guess)
}

/// What can be done to an object of this class, the most promising first.
pub fn actions_on(interface: &Interface, class: usize) -> Vec<Action> {
    let special = &interface.classes[class].special_methods;
    let conversions = [
        ("__str__", "str"),
        ("__iter__", "list"),
        ("__bytes__", "bytes"),
        ("__repr__", "repr"),
    ];
    let conversions = conversions
        .into_iter()
        .filter(|(method, _)| special.iter().any(|name| name == method));
    let functions = interface.functions.iter().enumerate();
    let mut members: Vec<_> = functions
        .filter(|(_, function)| {
            function.class == Some(class)
                && matches!(function.kind, Kind::Method | Kind::Property)
                && function
                    .required()
                    .is_some_and(|required| required.is_empty())
                && !interface.is_inner_step(function)
                && calls::may_follow(&Words::of(function.short_name()))
        })
        .collect();
    members.sort_by_key(|(_, function)| (Reverse(promise(function)), !function.has_docstring));
    let (first, rest) = members.split_at(members.partition_point(|(_, one)| promise(one) == 2));
    let call = |(index, _): &(usize, &Function)| Action::Call(*index);
    let conversions = conversions.map(|(_, name)| Action::Convert(name));
    let actions = first.iter().map(call).chain(conversions);
    actions.chain(rest.iter().map(call)).collect()
}

/// The functions that write what this one reads, as `dumps` does for `loads`.
pub fn writers_for(interface: &Interface, reader: &Function) -> Vec<usize> {
    let name = Words::of(reader.short_name());
    let wanted = match reader.kind {
        Kind::Function if name.has("load loads parse") => "dumps unparse serialize",
        Kind::Function if name.has("decode") => "encode",
        Kind::Function if name.has("unpack unpackb") => "packb",
        _ => "",
    };
    let is_writer = |function: &Function| {
        function.kind == Kind::Function
            && function.name.module == reader.name.module
            && is_among(function.short_name(), wanted)
            && function
                .required()
                .is_some_and(|required| required.len() == 1)
    };
    let indexes = 0..interface.functions.len();
    indexes
        .filter(|&index| is_writer(&interface.functions[index]))
        .collect()
}
