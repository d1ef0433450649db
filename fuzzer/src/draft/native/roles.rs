//! Tells from types and names what each parameter of a function is for.

use super::plan::Form;
use super::read::{Function, Interface, Kind, Parameter, Signature, Standard, Type};
use super::variables::last_noun;
use crate::draft::words::Words;

const SIZE_PARTS: &str = "len length size sz cap capacity avail available count";
const SIZE_WORDS: &str = "n l nb cb bytes nbytes num nbyte chars";
const OUTPUT_PARTS: &str = "out output dst dest err result target";
const INPUT_PARTS: &str = "src source input";
const PATH_PARTS: &str = "path file filename fname dir folder directory";
/// Text that names something outside the process, or that is a format for `printf`.
const OUTSIDE_WORDS: &str = "cmd command host hostname format fmt program device dev";
const OPAQUE_PARTS: &str =
    "user opaque ctx context arg priv cookie closure payload udata callback handler";
const DATA_PARTS: &str = "data buf mem input src bytes blob";
const TEXT_PARTS: &str = "str text name key";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It can take the input in this form.
    Input(Form),
    /// Bytes that come without a length and are no string.
    Unsized,
    /// Bytes or numbers that the function writes.
    Output,
    /// Bytes that the function writes, and whose number it is not told.
    UnsizedOutput,
    /// The length of this other parameter.
    SizeOf(usize),
    EndOf(usize),
    /// A struct or a class, a pointer to one, or a reference.
    Handle,
    /// The address of a number or a pointer that the function sets.
    OutVariable,
    Callback,
    Sink,
    Number,
    /// Data for callbacks, or an optional thing that a draft cannot make.
    Null,
    /// A draft cannot call the function.
    Unusable,
}

pub fn of(function: &Function, interface: &Interface) -> Vec<Role> {
    let parameters = &function.parameters;
    let mut sizes = vec![None; parameters.len()];
    let mut roles: Vec<_> = parameters.iter().map(|_| None).collect();
    for (buffer, size, role) in pair_up(function, interface) {
        if sizes[buffer].is_none() && roles[size].is_none() && roles[buffer].is_none() {
            sizes[buffer] = Some(size);
            roles[size] = Some(role);
        }
    }
    let mut roles: Vec<_> = (0..parameters.len())
        .map(|at| roles[at].unwrap_or_else(|| alone(function, at, sizes[at].is_some(), interface)))
        .collect();
    // Of two buffers that may both be written, the one with the plainer name is the output.
    let takes_data = |role: &Role| matches!(role, Role::Input(Form::Data | Form::Text));
    let has_other = roles.iter().any(takes_data)
        || parameters
            .iter()
            .any(|one| is_named_input(one) && buffer_of(one).is_some());
    for (role, parameter) in roles.iter_mut().zip(parameters) {
        if *role == Role::Input(Form::Copy) && has_other && !is_named_input(parameter) {
            *role = Role::Output;
        }
    }
    roles
}

fn is_named_input(parameter: &Parameter) -> bool {
    parameter.words.has_part(INPUT_PARTS) || parameter.words.has("in inbuf")
}

fn is_named_output(parameter: &Parameter) -> bool {
    parameter.words.has_part(OUTPUT_PARTS) && !is_named_input(parameter)
}

pub fn is_named_size(words: &Words) -> bool {
    words.has_part(SIZE_PARTS) || words.has(SIZE_WORDS)
}

/// The type of the elements, if the parameter may be a buffer, or the address of a cursor in one.
fn buffer_of(parameter: &Parameter) -> Option<&Type> {
    let pointee = parameter.ty.pointee()?;
    let is_cursor = parameter.words.has("next cursor");
    let element = pointee.pointee().filter(|_| is_cursor).unwrap_or(pointee);
    let is_opaque = element.kind == Kind::Void && parameter.words.has_part(OPAQUE_PARTS);
    let is_numbers = element.is_integer() || element.kind == Kind::Float;
    let is_buffer = element.is_bytes() || is_numbers && !is_named_size(&parameter.words);
    (is_buffer && !is_opaque).then_some(element)
}

fn is_path(function: &Function, parameter: &Parameter) -> bool {
    let words = &parameter.words;
    let is_vague = words.is_empty() || words.has("name");
    // In `open(const char *, const char *)` the second is the mode.
    let mut texts = function
        .parameters
        .iter()
        .filter(|other| other.ty.target().kind == parameter.ty.target().kind);
    let is_first_text = texts
        .next()
        .is_some_and(|first| std::ptr::eq(first, parameter));
    parameter.ty.target().kind != Kind::Void
        && (words.has_part(PATH_PARTS) && !words.has_part("data buf content text profile")
            || words.has("fn")
            || is_vague
                && is_first_text
                && (function.words.has("file path save") || function.words.has_part("open")))
}

