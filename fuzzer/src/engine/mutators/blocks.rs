//! Mutations of whole blocks. Each returns whether it applied; `room` is how much the input may grow.

use crate::random::RandExt;

/// Opens a gap of `size` bytes at `at`, and returns it.
#[inline]
pub fn open_gap(input: &mut Vec<u8>, at: usize, size: usize) -> &mut [u8] {
    let end = input.len();
    input.resize(end + size, 0);
    input.copy_within(at..end, at + size);
    &mut input[at..at + size]
}

/// A random offset to insert at. The end is favoured, since a parser often stops there for lack of input.
#[inline]
pub fn insertion_point(rand: &mut impl RandExt, input: &[u8]) -> usize {
    if rand.one_in(8) {
        input.len()
    } else {
        rand.under(input.len() + 1)
    }
}

/// The start and the size of a block of at most `limit` bytes in `source`.
#[inline]
fn block(rand: &mut impl RandExt, source: &[u8], limit: usize) -> Option<(usize, usize)> {
    let limit = limit.min(source.len());
    (limit > 0).then(|| {
        let size = rand.span(limit);
        (rand.under(source.len() - size + 1), size)
    })
}

pub fn delete(rand: &mut impl RandExt, input: &mut Vec<u8>) -> bool {
    block(rand, input, input.len().saturating_sub(1))
        .map(|(start, size)| input.drain(start..start + size))
        .is_some()
}

/// Inserts one byte, repeated.
pub fn insert_run(rand: &mut impl RandExt, input: &mut Vec<u8>, room: usize) -> bool {
    if room == 0 {
        return false;
    }
    let at = insertion_point(rand, input);
    let byte = match rand.under(4) {
        0 => rand.next() as u8,
        1 => [0, 0xff][rand.under(2)],
        _ => input.get(at.saturating_sub(1)).copied().unwrap_or(b'0'),
    };
    let limit = if rand.one_in(4) { room } else { room.min(32) };
    open_gap(input, at, rand.span(limit)).fill(byte);
    true
}

pub fn insert_random(rand: &mut impl RandExt, input: &mut Vec<u8>, room: usize) -> bool {
    if room == 0 {
        return false;
    }
    let at = insertion_point(rand, input);
    let limit = if rand.one_in(8) { room } else { room.min(16) };
    for chunk in open_gap(input, at, rand.span(limit)).chunks_mut(8) {
        chunk.copy_from_slice(&rand.next().to_le_bytes()[..chunk.len()]);
    }
    true
}

pub fn insert_copy(rand: &mut impl RandExt, input: &mut Vec<u8>, room: usize) -> bool {
    let Some((start, size)) = block(rand, input, room) else {
        return false;
    };
    let at = insertion_point(rand, input);
    let end = input.len();
    // The copy waits at the end while the gap is opened.
    input.resize(end + size, 0);
    input.extend_from_within(start..start + size);
    input.copy_within(at..end, at + size);
    input.copy_within(end + size.., at);
    input.truncate(end + size);
    true
}

/// Repeats a short block in place, which makes long lists and deep nesting.
pub fn repeat(rand: &mut impl RandExt, input: &mut Vec<u8>, room: usize) -> bool {
    let Some((start, size)) = block(rand, input, room.min(64)) else {
        return false;
    };
    let limit = if rand.one_in(4) {
        room / size
    } else {
        (room / size).min(8)
    };
    let copies = rand.span(limit);
    open_gap(input, start + size, copies * size);
    (1..=copies).for_each(|copy| input.copy_within(start..start + size, start + copy * size));
    true
}

/// Inserts a block of `donor`, which is another corpus entry.
pub fn insert_foreign(
    donor: &[u8],
    rand: &mut impl RandExt,
    input: &mut Vec<u8>,
    room: usize,
) -> bool {
    let whole = (rand.one_in(8) && (1..=room).contains(&donor.len())).then_some((0, donor.len()));
    let Some((start, size)) = whole.or_else(|| block(rand, donor, room)) else {
        return false;
    };
    let at = insertion_point(rand, input);
    open_gap(input, at, size).copy_from_slice(&donor[start..start + size]);
    true
}

pub fn overwrite_foreign(donor: &[u8], rand: &mut impl RandExt, input: &mut [u8]) -> bool {
    let Some((start, size)) = block(rand, donor, input.len()) else {
        return false;
    };
    // Entries of one format keep the same field at the same offset.
    let at = if start + size <= input.len() && rand.one_in(2) {
        start
    } else {
        rand.under(input.len() - size + 1)
    };
    input[at..at + size].copy_from_slice(&donor[start..start + size]);
    true
}

/// Joins this input's start to the donor's end.
pub fn splice(donor: &[u8], rand: &mut impl RandExt, input: &mut Vec<u8>, max_size: usize) -> bool {
    let cut = insertion_point(rand, input);
    let from = if cut < donor.len() && rand.one_in(2) {
        cut
    } else {
        rand.under(donor.len())
    };
    let size = (donor.len() - from).min(max_size.saturating_sub(cut));
    if size > 0 {
        input.truncate(cut);
        input.extend_from_slice(&donor[from..from + size]);
    }
    size > 0
}
