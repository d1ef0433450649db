//! What the templates see: printable text of bounded length, not yet escaped for any format.

use cgfuzz_base::secrets;
use cgfuzz_base::text::{plural, printable};
use cgfuzz_base::units::{brief, clock};
use minijinja::{Value, context};

use super::repository::Repository;
use super::{Export, JobResult, input};
use crate::analysis::{OtherStack, is_machinery};
use crate::cause::{self, Cause};
use crate::report::{Frame, base_name};
use crate::store::{Record, Store, Suspect};
use crate::wording::prefixed;

pub(super) const FRAMES_SHOWN: usize = 40;
pub(super) const STACKS_SHOWN: usize = 8;
const MACHINERY_SHOWN: usize = 4;
const REPORT_LINES_SHOWN: usize = 200;
pub(super) const SUSPECTS_SHOWN: usize = 10;
/// The most characters that are shown of one line.
const LINE: usize = 500;

/// One line of at most `limit` letters, all of which XML allows.
pub(crate) fn line_of(text: &str, limit: usize) -> String {
    let cut = text
        .char_indices()
        .nth(limit)
        .map_or(text.len(), |(index, _)| index);
    printable(&text[..cut]).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
        + if cut < text.len() { "…" } else { "" }
}

fn lines_of(text: &str) -> Vec<String> {
    let lines = text
        .lines()
        .take(REPORT_LINES_SHOWN)
        .map(|line| line_of(&line.replace('\t', "    "), LINE));
    let hidden = text.lines().count().saturating_sub(REPORT_LINES_SHOWN);
    let more = (hidden > 0).then_some(hidden);
    lines
        .chain(more.map(|count| format!("… and {count} more lines")))
        .collect()
}

/// Like `lines_of`, for a text whose end matters most.
pub(super) fn last_lines_of(text: &str) -> Vec<String> {
    let lines: Vec<_> = text.lines().collect();
    lines_of(&lines[lines.len().saturating_sub(REPORT_LINES_SHOWN)..].join("\n"))
}

/// `function (file:line)`, as far as those are known.
pub(crate) fn suspect_place(suspect: &Suspect) -> String {
    let line = prefixed(":", suspect.line);
    let file = suspect.file.as_ref().map(|file| format!("({file}{line})"));
    format!("{}{}", suspect.function, prefixed(" ", file))
}

/// Exports are read on other machines, where the path of this cgfuzz means nothing.
pub(super) fn replay_command(store: &Store, record: &Record) -> String {
    store.replay_command("cgfuzz", record)
}

pub(super) struct Views<'a> {
    pub causes: Vec<Value>,
    /// In the order of their causes.
    pub findings: Vec<(&'a Record, Value)>,
}

pub(super) fn of_causes<'a>(export: &Export<'a>) -> Views<'a> {
    of_some(export, |_| true)
}

/// The findings that are `shown`, and the causes that have one.
pub(super) fn of_some<'a>(export: &Export<'a>, shown: impl Fn(&Record) -> bool) -> Views<'a> {
    let repository = Repository::here();
    let mut causes = Vec::new();
    let mut findings = Vec::new();
    for mut one in cause::group(export.records) {
        let heading = cause(export.store, &one);
        one.findings.retain(|record| shown(record));
        if one.findings.is_empty() {
            continue;
        }
        let view = |record: &&Record| {
            context! { cause => heading.clone(), ..finding(export, record, &repository) }
        };
        let own: Vec<_> = one.findings.iter().map(view).collect();
        causes.push(context! { findings => own.clone(), ..heading });
        findings.extend(one.findings.into_iter().zip(own));
    }
    Views { causes, findings }
}

/// A cause without its findings.
pub(super) fn cause(store: &Store, cause: &Cause) -> Value {
    let suspect = |suspect: &Suspect| {
        let line = prefixed(":", suspect.line);
        context! {
            function => line_of(&suspect.function, 200),
            location => suspect.file.as_ref().map(|file| line_of(file, 300) + &line),
            place => line_of(&suspect_place(suspect), LINE),
            reason => line_of(&suspect.reason, LINE),
            source => lines_of(suspect.source.as_deref().unwrap_or_default()),
        }
    };
    context! {
        id => cause.leader().id,
        size => cause.findings.len(),
        is_open => cause.findings.iter().any(|record| record.status.is_open()),
        evidence => line_of(&cause.evidence, LINE),
        suspects => cause.suspects.iter().take(SUSPECTS_SHOWN).map(suspect).collect::<Value>(),
        explain => line_of(&store.explain_command("cgfuzz", cause.leader()), 4096),
    }
}