/// Each buffer with each parameter that may be its length or its end, the likeliest pairs first.
fn pair_up(function: &Function, interface: &Interface) -> Vec<(usize, usize, Role)> {
    let parameters = &function.parameters;
    let mut pairs = Vec::new();
    for (at, buffer) in parameters.iter().enumerate() {
        if is_array_of_structs(parameters, at, interface) {
            pairs.push((0, at, at + 1, Role::SizeOf(at)));
        }
        let Some(element) = buffer_of(buffer).filter(|_| !is_path(function, buffer)) else {
            continue;
        };
        for (other, size) in parameters
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != at)
        {
            if other == at + 1 && size.ty == buffer.ty && size.words.has("end last limit stop") {
                pairs.push((20, at, other, Role::EndOf(at)));
            }
            let likelihood = likelihood_of_size(
                buffer,
                element,
                size,
                other.cast_signed() - at.cast_signed(),
            );
            pairs.extend(likelihood.map(|likelihood| (likelihood, at, other, Role::SizeOf(at))));
        }
    }
    pairs.sort_by_key(|(likelihood, ..)| std::cmp::Reverse(*likelihood));
    let pairs = pairs.into_iter();
    pairs
        .map(|(_, buffer, size, role)| (buffer, size, role))
        .collect()
}

/// Whether the parameter may point to several structs, with their number in the next one.
fn is_array_of_structs(parameters: &[Parameter], at: usize, interface: &Interface) -> bool {
    let (array, next) = (&parameters[at], parameters.get(at + 1));
    let is_count = |next: &Parameter| {
        let counts =
            next.words.has_part("count num nmatch") || next.words.has("n max len length size");
        matches!(next.ty.target().kind, Kind::Integer { .. })
            && counts
            && (at > 0 || next.words.shared_with(&array.words) > 0)
    };
    array.ty.pointee().is_some()
        && interface.fields_of(&array.ty).is_some()
        && next.is_some_and(is_count)
}

/// Whether the parameter is named for several of the structs that it points to, as `filter *filters` is.
fn is_unsized_array(parameter: &Parameter, interface: &Interface) -> bool {
    const COLLECTIVE: &str = "opt param setting arg attr prop stat limit flag callback hook";
    let of_type = Words::of(&parameter.ty.target().spelling);
    let singular = parameter
        .words
        .iter()
        .next_back()
        .and_then(|last| last.strip_suffix('s'));
    parameter.ty.pointee().is_some()
        && interface.fields_of(&parameter.ty).is_some()
        && singular.is_some_and(|singular| last_noun(&of_type) == Some(singular))
        && !parameter.words.has_part(COLLECTIVE)
}

fn likelihood_of_size(
    buffer: &Parameter,
    element: &Type,
    size: &Parameter,
    distance: isize,
) -> Option<u32> {
    let number = size
        .ty
        .pointee()
        .filter(|pointee| !pointee.is_const)
        .unwrap_or(&size.ty);
    let is_by_address = size.ty.is_nullable();
    if !matches!(number.kind, Kind::Integer { .. }) {
        return None;
    }
    let is_input = element.is_const || is_named_input(buffer);
    let (name, size_name) = (buffer.name.to_lowercase(), size.name.to_lowercase());
    let shares_name = !name.is_empty() && size_name.starts_with(&name)
        || buffer
            .words
            .iter()
            .any(|word| !is_named_size(&Words::of(word)) && size.words.has(word));
    let has_size_type = Words::of(&number.spelling).has("size ssize len length");
    let is_next = distance == 1;
    let is_size = is_named_size(&size.words) && !size.words.has("line lines column row")
        || is_next
            && !is_by_address
            && (size.words.is_empty() && !Words::of(&number.spelling).has_part("flag opt mode")
                || has_size_type
                    && !size
                        .words
                        .has_part("flag opt max offset pos index depth start"))
        || is_next && !is_input && size.words.has("max");
    let is_opposite = !shares_name
        && if is_input {
            is_named_output(size) || size.words.has("written")
        } else {
            is_named_input(size) || !is_next && is_by_address
        };
    // An address that is not for the same thing is where a result goes.
    let is_result = !element.is_bytes() && (is_by_address || !is_next && !shares_name);
    let nearness = match distance {
        1 => 3,
        -1 => 1,
        _ => 0,
    };
    (is_size && !is_opposite && !is_result)
        .then(|| nearness + 4 * u32::from(shares_name) + 2 * u32::from(!is_by_address))
}

fn is_named_reader(function: &Function, callback: &Parameter) -> bool {
    let names = [&callback.words, &Words::of(&callback.ty.spelling)];
    let has_part = |list| names.iter().any(|words| words.has_part(list));
    has_part("read input") || function.words.has("load read") && !has_part("write output log error")
}

