//! Delta debugging: shrinks a failing input and overwrites its irrelevant bytes, while a predicate says that
//! it is still the same failure. Every step keeps the predicate true, so it can stop at any time.

use std::collections::HashSet;
use std::ops::Range;

use cgfuzz_runner::messages;

/// What a byte that does not matter becomes, so that the ones that do stand out.
pub const FILLER: u8 = b'0';
/// Some syntax, such as `()`, can only be deleted as a whole. So in an input of up to `SMALL_INPUT` bytes,
/// each run of up to `LONGEST_GROUP` bytes is tried at every offset.
const SMALL_INPUT: usize = 64;
const LONGEST_GROUP: usize = 8;
/// The coarse first pass stops at this many chunks, so that the costly fine passes get a smaller input.
const COARSE_CHUNKS: usize = 16;
const CACHED_CANDIDATES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    Fails,
    Passes,
    /// The budget is used up, or the predicate cannot go on.
    Stop,
}

/// The best candidate found, and whether no single item can be taken from it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Minimized<T> {
    pub items: Vec<T>,
    pub is_minimal: bool,
}

struct Stopped;
type Step<T = ()> = Result<T, Stopped>;

struct Reducer<T, P> {
    best: Vec<T>,
    predicate: P,
}

impl<T: Copy + PartialEq, P: FnMut(&[T]) -> Verdict> Reducer<T, P> {
    fn attempt(&mut self, candidate: Vec<T>) -> Step<bool> {
        match (self.predicate)(&candidate) {
            Verdict::Fails => {
                self.best = candidate;
                Ok(true)
            }
            Verdict::Passes => Ok(false),
            Verdict::Stop => Err(Stopped),
        }
    }

    fn delete(&mut self, range: Range<usize>) -> Step<bool> {
        self.attempt([&self.best[..range.start], &self.best[range.end..]].concat())
    }

    /// Finds by bisection how much of the end can be cut. That takes few runs and often removes the most.
    fn truncate(&mut self) -> Step {
        if self.best.is_empty() || self.attempt(Vec::new())? {
            return Ok(());
        }
        let mut too_short = 0;
        while self.best.len() - too_short > 1 {
            let middle = too_short.midpoint(self.best.len());
            if !self.delete(middle..self.best.len())? {
                too_short = middle;
            }
        }
        Ok(())
    }

    /// Tries to delete `size` items at every `step`. It works backwards, so a deletion moves nothing untried.
    fn delete_each(&mut self, size: usize, step: usize) -> Step {
        let mut end = self.best.len();
        let mut refused = None;
        while end >= size {
            let start = end - size;
            // If this chunk equals the one that could not just be deleted, the candidate would be the same.
            let is_repeat = refused == Some(end)
                && self.best.get(end..end + size) == Some(&self.best[start..end]);
            if is_repeat || !self.delete(start..end)? {
                refused = Some(start);
                end -= step;
            } else {
                refused = None;
                end = start;
            }
        }
        Ok(())
    }

    fn delete_chunks(&mut self, smallest: impl Fn(usize) -> usize) -> Step {
        let mut size = self.best.len().next_power_of_two() / 2;
        while size >= smallest(self.best.len()).max(1) {
            self.delete_each(size, size)?;
            size /= 2;
        }
        Ok(())
    }

    /// Repeats `round` until it changes nothing.
    fn settle(&mut self, mut round: impl FnMut(&mut Self) -> Step) -> Step {
        loop {
            let before = self.best.clone();
            round(self)?;
            if self.best == before {
                return Ok(());
            }
        }
    }
}

impl<P: FnMut(&[u8]) -> Verdict> Reducer<u8, P> {
    fn delete_lines(&mut self) -> Step {
        let mut end = self.best.len();
        while end > 0 {
            let start =
                memchr::memrchr(b'\n', &self.best[..end - 1]).map_or(0, |newline| newline + 1);
            self.delete(start..end)?;
            end = start;
        }
        Ok(())
    }

