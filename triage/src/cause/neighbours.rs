//! Varies a failing input a few bytes at a time, and keeps what each variant showed.
//!
//! There are three steps: find the bytes that matter alone, then those that matter only together, and then try
//! more values for the most promising ones.

use std::collections::HashMap;
use std::ops::Range;

use crate::store::ByteChange;

/// Only this many of the bytes that matter, the most promising ones, are tried with further values.
const BYTES_REFINED: usize = 12;
/// Every byte that matters is tried with this many values, besides those that showed that it does.
const VALUES_SCREENED: usize = 2;
/// The first and the second step end at these shares of the budget, so that some is left for the third.
pub(super) const SCREENING_SHARE: f64 = 0.65;
const JOINT_SHARE: f64 = 0.8;
/// A run of bytes that matter only together is searched from this length down.
const LONGEST_JOINT_CHANGE: usize = 64;

/// What one run showed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Sighting {
    /// The ids of the findings, in the order in which they were reported.
    pub findings: Vec<String>,
    /// How much of the failing input's path up to its fault this run lacks. `None` if it left no trace.
    pub distance: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Neighbour {
    pub change: ByteChange,
    pub sighting: Sighting,
}

impl Neighbour {
    pub fn shows(&self, id: &str) -> bool {
        self.sighting.findings.iter().any(|shown| shown == id)
    }

    /// Its distance, if it does not show the finding.
    pub fn distance_without(&self, id: &str) -> Option<u32> {
        self.sighting.distance.filter(|_| !self.shows(id))
    }
}

/// Runs variants of the input, within a budget.
pub(super) trait Trial {
    /// `None` once no more runs are allowed.
    fn run(&mut self, input: &[u8]) -> Option<Sighting>;

    /// The share of the budget that is spent, from 0 to 1.
    fn spent(&self) -> f64;
}

struct Explorer<'a> {
    input: &'a [u8],
    id: &'a str,
    trial: &'a mut dyn Trial,
    /// Whether each change that is among `neighbours` removed the finding.
    tried: HashMap<(usize, Vec<u8>), bool>,
    neighbours: Vec<Neighbour>,
    /// The offsets at which a change of that one byte has removed the finding.
    mattering: Vec<usize>,
    /// For each offset, whether it is among the unread bytes, which can all be overwritten at once.
    is_idle: Vec<bool>,
    /// The ranges that there was no budget to look at.
    skipped: Vec<Range<usize>>,
}

/// The variants of `input` that were tried to learn which bytes decide the finding `id`. `urgency` ranks the
/// offsets, and the most urgent go first in case that the budget runs out. It is 0 for a byte not seen to be read.
pub(super) fn explore(
    input: &[u8],
    id: &str,
    urgency: &[usize],
    trial: &mut dyn Trial,
) -> Vec<Neighbour> {
    let mut explorer = Explorer {
        input,
        id,
        trial,
        tried: HashMap::new(),
        neighbours: Vec::new(),
        mattering: Vec::new(),
        is_idle: vec![false; input.len()],
        skipped: Vec::new(),
    };
    explorer
        .find_idle(urgency)
        .and_then(|()| explorer.find_mattering(0..input.len(), urgency))
        .and_then(|()| explorer.find_joint_changes())
        .and_then(|()| explorer.refine());
    explorer.neighbours
}

/// Values on both sides of a byte's own, the most telling first. Small ones make a size or a count harmless,
/// and a digit may be part of a number in text.
fn other_values(byte: u8) -> Vec<u8> {
    let (below, above) = (byte.wrapping_sub(1), byte.wrapping_add(1));
    let mut values = if byte.is_ascii_digit() || byte == b'-' {
        vec![b'1', b'0', 1, b'9', b'2', b'4', b'8', b' ']
    } else {
        Vec::new()
    };
    values.extend([
        1,
        below,
        above,
        0,
        byte / 2,
        2,
        4,
        8,
        byte.wrapping_mul(2),
        0x7f,
        0x80,
        0xff,
    ]);
    values.retain(|&value| value != byte);
    values
}

