//! The plain string mutations (delete, insert, swap, replace), and one for numbers in text.

use std::io::Write;

use super::blocks::{gap, open};
use crate::random::Dice;

const NUMBERS: [i128; 14] = [
    0,
    1,
    127,
    128,
    255,
    256,
    65_535,
    65_536,
    (1 << 31) - 1,
    1 << 31,
    1 << 32,
    (1 << 63) - 1,
    1 << 63,
    1 << 64,
];

fn character(dice: &mut impl Dice) -> u8 {
    // Three past the printable ones stand for the white space below them.
    match b' ' + dice.under(98) as u8 {
        127 => b'\n',
        128 => b'\t',
        129 => b'\r',
        printable => printable,
    }
}

pub fn delete(dice: &mut impl Dice, input: &mut Vec<u8>) -> bool {
    (!input.is_empty())
        .then(|| input.remove(dice.under(input.len())))
        .is_some()
}

pub fn insert(dice: &mut impl Dice, input: &mut Vec<u8>, room: usize) -> bool {
    (room > 0)
        .then(|| input.insert(gap(dice, input), character(dice)))
        .is_some()
}

pub fn swap(dice: &mut impl Dice, input: &mut [u8]) -> bool {
    let first = dice.under(input.len().saturating_sub(1));
    let second = if dice.one_in(2) {
        first + 1
    } else {
        dice.under(input.len())
    };
    (input.len() > 1)
        .then(|| input.swap(first, second))
        .is_some()
}

pub fn replace(dice: &mut impl Dice, input: &mut [u8]) -> bool {
    input
        .get_mut(dice.under(input.len()))
        .map(|byte| *byte = character(dice))
        .is_some()
}

/// Rewrites the first decimal number after a random place.
pub fn change_number(dice: &mut impl Dice, input: &mut Vec<u8>, room: usize) -> bool {
    let from = dice.under(input.len());
    let Some(start) = input[from..]
        .iter()
        .take(256)
        .position(u8::is_ascii_digit)
        .map(|at| from + at)
    else {
        return false;
    };
    let length = input[start..]
        .iter()
        .take(20)
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let old = input[start..start + length]
        .iter()
        .fold(0, |value, digit| value * 10 + i128::from(digit - b'0'));
    let new = match dice.under(6) {
        0 => old + 1,
        1 => old - 1,
        2 => [old * 2, old / 2, -old, old * 10][dice.under(4)],
        3 => i128::from(dice.next() >> dice.under(64)),
        4 => dice.under(1100) as i128,
        _ => NUMBERS[dice.under(NUMBERS.len())] * [1, 1, -1][dice.under(3)],
    };
    let mut digits = [0; 40];
    let mut unused = &mut digits[..];
    let _ = write!(unused, "{new}");
    let size = 40 - unused.len();
    if size > length + room {
        return false;
    }
    input.drain(start..start + length);
    open(input, start, size).copy_from_slice(&digits[..size]);
    true
}
