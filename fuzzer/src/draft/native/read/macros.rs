//! Adds to an interface the macros that stand for a number, and those that stand for a call.

use std::collections::HashSet;

use super::interface::{Function, Interface, Style};
use super::tokens::{Token, lex, spell, split_at_commas, text_at};
use crate::draft::words::Words;

/// `directives` are the preprocessor's lines in the library's files.
pub fn add(interface: &mut Interface, directives: &[&str]) {
    let removed: HashSet<_> = directives
        .iter()
        .filter_map(|line| line.strip_prefix("undef "))
        .collect();
    let mut known: HashSet<_> = interface
        .constants
        .iter()
        .map(|(name, _)| name.clone())
        .collect();
    for line in directives
        .iter()
        .filter_map(|line| line.strip_prefix("define "))
    {
        let tokens = lex(line, &|_, _| true).tokens;
        let Some((name, body)) = tokens.split_first() else {
            continue;
        };
        let name = name.text;
        if removed.contains(name) || name.starts_with('_') {
            continue;
        }
        if line
            .strip_prefix(name)
            .is_some_and(|rest| rest.starts_with('('))
        {
            add_wrapper(interface, name, body);
        } else if is_integer(body, &known) && known.insert(name.to_owned()) {
            interface
                .constants
                .push((name.to_owned(), spell(unwrapped(body))));
        }
        interface.names.insert(name.to_owned());
    }
}

fn unwrapped<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    match tokens {
        [group] if group.text == "(" => unwrapped(&group.inner),
        _ => tokens,
    }
}

/// Whether the tokens are an integer expression of literals and of the `known` constants.
pub fn is_integer(tokens: &[Token], known: &HashSet<String>) -> bool {
    let fits = |token: &Token| match token.text {
        "(" => is_integer(&token.inner, known),
        "+" | "-" | "|" | "<" | "*" | "~" | "true" | "false" => true,
        text if text.starts_with(|letter: char| letter.is_ascii_digit()) => !text.contains('.'),
        text => text.starts_with('\'') || known.contains(text),
    };
    !tokens.is_empty() && tokens.iter().all(fits)
}

/// Adds a macro such as `#define open(s) open_((s), VERSION)` as a function, in place of the one that it calls.
fn add_wrapper(interface: &mut Interface, name: &str, rest: &[Token]) -> Option<()> {
    let (formals, body) = rest.split_first()?;
    let body = unwrapped(body);
    if body.len() != 2 || text_at(body, 1) != "(" || interface.names.contains(name) {
        return None;
    }
    let mut functions = interface.functions.iter_mut();
    let called = functions.find(|function| function.name == body[0].text)?;
    let arguments = split_at_commas(&body[1].inner);
    let parameter_of = |formal: &[Token]| {
        let is_formal = |argument: &&[Token]| spell(unwrapped(argument)) == spell(formal);
        called
            .parameters
            .get(arguments.iter().position(is_formal)?)
            .cloned()
    };
    let parameters = split_at_commas(&formals.inner)
        .into_iter()
        .map(parameter_of);
    let wrapper = Function {
        name: name.to_owned(),
        words: Words::of(name),
        style: Style::Macro,
        parameters: parameters.collect::<Option<_>>()?,
        ..called.clone()
    };
    // A name such as `open_` marks a function that is only for the macro to call.
    called.is_avoided |= called.name.ends_with('_') || called.words.has("internal impl");
    interface.functions.push(Function {
        is_avoided: false,
        ..wrapper
    });
    Some(())
}
