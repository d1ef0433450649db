//! Writes the functions that a harness hands to the library: stubs that do nothing, and one that reads the input.

use super::{WIDTH, Writer, wrapped};
use crate::draft::drafter::{DRAFT_PREFIX, READER};
use crate::draft::native::read::{Function, Kind, Parameter, Signature, Type};
use crate::draft::native::roles::reader_buffer;
use crate::draft::native::variables::{Variables, last_noun};
use crate::draft::words::Words;

/// Room for the name of a callback, which is chosen after its lines are.
const LONG_NAME: usize = 24;

impl Writer<'_> {
    /// Points the fields of a struct at stubs. A stub that serves several is not named after one of them.
    pub(super) fn fill_with_stubs(&mut self, variable: &str, ty: &Type, result: u8) {
        let fields = self.catalog.callbacks_of(ty);
        for field in &fields {
            let is_shared = fields.iter().filter(|other| other.ty == field.ty).count() > 1;
            let noun = if is_shared {
                String::new()
            } else {
                purpose(&field.words)
            };
            let stub = self.stub(&noun, &field.ty, result);
            self.line(&format!("{variable}.{} = {stub};", field.name));
        }
    }

    pub(super) fn stub_for(
        &mut self,
        function: &Function,
        parameter: &Parameter,
        result: u8,
    ) -> String {
        // The first word of a type's name is mostly the library's.
        let of_type = parameter
            .ty
            .spelling
            .split_once('_')
            .map_or("", |(_, rest)| rest);
        let of_setter = Some(&function.words).filter(|words| words.has("set register"));
        let names = [Some(&Words::of(of_type)), Some(&parameter.words), of_setter];
        let noun = names
            .into_iter()
            .flatten()
            .map(purpose)
            .find(|noun| !noun.is_empty());
        self.stub(&noun.unwrap_or_default(), &parameter.ty, result)
    }

    /// The name of a function of this type that does nothing. `noun` says what it is for, if that is known.
    fn stub(&mut self, noun: &str, ty: &Type, result: u8) -> String {
        let Some(signature) = ty.callback() else {
            return self.null().to_owned();
        };
        let names = self.parameter_names(signature);
        let mut lines = head(signature, &names);
        lines.extend(names.iter().map(|name| format!("  (void){name};")));
        match signature.result.kind {
            Kind::Void => {}
            Kind::Enum(_) => {
                lines.push(format!("  return ({}){result};", signature.result.spelling));
            }
            _ => lines.push(format!("  return {result};")),
        }
        lines.push("}".to_owned());
        let gets_bytes = signature.parameters.windows(2).any(is_bytes_with_length);
        let noun = match noun {
            "" if gets_bytes => "data",
            "" => "event",
            noun => noun,
        };
        self.define(&format!("on_{noun}"), lines)
    }

    /// The name of a function of this type that reads from `file`.
    pub(super) fn reader(&mut self, ty: &Type) -> String {
        let Some((signature, at)) = ty
            .callback()
            .and_then(|one| Some((one, reader_buffer(one)?)))
        else {
            return self.null().to_owned();
        };
        let names = self.parameter_names(signature);
        let numbers = signature.parameters[at + 1..]
            .iter()
            .take_while(|one| one.ty.is_integer());
        let used = at..=at + numbers.count();
        let mut arguments = names[used.clone()].to_vec();
        if arguments.len() == 2 {
            arguments.insert(1, "1".to_owned());
        }
        let mut lines = vec!["static FILE *@_file;".to_owned(), String::new()];
        lines.extend(head(signature, &names));
        let unused = names
            .iter()
            .enumerate()
            .filter(|(place, _)| !used.contains(place));
        lines.extend(unused.map(|(_, name)| format!("  (void){name};")));
        let cast = match signature.result.spelling.as_str() {
            "size_t" => String::new(),
            other => format!("({other})"),
        };
        lines.push(format!(
            "  return {cast}fread({}, @_file);",
            arguments.join(", ")
        ));
        lines.push("}".to_owned());
        let name = self.define(READER, lines);
        self.line(&format!("{name}_file = file;"));
        name
    }

    /// Adds a function, unless one with these lines is there, and returns its name.
    fn define(&mut self, wish: &str, lines: Vec<String>) -> String {
        if let Some((name, _)) = self.callbacks.iter().find(|(_, other)| *other == lines) {
            return name.clone();
        }
        let mut name = self.variables.take([wish.to_owned()]);
        if let Some(number) = self.trial {
            name = format!("{DRAFT_PREFIX}_{number}_{name}");
        }
        self.callbacks.push((name.clone(), lines));
        name
    }

    /// A parameter that the header does not name is named after its type.
    fn parameter_names(&self, signature: &Signature) -> Vec<String> {
        let parameters = &signature.parameters;
        let mut variables = Variables::new(&self.catalog.interface.names);
        parameters
            .iter()
            .for_each(|one| variables.reserve(&one.name));
        let starts_pair = |at: usize| parameters.get(at..at + 2).is_some_and(is_bytes_with_length);
        let name = |(at, parameter): (usize, &Parameter)| {
            let of_type = Words::of(&parameter.ty.target().spelling);
            let wish = match &parameter.ty.target().kind {
                _ if !parameter.name.is_empty() => return parameter.name.clone(),
                _ if starts_pair(at) => "bytes",
                _ if at > 0 && starts_pair(at - 1) => "length",
                Kind::Record(_) | Kind::Enum(_) => last_noun(&of_type).unwrap_or("value"),
                Kind::Void => "context",
                _ => "value",
            };
            variables.take([wish.to_owned()])
        };
        parameters.iter().enumerate().map(name).collect()
    }
}

fn is_bytes_with_length(pair: &[Parameter]) -> bool {
    pair[0].ty.pointee().is_some_and(Type::is_bytes) && pair[1].ty.is_integer()
}

/// The lines up to the function's opening brace, with `@` for its name.
fn head(signature: &Signature, names: &[String]) -> Vec<String> {
    let declared = signature.parameters.iter().zip(names);
    let mut declared: Vec<_> = declared
        .map(|(parameter, name)| parameter.ty.declare(name))
        .collect();
    declared.extend(declared.is_empty().then(|| "void".to_owned()));
    let start = format!("static {}(", signature.result.declare("@"));
    let line = format!("{start}{}) {{", declared.join(", "));
    if line.len() + LONG_NAME <= WIDTH {
        return vec![line];
    }
    [vec![start], wrapped("    ", &declared, WIDTH, ") {")].concat()
}

/// What a callback is for, by the last words of its name. It is empty if they do not say.
fn purpose(words: &Words) -> String {
    let is_telling =
        |word: &&str| !Words::of(word).has("on cb fn func function callback handler set t f");
    let telling: Vec<_> = words.iter().filter(is_telling).collect();
    telling[telling.len().saturating_sub(3)..].join("_")
}