    fn fill(&mut self, range: Range<usize>) -> Step {
        if self.best[range.clone()].iter().all(|&byte| byte == FILLER) {
            return Ok(());
        }
        let mut candidate = self.best.clone();
        candidate[range.clone()].fill(FILLER);
        if self.attempt(candidate)? || range.len() == 1 {
            return Ok(());
        }
        let middle = range.start.midpoint(range.end);
        self.fill(range.start..middle)?;
        self.fill(middle..range.end)
    }

    fn reduce_bytes(&mut self) -> Step {
        self.truncate()?;
        self.delete_chunks(|length| length / COARSE_CHUNKS)?;
        self.settle(|reducer| {
            reducer.delete_lines()?;
            // Filling a length or an offset can make the bytes after it impossible to delete. So filling
            // comes before the deletion of single bytes only where the input is too large for that.
            if reducer.best.len() > SMALL_INPUT * COARSE_CHUNKS {
                reducer.fill(0..reducer.best.len())?;
            }
            reducer.delete_chunks(|_| 1)?;
            if reducer.best.len() <= SMALL_INPUT {
                (2..=LONGEST_GROUP)
                    .rev()
                    .try_for_each(|size| reducer.delete_each(size, 1))?;
            }
            reducer.fill(0..reducer.best.len())
        })
    }
}

/// Minimizes an input that fails. The predicate is not asked twice about a candidate that passed.
pub fn minimize_bytes(input: &[u8], mut predicate: impl FnMut(&[u8]) -> Verdict) -> Minimized<u8> {
    let mut passed = HashSet::new();
    let cached = |candidate: &[u8]| {
        let hash = blake3::hash(candidate);
        let verdict = if passed.contains(&hash) {
            Verdict::Passes
        } else {
            predicate(candidate)
        };
        if verdict == Verdict::Passes && passed.len() < CACHED_CANDIDATES {
            passed.insert(hash);
        }
        verdict
    };
    let mut reducer = Reducer {
        best: input.to_vec(),
        predicate: cached,
    };
    let is_minimal = reducer.reduce_bytes().is_ok();
    Minimized {
        items: reducer.best,
        is_minimal,
    }
}

/// Minimizes a list that fails, by leaving items out.
pub fn minimize_list<T: Copy + PartialEq>(
    items: &[T],
    predicate: impl FnMut(&[T]) -> Verdict,
) -> Minimized<T> {
    let mut reducer = Reducer {
        best: items.to_vec(),
        predicate,
    };
    let is_minimal = reducer
        .settle(|reducer| {
            reducer
                .delete_chunks(|_| 1)
                .and_then(|()| reducer.delete_each(1, 1))
        })
        .is_ok();
    Minimized {
        items: reducer.best,
        is_minimal,
    }
}