pub(super) fn finding(export: &Export, record: &Record, repository: &Repository) -> Value {
    let depth = record.program_frames().count();
    let faulting = stack("Stack", &record.stack[..depth], repository);
    let other = |one: &OtherStack| stack(&one.heading(), one.program_frames(), repository);
    let line = prefixed(":", record.line);
    context! {
        id => record.id,
        class => line_of(&record.class, 100),
        function => record.function.as_ref().map(|name| line_of(name, 200)),
        file => record.file.as_ref().map(|file| line_of(file, 300)),
        line => record.line,
        location => record.file.as_ref().map(|file| line_of(file, 300) + &line),
        place => line_of(&record.place(), LINE),
        message => line_of(&record.message, LINE),
        severity => record.severity,
        severity_reason => line_of(&record.severity_reason, LINE),
        status => record.status,
        is_open => record.status.is_open(),
        fails => export.fails(record),
        suppression => record.suppression.as_ref().map(|reason| line_of(reason, LINE)),
        reproducibility => record.reproducibility,
        replays => format!("{} of {}", record.replays.crashes, record.replays.attempts),
        size => plural(record.minimized_size, "byte"),
        original_size => record.original_size,
        hits => brief(record.hits as f64),
        targets => record.targets.keys().map(|name| line_of(name, 120)).collect::<Value>(),
        first_seen => date(&record.first_seen),
        last_seen => date(&record.last_seen),
        replay => line_of(&replay_command(export.store, record), 4096),
        revision => record.revision.as_ref().map(|revision| line_of(revision, 64)),
        introduced_by => record.introduced_by().map(|first| context! {
            commit => line_of(&first.commit, 64), subject => line_of(&first.subject, 200),
        }),
        is_excused => export.is_excused(record),
        stack => faulting,
        other_stacks => record.other_stacks.iter().take(STACKS_SHOWN).map(other).collect::<Value>(),
        output => last_lines_of(&record.output),
        source => lines_of(record.source.as_deref().unwrap_or_default()),
        report => lines_of(&record.report),
        input_value => lines_of(record.input_value.as_deref().unwrap_or_default()),
        input => input::view(export.store, record),
    }
}

pub(super) fn date(time: &str) -> String {
    let time = line_of(time, 40).replace('T', " ");
    time.get(..16)
        .map_or_else(|| time.clone(), |minute| format!("{minute} UTC"))
}

fn stack(heading: &str, frames: &[Frame], repository: &Repository) -> Value {
    let shown = frames.iter().take(FRAMES_SHOWN);
    // A short list begins with what the program called, if the abort or panic behind that would crowd it out.
    let first_own = shown.clone().position(|frame| !is_machinery(frame));
    let start = first_own
        .filter(|&first| first > MACHINERY_SHOWN)
        .map_or(0, |first| first - 1);
    context! {
        start,
        heading => line_of(heading, 100),
        frames => shown.map(|one| frame(one, repository)).collect::<Value>(),
        more => frames.len().saturating_sub(FRAMES_SHOWN),
    }
}

fn frame(frame: &Frame, repository: &Repository) -> Value {
    let own = frame.file.as_ref().and_then(|file| repository.find(file));
    let line = prefixed(":", frame.line);
    let file = own.as_ref().or(frame.file.as_ref());
    let place = file.map(|file| format!("{file}{line}"));
    let module = frame.module.as_deref().map(base_name);
    let place = place.or(module.map(str::to_owned));
    context! {
        function => line_of(frame.function.as_deref().unwrap_or("?"), 300),
        place => line_of(&place.unwrap_or_default(), 300),
        is_own => own.is_some(),
    }
}

pub(super) fn line_coverage(export: &Export) -> Vec<Value> {
    let shown = |text: &String| line_of(&secrets::mask(text), LINE);
    let row = |row: &super::LineResult| {
        context! {
            name => shown(&row.name), lines => shown(&row.lines), change => shown(&row.change),
            blocker => row.blocker.as_ref().map(shown), page => row.page.as_ref().map(shown),
        }
    };
    export
        .job
        .iter()
        .flat_map(|job| &job.lines)
        .map(row)
        .collect()
}

/// A job's sentences or list items.
pub(super) fn job_lines(export: &Export, lines: fn(&JobResult) -> &[String]) -> Vec<String> {
    let text = export.job.map(lines).unwrap_or_default().join("\n");
    lines_of(&secrets::mask(&text))
}

pub(super) fn targets(export: &Export) -> Vec<Value> {
    let targets = export.job.iter().flat_map(|job| &job.targets);
    targets
        .map(|target| {
            let time =
                std::time::Duration::try_from_secs_f64(target.seconds.round()).unwrap_or_default();
            context! {
                name => line_of(&target.name, 120),
                error => lines_of(&secrets::mask(target.error.as_deref().unwrap_or_default())),
                warning => target.warning.as_ref().map(|text| line_of(&secrets::mask(text), LINE)),
                executions => brief(target.executions as f64),
                speed => brief(target.executions as f64 / target.seconds.max(1e-3)),
                seconds => format!("{:.3}", target.seconds),
                time => clock(time),
                coverage => target.coverage,
                corpus_size => target.corpus_size,
            }
        })
        .collect()
}
