//! Recognises a crash that one build has shown before, without symbolizing it.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Frame, Report};
use crate::class::Class;

/// How many distinct frames go into the key. Unoptimized C++ containers and `abort` put up to ten frames
/// above the program's own, and Rust's panic machinery more than twenty.
const DEPTH: usize = 16;
const PANIC_DEPTH: usize = 40;
/// A frame that is on a stack this often is part of the recursion, not of a call made at its tip.
const RECURSION_REPEATS: usize = 3;

/// What identifies a frame within one build, wherever its module was loaded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct FrameKey<'a> {
    number: Option<u64>,
    path: Option<&'a str>,
    function: Option<&'a str>,
}

fn frame_key(frame: &Frame) -> FrameKey<'_> {
    let line = frame
        .line
        .map(|line| u64::from(line) << 32 | u64::from(frame.column.unwrap_or(0)));
    FrameKey {
        number: frame.offset.or(line),
        path: frame.module.as_deref().or(frame.file.as_deref()),
        function: frame.function.as_deref(),
    }
}

/// Each frame counts once, so that the depth of a recursive parser does not make a crash look new.
fn distinct(stack: &[Frame], depth: usize) -> Vec<FrameKey<'_>> {
    let mut keys = Vec::with_capacity(depth);
    for key in stack.iter().map(frame_key) {
        if keys.len() == depth {
            break;
        }
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}

fn repeating(stack: &[Frame]) -> BTreeSet<FrameKey<'_>> {
    let mut keys: Vec<FrameKey> = stack.iter().map(frame_key).collect();
    keys.sort_unstable();
    keys.chunk_by(|a, b| a == b)
        .filter(|run| run.len() >= RECURSION_REPEATS)
        .map(|run| run[0])
        .collect()
}

impl Report {
    /// A hash that is equal for repeats of a crash in one build. One bug may have several keys,
    /// but two bugs do not share one. It is not stable across versions of cgfuzz: do not store it.
    pub fn raw_key(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.class, self.location.as_ref().map(frame_key)).hash(&mut hasher);
        let is_recursion = matches!(self.class(), Class::StackOverflow | Class::RecursionError);
        let cycle = if is_recursion {
            repeating(&self.stack)
        } else {
            BTreeSet::new()
        };
        if !cycle.is_empty() {
            cycle.hash(&mut hasher);
        } else if self.is_place_arbitrary {
            // Its class says all that there is.
        } else if !self.samples.is_empty() {
            self.hash_hang(&mut hasher);
        } else if self.stack.is_empty() && self.location.is_none() {
            self.detail.hash(&mut hasher);
        } else {
            // Messages are left out: they may quote the input, and the frames already say where.
            let depth = if self.class() == Class::Panic {
                PANIC_DEPTH
            } else {
                DEPTH
            };
            let mut pair = [distinct(&self.stack, depth), distinct(&self.other, depth)];
            pair.sort_unstable();
            (pair, distinct(&self.freed, depth)).hash(&mut hasher);
            for origin in self.earlier_panics.iter().chain([&self.thrown]) {
                distinct(origin, PANIC_DEPTH).hash(&mut hasher);
            }
            if self.class() == Class::UseOfUninitializedValue {
                (distinct(&self.allocated, depth), &self.variable).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// Hashes the outer frames that all stacks of a hang share, and the rough position of the next frame.
    fn hash_hang(&self, hasher: &mut DefaultHasher) {
        let stacks = || {
            self.samples
                .iter()
                .chain([&self.stack])
                .filter(|stack| !stack.is_empty())
        };
        for depth in 0.. {
            let level: BTreeSet<_> = stacks()
                .map(|stack| stack.iter().rev().nth(depth).map(frame_key))
                .collect();
            if level.len() == 1 && !level.contains(&None) {
                level.hash(hasher);
            } else {
                let lowest = level.into_iter().flatten().next();
                if let Some(at) = lowest {
                    let block = at.number.filter(|_| at.function.is_none()).map(|n| n >> 7);
                    (at.path, at.function, block).hash(hasher);
                }
                return;
            }
        }
    }
}
