//! Ways to mutate that know something of an input's structure. They compete with havoc for turns.

mod colorize;
mod custom;
mod fields;
mod nautilus;
mod redqueen;
mod slack;
mod sweep;

use std::time::Instant;

use anyhow::Result;
use cgfuzz_runner::session::Measure;
use custom::CustomMutator;
use fields::Fields;
use libafl::corpus::CorpusId;
use nautilus::Nautilus;
use slack::Slack;
use sweep::Sweep;

use super::context::StageContext;
use super::executor::BatchExecutor;
use super::mutators::Havoc;
use super::solver::Solver;
use super::time_budget::TimeBudget;
use super::types::State;

/// The parts of the search that `--disable` can leave out, to measure what they bring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Technique {
    Custom,
    Fields,
    Grammar,
    Measure(Measure),
    Redqueen,
    Slack,
    Strings,
    Sweep,
    Syntax,
}

impl Technique {
    pub const ALL: [Self; 13] = [
        Self::Custom,
        Self::Fields,
        Self::Grammar,
        Self::Measure(Measure::Cases),
        Self::Measure(Measure::Context),
        Self::Measure(Measure::Depth),
        Self::Measure(Measure::Matches),
        Self::Measure(Measure::Nearness),
        Self::Redqueen,
        Self::Slack,
        Self::Strings,
        Self::Sweep,
        Self::Syntax,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Custom => "custom",
            Self::Fields => "fields",
            Self::Grammar => "grammar",
            Self::Measure(Measure::Cases) => "cases",
            Self::Measure(Measure::Context) => "context",
            Self::Measure(Measure::Depth) => "depth",
            Self::Measure(Measure::Matches) => "matches",
            Self::Measure(Measure::Nearness) => "nearness",
            Self::Redqueen => "redqueen",
            Self::Slack => "slack",
            Self::Strings => "strings",
            Self::Sweep => "sweep",
            Self::Syntax => "syntax",
        }
    }
}

/// The techniques that apply to this target and are not disabled.
pub struct Techniques {
    custom: Option<CustomMutator>,
    nautilus: Option<Nautilus>,
    has_redqueen: bool,
    slack: Option<Slack>,
    fields: Option<Fields>,
    sweep: Option<Sweep>,
}

impl Techniques {
    pub fn new(executor: &BatchExecutor) -> Self {
        let campaign = &executor.campaign;
        let is_on = |technique| campaign.uses(technique);
        let custom = CustomMutator::of(&executor.session).filter(|_| is_on(Technique::Custom));
        let grammar = campaign.grammar.clone();
        let nautilus = grammar
            .filter(|_| is_on(Technique::Grammar))
            .map(Nautilus::new);
        let must_guess = nautilus.is_none() && !executor.session.has_custom_mutator();
        Self {
            custom,
            nautilus,
            has_redqueen: campaign.target.logs_comparisons() && is_on(Technique::Redqueen),
            slack: (campaign.has_coverage() && is_on(Technique::Slack)).then(Slack::default),
            fields: (must_guess && campaign.has_coverage() && is_on(Technique::Fields))
                .then(Fields::new),
            sweep: (campaign.target.has_breakpoints() && is_on(Technique::Sweep)).then(Sweep::new),
        }
    }

    /// Each technique with its starting weight in the choice of what a turn does. For scale, havoc's
    /// mixes of mutations together have a weight of 4 for a binary entry, and of 9 for a text.
    pub fn offered(&self, is_for_text: bool) -> impl Iterator<Item = (Technique, f64)> {
        let offers = [
            self.custom
                .as_ref()
                .map(|custom| (Technique::Custom, custom.bias())),
            self.nautilus.as_ref().map(|_| (Technique::Grammar, 16.0)),
            self.has_redqueen.then_some((Technique::Redqueen, 0.15)),
            self.slack.as_ref().map(|_| (Technique::Slack, 0.4)),
            self.fields
                .as_ref()
                .map(|_| (Technique::Fields, if is_for_text { 0.01 } else { 0.3 })),
        ];
        offers.into_iter().flatten()
    }

    /// Looks at an entry as it was found, before it is trimmed.
    pub fn first_turn(&mut self, context: &mut StageContext, id: CorpusId) {
        if let Some(nautilus) = &mut self.nautilus {
            nautilus.learn(context, id);
        }
    }

    /// Does the work that has a share of the time of its own, and belongs to no entry's turn.
    pub fn after_turn(&mut self, context: &mut StageContext) -> Result<()> {
        let sweep = self.sweep.as_mut();
        sweep.map_or(Ok(()), |sweep| sweep.perform(context))
    }

    /// Gives the entry one turn of `technique`. Returns the worth of the finds (1 for an input with a new
    /// edge, less for a new hit count), or `None` if the technique does not apply just now.
    pub fn perform(
        &mut self,
        technique: Technique,
        context: &mut StageContext,
        id: CorpusId,
        havoc: &mut Havoc,
        solver: &mut Solver,
    ) -> Result<Option<f64>> {
        let turn = match technique {
            Technique::Custom => self.custom.as_mut().map(|it| it.perform(context, id)),
            Technique::Grammar => self
                .nautilus
                .as_mut()
                .map(|it| it.perform(context, id).map(Some)),
            Technique::Redqueen => Some(redqueen::perform(context, id, havoc, solver)),
            Technique::Fields => self
                .fields
                .as_mut()
                .map(|it| it.perform(context, id, havoc)),
            Technique::Measure(_) | Technique::Strings | Technique::Sweep | Technique::Syntax => {
                None
            }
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
    let (mut mutant, turn) = (Vec::new(), context.turn());
    context.executor.begin(context.mutants_in(id, 1));
    loop {
        mutant.clear();
        let is_made = mutate(context.state, &mut mutant)?
            && mutant.len() <= context.executor.campaign.max_size;
        if is_made && !context.executor.push(&mutant) || started.elapsed() >= turn {
            break;
        }
    }
    Ok(context.run_mutants_of(id, 1)?.worth())
}

/// Runs ready-made mutants in batches of about so many `turns` each, and starts no batch after four times that.
fn run_list(
    context: &mut StageContext,
    id: CorpusId,
    mut mutants: &[Vec<u8>],
    turns: u32,
) -> Result<f64> {
    let started = Instant::now();
    let mut finds = 0.0;
    while !mutants.is_empty()
        && started.elapsed() < context.turn() * turns * 4
        && !context.is_stopping()
    {
        context.executor.begin(mutants.len());
        let push = |mutant: &&Vec<u8>| context.executor.push(mutant);
        let pushed = mutants.iter().take_while(push).count();
        finds += context.run_mutants_of(id, turns)?.worth();
        mutants = if pushed == 0 { &[] } else { &mutants[pushed..] };
    }
    Ok(finds)
}
