//! Ways to mutate that know something of an input's structure. They compete with havoc for turns.

mod colorize;
mod custom;
mod generalize;
mod grimoire;
mod nautilus;
mod redqueen;
mod slack;

use std::time::{Duration, Instant};

use anyhow::Result;
use custom::CustomMutator;
use grimoire::Grimoire;
use libafl::corpus::CorpusId;
use nautilus::Nautilus;
use redqueen::RedQueen;
use slack::Slack;

use super::context::StageContext;
use super::executor::BatchExecutor;
use super::mutators::Havoc;
use super::scheduler::TURN_TIME;
use super::time_budget::TimeBudget;
use super::types::State;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Technique {
    Custom,
    Grammar,
    Grimoire,
    Redqueen,
    Slack,
}

impl Technique {
    pub const ALL: [Self; 5] = [
        Self::Custom,
        Self::Grammar,
        Self::Grimoire,
        Self::Redqueen,
        Self::Slack,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Custom => "custom",
            Self::Grammar => "grammar",
            Self::Grimoire => "grimoire",
            Self::Redqueen => "redqueen",
            Self::Slack => "slack",
        }
    }
}

/// The techniques that apply to this target and are not disabled.
pub struct Techniques {
    custom: Option<CustomMutator>,
    nautilus: Option<Nautilus>,
    grimoire: Option<Grimoire>,
    redqueen: Option<RedQueen>,
    slack: Option<Slack>,
}

impl Techniques {
    pub fn new(executor: &BatchExecutor) -> Self {
        let campaign = &executor.campaign;
        let is_on = |technique| !campaign.disabled.contains(&technique);
        let custom = CustomMutator::of(&executor.session).filter(|_| is_on(Technique::Custom));
        let grammar = campaign.grammar.clone();
        let nautilus = grammar
            .filter(|_| is_on(Technique::Grammar))
            .map(Nautilus::new);
        let must_guess = nautilus.is_none() && !executor.session.has_custom_mutator();
        Self {
            custom,
            nautilus,
            grimoire: (must_guess && is_on(Technique::Grimoire)).then(Grimoire::default),
            redqueen: (campaign.target.logs_comparisons() && is_on(Technique::Redqueen))
                .then(RedQueen::new),
            slack: (campaign.has_coverage() && is_on(Technique::Slack)).then(Slack::default),
        }
    }

    /// Each technique with its starting weight in the choice of what a turn does. For scale, each of havoc's
    /// mixes of mutations has a weight of about 1.
    pub fn offered(&self) -> impl Iterator<Item = (Technique, f64)> {
        let offers = [
            self.custom
                .as_ref()
                .map(|custom| (Technique::Custom, custom.bias())),
            self.nautilus.as_ref().map(|_| (Technique::Grammar, 8.0)),
            self.grimoire.as_ref().map(|_| (Technique::Grimoire, 0.5)),
            self.redqueen.as_ref().map(|_| (Technique::Redqueen, 0.3)),
            self.slack.as_ref().map(|_| (Technique::Slack, 0.4)),
        ];
        offers.into_iter().flatten()
    }

    /// Looks at an entry as it was found, before it is trimmed.
    pub fn first_turn(&mut self, context: &mut StageContext, id: CorpusId) {
        if let Some(nautilus) = &mut self.nautilus {
            nautilus.learn(context, id);
        }
        if let Some(grimoire) = &mut self.grimoire {
            grimoire.note(context, id);
        }
    }

    /// Gives the entry one turn of `technique`. Returns the worth of the finds (1 for an input with a new
    /// edge, less for a new hit count), or `None` if the technique does not apply just now.
    pub fn perform(
        &mut self,
        technique: Technique,
        context: &mut StageContext,
        id: CorpusId,
        havoc: &Havoc,
    ) -> Result<Option<f64>> {
        let turn = match technique {
            Technique::Custom => self.custom.as_mut().map(|it| it.perform(context, id)),
            Technique::Grammar => self
                .nautilus
                .as_mut()
                .map(|it| it.perform(context, id).map(Some)),
            Technique::Grimoire => self
                .grimoire
                .as_mut()
                .map(|it| it.perform(context, id, havoc)),
            Technique::Redqueen => self.redqueen.as_mut().map(|it| it.perform(context, id)),
            Technique::Slack => self.slack.as_mut().map(|slack| slack.perform(context, id)),
        };
        turn.unwrap_or(Ok(None))
    }
}

/// Runs one turn's worth of mutants. `mutate` returns whether it made one. Making a mutant can cost
/// more than running it, so the time for that is limited too.
fn run_mutants(
    context: &mut StageContext,
    id: CorpusId,
    mut mutate: impl FnMut(&mut State, &mut Vec<u8>) -> Result<bool>,
) -> Result<f64> {
    let started = Instant::now();
    let mut mutant = Vec::new();
    context.executor.begin(context.mutants_in(id, TURN_TIME));
    loop {
        mutant.clear();
        let is_made = mutate(context.state, &mut mutant)?
            && mutant.len() <= context.executor.campaign.max_size;
        if is_made && !context.executor.push(&mutant) || started.elapsed() >= TURN_TIME {
            break;
        }
    }
    Ok(context.run_mutants_of(id, TURN_TIME)?.finds)
}

/// Runs ready-made mutants in batches of about `time` each, and starts no batch after four times that.
fn run_list(
    context: &mut StageContext,
    id: CorpusId,
    mut mutants: &[Vec<u8>],
    time: Duration,
) -> Result<f64> {
    let started = Instant::now();
    let mut finds = 0.0;
    while !mutants.is_empty() && started.elapsed() < time * 4 && !context.is_stopping() {
        context.executor.begin(mutants.len());
        let push = |mutant: &&Vec<u8>| context.executor.push(mutant);
        let pushed = mutants.iter().take_while(push).count();
        finds += context.run_mutants_of(id, time)?.finds;
        mutants = if pushed == 0 { &[] } else { &mutants[pushed..] };
    }
    Ok(finds)
}
