//! The report as one page that needs no other file and runs no script.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use cgfuzz_base::text::printable;
use minijinja::{Environment, Value, context};
use serde::Serialize;

use super::report::{CoverageReport, File, LineTotals, Phase};

const UNREACHED_SHOWN: usize = 30;

#[derive(Serialize)]
struct SourceRow {
    number: u32,
    text: String,
    is_executable: bool,
    phase: Option<Phase>,
    example: Option<usize>,
    inputs: u32,
    /// For a blocker, how many lines it hides.
    hides: Option<usize>,
}

pub fn render(report: &CoverageReport, title: &str) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    // minijinja escapes HTML because the template's name ends in `.html`.
    environment.add_template("coverage.html", include_str!("page.html"))?;
    let files = report.files();
    let reaches = files
        .iter()
        .flat_map(|(_, file)| file.lines.values().flatten());
    let examples: BTreeSet<usize> = reaches.filter_map(|reach| reach.example).collect();
    let inputs = report.inputs.iter().enumerate().map(|(index, input)| {
        let short_name = Path::new(&input.name).file_name().unwrap_or_default().to_string_lossy();
        context! {
            index, short_name => printable(&short_name), name => printable(&input.name), phase => input.phase,
            size => input.size, preview => input.preview, failure => input.failure,
            is_example => examples.contains(&index),
        }
    });
    let hidden: HashMap<_, _> = report
        .blockers
        .iter()
        .map(|one| ((one.file_index, one.line), one.unreached))
        .collect();
    let files = files.iter().map(|&(index, file)| {
        let source = file.source();
        context! {
            index, name => printable(&file.name), tally => tally(file.tally()), has_source => source.is_some(),
            rows => rows(file, &source.unwrap_or_default(), |line| hidden.get(&(index, line)).copied()),
        }
    });
    let unreached = report
        .largest_unreached(UNREACHED_SHOWN)
        .into_iter()
        .map(|found| {
            context! { file_index => found.file_index, ..Value::from_serialize(&found) }
        });
    let blockers = report.blockers.iter().map(|blocker| {
        context! {
            file_index => blocker.file_index, line => blocker.line, unreached => blocker.unreached,
            function => printable(&blocker.function), file => printable(&blocker.file),
            source => printable(&blocker.source.as_deref().unwrap_or_default().replace('\t', " ")),
            evidence => printable(&blocker.evidence()),
        }
    });
    Ok(environment
        .get_template("coverage.html")?
        .render(context! {
            title => printable(title),
            explanation => report.explanation(),
            left_out => report.left_out,
            counts_inputs => report.method.counts_inputs(),
            total => tally(report.tally()),
            files => files.collect::<Value>(),
            unreached => unreached.collect::<Value>(),
            blockers => blockers.collect::<Value>(),
            blocker_notes => report.blocker_notes.iter().map(|note| printable(note)).collect::<Value>(),
            inputs => inputs.collect::<Value>(),
        })?)
}

fn tally(tally: LineTotals) -> Value {
    context! { percent => tally.percent(), ..Value::from_serialize(tally) }
}

/// A row for every line of the source, then for executable lines past its end if it changed or is missing.
fn rows(file: &File, source: &str, hides: impl Fn(u32) -> Option<usize>) -> Vec<SourceRow> {
    let beyond = file
        .lines
        .range(source.lines().count() as u32 + 1..)
        .map(|(&number, _)| (number, ""));
    let row = |(number, text): (u32, &str)| {
        let reach = file.lines.get(&number).copied().flatten();
        SourceRow {
            number,
            text: text
                .split('\t')
                .map(printable)
                .collect::<Vec<_>>()
                .join("\t"),
            is_executable: file.lines.contains_key(&number),
            phase: reach.map(|reach| reach.phase),
            example: reach.and_then(|reach| reach.example),
            inputs: reach.map_or(0, |reach| reach.inputs),
            hides: hides(number),
        }
    };
    (1..).zip(source.lines()).chain(beyond).map(row).collect()
}