/// Minimizes an input for a server: it leaves out whole messages, and shrinks each of the rest, from the last.
pub fn minimize_messages(
    input: &[u8],
    mut predicate: impl FnMut(&[u8]) -> Verdict,
) -> Minimized<u8> {
    let mut best = input.to_vec();
    loop {
        let before = best.clone();
        let needed = minimize_list(&messages::split(&before), |list| {
            predicate(&messages::join(list))
        });
        let mut is_minimal = needed.is_minimal;
        let mut list: Vec<_> = needed
            .items
            .iter()
            .map(|message| message.to_vec())
            .collect();
        let joined = |list: &[Vec<u8>], place: usize, message: &[u8]| {
            let mut list: Vec<_> = list.iter().map(Vec::as_slice).collect();
            list[place] = message;
            messages::join(&list)
        };
        best = messages::join(&needed.items);
        for place in (0..list.len()).rev() {
            if is_minimal {
                let smallest = minimize_bytes(&list[place], |message| {
                    predicate(&joined(&list, place, message))
                });
                is_minimal = smallest.is_minimal;
                best = joined(&list, place, &smallest.items);
                list[place] = smallest.items;
            }
        }
        // One message has been shrunk as far as it goes. Of several, a shorter one may let another go.
        if !is_minimal || best == before || list.len() < 2 {
            return Minimized {
                items: best,
                is_minimal,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn verdict(fails: bool) -> Verdict {
        if fails {
            Verdict::Fails
        } else {
            Verdict::Passes
        }
    }

    fn has_subsequence(text: &[u8], wanted: &[u8]) -> bool {
        let mut rest = text.iter();
        wanted.iter().all(|byte| rest.any(|found| found == byte))
    }

    #[test]
    fn a_word_in_a_large_input_takes_few_runs() {
        let mut input: Vec<u8> = (0..1_u32 << 20)
            .map(|at| b'a' + (at.wrapping_mul(2_654_435_761) >> 28) as u8)
            .collect();
        input[654_321..][..5].copy_from_slice(b"CRASH");
        let mut runs = 0;
        let result = minimize_bytes(&input, |candidate| {
            runs += 1;
            verdict(memchr::memmem::find(candidate, b"CRASH").is_some())
        });
        assert_eq!(result.items, b"CRASH");
        assert!(runs < 200, "{runs} runs");
    }

    #[test]
    fn bytes_that_only_hold_a_place_become_filler() {
        let result = minimize_bytes(b"xyzzy!plugh", |candidate| {
            verdict(candidate.get(5) == Some(&b'!'))
        });
        assert_eq!(result.items, b"00000!");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_result_fails_and_is_one_minimal(input in prop::collection::vec(0_u8..12, 0..200), modulus in 1_usize..5) {
            let sum = |bytes: &[u8]| bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>() % modulus;
            let wanted: Vec<u8> = input.iter().copied().step_by(37).collect();
            let fails = |candidate: &[u8]| has_subsequence(candidate, &wanted) && sum(candidate) == sum(&input);
            let result = minimize_bytes(&input, |candidate| verdict(fails(candidate)));
            prop_assert!(result.is_minimal && fails(&result.items));
            for index in 0..result.items.len() {
                prop_assert!(!fails(&[&result.items[..index], &result.items[index + 1..]].concat()));
            }
        }

        #[test]
        fn stopping_early_keeps_a_failing_input(input in prop::collection::vec(any::<u8>(), 1..200), mut budget in 0_u32..40) {
            let wanted = [input[input.len() / 2]];
            let result = minimize_bytes(&input, |candidate| {
                budget = budget.saturating_sub(1);
                if budget == 0 { Verdict::Stop } else { verdict(has_subsequence(candidate, &wanted)) }
            });
            prop_assert!(has_subsequence(&result.items, &wanted) && result.items.len() <= input.len());
        }

        #[test]
        fn a_session_keeps_exactly_the_messages_that_it_needs(noise in prop::collection::vec("[a-z]{0,9}", 3..12), at in 0_usize..3) {
            let mut list: Vec<_> = noise.iter().map(String::as_bytes).collect();
            list.insert(at, b"xLOGINx");
            list.insert(at + 2, b"xxBUG");
            let result = minimize_messages(&messages::join(&list), |candidate| {
                let mut rest = messages::split(candidate).into_iter();
                let mut has = |word: &[u8]| rest.any(|message| memchr::memmem::find(message, word).is_some());
                verdict(has(b"LOGIN") && has(b"BUG"))
            });
            prop_assert!(result.is_minimal);
            prop_assert_eq!(result.items, b"LOGIN~~next~~\nBUG");
        }

        #[test]
        fn a_list_keeps_exactly_what_it_needs(needed in prop::collection::btree_set(0_usize..300, 0..6)) {
            let all: Vec<usize> = (0..300).collect();
            let result = minimize_list(&all, |candidate| verdict(needed.iter().all(|item| candidate.contains(item))));
            prop_assert_eq!(result.items, needed.into_iter().collect::<Vec<_>>());
        }
    }
}
