//! A finding's input now fails under another id. Is that the same bug, a later one, or one in front of it?

use std::cmp::Ordering;

use crate::analysis::Diagnosis;
use crate::report::Frame;
use crate::store::Record;

/// Whether the two could be one bug whose line was edited. Only the source can say if it was.
pub(super) fn is_alike(record: &Record, now: &Diagnosis) -> bool {
    let access = |message: &str| {
        let words = message.split(|c: char| !c.is_ascii_alphabetic());
        words.map(str::to_ascii_lowercase).find(|word| word == "read" || word == "write")
    };
    (now.family == record.family || now.class == record.class)
        && now.function == record.function
        && access(&record.message).zip(access(&now.message)).is_none_or(|(then, now)| then == now)
        // One helper serves many callers, and each can have a bug of its own.
        && now.site_functions().all(|name| record.report.contains(name))
}

/// The text of the line that an excerpt marks as the fault.
pub(super) fn faulting_line(record: &Record) -> Option<&str> {
    let marked = record.source.as_ref()?.lines().find(|line| line.starts_with('>'))?;
    Some(marked.split_once(" | ")?.1)
}

/// Whether a run that ended at `now` had already passed the place of the stored stack, going by the
/// innermost function that both are in. `then` starts at the frame with the fault.
pub(super) fn is_past(then: &[Frame], now: &[Frame]) -> bool {
    let shared =
        then.iter().enumerate().filter(|(_, old)| old.function.is_some()).find_map(|(depth, old)| {
            Some((depth, old, now.iter().find(|new| new.function == old.function)?))
        });
    let Some((depth, old, new)) = shared else { return false };
    match old.line.zip(new.line).map(|(old, new)| new.cmp(&old)) {
        Some(Ordering::Greater) => true,
        // The faulting line itself now fails in another way.
        Some(Ordering::Equal) if depth == 0 => true,
        Some(Ordering::Equal) => old.column.zip(new.column).is_some_and(|(old, new)| new > old),
        Some(Ordering::Less) | None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(frames: &[(&str, u32)]) -> Vec<Frame> {
        let frame = |&(name, line): &(&str, u32)| Frame {
            function: Some(name.to_owned()),
            line: Some(line),
            ..Frame::default()
        };
        frames.iter().map(frame).collect()
    }

    #[test]
    fn only_a_later_place_shows_that_the_old_one_was_passed() {
        let then = stack(&[("header", 10), ("parse", 30), ("main", 50)]);
        let table: [(&[(&str, u32)], bool); 6] = [
            (&[("header", 12), ("parse", 30), ("main", 50)], true),
            (&[("header", 8), ("parse", 30), ("main", 50)], false),
            (&[("body", 2), ("parse", 31), ("main", 50)], true),
            (&[("magic", 90), ("parse", 29), ("main", 50)], false),
            (&[("other", 90), ("main", 50)], false),
            (&[], false),
        ];
        for (now, expected) in table {
            assert_eq!(is_past(&then, &stack(now)), expected, "{now:?}");
        }
    }
}