/// The place of the buffer, if the callback fills one and gives a count, as `read` and `fread` do. The one or two
/// numbers after it are its size.
pub fn reader_buffer(callback: &Signature) -> Option<usize> {
    let parameters = &callback.parameters;
    let is_number = |parameter: &Parameter| matches!(parameter.ty.kind, Kind::Integer { .. });
    let at = parameters.iter().position(is_number)?.checked_sub(1)?;
    let numbers = parameters[at + 1..]
        .iter()
        .take_while(|one| is_number(one))
        .count();
    let is_context = |other: &Parameter| {
        other
            .ty
            .pointee()
            .is_some_and(|pointee| matches!(pointee.kind, Kind::Void | Kind::Record(_)))
    };
    let buffer = parameters[at].ty.pointee()?;
    let is_like_fread = numbers == 2 && at == 0;
    let mut others = parameters[..at]
        .iter()
        .chain(&parameters[at + 1 + numbers..]);
    let fits = buffer.is_bytes()
        && !buffer.is_const
        && (numbers == 1 || is_like_fread)
        && others.all(is_context)
        && matches!(callback.result.kind, Kind::Integer { .. });
    fits.then_some(at)
}

#[expect(clippy::match_same_arms, reason = "the order of the arms decides")]
fn alone(function: &Function, at: usize, has_size: bool, interface: &Interface) -> Role {
    let parameter = &function.parameters[at];
    let ty = &parameter.ty;
    let writes = function
        .words
        .has("write save dump print fprint emit store export output")
        || is_named_output(parameter);
    if let Some(element) = buffer_of(parameter).filter(|element| has_size || element.is_bytes()) {
        return buffer_role(function, parameter, element, has_size, writes);
    }
    let is_reference = matches!(ty.kind, Kind::Reference(_));
    let is_changed =
        !ty.target().is_const && (ty.is_nullable() || is_reference && !ty.spelling.ends_with("&&"));
    match (&ty.kind, &ty.target().kind) {
        (Kind::Integer { .. }, _)
            if parameter.words.has("fd filedes descriptor fildes")
                || parameter.words.ends_with("handle file") && function.words.has("open file") =>
        {
            if writes {
                Role::Unusable
            } else {
                Role::Input(Form::Descriptor)
            }
        }
        (
            Kind::Integer { .. }
            | Kind::Byte
            | Kind::Char
            | Kind::Bool
            | Kind::Float
            | Kind::Enum(_),
            _,
        ) => Role::Number,
        (Kind::Holder(_), _) => Role::Unusable,
        (_, Kind::Record(_)) if has_size => {
            let fills = function.words.has("get read decode tokenize match list")
                || function.words.promise() == 2;
            if is_changed && fills && !ty.target().spelling.is_empty() {
                Role::Output
            } else {
                Role::Unusable
            }
        }
        (_, Kind::Record(_)) if is_unsized_array(parameter, interface) => Role::Unusable,
        (_, Kind::Record(_)) => Role::Handle,
        (_, Kind::Function(signature))
            if is_named_reader(function, parameter) && reader_buffer(signature).is_some() =>
        {
            Role::Input(Form::Reader)
        }
        (_, Kind::Function(_)) => Role::Callback,
        (_, Kind::Standard(Standard::File)) if writes => Role::Sink,
        (_, Kind::Standard(Standard::File)) => Role::Input(Form::File),
        (_, Kind::Standard(Standard::OutStream)) => Role::Sink,
        (_, Kind::Standard(Standard::InStream)) => Role::Input(Form::Standard(Standard::InStream)),
        (_, Kind::Standard(_)) if is_changed && !is_named_input(parameter) => Role::OutVariable,
        (_, Kind::Standard(_)) if parameter.words.has(OUTSIDE_WORDS) => Role::Unusable,
        (_, Kind::Standard(_)) if is_path(function, parameter) => {
            if writes {
                Role::Unusable
            } else {
                Role::Input(Form::Path)
            }
        }
        (_, Kind::Standard(standard)) => Role::Input(Form::Standard(*standard)),
        (Kind::Array(element, _), _) if !element.is_const && !element.spelling.is_empty() => {
            Role::Output
        }
        (Kind::Array(..), _) => Role::Unusable,
        (Kind::Pointer(_), Kind::Void) => Role::Null,
        // A name such as `pixels` stands for many numbers, and their count is not known.
        (Kind::Pointer(_), Kind::Integer { .. } | Kind::Float)
            if parameter
                .words
                .has_part("buf pixels samples array vector values table") =>
        {
            Role::Unusable
        }
        (_, Kind::Unknown) if is_reference || !ty.is_nullable() => Role::Unusable,
        (_, Kind::Unknown) => Role::Null,
        _ if is_changed && !ty.target().spelling.is_empty() => Role::OutVariable,
        (Kind::Pointer(_), _) if interface.record_of(ty).is_none() => Role::Null,
        _ => Role::Unusable,
    }
}

