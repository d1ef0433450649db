//! The edits of a text. Each writes a replacement, and returns the bytes that it is to replace.

use std::ops::Range;

use super::lexer::{Kind, Lexed, Token};
use super::phrases::{BRACKETS, Phrases, ends_statement};
use crate::engine::mutators::{blocks, text};
use crate::random::RandExt;

/// A splice looks this many tokens and groups ahead for the end of its part.
const LONGEST_SPLICE: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    /// Takes a part of another entry that stood between the same two tokens.
    Splice,
    InsertStatements,
    /// Replaces a word with one that the program stores beside it, as it does the rows of a table.
    NeighbourWord,
    NewWord,
    /// Replaces a word with another of this text or of the donor.
    KnownWord,
    /// Replaces both words of `a.b`, since a member seldom fits another owner.
    NewMember,
    InsertWord,
    ReplaceOperand,
    AddArgument,
    ReplaceArguments,
    /// Follows an operand with a member, a call or an index.
    AddSuffix,
    WrapInCall,
    InsertCall,
    ReplaceOperator,
    AddOperation,
    Delete,
    Repeat,
    /// Puts a group in the place of one of its own operands.
    Nest,
    ChangeQuoted,
}

/// Each edit, with its weight before any has found something.
pub const EDITS: [(Edit, f64); 19] = [
    (Edit::Splice, 10.0),
    (Edit::InsertStatements, 4.0),
    (Edit::NeighbourWord, 8.0),
    (Edit::NewWord, 8.0),
    (Edit::KnownWord, 4.0),
    (Edit::NewMember, 8.0),
    (Edit::InsertWord, 3.0),
    (Edit::ReplaceOperand, 8.0),
    (Edit::AddArgument, 4.0),
    (Edit::ReplaceArguments, 3.0),
    (Edit::AddSuffix, 6.0),
    (Edit::WrapInCall, 3.0),
    (Edit::InsertCall, 3.0),
    (Edit::ReplaceOperator, 3.0),
    (Edit::AddOperation, 4.0),
    (Edit::Delete, 3.0),
    (Edit::Repeat, 2.0),
    (Edit::Nest, 1.0),
    (Edit::ChangeQuoted, 5.0),
];

/// `None` if the edit does not apply to these texts.
pub fn make(edit: Edit, phrases: &mut Phrases) -> Option<Range<usize>> {
    let own = phrases.own;
    let replaced = match edit {
        Edit::Splice => splice(phrases)?,
        Edit::InsertStatements => insert_statements(phrases),
        Edit::NeighbourWord | Edit::NewWord | Edit::KnownWord => replace_word(edit, phrases)?,
        Edit::NewMember => replace_member(phrases)?,
        Edit::InsertWord => {
            phrases.write_any_word()?;
            phrases.write(b" ");
            let at = phrases.place_in(own);
            at..at
        }
        Edit::ReplaceOperand => {
            phrases.write_value()?;
            phrases.operand(own)?
        }
        Edit::AddArgument => add_argument(phrases)?,
        Edit::ReplaceArguments => {
            let open = phrases.find(own, |token| token.kind == Kind::Open && token.is(b'('))?;
            phrases.write_list(*b"()")?;
            open..own.step(open)?
        }
        Edit::AddSuffix => add_suffix(phrases)?,
        Edit::WrapInCall => wrap_in_call(phrases)?,
        Edit::InsertCall => {
            write_callee(phrases)?;
            phrases.write_list(*b"()")?;
            write_end_of_statement(phrases);
            let at = phrases.statement_start(own);
            at..at
        }
        Edit::ReplaceOperator => {
            phrases.write_operator();
            let at = phrases.find(own, |token| token.kind == Kind::Symbol)?;
            at..at + 1
        }
        Edit::AddOperation => add_operation(phrases)?,
        Edit::Delete if phrases.rand.one_in(3) => phrases.statements(own),
        Edit::Delete => phrases.balanced(own, 6),
        Edit::Repeat => repeat(phrases),
        Edit::Nest => nest(phrases)?,
        Edit::ChangeQuoted => change_quoted(phrases)?,
    };
    Some(own.bytes_of(replaced))
}

/// What a token stands for when two places are compared. The ends of a text are like the end of a statement.
fn role(token: Option<&Token>, is_exact: bool) -> u32 {
    match token {
        Some(token) if !is_exact && token.is_value() => 0,
        Some(token) if !ends_statement(token) => token.spelling,
        _ => b';'.into(),
    }
}

