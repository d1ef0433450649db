//! Havoc: a short stack of random mutations, LibAFL's and ours. It allocates nothing per input.

mod blocks;
mod menu;
mod messages;
mod patch;
mod syntax;
mod text;
mod tokens;

use libafl::mutators::mutations::{
    BitFlipMutator, ByteAddMutator, ByteInterestingMutator, ByteRandMutator, BytesCopyMutator,
    BytesRandSetMutator, BytesSetMutator, BytesSwapMutator, DwordAddMutator,
    DwordInterestingMutator, QwordAddMutator, WordAddMutator, WordInterestingMutator,
};
use libafl::mutators::{MutationResult, Mutator};
use libafl::state::{HasMaxSize, HasRand};
use menu::Menu;
pub use menu::MutationSet;
pub use patch::{Patch, PatchFinder};
use syntax::Syntax;
pub use syntax::is_text;
pub use tokens::Tokens;

use super::bandit::Tally;
use super::types::State;
use crate::random::RandExt;

/// How many other entries a turn takes blocks from.
const DONORS: usize = 4;
/// How many mutations one step tries before it gives up, since some do not apply to a given input.
const SPARE_TRIES: usize = 8;
/// Of the mutations of a server's input, one in so many moves whole messages, and one in so many of the rest may
/// reach across them.
const REARRANGING_ODDS: usize = 5;
const ACROSS_ODDS: usize = 8;

/// Which mutations a turn favours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mix {
    /// Values change and nothing moves, which suits formats with offsets.
    Values,
    /// Characters, numbers and tokens.
    Text,
    /// Blocks move, repeat, and come from other entries.
    Blocks,
    /// The operands of the entry's own comparisons, among other changes.
    Comparisons,
    /// Whole tokens and bracketed groups of a text.
    Syntax,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mutation {
    FlipBit,
    RandomByte,
    AddToByte,
    AddToWord,
    AddToDword,
    AddToQword,
    InterestingByte,
    InterestingWord,
    InterestingDword,
    SetRun,
    SetRandomRun,
    CopyBlock,
    SwapBlocks,
    DeleteBlock,
    InsertRun,
    InsertRandom,
    InsertCopy,
    RepeatBlock,
    InsertForeign,
    OverwriteForeign,
    Splice,
    DeleteCharacter,
    InsertCharacter,
    SwapCharacters,
    ReplaceCharacter,
    ChangeNumber,
    InsertToken,
    OverwriteToken,
    Patch,
}

/// Each mutation's weight in each mix but `Syntax`, in the order of `Mix`, before any has found something.
const WEIGHTS: [(Mutation, [u8; 4]); 29] = [
    (Mutation::FlipBit, [10, 2, 1, 2]),
    (Mutation::RandomByte, [10, 2, 2, 3]),
    (Mutation::AddToByte, [8, 2, 1, 2]),
    (Mutation::AddToWord, [3, 0, 0, 1]),
    (Mutation::AddToDword, [2, 0, 0, 0]),
    (Mutation::AddToQword, [1, 0, 0, 0]),
    (Mutation::InterestingByte, [6, 1, 1, 1]),
    (Mutation::InterestingWord, [4, 0, 0, 1]),
    (Mutation::InterestingDword, [3, 0, 0, 1]),
    (Mutation::SetRun, [2, 0, 1, 0]),
    (Mutation::SetRandomRun, [1, 0, 1, 0]),
    (Mutation::CopyBlock, [3, 2, 4, 1]),
    (Mutation::SwapBlocks, [0, 0, 2, 0]),
    (Mutation::DeleteBlock, [0, 3, 8, 2]),
    (Mutation::InsertRun, [0, 2, 3, 2]),
    (Mutation::InsertRandom, [1, 1, 3, 2]),
    (Mutation::InsertCopy, [0, 4, 8, 2]),
    (Mutation::RepeatBlock, [0, 2, 4, 1]),
    (Mutation::InsertForeign, [0, 5, 8, 2]),
    (Mutation::OverwriteForeign, [3, 2, 5, 1]),
    (Mutation::Splice, [0, 2, 5, 1]),
    (Mutation::DeleteCharacter, [0, 4, 1, 1]),
    (Mutation::InsertCharacter, [0, 8, 1, 2]),
    (Mutation::SwapCharacters, [0, 1, 0, 0]),
    (Mutation::ReplaceCharacter, [1, 8, 1, 1]),
    (Mutation::ChangeNumber, [0, 3, 0, 0]),
    (Mutation::InsertToken, [0, 8, 2, 3]),
    (Mutation::OverwriteToken, [3, 5, 1, 2]),
    (Mutation::Patch, [0, 0, 0, 24]),
];

