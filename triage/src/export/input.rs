//! A finding's input as the templates see it: a hex dump and a text, in which some bytes are marked.

use std::collections::BTreeSet;
use std::fmt::Write;

use minijinja::{Value, context};
use serde::Serialize;

use crate::store::{ByteChange, Record, Store};

const ROW: usize = 16;
/// An input of up to this many rows is shown whole, and can be saved from the page.
const WHOLE_ROWS: usize = 64;
/// Of a longer input with marks, this many rows of its start are shown, and then those around the marks.
const START_ROWS: usize = 4;
const MAX_ROWS: usize = 128;
const QUOTED_BYTES: usize = 200;

#[derive(Debug, Serialize)]
struct Piece {
    text: String,
    is_marked: bool,
}

#[derive(Debug, Default, Serialize)]
struct MarkedText(Vec<Piece>);

impl MarkedText {
    fn push(&mut self, text: &str, is_marked: bool) {
        match self.0.last_mut() {
            Some(last) if last.is_marked == is_marked => last.text += text,
            _ => self.0.push(Piece {
                text: text.to_owned(),
                is_marked,
            }),
        }
    }
}

/// `None` if the input's file is missing or damaged.
pub(super) fn view(store: &Store, record: &Record) -> Option<Value> {
    let stored = store.read_content(record, &record.minimized).ok()?;
    let bytes = record.secrets().conceal_input(&stored);
    // Taking a secret out moves the bytes that the offsets refer to.
    let explanation = record.explanation().filter(|_| *bytes == *stored);
    let deciding = explanation.iter().flat_map(|found| &found.deciding_bytes);
    let marks: BTreeSet<_> = deciding.copied().filter(|&at| at < bytes.len()).collect();
    let rows = rows_to_show(bytes.len(), &marks);
    let passing = explanation.and_then(|found| found.nearest_passing.as_ref());
    let quoted = bytes[..bytes.len().min(QUOTED_BYTES)].escape_ascii();
    Some(context! {
        hex => hex_dump(&bytes, &rows, &marks),
        text => as_text(&bytes, &rows, &marks),
        is_text => is_text(&bytes),
        has_marks => !marks.is_empty(),
        escaped => format!("{quoted}{}", if bytes.len() > QUOTED_BYTES { "…" } else { "" }),
        percent_encoded => percent_encoded(&bytes),
        is_whole => bytes.len() <= WHOLE_ROWS * ROW,
        passing => passing.map(|change| nearest_passing(&bytes, change)),
    })
}

/// Only the rows in which it differs are shown.
fn nearest_passing(input: &[u8], change: &ByteChange) -> Value {
    let bytes = change.apply(input);
    let differs = |&at: &usize| bytes.get(at) != input.get(at);
    let marks: BTreeSet<_> = change.offsets().filter(differs).take(MAX_ROWS).collect();
    let rows = marks.iter().map(|at| at / ROW).collect();
    context! {
        hex => hex_dump(&bytes, &rows, &marks),
        text => as_text(&bytes, &rows, &marks),
        percent_encoded => percent_encoded(&bytes),
    }
}

/// Whether it is worth showing as text too.
fn is_text(bytes: &[u8]) -> bool {
    let is_letter = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    bytes.iter().filter(is_letter).count() * 2 >= bytes.len()
}

fn percent_encoded(bytes: &[u8]) -> Option<String> {
    let add = |mut text: String, byte| {
        let _ = write!(text, "%{byte:02x}");
        text
    };
    (bytes.len() <= WHOLE_ROWS * ROW).then(|| bytes.iter().fold(String::new(), add))
}

fn rows_to_show(size: usize, marks: &BTreeSet<usize>) -> BTreeSet<usize> {
    let count = size.div_ceil(ROW);
    if count <= WHOLE_ROWS || marks.is_empty() {
        return (0..count.min(WHOLE_ROWS)).collect();
    }
    // The marked rows go first, so that the limit drops their neighbours before any of them.
    let marked = || marks.iter().map(|at| at / ROW);
    let neighbours = marked().flat_map(|row| [row.saturating_sub(1), row + 1]);
    let mut rows = BTreeSet::new();
    for row in (0..START_ROWS).chain(marked()).chain(neighbours) {
        if row < count && rows.len() < MAX_ROWS {
            rows.insert(row);
        }
    }
    rows
}

/// Each row's offsets, and whether rows were left out between it and the one before.
fn spans(
    size: usize,
    rows: &BTreeSet<usize>,
) -> impl Iterator<Item = (std::ops::Range<usize>, bool)> {
    rows.iter().enumerate().map(move |(place, &row)| {
        let follows_gap = place > 0 && !rows.contains(&(row - 1));
        (row * ROW..size.min((row + 1) * ROW), follows_gap)
    })
}

fn hex_dump(bytes: &[u8], rows: &BTreeSet<usize>, marks: &BTreeSet<usize>) -> MarkedText {
    // The offsets are decimal, as in a cause's evidence.
    let digits = bytes.len().to_string().len().max(4);
    let mut dump = MarkedText::default();
    for (span, follows_gap) in spans(bytes.len(), rows) {
        if follows_gap {
            dump.push("…\n", false);
        }
        dump.push(&format!("{:digits$} ", span.start), false);
        for at in span.clone() {
            let is_marked = marks.contains(&at);
            dump.push(
                " ",
                is_marked && at > span.start && marks.contains(&(at - 1)),
            );
            dump.push(&format!("{:02x}", bytes[at]), is_marked);
        }
        dump.push(&" ".repeat(2 + 3 * (ROW - span.len())), false);
        for at in span {
            let letter = Some(bytes[at]).filter(|byte| (b' '..=b'~').contains(byte));
            dump.push(
                &char::from(letter.unwrap_or(b'.')).to_string(),
                marks.contains(&at),
            );
        }
        dump.push("\n", false);
    }
    dump
}

fn as_text(bytes: &[u8], rows: &BTreeSet<usize>, marks: &BTreeSet<usize>) -> MarkedText {
    let mut text = MarkedText::default();
    for (span, follows_gap) in spans(bytes.len(), rows) {
        if follows_gap {
            text.push("\n…\n", false);
        }
        for at in span {
            text.push(&bytes[at].escape_ascii().to_string(), marks.contains(&at));
            if bytes[at] == b'\n' {
                text.push("\n", false);
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_far_into_a_long_input_are_shown() {
        let mut bytes = vec![0; 70_000];
        bytes[0x10fff..=0x11000].copy_from_slice(b"<A");
        let marks = BTreeSet::from([0x10fff, 0x11000]);
        let rows = rows_to_show(bytes.len(), &marks);
        assert!(
            rows.iter()
                .eq(&[0, 1, 2, 3, 0x10fe, 0x10ff, 0x1100, 0x1101])
        );
        let dump = hex_dump(&bytes, &rows, &marks).0;
        let marked = dump.iter().filter(|piece| piece.is_marked);
        assert!(marked.map(|piece| &piece.text).eq(["3c", "<", "41", "A"]));
        assert!(dump[0].text.contains("\n…\n69600  00 00"));

        let everywhere = (0..bytes.len()).collect();
        assert_eq!(rows_to_show(bytes.len(), &everywhere).len(), MAX_ROWS);
    }
}