/// Every pair of neighbouring tokens in the result also occurs in one of the two texts.
fn splice(phrases: &mut Phrases) -> Option<Range<usize>> {
    let own = phrases.own;
    let donor = if phrases.rand.one_in(6) {
        own
    } else {
        phrases.donor
    };
    let mut replaced = phrases.balanced(own, 12);
    if phrases.rand.one_in(4) {
        replaced.end = replaced.start;
    }
    let is_exact = phrases.rand.one_in(2);
    let role_at = |text: &Lexed, index: usize| role(text.tokens.get(index), is_exact);
    let before = role_at(own, replaced.start.wrapping_sub(1));
    let after = role_at(own, replaced.end);
    let start = match phrases.find(donor, |token| role(Some(token), is_exact) == before) {
        Some(index) if before != role(None, is_exact) || phrases.rand.one_in(2) => index + 1,
        _ => (before == role(None, is_exact)).then_some(0)?,
    };
    let ends = std::iter::successors(donor.step(start), |&index| donor.step(index));
    let fitting = ends
        .take(LONGEST_SPLICE)
        .filter(|&end| role_at(donor, end) == after);
    let end = fitting.take(phrases.rand.span(4)).last()?;
    phrases.write(donor.text_of(start..end));
    Some(replaced)
}

/// Writes what the text itself puts between statements.
fn write_end_of_statement(phrases: &mut Phrases) {
    let has_semicolon = phrases.own.text.contains(&b';');
    phrases.write(if has_semicolon { b";" } else { b"\n" });
}

fn insert_statements(phrases: &mut Phrases) -> Range<usize> {
    let (own, donor) = (phrases.own, phrases.donor);
    let part = if phrases.rand.one_in(4) {
        0..donor.tokens.len()
    } else {
        phrases.statements(donor)
    };
    let is_appended = phrases.rand.one_in(4);
    if is_appended {
        phrases.write(b"\n");
    }
    phrases.write(donor.text_of(part));
    if !phrases.out.ends_with(b"\n") && !phrases.out.ends_with(b";") {
        write_end_of_statement(phrases);
    }
    let at = if is_appended {
        own.tokens.len()
    } else {
        phrases.statement_start(own)
    };
    at..at
}

fn replace_word(edit: Edit, phrases: &mut Phrases) -> Option<Range<usize>> {
    let own = phrases.own;
    let at = phrases.find(own, |token| token.kind == Kind::Word)?;
    match edit {
        Edit::NeighbourWord => {
            let neighbour = phrases
                .tokens
                .pick_neighbour(own.text_of(at..at + 1), phrases.rand)?;
            phrases.write(neighbour);
        }
        Edit::NewWord => phrases.write_new_word()?,
        _ => {
            let text = phrases.either_text();
            phrases.write_word_of(text, false)?;
        }
    }
    Some(at..at + 1)
}

fn replace_member(phrases: &mut Phrases) -> Option<Range<usize>> {
    let own = phrases.own;
    let dot = phrases.find(own, |token| token.is(b'.'))?;
    let member = dot.checked_sub(1)?..dot + 2;
    if own
        .tokens
        .get(member.clone())?
        .iter()
        .step_by(2)
        .any(|token| token.kind != Kind::Word)
    {
        return None;
    }
    let owner = phrases
        .tokens
        .pick_neighbour(own.text_of(member.start..dot), phrases.rand);
    let owner = owner
        .filter(|_| phrases.rand.one_in(2))
        .or_else(|| phrases.tokens.pick_word(phrases.rand))?;
    let name = phrases.tokens.pick_neighbour(owner, phrases.rand);
    let name = name
        .filter(|_| phrases.rand.one_in(2))
        .or_else(|| phrases.tokens.pick_word(phrases.rand))?;
    for part in [owner, b".", name] {
        phrases.write(part);
    }
    Some(member)
}

fn add_argument(phrases: &mut Phrases) -> Option<Range<usize>> {
    let own = phrases.own;
    let at = phrases.find(own, |token| token.kind == Kind::Close || token.is(b','))?;
    if own.tokens.get(at.wrapping_sub(1))?.kind != Kind::Open {
        phrases.write(b",");
    }
    phrases.write_value()?;
    Some(at..at)
}

