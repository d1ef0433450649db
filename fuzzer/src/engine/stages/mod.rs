//! What happens to a corpus entry in its turn. The first turn trims it and solves its comparisons. Every turn
//! then runs a batch of its mutants, and some turns score them on a measure.

mod between_turns;
mod choices;
mod havoc;
mod inspect;
mod load;
mod resume;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use havoc::HavocStage;
pub use load::{MAX_SEEDS_ALL_KEPT, load};

use super::climb::Climber;
use super::constants::Constants;
use super::context::StageContext;
use super::executor::BatchExecutor;
use super::mutators::Havoc;
use super::saved_schedule::{SavedMutation, SavedSchedule};
use super::solver::Solver;
use super::techniques::{Technique, Techniques};
use super::time_budget::TimeBudget;

/// The share of the search's time for trimming new entries. On a slow target nearly every turn is some
/// entry's first, and that would take most of the time.
const INSPECTING_SHARE: f64 = 0.1;
const INSPECTING_ADVANCE: Duration = Duration::from_millis(200);

/// A part of a turn, whose time and finds are to be measured.
struct Stretch {
    started: Instant,
    worth_before: f64,
}

impl Stretch {
    fn begin(context: &StageContext) -> Self {
        Self {
            started: Instant::now(),
            worth_before: context.worker.worth,
        }
    }

    fn worth(&self, context: &StageContext) -> f64 {
        context.worker.worth - self.worth_before
    }
}

pub struct Stages {
    finds_of_others: Receiver<Arc<[u8]>>,
    mutator: Havoc,
    climber: Climber,
    solver: Solver,
    havoc: HavocStage,
    techniques: Techniques,
    inspecting: TimeBudget,
}

impl Stages {
    pub fn new(
        executor: &BatchExecutor,
        finds_of_others: Receiver<Arc<[u8]>>,
        schedule: &SavedSchedule,
    ) -> Self {
        let campaign = &executor.campaign;
        let dictionary = [campaign.tokens.clone(), executor.session.dictionary()].concat();
        let mut mutator = Havoc::new(&dictionary, campaign.max_size);
        mutator.has_messages = campaign.target.is_server();
        if campaign.uses(Technique::Strings) {
            let constants = campaign
                .constants
                .get_or_init(|| Constants::of(&campaign.target));
            mutator.tokens.add_constants(constants);
        }
        mutator.resume(&schedule.mutation.menus);
        let techniques = Techniques::new(executor);
        let mut havoc = HavocStage::new(campaign, &techniques);
        havoc.resume(&schedule.mutation);
        Self {
            finds_of_others,
            mutator,
            climber: Climber::new(executor),
            solver: Solver::new(),
            havoc,
            techniques,
            inspecting: TimeBudget::with_advance(INSPECTING_SHARE, INSPECTING_ADVANCE),
        }
    }

    pub fn take_turn(&mut self, context: &mut StageContext) -> Result<()> {
        let whole_turn = Stretch::begin(context);
        self.climber.begin_turn(context)?;
        let id = context.next_entry()?;
        let started = Instant::now();
        if context.entry(id).turns == 0 {
            inspect::measure_if_unknown(context, id)?;
            self.techniques.first_turn(context, id);
            if !self.inspecting.is_used_up() {
                inspect::trim(context, id)?;
                self.inspecting.spent += started.elapsed();
            }
        }
        self.solver
            .perform(context, id, &mut self.mutator, &mut self.climber)?;
        let havoc = Stretch::begin(context);
        self.havoc.perform(
            context,
            id,
            &mut self.mutator,
            &mut self.solver,
            &mut self.techniques,
        )?;
        self.solver
            .note_havoc(context, havoc.started.elapsed(), havoc.worth(context));
        inspect::rate_if_stale(context, id)?;
        let turns = started.elapsed().div_duration_f64(context.turn());
        context.scheduler_mut().charge(id, turns);
        context.worker.dry_turns += 1;
        let worth = whole_turn.worth(context);
        context.executor.trap_time.end_turn(worth > 0.0);
        self.climber
            .end_turn(context, whole_turn.started.elapsed(), worth);
        self.techniques.after_turn(context)?;
        between_turns::perform(context, &self.finds_of_others)
    }

    pub fn saved(&self) -> SavedMutation {
        SavedMutation {
            menus: self.mutator.tallies(),
            ..self.havoc.saved()
        }
    }
}
