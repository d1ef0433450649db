//! The table of causes, with a row for each of their findings.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::IsTerminal;

use cgfuzz_base::console::{Colour, has_colours, paint};
use cgfuzz_base::text::printable;

use super::findings::program_name;
use crate::cause::{self, Cause};
use crate::export::{line_of, suspect_place};
use crate::store::{Record, Store, tally};

const HEADER: [&str; 6] = ["STATUS", "SEVERITY", "CLASS", "BYTES", "REPLAYS", "PLACE"];
const SUSPECTS_SHOWN: usize = 3;
/// More causes than this with the same evidence and no suspect share one heading.
const MAX_REPEATS: usize = 4;

struct Table<'a> {
    store: &'a Store,
    widths: [usize; 6],
    has_colours: bool,
    program: String,
    text: String,
}

/// Only a finding's row starts with a status, and the last line is the tally. Scripts rely on both.
pub fn table(store: &Store, records: &[Record]) -> String {
    if records.is_empty() {
        return "no findings\n".to_owned();
    }
    let mut widths = HEADER.map(str::len);
    for record in records {
        for (width, cell) in widths.iter_mut().zip(cells(record)) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut table = Table {
        store,
        widths,
        has_colours: has_colours(std::io::stdout().is_terminal()),
        program: program_name(),
        text: String::new(),
    };
    table.text = table.aligned(&HEADER.map(str::to_owned)) + "\n";
    let causes = cause::group(records);
    let count = causes.len();
    let (alone, alike) = set_apart_alike(&causes);
    for (number, cause) in (1..).zip(&alone) {
        table.add_cause(cause, &format!("cause {number} of {count}"));
        cause
            .findings
            .iter()
            .for_each(|record| table.add_finding(record));
    }
    let mut shown = alone.len();
    for (evidence, records) in alike {
        let last = shown + records.len();
        table.add_heading(
            &format!("causes {} to {last} of {count}, one in each row", shown + 1),
            evidence,
        );
        records.iter().for_each(|record| table.add_finding(record));
        shown = last;
    }
    let root = store.root().to_string_lossy();
    format!(
        "{}\n{} in {}\n",
        table.text,
        tally(records),
        printable(&root)
    )
}

/// Takes out the many causes of which the same is said and nothing more, as when triage ran out of time. They
/// are returned by their evidence.
fn set_apart_alike<'a>(
    causes: &'a [Cause],
) -> (Vec<&'a Cause<'a>>, BTreeMap<&'a str, Vec<&'a Record>>) {
    let is_bare = |cause: &Cause| cause.findings.len() == 1 && cause.suspects.is_empty();
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for cause in causes.iter().filter(|cause| is_bare(cause)) {
        alike
            .entry(cause.evidence.as_str())
            .or_default()
            .push(cause.leader());
    }
    alike.retain(|_, records| records.len() > MAX_REPEATS);
    let is_alone = |cause: &&Cause| !is_bare(cause) || !alike.contains_key(cause.evidence.as_str());
    (causes.iter().filter(is_alone).collect(), alike)
}

fn cells(record: &Record) -> [String; 6] {
    let replays = record.replays;
    [
        record.status.to_string(),
        record.severity.to_string(),
        printable(&record.class).into_owned(),
        format!("{} -> {}", record.original_size, record.minimized_size),
        format!(
            "{}/{} {}",
            replays.crashes, replays.attempts, record.reproducibility
        ),
        printable(&record.place()).into_owned(),
    ]
}

impl Table<'_> {
    fn aligned(&self, cells: &[String; 6]) -> String {
        let padded = |(cell, width): (&String, usize)| format!("{cell:width$}");
        let cells: Vec<_> = cells.iter().zip(self.widths).map(padded).collect();
        cells.join("  ").trim_end().to_owned()
    }

    /// Adds a line that starts under the second column.
    fn add_indented(&mut self, line: &str) {
        let _ = writeln!(self.text, "{:indent$}  {line}", "", indent = self.widths[0]);
    }

    fn add_heading(&mut self, label: &str, evidence: &str) {
        let label = paint(label, Colour::Yellow, self.has_colours);
        let _ = writeln!(self.text, "\n{label}: {}", line_of(evidence, 500));
    }

    fn add_cause(&mut self, cause: &Cause, label: &str) {
        self.add_heading(label, &cause.evidence);
        // Nobody is going to look for the fix of a cause that is fixed or suppressed.
        if !cause.findings.iter().any(|record| record.status.is_open()) {
            return;
        }
        let mut places = Vec::new();
        for suspect in cause.suspects.iter().take(SUSPECTS_SHOWN) {
            places.push(line_of(&suspect_place(suspect), 200));
        }
        if !places.is_empty() {
            self.add_indented(&format!("suspects: {}", places.join(", ")));
        }
        let command = self.store.explain_command(&self.program, cause.leader());
        self.add_indented(&paint(&command, Colour::Dim, self.has_colours));
    }

    fn add_finding(&mut self, record: &Record) {
        let is_red = self.has_colours && record.status.is_news();
        let row = paint(&self.aligned(&cells(record)), Colour::Red, is_red);
        let _ = writeln!(self.text, "{row}");
        if let Some(first) = record.introduced_by() {
            self.add_indented(&line_of(&format!("introduced by {first}"), 200));
        }
        let hint = match &record.suppression {
            Some(reason) => printable(reason).into_owned(),
            None => self.store.replay_command(&self.program, record),
        };
        self.add_indented(&paint(&hint, Colour::Dim, self.has_colours));
    }
}