fn add_suffix(phrases: &mut Phrases) -> Option<Range<usize>> {
    let operand = phrases.operand(phrases.own)?;
    phrases.write(phrases.own.text_of(operand.clone()));
    match phrases.rand.under(8) {
        0 => phrases.write_list(*b"()")?,
        1 => {
            phrases.write(b"[");
            phrases.write_value()?;
            phrases.write(b"]");
        }
        choice => {
            phrases.write(if choice == 2 { b":" } else { b"." });
            phrases.write_any_word()?;
            if choice < 7 {
                phrases.write_list(*b"()")?;
            }
        }
    }
    Some(operand)
}

/// Writes a word, or a word and its member.
fn write_callee(phrases: &mut Phrases) -> Option<()> {
    phrases.write_any_word()?;
    if phrases.rand.one_in(3) {
        phrases.write(b".");
        phrases.write_any_word()?;
    }
    Some(())
}

fn wrap_in_call(phrases: &mut Phrases) -> Option<Range<usize>> {
    let operand = phrases.operand(phrases.own)?;
    let [open, close] = if phrases.rand.one_in(3) {
        BRACKETS[phrases.rand.under(BRACKETS.len())]
    } else {
        write_callee(phrases)?;
        *b"()"
    };
    phrases.write(&[open]);
    phrases.write(phrases.own.text_of(operand.clone()));
    phrases.write(&[close]);
    Some(operand)
}

fn add_operation(phrases: &mut Phrases) -> Option<Range<usize>> {
    let operand = phrases.operand(phrases.own)?;
    let text = phrases.own.text_of(operand.clone());
    let is_prefix = phrases.rand.one_in(5);
    if !is_prefix {
        phrases.write(text);
    }
    if phrases.rand.one_in(4) {
        phrases.write(b" ");
        phrases.write_any_word()?;
        phrases.write(b" ");
    } else {
        phrases.write_operator();
    }
    if is_prefix {
        phrases.write(text);
    } else {
        phrases.write_value()?;
    }
    Some(operand)
}

fn repeat(phrases: &mut Phrases) -> Range<usize> {
    let own = phrases.own;
    let part = if phrases.rand.one_in(3) {
        phrases.statements(own)
    } else {
        phrases.balanced(own, 4)
    };
    let text = &own.text[own.bytes_of(part.clone()).start..own.bytes_of(part.end..part.end).start];
    let most = if phrases.rand.one_in(4) {
        1024 / (text.len() + 1)
    } else {
        3
    };
    (0..phrases.rand.span(most)).for_each(|_| phrases.write(text));
    part.start..part.start
}

fn nest(phrases: &mut Phrases) -> Option<Range<usize>> {
    let own = phrases.own;
    let outer = phrases.operand(own)?;
    let inner = outer.start + 1 + phrases.rand.under(outer.len() - 1);
    let hole = own.bytes_of(inner..own.step(inner).filter(|&end| end < outer.end)?);
    let whole = own.bytes_of(outer.clone());
    let most = if phrases.rand.one_in(4) {
        1024 / whole.len()
    } else {
        2
    };
    let levels = 1 + phrases.rand.span(most);
    (0..levels).for_each(|_| phrases.write(&own.text[whole.start..hole.start]));
    phrases.write(&own.text[hole.clone()]);
    (0..levels).for_each(|_| phrases.write(&own.text[hole.end..whole.end]));
    Some(outer)
}

/// Quoted text is often a language of its own, such as a format or a pattern, so it is changed by characters.
fn change_quoted(phrases: &mut Phrases) -> Option<Range<usize>> {
    const ROOM: usize = 64;
    let at = phrases.find(phrases.own, |token| token.kind == Kind::Quoted)?;
    let quoted = phrases.own.text_of(at..at + 1);
    phrases.write(&quoted[1..quoted.len() - 1]);
    let (rand, inside) = (&mut *phrases.rand, &mut *phrases.out);
    for _ in 0..rand.span(3) {
        match rand.under(8) {
            0..=2 => text::insert(rand, inside, ROOM),
            3 | 4 => text::replace(rand, inside),
            5 => phrases.tokens.insert(rand, inside, ROOM),
            6 => blocks::repeat(rand, inside, ROOM),
            _ => blocks::delete(rand, inside),
        };
    }
    inside.insert(0, quoted[0]);
    inside.push(quoted[0]);
    Some(at..at + 1)
}