impl Explorer<'_> {
    /// Whether the change removes the finding. Like the methods below, it returns `None` when the runs are used up.
    fn removes(&mut self, offset: usize, bytes: Vec<u8>, is_kept: bool) -> Option<bool> {
        let change = ByteChange { offset, bytes };
        if self.input[change.offsets()] == change.bytes {
            return Some(false);
        }
        let key = (offset, change.bytes.clone());
        if let Some(&removes) = self.tried.get(&key) {
            return Some(removes);
        }
        let sighting = self.trial.run(&change.apply(self.input))?;
        let neighbour = Neighbour { change, sighting };
        let removes = !neighbour.shows(self.id);
        if is_kept {
            self.tried.insert(key, removes);
            self.neighbours.push(neighbour);
        }
        Some(removes)
    }

    /// The log of reads may lack some, so the bytes that it does not have are tested too, but all at once.
    fn find_idle(&mut self, urgency: &[usize]) -> Option<()> {
        for filler in [0, 0xff] {
            let keep_read =
                |(&byte, &urgency): (&u8, &usize)| if urgency > 0 { byte } else { filler };
            if self.removes(
                0,
                self.input.iter().zip(urgency).map(keep_read).collect(),
                false,
            )? {
                return Some(());
            }
        }
        if urgency.iter().any(|&urgency| urgency > 0) {
            self.is_idle = urgency.iter().map(|&urgency| urgency == 0).collect();
        }
        Some(())
    }

    fn is_all_idle(&self, range: Range<usize>) -> bool {
        !self.is_idle[range].contains(&false)
    }

    /// Halves the range until single bytes are left, and passes over any part that can be overwritten at once.
    fn find_mattering(&mut self, range: Range<usize>, urgency: &[usize]) -> Option<()> {
        if self.is_all_idle(range.clone()) {
            return Some(());
        } else if self.trial.spent() > SCREENING_SHARE {
            self.skipped.push(range);
            return Some(());
        }
        let is_single = range.len() == 1;
        // A test of two bytes at once would save nothing.
        let mut matters = range.len() == 2;
        for (usual, otherwise) in [(0, 1), (0xff, 0x7f)] {
            let other = |&byte: &u8| if byte == usual { otherwise } else { usual };
            let bytes = self.input[range.clone()].iter().map(other).collect();
            matters = matters || self.removes(range.start, bytes, is_single)?;
        }
        if matters && is_single {
            self.mattering.push(range.start);
            for value in other_values(self.input[range.start])
                .into_iter()
                .take(VALUES_SCREENED)
            {
                self.removes(range.start, vec![value], true)?;
            }
        } else if matters {
            let middle = range.start + range.len() / 2;
            let mut halves = [range.start..middle, middle..range.end];
            halves.sort_by_key(|half| std::cmp::Reverse(urgency[half.clone()].iter().max()));
            for half in halves {
                self.find_mattering(half, urgency)?;
            }
        }
        Some(())
    }

    fn refine(&mut self) -> Option<()> {
        let mut nearest: HashMap<usize, u32> = HashMap::new();
        for neighbour in self
            .neighbours
            .iter()
            .filter(|neighbour| !neighbour.shows(self.id))
        {
            let distance = nearest.entry(neighbour.change.offset).or_insert(u32::MAX);
            *distance = neighbour
                .sighting
                .distance
                .unwrap_or(u32::MAX)
                .min(*distance);
        }
        let mut offsets = self.mattering.clone();
        offsets.sort_by_key(|offset| nearest.get(offset).copied());
        for offset in offsets.into_iter().take(BYTES_REFINED) {
            for value in other_values(self.input[offset]) {
                self.removes(offset, vec![value], true)?;
            }
        }
        Some(())
    }

    /// A huge width times a huge height overflows whichever single byte changes. So each run of bytes that keep
    /// the finding when zeroed alone is zeroed as a whole, and then narrowed from both ends.
    fn find_joint_changes(&mut self) -> Option<()> {
        let is_zero_enough = |offset: &&usize| self.tried.get(&(**offset, vec![0])) == Some(&true);
        let alone = self.mattering.iter().filter(is_zero_enough);
        let mut others: Vec<_> = alone.map(|&offset| offset..offset + 1).collect();
        others.extend(self.skipped.iter().cloned());
        others.sort_by_key(|range| range.start);
        let starts = std::iter::once(0).chain(others.iter().map(|range| range.end));
        let ends = others
            .iter()
            .map(|range| range.start)
            .chain([self.input.len()]);
        for (mut start, mut end) in starts.zip(ends) {
            if self.trial.spent() > JOINT_SHARE {
                break;
            }
            if end - start < 2
                || self.is_all_idle(start..end)
                || !self.removes(start, vec![0; end - start], false)?
            {
                continue;
            }
            let mut step = (end - start).next_power_of_two() / 2;
            while step > 0 {
                if end - start > step
                    && self.removes(start + step, vec![0; end - start - step], false)?
                {
                    start += step;
                }
                if end - start > step && self.removes(start, vec![0; end - start - step], false)? {
                    end -= step;
                }
                step /= 2;
            }
            if end - start <= LONGEST_JOINT_CHANGE {
                self.try_small_values(start..end)?;
            }
        }
        Some(())
    }

    /// Zero is often refused early, so 1 is tried too, in both byte orders.
    fn try_small_values(&mut self, range: Range<usize>) -> Option<()> {
        for one_at in [None, Some(0), Some(range.len() - 1)] {
            let bytes = (0..range.len()).map(|at| u8::from(Some(at) == one_at));
            self.removes(range.start, bytes.collect(), true)?;
        }
        Some(())
    }
}