fn buffer_role(
    function: &Function,
    parameter: &Parameter,
    element: &Type,
    has_size: bool,
    writes: bool,
) -> Role {
    let words = &parameter.words;
    let is_text = element.kind == Kind::Char
        || element.kind == Kind::Byte
            && (words.has_part(TEXT_PARTS)
                || element.spelling.contains("Char")
                || element.spelling.contains("UTF8"));
    let fills = function
        .words
        .has("print dump get gets copy format serialize");
    // What is read from a handle goes into the buffer, as with `read` itself.
    let is_read_into = function.words.has("read")
        && function.parameters[0].ty.record().is_some()
        && !words.has("data");
    let is_data = words.has_part(DATA_PARTS) || is_named_input(parameter);
    match (element.is_const, has_size) {
        _ if words.has(OUTSIDE_WORDS) => Role::Unusable,
        _ if is_text && is_path(function, parameter) && !has_size => {
            if writes || !element.is_const {
                Role::Unusable
            } else {
                Role::Input(Form::Path)
            }
        }
        (true, true) if element.is_bytes() => Role::Input(Form::Data),

        (false, true) if is_named_output(parameter) || !element.is_bytes() => Role::Output,
        (false, true) if (fills || is_read_into) && !is_named_input(parameter) => Role::Output,
        (false, true) => Role::Input(Form::Copy),
        (true, false) if is_text => Role::Input(Form::Text),
        (true, false) if is_data => Role::Unsized,
        (false, false) if is_text && !is_named_output(parameter) && !words.has_part("buf") => {
            Role::Input(Form::Text)
        }
        // A message is short, whatever size the library has in mind for it.
        (false, false) if element.kind == Kind::Char && words.has_part("err") => Role::Output,
        (false, false) if is_named_output(parameter) || words.has_part("buf") => {
            Role::UnsizedOutput
        }
        (_, false) if element.kind == Kind::Void && !words.has_part("buf out dst dest ptr mem") => {
            Role::Null
        }
        _ => Role::Unusable,
    }
}

#[test]
fn buffers_find_their_lengths() {
    use Role::{
        EndOf, Handle, Input, Null, Number, OutVariable, Output, SizeOf, Unsized, Unusable,
    };
    let (data, text) = (Input(Form::Data), Input(Form::Text));
    let table: [(&str, &[Role]); 16] = [
        (
            "const char *path, char *errbuf",
            &[Input(Form::Path), Output],
        ),
        (
            "void *user, int (*read)(void *user, char *bytes, int size)",
            &[Null, Input(Form::Reader)],
        ),
        (
            "int (*read)(void *user, char *bytes, int size, int *count), void *callback_data",
            &[Role::Callback, Null],
        ),
        (
            "const char *text, struct filter { int a; } *filters",
            &[text, Unusable],
        ),
        ("const char *text, size_t start", &[text, Number]),
        (
            "const char *src, char *dst, int packedSize, int dstCapacity",
            &[data, Output, SizeOf(0), SizeOf(1)],
        ),
        (
            "char *dest, size_t *destLen, char *source, size_t sourceLen",
            &[Output, SizeOf(0), Input(Form::Copy), SizeOf(2)],
        ),
        ("size_t n, const unsigned char *bytes", &[SizeOf(1), data]),
        (
            "const char *text, size_t flags, size_t *out_len",
            &[text, Number, OutVariable],
        ),
        (
            "char *conf, char *errbuf, int errbufsz",
            &[text, Output, SizeOf(1)],
        ),
        (
            "struct s *s, const char *first, const char *afterLast",
            &[Handle, data, EndOf(1)],
        ),
        (
            "const char *, size_t, void *user_data",
            &[data, SizeOf(0), Null],
        ),
        (
            "const char *filename, int *width, int channels",
            &[Input(Form::Path), OutVariable, Number],
        ),
        (
            "struct s *s, struct entry { int a; } *table, int table_length",
            &[Handle, Unusable, SizeOf(1)],
        ),
        ("const unsigned char *data, int offset", &[Unsized, Number]),
        (
            "unsigned char *out, const char *command",
            &[Role::UnsizedOutput, Unusable],
        ),
    ];
    for (list, expected) in table {
        let interface =
            super::read::interface_of(&format!("typedef unsigned long size_t; int f({list});"));
        assert_eq!(of(&interface.functions[0], &interface), expected, "{list}");
    }
}
