//! Finds the lines that read the bytes which matter, and sorts those bytes into fields by them.

use std::collections::BTreeMap;

use cgfuzz_runner::session::{CodeAddress, ReadLog};

use super::deciding::ByteEffect;
use crate::analysis::{CallSite, hash_parts};
use crate::experiment::SharedAnalyzer;
use crate::report::Frame;
use crate::store::{Field, Role};

/// A field is known by its reading line and two callers, since one line may parse every number of a format.
const FRAMES_IN_KEY: usize = 3;
const MAX_FIELDS: usize = 32;

/// For each of `size` offsets, the position in the log of its last read, from 1. It is 0 for a byte never read.
pub(super) fn last_read_times(log: &ReadLog, size: usize) -> Vec<usize> {
    let mut times = vec![0; size];
    for (time, read) in (1..).zip(&log.reads) {
        let read_bytes = times.iter_mut().take(read.bytes.end).skip(read.bytes.start);
        read_bytes.for_each(|last| *last = time);
    }
    times
}

/// The stack from its innermost frame that is no helper. A helper that the harness calls is what it tests.
pub(super) fn without_helpers(stack: &[CallSite]) -> &[CallSite] {
    let is_passed_over = |pair: &&[CallSite]| pair[0].is_helper && !pair[1].is_entry_point;
    &stack[stack.windows(2).take_while(is_passed_over).count()..]
}

/// A hash that stays the same from build to build, as long as these lines are not edited.
fn key_of(lines: &[CallSite]) -> String {
    hash_parts(lines.iter().take(FRAMES_IN_KEY).map(CallSite::key))
}

/// The offsets, ascending, of `field` and of the deciding bytes that are read at the same place.
pub(super) fn field_offsets<'a>(
    fields: impl IntoIterator<Item = &'a Field>,
    field: &Field,
) -> Vec<usize> {
    let least = field.role.max(Role::Deciding);
    let parts = fields
        .into_iter()
        .filter(|part| part.key == field.key && part.role <= least);
    let mut offsets: Vec<_> = parts.flat_map(|part| part.offsets.clone()).collect();
    offsets.sort_unstable();
    offsets
}

/// A field, with the stack that read it.
pub(super) struct ReadField {
    pub field: Field,
    pub stack: Vec<CallSite>,
}

/// The fields of the bytes that have an effect, the most deciding first, and among equals the latest read.
pub(super) fn fields(
    log: &ReadLog,
    effects: &BTreeMap<usize, ByteEffect>,
    analyzer: &SharedAnalyzer,
) -> Vec<ReadField> {
    let mut stacks = BTreeMap::new();
    let mut readers = BTreeMap::new();
    for (time, read) in log.reads.iter().enumerate() {
        for (&offset, _) in effects.range(read.bytes.clone()) {
            let stack: &Vec<CallSite> = stacks.entry(read.stack).or_insert_with(|| {
                let frames = log.stacks[read.stack].iter().map(frame_at).collect();
                analyzer.lock().call_sites(frames)
            });
            // A harness's own reads copy the input or check a result, so they count only if there is no other.
            if let Some(reader) = stack.first() {
                let this = (!reader.is_entry_point, time, read.stack);
                let best = readers.entry(offset).or_insert(this);
                *best = this.max(*best);
            }
        }
    }
    let mut readers: Vec<_> = readers.into_iter().collect();
    readers.sort_by_key(|&(offset, (_, time, _))| {
        (effects[&offset].distance, std::cmp::Reverse(time))
    });
    let mut fields: Vec<ReadField> = Vec::new();
    for (offset, (_, _, stack)) in readers {
        let stack = &stacks[&stack];
        let lines = without_helpers(stack);
        let effect = effects[&offset];
        let field = Field {
            key: key_of(lines),
            reader: lines[0].place(),
            offsets: vec![offset],
            role: effect.role,
            lean: effect.lean,
            only_value: effect.only_value,
        };
        let kind = |field: &Field| (field.key.clone(), field.role, field.lean, field.only_value);
        if let Some(same) = fields
            .iter_mut()
            .find(|known| kind(&known.field) == kind(&field))
        {
            same.field.offsets.push(offset);
        } else if fields.len() < MAX_FIELDS {
            fields.push(ReadField {
                field,
                stack: stack.clone(),
            });
        }
    }
    for read in &mut fields {
        read.field.offsets.sort_unstable();
    }
    fields
}

fn frame_at(address: &CodeAddress) -> Frame {
    Frame {
        module: Some(address.module.clone()),
        offset: Some(address.offset),
        ..Frame::default()
    }
}
