//! Lays out a finding's explanation for a terminal.

use std::collections::BTreeSet;

use cgfuzz_base::text::{plural, printable, printable_lines};

use super::Explained;
use crate::cause::describe_bytes;
use crate::export::{line_of, suspect_place};
use crate::store::{ByteChange, Record, Store, Suspect};

const ROW: usize = 16;
/// An input of up to this many rows is shown whole. Of a longer one, the rows around the marks are.
const WHOLE_ROWS: usize = 12;
const MAX_ROWS: usize = 32;
const LONGEST_LINE: usize = 1000;
/// Only this many suspects are shown with their source.
const SUSPECTS_QUOTED: usize = 3;

pub(super) fn render(
    explained: &Explained,
    record: &Record,
    input: &[u8],
    members: &[Record],
    store: &Store,
) -> String {
    let mut sections = vec![vec![
        line_of(&title(record), LONGEST_LINE),
        line_of(&record.message, LONGEST_LINE),
    ]];
    if let Some(note) = explained
        .note
        .as_ref()
        .filter(|note| *note != explained.evidence)
    {
        sections.push(vec![format!(
            "Note: {}.",
            printable_lines(note.trim_end_matches('.'))
        )]);
    }
    // Without the experiments, a note says more than "they have not run yet".
    if explained
        .note
        .as_deref()
        .is_none_or(|note| note == explained.evidence)
        || record.explanation().is_some()
    {
        sections.push(vec![format!(
            "Cause: {}.",
            line_of(explained.evidence, LONGEST_LINE)
        )]);
    }
    let path = store.path(&record.id, "bin");
    sections.push(show_input(
        &printable(&path.to_string_lossy()),
        input,
        explained.deciding_bytes,
    ));
    sections.extend(
        explained
            .nearest_passing
            .map(|change| show_passing(input, change)),
    );
    if !explained.suspects.is_empty() {
        sections.push(show_suspects(explained.suspects));
    }
    let others = members.iter().filter(|other| other.id != record.id);
    let others: Vec<_> = others
        .map(|other| format!("  {}", line_of(&title(other), LONGEST_LINE)))
        .collect();
    if !others.is_empty() {
        sections.push([vec!["Other findings of this cause:".to_owned()], others].concat());
    }
    let sections: Vec<_> = sections
        .iter()
        .map(|lines| lines.join("\n") + "\n")
        .collect();
    sections.join("\n")
}

fn title(record: &Record) -> String {
    format!("{} {} in {}", record.id, record.class, record.place())
}

fn show_input(path: &str, input: &[u8], deciding: &[usize]) -> Vec<String> {
    let size = plural(input.len(), "byte");
    let heading = match deciding {
        [] => format!("Input {path} ({size}):"),
        _ => format!(
            "Input {path} ({size}), with the deciding {} marked:",
            describe_bytes(deciding)
        ),
    };
    let marks: BTreeSet<_> = deciding
        .iter()
        .copied()
        .filter(|&at| at < input.len())
        .collect();
    let count = input.len().div_ceil(ROW);
    let rows = if count <= WHOLE_ROWS || marks.is_empty() {
        (0..count.min(WHOLE_ROWS)).collect()
    } else {
        let around = |at: &usize| (at / ROW).saturating_sub(1)..count.min(at / ROW + 2);
        marks.iter().flat_map(around).collect()
    };
    [vec![heading], hex_dump(input, &rows, &marks)].concat()
}

fn show_passing(input: &[u8], change: &ByteChange) -> Vec<String> {
    let passing = change.apply(input);
    let offsets = change.offsets().take(MAX_ROWS * ROW);
    let changed: Vec<_> = offsets
        .filter(|&at| passing.get(at) != input.get(at))
        .collect();
    let heading = format!(
        "The nearest input that passes differs in {}:",
        describe_bytes(&changed)
    );
    let rows = changed.iter().map(|at| at / ROW).collect();
    [
        vec![heading],
        hex_dump(&passing, &rows, &changed.into_iter().collect()),
    ]
    .concat()
}

/// These rows of the bytes as hex and as text, with carets under the marked ones.
fn hex_dump(bytes: &[u8], rows: &BTreeSet<usize>, marks: &BTreeSet<usize>) -> Vec<String> {
    let mut lines = Vec::new();
    let mut next_row = 0;
    for &row in rows.iter().take(MAX_ROWS) {
        if row > next_row {
            lines.push("  ...".to_owned());
        }
        next_row = row + 1;
        let span = row * ROW..bytes.len().min(next_row * ROW);
        let line =
            |label: String, hex: &dyn Fn(usize) -> String, letter: &dyn Fn(usize) -> char| {
                let hex: Vec<_> = span.clone().map(hex).collect();
                let text: String = span.clone().map(letter).collect();
                format!("  {label:>7}  {:47}  {text}", hex.join(" "))
                    .trim_end()
                    .to_owned()
            };
        let letter = |at: usize| {
            Some(char::from(bytes[at]))
                .filter(|letter| (' '..='~').contains(letter))
                .unwrap_or('.')
        };
        lines.push(line(
            span.start.to_string(),
            &|at| format!("{:02x}", bytes[at]),
            &letter,
        ));
        if marks.range(span.clone()).next().is_some() {
            let caret = |at| if marks.contains(&at) { '^' } else { ' ' };
            lines.push(line(
                String::new(),
                &|at| caret(at).to_string().repeat(2),
                &caret,
            ));
        }
    }
    if next_row * ROW < bytes.len() {
        lines.push("  ...".to_owned());
    }
    lines
}

fn show_suspects(suspects: &[Suspect]) -> Vec<String> {
    let mut lines = vec!["Suspects, best first:".to_owned()];
    for (number, suspect) in (1..).zip(suspects) {
        let heading = format!("  {number}. {}: {}", suspect_place(suspect), suspect.reason);
        lines.push(line_of(&heading, LONGEST_LINE));
        let source = suspect
            .source
            .iter()
            .filter(|_| number <= SUSPECTS_QUOTED)
            .flat_map(|source| source.lines());
        lines.extend(source.map(|line| {
            line_of(
                &format!("     {}", line.replace('\t', "    ")),
                LONGEST_LINE,
            )
        }));
    }
    lines
}