pub struct Havoc {
    pub tokens: Tokens,
    /// The patches that `Mix::Comparisons` applies. Their offsets refer to the entry that is being mutated.
    pub patches: Vec<Patch>,
    /// Whether an input is a sequence of messages.
    pub has_messages: bool,
    menus: [Menu<Mutation>; 4],
    syntax: Syntax,
    /// `--max-input-size`. A patch may grow an input to it, while other mutations keep to a lower
    /// limit at first.
    longest: usize,
    mix: Mix,
    donors: [Vec<u8>; DONORS],
    swap: BytesSwapMutator,
}

impl Havoc {
    pub fn new(dictionary: &[Vec<u8>], longest: usize) -> Self {
        let menu = |mix: usize| {
            Menu::new(WEIGHTS.map(|(mutation, weights)| (mutation, weights[mix].into())))
        };
        Self {
            tokens: Tokens::new(dictionary),
            patches: Vec::new(),
            has_messages: false,
            menus: std::array::from_fn(menu),
            longest,
            mix: Mix::Values,
            syntax: Syntax::new(),
            donors: Default::default(),
            swap: BytesSwapMutator::new(),
        }
    }

    /// Sets up a turn. `copy_donor` fills a buffer with some other entry.
    pub fn begin_turn(&mut self, mix: Mix, parent: &[u8], copy_donor: impl FnMut(&mut Vec<u8>)) {
        self.mix = mix;
        if mix == Mix::Syntax {
            self.syntax.prepare(parent, copy_donor);
        } else {
            self.menus[mix as usize].begin_turn();
            self.donors.iter_mut().for_each(copy_donor);
        }
    }

    /// Adds one mutation to a stack, and returns whether one applied.
    #[inline]
    pub fn step(&mut self, state: &mut State, input: &mut Vec<u8>, is_first: bool) -> bool {
        if self.mix == Mix::Syntax {
            let max_size = state.max_size();
            return self
                .syntax
                .step(state.rand_mut(), &self.tokens, input, max_size, is_first)
                || text::insert(
                    state.rand_mut(),
                    input,
                    max_size.saturating_sub(input.len()),
                );
        }
        // A patch goes first, while its offset is still right.
        if is_first && self.mix == Mix::Comparisons && self.patch(state, input) {
            return true;
        }
        if self.has_messages && self.mix != Mix::Comparisons {
            return self.step_in_messages(state, input);
        }
        self.step_in_bytes(state, input)
    }

    fn step_in_messages(&mut self, state: &mut State, input: &mut Vec<u8>) -> bool {
        let max_size = state.max_size();
        let rand = state.rand_mut();
        let donor = &self.donors[rand.under(DONORS)];
        if rand.one_in(REARRANGING_ODDS)
            && messages::rearrange(rand, input, donor, &self.tokens, max_size)
        {
            return true;
        }
        let Some(range) = messages::choose(rand, input).filter(|_| !rand.one_in(ACROSS_ODDS))
        else {
            return self.step_in_bytes(state, input);
        };
        let mut message = input[range.clone()].to_vec();
        state.set_max_size(max_size.saturating_sub(input.len()) + message.len());
        let has_applied = self.step_in_bytes(state, &mut message);
        state.set_max_size(max_size);
        input.splice(range, message);
        has_applied
    }

    #[inline]
    fn step_in_bytes(&mut self, state: &mut State, input: &mut Vec<u8>) -> bool {
        let mix = self.mix as usize;
        (0..SPARE_TRIES).any(|_| {
            let (number, mutation) = self.menus[mix].choose(state.rand_mut());
            self.menus[mix].note_use(number);
            self.apply(mutation, state, input)
        })
    }

    /// The mutations that have been made since the last call.
    #[inline]
    pub fn take_used(&mut self) -> MutationSet {
        match self.mix {
            Mix::Syntax => self.syntax.menu.take_used(),
            mix => self.menus[mix as usize].take_used(),
        }
    }

