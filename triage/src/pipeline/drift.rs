//! A finding's input now fails under another id. Is that the same bug, a later one, or one in front of it?

use crate::analysis::{Diagnosis, LineQuery};
use crate::class::Class;
use crate::experiment::SharedAnalyzer;
use crate::report::Frame;
use crate::store::Record;

/// Whether the two could be one bug whose line was edited. Only the source can say if it was.
pub(super) fn is_alike(record: &Record, now: &Diagnosis) -> bool {
    is_same_kind(record, now)
        && now.function == record.function
        // One helper serves many callers, and each can have a bug of its own.
        && now.site_functions().all(|name| record.report.contains(name))
}

/// Whether the two are of one family, and not a read beside a write.
pub(super) fn is_same_kind(record: &Record, now: &Diagnosis) -> bool {
    let access = |message: &str| {
        let words = message.split(|c: char| !c.is_ascii_alphabetic());
        words
            .map(str::to_ascii_lowercase)
            .find(|word| word == "read" || word == "write")
    };
    (now.family() == record.family() || now.class() == record.class())
        && access(&record.message)
            .zip(access(&now.message))
            .is_none_or(|(then, now)| then == now)
}

/// Whether a run that showed `other` may have ended before it got to the finding's bug.
pub(super) fn may_hide(other: &Diagnosis, record: &Record, analyzer: &SharedAnalyzer) -> bool {
    // A leak is reported once the input has run to its end.
    if !other.fatal || other.class() == Class::MemoryLeak {
        return false;
    } else if other.class().is_over_limit() || record.class() == Class::MemoryLeak {
        return true;
    }
    let start = record
        .stack
        .iter()
        .position(|frame| frame.line.is_some() && frame.line == record.line);
    let then = &record.stack[start.unwrap_or(record.stack.len())..];
    let find = &mut |file: &str, wanted: LineQuery| analyzer.lock().find_lines(file, wanted);
    !is_past(then, faulting_line(record), &other.stack, find)
}

/// The text of the line that an excerpt marks as the fault.
fn faulting_line(record: &Record) -> Option<&str> {
    let excerpt = record.source.as_ref()?;
    let marked = excerpt.lines().find(|line| line.starts_with('>'))?;
    Some(marked.split_once(" | ")?.1)
}

/// Whether a run that failed with the stack `now` had got past the place of the stored stack `then`. `then`
/// starts at the faulting frame, whose source text was `faulting_line`. Lines may have moved since, so `find`
/// looks them up in today's source. If it cannot, the answer is false.
fn is_past(
    then: &[Frame],
    faulting_line: Option<&str>,
    now: &[Frame],
    find: &mut dyn FnMut(&str, LineQuery) -> Option<Vec<u32>>,
) -> bool {
    let mut decide = || {
        let fault = then.first()?;
        let file = now
            .iter()
            .find(|frame| frame.file_name() == fault.file_name());
        let file = file.and_then(|frame| frame.file.as_deref());
        let fault_lines = file
            .zip(faulting_line)
            .and_then(|(file, text)| find(file, LineQuery::Line(text)));
        if fault_lines.as_ref().is_some_and(Vec::is_empty) {
            return Some(true); // the faulting line has been edited or removed
        }
        // The innermost function that both stacks are in.
        let named = then
            .iter()
            .enumerate()
            .filter(|(_, old)| old.function.is_some());
        let mut shared = named.filter_map(|(depth, old)| {
            Some((depth, now.iter().find(|new| new.function == old.function)?))
        });
        let (depth, new) = shared.next()?;
        let line = new.line?;
        let lines = match depth.checked_sub(1) {
            None => fault_lines?,
            Some(inner) => find(
                new.file.as_ref()?,
                LineQuery::CallOf(then[inner].function.as_ref()?),
            )?,
        };
        let in_function = lines
            .into_iter()
            .filter(|&old| Some(old) >= new.function_line);
        let old = in_function.min_by_key(|old| old.abs_diff(then[depth].line.unwrap_or(line)))?;
        // On the faulting line itself, the old bug would have come first.
        Some(line > old || line == old && depth == 0)
    };
    decide().unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(frames: &[(&str, u32)]) -> Vec<Frame> {
        let frame = |&(name, line): &(&str, u32)| Frame {
            function: Some(name.to_owned()),
            file: Some("a.c".to_owned()),
            line: Some(line),
            ..Frame::default()
        };
        frames.iter().map(frame).collect()
    }

    #[test]
    fn only_a_later_place_in_todays_source_shows_that_the_old_one_was_passed() {
        let then = stack(&[("header", 10), ("parse", 30), ("main", 50)]);
        // Every line has moved down by five since.
        let today = &mut |_: &str, wanted: LineQuery| match wanted {
            LineQuery::Line(_) => Some(vec![15]),
            LineQuery::CallOf("header") => Some(vec![12, 35]),
            LineQuery::CallOf(_) => Some(vec![55]),
        };
        let table: [(&[(&str, u32)], bool); 6] = [
            (&[("header", 17), ("parse", 35), ("main", 55)], true),
            (&[("header", 13), ("parse", 35), ("main", 55)], false),
            (&[("body", 2), ("parse", 36), ("main", 55)], true),
            (&[("magic", 90), ("parse", 34), ("main", 55)], false),
            (&[("other", 90), ("main", 55)], false),
            (&[], false),
        ];
        for (now, expected) in table {
            assert_eq!(
                is_past(&then, Some("x"), &stack(now), today),
                expected,
                "{now:?}"
            );
        }
        let later = stack(table[0].0);
        assert!(!is_past(&then, Some("x"), &later, &mut |_, _| None));
        assert!(is_past(
            &then,
            Some("x"),
            &stack(table[1].0),
            &mut |_, _| Some(Vec::new())
        ));
    }
}
