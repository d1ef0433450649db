//! Mutations of whole blocks. Each returns whether it applied; `room` is how much the input may grow.

use crate::random::Dice;

/// Opens a gap of `size` bytes at `at`, and returns it.
#[inline]
pub fn open(input: &mut Vec<u8>, at: usize, size: usize) -> &mut [u8] {
    let end = input.len();
    input.resize(end + size, 0);
    input.copy_within(at..end, at + size);
    &mut input[at..at + size]
}

/// A place to insert at. The end is favoured, since that is where a parser wanted more.
#[inline]
pub fn gap(dice: &mut impl Dice, input: &[u8]) -> usize {
    if dice.one_in(8) {
        input.len()
    } else {
        dice.under(input.len() + 1)
    }
}

/// The start and the size of a block of at most `limit` bytes in `source`.
#[inline]
fn block(dice: &mut impl Dice, source: &[u8], limit: usize) -> Option<(usize, usize)> {
    let limit = limit.min(source.len());
    (limit > 0).then(|| {
        let size = dice.span(limit);
        (dice.under(source.len() - size + 1), size)
    })
}

pub fn delete(dice: &mut impl Dice, input: &mut Vec<u8>) -> bool {
    block(dice, input, input.len().saturating_sub(1))
        .map(|(start, size)| input.drain(start..start + size))
        .is_some()
}

pub fn insert_run(dice: &mut impl Dice, input: &mut Vec<u8>, room: usize) -> bool {
    if room == 0 {
        return false;
    }
    let at = gap(dice, input);
    let byte = match dice.under(4) {
        0 => dice.next() as u8,
        1 => [0, 0xff][dice.under(2)],
        _ => input.get(at.saturating_sub(1)).copied().unwrap_or(b'0'),
    };
    let limit = if dice.one_in(4) { room } else { room.min(32) };
    open(input, at, dice.span(limit)).fill(byte);
    true
}

pub fn insert_random(dice: &mut impl Dice, input: &mut Vec<u8>, room: usize) -> bool {
    if room == 0 {
        return false;
    }
    let (at, limit) = (
        gap(dice, input),
        if dice.one_in(8) { room } else { room.min(16) },
    );
    for chunk in open(input, at, dice.span(limit)).chunks_mut(8) {
        chunk.copy_from_slice(&dice.next().to_le_bytes()[..chunk.len()]);
    }
    true
}

pub fn insert_copy(dice: &mut impl Dice, input: &mut Vec<u8>, room: usize) -> bool {
    let Some((start, size)) = block(dice, input, room) else {
        return false;
    };
    let (at, end) = (gap(dice, input), input.len());
    // The copy waits at the end while the gap is opened.
    input.resize(end + size, 0);
    input.extend_from_within(start..start + size);
    input.copy_within(at..end, at + size);
    input.copy_within(end + size.., at);
    input.truncate(end + size);
    true
}

/// Repeats a short block in place, which makes long lists and deep nesting.
pub fn repeat(dice: &mut impl Dice, input: &mut Vec<u8>, room: usize) -> bool {
    let Some((start, size)) = block(dice, input, room.min(64)) else {
        return false;
    };
    let limit = if dice.one_in(4) {
        room / size
    } else {
        (room / size).min(8)
    };
    let copies = dice.span(limit);
    open(input, start + size, copies * size);
    (1..=copies).for_each(|copy| input.copy_within(start..start + size, start + copy * size));
    true
}

pub fn insert_foreign(
    donor: &[u8],
    dice: &mut impl Dice,
    input: &mut Vec<u8>,
    room: usize,
) -> bool {
    let whole = (dice.one_in(8) && (1..=room).contains(&donor.len())).then_some((0, donor.len()));
    let Some((start, size)) = whole.or_else(|| block(dice, donor, room)) else {
        return false;
    };
    let at = gap(dice, input);
    open(input, at, size).copy_from_slice(&donor[start..start + size]);
    true
}

pub fn overwrite_foreign(donor: &[u8], dice: &mut impl Dice, input: &mut [u8]) -> bool {
    let Some((start, size)) = block(dice, donor, input.len()) else {
        return false;
    };
    // Entries of one format keep the same field at the same offset.
    let at = if start + size <= input.len() && dice.one_in(2) {
        start
    } else {
        dice.under(input.len() - size + 1)
    };
    input[at..at + size].copy_from_slice(&donor[start..start + size]);
    true
}

/// This input's start, and the donor's end.
pub fn splice(donor: &[u8], dice: &mut impl Dice, input: &mut Vec<u8>, max_size: usize) -> bool {
    let cut = gap(dice, input);
    let from = if cut < donor.len() && dice.one_in(2) {
        cut
    } else {
        dice.under(donor.len())
    };
    let size = (donor.len() - from).min(max_size.saturating_sub(cut));
    if size > 0 {
        input.truncate(cut);
        input.extend_from_slice(&donor[from..from + size]);
    }
    size > 0
}
