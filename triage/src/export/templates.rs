//! The formats that are made from templates. The template engine escapes every value, so no template has to.

use std::collections::BTreeMap;
use std::fmt::Write;

use cgfuzz_base::secrets;
use cgfuzz_base::text::plural;
use minijinja::{Environment, Error, Value, context};

use super::view::{self, Views};
use super::{Export, plot};
use crate::store::{Record, Status, tally};

/// GitHub refuses a job summary of more than 1 MiB.
const MARKDOWN_BYTES: usize = 1_000_000;
const MARKDOWN_ROWS: usize = 200;
const MARKDOWN_DETAILS: usize = 20;

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment
}

fn common(export: &Export, views: &Views) -> Value {
    let tally = match views.causes.len() {
        0 if export.records.is_empty() => "No findings".to_owned(),
        0 => tally(export.records),
        count => format!("{}, {}", plural(count, "cause"), tally(export.records)),
    };
    context! {
        verdict => export.job.map(|job| secrets::mask(&job.verdict)),
        has_passed => export.job.is_some_and(|job| job.has_passed),
        tally,
        history => view::job_lines(export, |job| &job.history),
        unreached_changes => view::job_lines(export, |job| &job.unreached_changes),
        targets => view::targets(export),
        causes => views.causes,
        line_coverage => view::line_coverage(export),
        findings => views.findings.iter().map(|(_, shown)| shown.clone()).collect::<Value>(),
    }
}

// minijinja escapes values by itself when the template's name ends in `.html` or `.xml`.
pub(super) fn html(export: &Export) -> Result<String, Error> {
    let is_shown = |name: &str| {
        export
            .job
            .is_none_or(|job| job.targets.iter().any(|target| target.name == name))
    };
    let mut histories = export.store.histories();
    histories.retain(|name, _| is_shown(name));
    let plots: Value = histories
        .iter()
        .map(|(name, periods)| plot::of_target(name, periods))
        .collect();
    let facts = context! {
        plots, written => view::date(&crate::store::now()), version => env!("CARGO_PKG_VERSION"),
        ..common(export, &view::of_causes(export))
    };
    environment().render_named_str("page.html", include_str!("page.html"), facts)
}

/// A suite for each target. A finding that several share is in its main target's.
pub(super) fn junit(export: &Export) -> Result<String, Error> {
    let mut suites = BTreeMap::<String, (Option<Value>, Vec<Value>)>::new();
    let targets = export.job.iter().flat_map(|job| &job.targets);
    for (target, shown) in targets.zip(view::targets(export)) {
        suites.entry(target.name.clone()).or_default().0 = Some(shown);
    }
    let views = view::of_causes(export);
    for (record, shown) in &views.findings {
        let name = record
            .main_target()
            .map(|(name, _)| name.clone())
            .unwrap_or_default();
        suites.entry(name).or_default().1.push(shown.clone());
    }
    let suites = suites.into_iter().map(
        |(name, (run, findings))| context! { name => view::line_of(&name, 120), run, findings },
    );
    let facts = context! { suites => suites.collect::<Value>(), ..common(export, &views) };
    environment().render_named_str("junit.xml", include_str!("junit.xml"), facts)
}

pub(super) fn markdown(export: &Export) -> Result<String, Error> {
    let mut environment = environment();
    environment
        .set_formatter(|out, _, value| Ok(out.write_str(&escape_markdown(&value.to_string()))?));
    let is_listed =
        |record: &Record| export.lists_suppressed || record.status != Status::Suppressed;
    let common = common(export, &view::of_some(export, is_listed));
    let mut rows = MARKDOWN_ROWS;
    let mut details = MARKDOWN_DETAILS;
    loop {
        let facts = context! { rows, details, ..common.clone() };
        let text = environment.render_named_str("summary.md", include_str!("summary.md"), facts)?;
        if text.len() <= MARKDOWN_BYTES || rows == 0 {
            return Ok(text);
        }
        rows /= 2;
        details /= 2;
    }
}

/// An exported finding's README. It is also read as plain text, so it has no escapes.
pub(super) fn readme(facts: Value) -> Result<String, Error> {
    environment().render_named_str("readme.md", include_str!("readme.md"), facts)
}

/// Escapes markup as `&#N;`, which works alike in Markdown text, in its tables and in embedded HTML.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let is_word = |letter: Option<char>| letter.is_some_and(char::is_alphanumeric);
    for (index, letter) in text.char_indices() {
        let before = &text[..index];
        let after = &text[index + letter.len_utf8()..];
        let is_markup = match letter {
            '_' => !is_word(before.chars().next_back()) || !is_word(after.chars().next()),
            ':' => after.starts_with("//"),
            '.' => before.ends_with("www"),
            _ => "&<>\\`*[]|~@$".contains(letter),
        };
        if is_markup {
            let _ = write!(escaped, "&#{};", u32::from(letter));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}