    /// Learns from the turn's finds, each given as the mutations that made it and its worth.
    pub fn end_turn(&mut self, finds: &[(MutationSet, f64)]) {
        match self.mix {
            Mix::Syntax => self.syntax.menu.end_turn(finds),
            mix => self.menus[mix as usize].end_turn(finds),
        }
    }

    /// What each menu has learnt, for `resume` in a later search.
    pub fn tallies(&self) -> Vec<Vec<Tally>> {
        let menus = self.menus.iter().map(|menu| menu.bandit.tallies());
        menus.chain([self.syntax.menu.bandit.tallies()]).collect()
    }

    pub fn resume(&mut self, tallies: &[Vec<Tally>]) {
        if let Some((syntax, others)) = tallies.split_last() {
            self.syntax.menu.bandit.resume(syntax);
            for (menu, tallies) in self.menus.iter_mut().zip(others) {
                menu.bandit.resume(tallies);
            }
        }
    }

    /// Returns whether the mutation applied.
    #[inline]
    fn apply(&mut self, mutation: Mutation, state: &mut State, input: &mut Vec<u8>) -> bool {
        let did = |result| matches!(result, Ok(MutationResult::Mutated));
        let max_size = state.max_size();
        let room = max_size.saturating_sub(input.len());
        let donors = &self.donors;
        let donor = |state: &mut State| donors[state.rand_mut().under(DONORS)].as_slice();
        match mutation {
            Mutation::FlipBit => did(BitFlipMutator.mutate(state, input)),
            Mutation::RandomByte => did(ByteRandMutator.mutate(state, input)),
            Mutation::AddToByte => did(ByteAddMutator.mutate(state, input)),
            Mutation::AddToWord => did(WordAddMutator.mutate(state, input)),
            Mutation::AddToDword => did(DwordAddMutator.mutate(state, input)),
            Mutation::AddToQword => did(QwordAddMutator.mutate(state, input)),
            Mutation::InterestingByte => did(ByteInterestingMutator.mutate(state, input)),
            Mutation::InterestingWord => did(WordInterestingMutator.mutate(state, input)),
            Mutation::InterestingDword => did(DwordInterestingMutator.mutate(state, input)),
            Mutation::SetRun => did(BytesSetMutator.mutate(state, input)),
            Mutation::SetRandomRun => did(BytesRandSetMutator.mutate(state, input)),
            Mutation::CopyBlock => did(BytesCopyMutator.mutate(state, input)),
            Mutation::SwapBlocks => did(self.swap.mutate(state, input)),
            Mutation::DeleteBlock => blocks::delete(state.rand_mut(), input),
            Mutation::InsertRun => blocks::insert_run(state.rand_mut(), input, room),
            Mutation::InsertRandom => blocks::insert_random(state.rand_mut(), input, room),
            Mutation::InsertCopy => blocks::insert_copy(state.rand_mut(), input, room),
            Mutation::RepeatBlock => blocks::repeat(state.rand_mut(), input, room),
            Mutation::InsertForeign => {
                blocks::insert_foreign(donor(state), state.rand_mut(), input, room)
            }
            Mutation::OverwriteForeign => {
                blocks::overwrite_foreign(donor(state), state.rand_mut(), input)
            }
            Mutation::Splice => blocks::splice(donor(state), state.rand_mut(), input, max_size),
            Mutation::DeleteCharacter => text::delete(state.rand_mut(), input),
            Mutation::InsertCharacter => text::insert(state.rand_mut(), input, room),
            Mutation::SwapCharacters => text::swap(state.rand_mut(), input),
            Mutation::ReplaceCharacter => text::replace(state.rand_mut(), input),
            Mutation::ChangeNumber => text::change_number(state.rand_mut(), input, room),
            Mutation::InsertToken => self.tokens.insert(state.rand_mut(), input, room),
            Mutation::OverwriteToken => self.tokens.overwrite(state.rand_mut(), input, room),
            Mutation::Patch => self.patch(state, input),
        }
    }

    fn patch(&self, state: &mut State, input: &mut Vec<u8>) -> bool {
        state
            .rand_mut()
            .pick(&self.patches)
            .map(|patch| patch.apply(input, self.longest))
            .is_some()
    }
}
