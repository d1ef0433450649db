//! Grimoire, for text without a grammar: entries become fragments with gaps, and LibAFL's mutators
//! fill the gaps with other fragments.

use std::collections::HashMap;

use anyhow::Result;
use libafl::HasMetadata;
use libafl::corpus::{Corpus, CorpusId, InMemoryCorpus, Testcase};
use libafl::inputs::{GeneralizedInputMetadata as Fragment, GeneralizedItem};
use libafl::mutators::{
    GrimoireExtensionMutator, GrimoireRandomDeleteMutator, GrimoireRecursiveReplacementMutator,
    GrimoireStringReplacementMutator, Mutator, Tokens,
};
use libafl::state::{HasCorpus, HasRand};
use libafl_bolts::rands::{Rand, StdRand};

use super::generalize::generalize;
use super::run_mutants;
use crate::engine::context::{StageContext, with_input};
use crate::engine::mutators::Havoc;
use crate::engine::types::{Input, State};
use crate::random::RandExt;

const LONGEST_TEXT: usize = 2048;
const MOST_ENTRIES: usize = 8192;
/// Most mutants may be only this much longer than their parent, since long ones mostly just cost
/// time.
const USUAL_GROWTH: usize = 192;
/// How many of havoc's tokens the mutators are given in each turn.
const TOKENS: usize = 32;

enum GrimoireForm {
    /// The entry as it was found, before trimming took away the parts that will become its gaps.
    Text(Vec<u8>),
    Generalized(Fragment),
}

#[derive(Default)]
pub struct Grimoire {
    shapes: HashMap<CorpusId, GrimoireForm>,
    /// LibAFL's mutators draw fragments from a state's corpus, so this state holds only fragments.
    fragments: Option<State>,
    extend: GrimoireExtensionMutator<Input>,
    nest: GrimoireRecursiveReplacementMutator<Input>,
    replace: GrimoireStringReplacementMutator<Input>,
    delete: GrimoireRandomDeleteMutator<Input>,
}

/// Four fifths must be readable, and not all, since havoc leaves a few stray bytes in most texts.
fn is_text(input: &[u8]) -> bool {
    let readable = input
        .iter()
        .filter(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        .count();
    (1..=LONGEST_TEXT).contains(&input.len()) && readable * 5 >= input.len() * 4
}

impl Grimoire {
    /// Remembers a new entry, if it is a text with a new edge.
    pub fn note(&mut self, context: &StageContext, id: CorpusId) {
        if context.entry(id).new_edges > 0 && self.shapes.len() < MOST_ENTRIES {
            let text = with_input(context.state, id, |input| {
                is_text(input).then(|| input.to_vec())
            });
            self.shapes
                .extend(text.map(|text| (id, GrimoireForm::Text(text))));
        }
    }

    pub fn perform(
        &mut self,
        context: &mut StageContext,
        id: CorpusId,
        havoc: &Havoc,
    ) -> Result<Option<f64>> {
        let Some(shape) = self.shapes.get_mut(&id) else {
            return Ok(None);
        };
        let fragments = if let Some(fragments) = &mut self.fragments {
            fragments
        } else {
            let rand = StdRand::with_seed(context.rand().next());
            self.fragments.insert(State::new(
                rand,
                InMemoryCorpus::new(),
                InMemoryCorpus::new(),
                &mut (),
                &mut (),
            )?)
        };
        let parent = match shape {
            GrimoireForm::Generalized(fragment) => fragment.clone(),
            GrimoireForm::Text(text) => {
                let fragment = Fragment::generalized_from_options(&generalize(context, id, text)?);
                let mut testcase = Testcase::new(Input::new(Vec::new()));
                testcase.add_metadata(fragment.clone());
                fragments.corpus_mut().add(testcase)?;
                *shape = GrimoireForm::Generalized(fragment.clone());
                fragment
            }
        };
        let tokens: Vec<_> = (0..TOKENS)
            .filter_map(|_| havoc.tokens.pick(context.rand()).map(<[u8]>::to_vec))
            .collect();
        fragments.add_metadata(Tokens::from(tokens));
        let limit = if context.rand().one_in(8) {
            usize::MAX
        } else {
            parent.generalized_len() + USUAL_GROWTH
        };
        let finds = run_mutants(context, id, |_, mutant| {
            let mut fragment = parent.clone();
            for _ in 0..fragments.rand_mut().span(3) {
                match fragments.rand_mut().under(8) {
                    0..=3 => self.extend.mutate(fragments, &mut fragment),
                    4 | 5 => self.nest.mutate(fragments, &mut fragment),
                    6 => self.replace.mutate(fragments, &mut fragment),
                    _ => self.delete.mutate(fragments, &mut fragment),
                }?;
            }
            for item in fragment.generalized() {
                if let GeneralizedItem::Bytes(bytes) = item {
                    mutant.extend_from_slice(bytes);
                }
            }
            Ok(mutant.len() <= limit && fragment != parent)
        });
        finds.map(Some)
    }
}
