//! What the templates see: printable text of bounded length, not yet escaped for any format.

use cgfuzz_base::secrets;
use cgfuzz_base::text::{plural, printable};
use cgfuzz_base::units::{brief, clock};
use minijinja::{Value, context};

use super::Export;
use super::repository::Repository;
use crate::report::Frame;
use crate::store::{Record, Store};
use crate::wording::prefixed;

pub(super) const FRAMES_SHOWN: usize = 40;
const REPORT_LINES_SHOWN: usize = 200;
const BYTES_SHOWN: usize = 1024;
/// The most characters that are shown of one line.
const LINE: usize = 500;

/// One line of at most `limit` letters, all of which XML allows.
pub(super) fn line_of(text: &str, limit: usize) -> String {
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

/// Exports are read on other machines, where the path of this cgfuzz means nothing.
pub(super) fn replay_command(store: &Store, record: &Record) -> String {
    store.replay_command("cgfuzz", record)
}

pub(super) fn findings(export: &Export) -> Vec<Value> {
    let repository = Repository::here();
    let view = |record| finding(export, record, &repository);
    export.records.iter().map(view).collect()
}

fn finding(export: &Export, record: &Record, repository: &Repository) -> Value {
    let depth = record.program_frames().count();
    let frames = record.stack[..depth]
        .iter()
        .take(FRAMES_SHOWN)
        .map(|one| frame(one, repository));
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
        stack => frames.collect::<Value>(),
        more_frames => depth.saturating_sub(FRAMES_SHOWN),
        source => lines_of(record.source.as_deref().unwrap_or_default()),
        report => lines_of(&record.report),
        input => input(export.store, record),
    }
}

pub(super) fn date(time: &str) -> String {
    let time = line_of(time, 40).replace('T', " ");
    time.get(..16)
        .map_or_else(|| time.clone(), |minute| format!("{minute} UTC"))
}

fn frame(frame: &Frame, repository: &Repository) -> Value {
    let own = frame.file.as_ref().and_then(|file| repository.find(file));
    let line = prefixed(":", frame.line);
    let file = own.as_ref().or(frame.file.as_ref());
    let place = file.map(|file| format!("{file}{line}"));
    let place = place.or(frame.module.clone());
    context! {
        function => line_of(frame.function.as_deref().unwrap_or("?"), 300),
        place => line_of(&place.unwrap_or_default(), 300),
        is_own => own.is_some(),
    }
}

/// The start of the minimized input, as rows of a hex dump and as text.
fn input(store: &Store, record: &Record) -> Option<Value> {
    let stored = store.read_content(record, &record.minimized).ok()?;
    let mut bytes = record.secrets().conceal_input(&stored).into_owned();
    let is_whole = bytes.len() <= BYTES_SHOWN;
    bytes.truncate(BYTES_SHOWN);
    let row = |(number, row): (usize, &[u8])| {
        let hex: Vec<_> = row.iter().map(|byte| format!("{byte:02x}")).collect();
        let letter = |&byte: &u8| {
            if (b' '..=b'~').contains(&byte) {
                char::from(byte)
            } else {
                '.'
            }
        };
        let text: String = row.iter().map(letter).collect();
        format!("{:04x}  {:47}  {text}", number * 16, hex.join(" "))
    };
    Some(context! {
        hex => bytes.chunks(16).enumerate().map(row).collect::<Value>(),
        text => bytes.split_inclusive(|&byte| byte == b'\n').map(|line| line.escape_ascii().to_string()).collect::<Value>(),
        escaped => line_of(&bytes.escape_ascii().to_string(), 200),
        percent_encoded => is_whole.then(|| bytes.iter().map(|byte| format!("%{byte:02x}")).collect::<Vec<_>>().concat()),
        is_whole,
    })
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
