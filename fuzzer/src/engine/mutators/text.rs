//! Mutations of single characters, and of numbers in text. Each returns whether it applied; `room`
//! is how much the input may grow.

use std::io::Write;

use super::blocks::{insertion_point, open_gap};
use crate::random::RandExt;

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

fn character(rand: &mut impl RandExt) -> u8 {
    // The three values after the printable characters stand for white space.
    match b' ' + rand.under(98) as u8 {
        127 => b'\n',
        128 => b'\t',
        129 => b'\r',
        printable => printable,
    }
}

pub fn delete(rand: &mut impl RandExt, input: &mut Vec<u8>) -> bool {
    (!input.is_empty())
        .then(|| input.remove(rand.under(input.len())))
        .is_some()
}

pub fn insert(rand: &mut impl RandExt, input: &mut Vec<u8>, room: usize) -> bool {
    (room > 0)
        .then(|| input.insert(insertion_point(rand, input), character(rand)))
        .is_some()
}

pub fn swap(rand: &mut impl RandExt, input: &mut [u8]) -> bool {
    let first = rand.under(input.len().saturating_sub(1));
    let second = if rand.one_in(2) {
        first + 1
    } else {
        rand.under(input.len())
    };
    (input.len() > 1)
        .then(|| input.swap(first, second))
        .is_some()
}

pub fn replace(rand: &mut impl RandExt, input: &mut [u8]) -> bool {
    input
        .get_mut(rand.under(input.len()))
        .map(|byte| *byte = character(rand))
        .is_some()
}

/// Rewrites the first decimal number after a random place.
pub fn change_number(rand: &mut impl RandExt, input: &mut Vec<u8>, room: usize) -> bool {
    let from = rand.under(input.len());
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
    let new = match rand.under(6) {
        0 => old + 1,
        1 => old - 1,
        2 => [old * 2, old / 2, -old, old * 10][rand.under(4)],
        3 => i128::from(rand.next() >> rand.under(64)),
        4 => rand.under(1100) as i128,
        _ => NUMBERS[rand.under(NUMBERS.len())] * [1, 1, -1][rand.under(3)],
    };
    let mut digits = [0; 40];
    let mut unused = &mut digits[..];
    let _ = write!(unused, "{new}");
    let size = 40 - unused.len();
    if size > length + room {
        return false;
    }
    input.drain(start..start + length);
    open_gap(input, start, size).copy_from_slice(&digits[..size]);
    true
}
