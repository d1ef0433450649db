//! Decides which target is fuzzed when, and on how many processors. Times are seconds from the
//! start of the fuzzing.
//!
//! Every target first gets a turn of a third of an even share. After that, time and spare
//! processors go by weight, which is higher the more recently a target's coverage grew. Each turn
//! has to run the corpus again, so a turn ends only when another target is further behind, and not
//! before it has lasted many times that cost. In a pull request's job, the weight also goes by whether a
//! target reaches the change.

/// The weight of a target that has just found something; one that has long found nothing has 1.
const BEST_WEIGHT: f64 = 8.0;
/// The shortest turn, as a fraction of `Schedule::even_share`.
const TURN_PART: f64 = 1.0 / 3.0;
/// Once every target has had a turn, a turn lasts at least this many times its start-up cost.
const TURN_PER_START: f64 = 10.0;
/// The seconds that starting a turn is assumed to cost besides running the corpus.
const START_OVERHEAD: f64 = 0.1;
/// While targets await their first turn, a turn searches for this part of its time; the rest is for triage.
const SEARCH_PART: f64 = 0.7;

/// How a target relates to a pull request's change. In any other job, all count as reaching it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    #[default]
    Reaches,
    /// It has the changed code, and no input has run that yet.
    Contains,
    Unrelated,
}

impl Relevance {
    /// The factors on a target's weight, and on its shortest turn.
    fn factors(self) -> (f64, f64) {
        match self {
            Self::Reaches => (1.0, 1.0),
            Self::Contains => (1.0 / 32.0, 0.5),
            Self::Unrelated => (1.0 / 128.0, 0.25),
        }
    }
}

#[derive(Debug, Clone, Default)]
struct TargetShare {
    relevance: Relevance,
    max_workers: usize,
    /// It has met its own stop condition or has failed, and gets no more turns.
    is_retired: bool,
    turns: u32,
    /// Processor seconds in turns that have ended.
    used: f64,
    /// Seconds of mutating, and how many of them had passed when the coverage last grew.
    searched: f64,
    last_gain: f64,
    covered: usize,
    /// The seconds that a turn takes before it mutates, mostly to run the corpus.
    start_cost: f64,
    turn: Option<Turn>,
}

#[derive(Debug, Clone, Copy)]
struct Turn {
    workers: usize,
    started: f64,
    /// The turn must be over by then while other targets still wait for their first.
    first_turn_deadline: f64,
    /// When it began to mutate, and when it last reported. `None` while it still runs the corpus.
    loaded: Option<(f64, f64)>,
    is_ending: bool,
}

impl TargetShare {
    fn weight(&self) -> f64 {
        let recency = self.last_gain / self.searched.max(1e-3);
        (1.0 + (BEST_WEIGHT - 1.0) * recency * recency) * self.relevance.factors().0
    }

    /// The processor time that it has had, divided by its weight. The lowest gets the next turn.
    fn standing(&self, now: f64) -> f64 {
        let used = self.used
            + self
                .turn
                .map_or(0.0, |turn| (now - turn.started) * turn.workers as f64);
        if self.turns == 0 {
            -self.weight()
        } else {
            used / self.weight()
        }
    }
}

pub struct Schedule {
    shares: Vec<TargetShare>,
    cores: usize,
    /// The seconds for all the fuzzing.
    span: f64,
}

impl Schedule {
    pub fn new(max_workers: impl Iterator<Item = usize>, cores: usize, span: f64) -> Self {
        Self {
            shares: max_workers
                .map(|max_workers| TargetShare {
                    max_workers,
                    ..TargetShare::default()
                })
                .collect(),
            cores,
            span,
        }
    }

    /// The time left for fuzzing. Pruning runs each corpus once more, so some is kept for that.
    pub fn left(&self, now: f64) -> f64 {
        let loads = self
            .shares
            .iter()
            .map(|share| (share.start_cost - START_OVERHEAD).max(0.0));
        let pruning = 2.0 * loads.sum::<f64>() / self.cores.min(self.shares.len()) as f64;
        self.span
            - now
            - if self.unstarted() > 0 {
                0.0
            } else {
                pruning.min(self.span / 5.0)
            }
    }

    pub fn set_relevance(&mut self, index: usize, relevance: Relevance) {
        self.shares[index].relevance = relevance;
    }

    /// Whether every target has been searched, so that the fuzzing may end early.
    pub fn has_served_all(&self) -> bool {
        let is_served = |share: &TargetShare| share.is_retired || share.searched > 0.0;
        self.shares.iter().all(is_served)
    }

    pub fn end_at(&mut self, now: f64) {
        self.span = now;
    }

    fn unstarted(&self) -> usize {
        self.shares.iter().filter(|share| share.turns == 0).count()
    }

    /// How many processors no turn is using.
    fn free(&self) -> usize {
        self.cores
            - self
                .shares
                .iter()
                .filter_map(|share| share.turn)
                .map(|turn| turn.workers)
                .sum::<usize>()
    }

    /// The seconds that each target would get if all got the same.
    fn even_share(&self) -> f64 {
        self.span * (self.cores as f64 / self.shares.len() as f64).min(1.0)
    }

    /// The targets that could use a turn now.
    fn waiting(&self, now: f64) -> impl Iterator<Item = (usize, &TargetShare)> {
        let left = self.left(now);
        let is_waiting = move |share: &TargetShare| {
            share.turn.is_none() && !share.is_retired && left > 3.0 * share.start_cost
        };
        self.shares
            .iter()
            .enumerate()
            .filter(move |(_, share)| is_waiting(share))
    }

    /// How many workers a target should have: one, plus a share of the spare processors by its weight.
    fn due(&self, index: usize) -> usize {
        let mut due: Vec<usize> = self
            .shares
            .iter()
            .map(|share| usize::from(!share.is_retired))
            .collect();
        for _ in due.iter().sum()..self.cores {
            let claim = |&index: &usize| self.shares[index].weight() / due[index] as f64;
            let open = (0..due.len())
                .filter(|&index| (1..self.shares[index].max_workers).contains(&due[index]));
            let Some(best) = open.max_by(|one, other| claim(one).total_cmp(&claim(other))) else {
                break;
            };
            due[best] += 1;
        }
        due[index]
    }

    /// Starts a turn if one can start now, and returns its target and its number of workers.
    pub fn begin(&mut self, now: f64) -> Option<(usize, usize)> {
        let free = Some(self.free()).filter(|&free| free > 0)?;
        let (index, _) = self
            .waiting(now)
            .min_by(|(_, one), (_, other)| one.standing(now).total_cmp(&other.standing(now)))?;
        let workers = self
            .due(index)
            .min(free.saturating_sub(self.waiting(now).count() - 1))
            .max(1);
        let first_turn_deadline =
            now + self.left(now) / self.unstarted().div_ceil(self.cores).max(1) as f64;
        let share = &mut self.shares[index];
        share.turns += 1;
        share.turn = Some(Turn {
            workers,
            started: now,
            first_turn_deadline,
            loaded: None,
            is_ending: false,
        });
        Some((index, workers))
    }

    /// Notes the progress of a turn, and returns whether it may go on. `covered` is `None` until it
    /// has run its corpus.
    pub fn report(&mut self, index: usize, now: f64, covered: Option<usize>) -> bool {
        let share = &mut self.shares[index];
        let Some(turn) = &mut share.turn else {
            return false;
        };
        if let Some((_, heard)) = &mut turn.loaded {
            share.searched += now - std::mem::replace(heard, now);
            if covered > Some(share.covered) {
                share.last_gain = share.searched;
            }
        } else {
            share.start_cost = now - turn.started + START_OVERHEAD;
            turn.loaded = covered.map(|_| (now, now));
        }
        share.covered = share.covered.max(covered.unwrap_or(0));
        let mut turn = *turn;
        turn.is_ending = turn.is_ending || self.should_end(index, turn, now);
        self.shares[index].turn = Some(turn);
        !turn.is_ending
    }

    fn should_end(&self, index: usize, turn: Turn, now: f64) -> bool {
        let share = &self.shares[index];
        let left = self.left(now);
        let slot_is_up =
            now - turn.started >= (turn.first_turn_deadline - turn.started) * SEARCH_PART;
        let least = self.even_share() * TURN_PART * share.relevance.factors().1;
        // A first turn gets its minimum time even if that leaves none for pruning.
        let is_owed = share.turns == 1 && share.searched < least;
        if now >= self.span || left <= 0.0 && !is_owed || slot_is_up && self.unstarted() > 0 {
            return true;
        }
        let Some((loaded, _)) = turn.loaded else {
            return false;
        };
        let worthwhile = share.start_cost * TURN_PER_START;
        let shortest = least.max(if self.unstarted() > 0 {
            0.0
        } else {
            worthwhile
        });
        let may_resize = now - loaded >= worthwhile && left >= worthwhile;
        // A turn also ends so that it can start again with more workers.
        if may_resize && self.free() > self.waiting(now).count() && self.due(index) > turn.workers {
            return true;
        } else if now - loaded < shortest {
            return false;
        }
        let turns = || {
            self.shares
                .iter()
                .enumerate()
                .filter_map(|(index, share)| Some((index, share.turn?)))
        };
        let is_rival = |other: &TargetShare| {
            other.standing(now) < share.standing(now)
                && (other.turns == 0 || left > other.start_cost * TURN_PER_START)
        };
        let rivals = self
            .waiting(now)
            .filter(|(_, other)| is_rival(other))
            .count();
        rivals > self.free() + turns().filter(|(_, turn)| turn.is_ending).count()
            || may_resize
                && self.due(index) < turn.workers
                && turns().any(|(other, turn)| self.due(other) > turn.workers)
    }

    /// How long a turn may hold its processors for triage. Triage that does not fit is finished later.
    pub fn triage_time(&self, index: usize, now: f64) -> f64 {
        let slot = self.shares[index]
            .turn
            .filter(|_| self.unstarted() > 0)
            .map(|turn| turn.first_turn_deadline - now);
        let usual = if self.left(now) > 0.0 {
            self.even_share() * TURN_PART
        } else {
            f64::INFINITY
        };
        slot.unwrap_or(usual).min(usual).max(0.0)
    }

    pub fn end(&mut self, index: usize, now: f64, retires: bool) {
        let share = &mut self.shares[index];
        share.used += share
            .turn
            .take()
            .map_or(0.0, |turn| (now - turn.started) * turn.workers as f64);
        share.is_retired |= retires;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: f64 = 0.05;

    /// Simulates a job in which the first `growing` targets keep finding coverage and a corpus takes `load`
    /// seconds to run. The last target stops at `retirement`. Returns each one's processor seconds of
    /// mutating.
    fn play(
        targets: usize,
        cores: usize,
        span: f64,
        load: f64,
        growing: usize,
        retirement: f64,
    ) -> Vec<f64> {
        let schedule = Schedule::new(std::iter::repeat_n(1024, targets), cores, span);
        play_out(schedule, load, growing, retirement)
    }

    fn play_out(mut schedule: Schedule, load: f64, growing: usize, retirement: f64) -> Vec<f64> {
        let (targets, cores, span) = (schedule.shares.len(), schedule.cores, schedule.span);
        let (mut mutated, mut running) = (vec![0.0; targets], Vec::new());
        for step in 0..(span / STEP) as usize + 2 {
            let now = step as f64 * STEP;
            running.extend(
                std::iter::from_fn(|| schedule.begin(now))
                    .map(|(index, workers)| (index, workers, now)),
            );
            assert!(running.iter().map(|turn| turn.1).sum::<usize>() <= cores);
            running.retain(|&(index, workers, started)| {
                let is_loaded = now - started >= load;
                mutated[index] += if is_loaded {
                    STEP * workers as f64
                } else {
                    0.0
                };
                let retires = index == targets - 1 && now >= retirement;
                let covered = is_loaded.then_some(if index < growing { step } else { 1 });
                let goes_on = schedule.report(index, now, covered) && !retires;
                if !goes_on {
                    schedule.end(index, now, retires);
                }
                goes_on
            });
        }
        assert!(running.is_empty(), "a turn outlasts the night");
        mutated
    }

    #[test]
    fn with_many_targets_each_gets_its_minimum_and_progress_gets_more() {
        let mutated = play(40, 2, 1200.0, 0.5, 4, f64::MAX);
        let even = 1200.0 * 2.0 / 40.0;
        assert!(
            mutated.iter().all(|&time| time >= even / 3.0),
            "{mutated:?}"
        );
        assert!(
            mutated[..4].iter().all(|&time| time >= even * 3.0),
            "{mutated:?}"
        );
        assert!(mutated.iter().sum::<f64>() >= 2400.0 * 0.9, "{mutated:?}");
    }

    #[test]
    fn the_target_that_reaches_a_change_gets_most_of_the_time_although_the_others_grow() {
        let mut schedule = Schedule::new(std::iter::repeat_n(1024, 6), 1, 120.0);
        (0..4).for_each(|index| schedule.set_relevance(index, Relevance::Unrelated));
        schedule.set_relevance(4, Relevance::Contains);
        let mutated = play_out(schedule, 0.1, 5, f64::MAX);
        assert!(mutated[5] > 120.0 * 0.45, "{mutated:?}");
        assert!(mutated[4] > mutated[0] && mutated[0] > 1.0, "{mutated:?}");
    }

    #[test]
    fn slow_starts_do_not_eat_the_night() {
        let mutated = play(6, 2, 1200.0, 20.0, 0, f64::MAX);
        assert!(mutated.iter().sum::<f64>() >= 2400.0 * 0.75, "{mutated:?}");
    }

    #[test]
    fn a_short_night_still_reaches_every_target() {
        assert!(
            play(30, 1, 20.0, 0.3, 30, f64::MAX)
                .iter()
                .all(|&time| time > 0.0)
        );
    }

    #[test]
    fn spare_processors_go_to_progress_and_none_idles() {
        let mutated = play(3, 12, 600.0, 0.5, 1, f64::MAX);
        assert!(
            mutated[0] > 2.0 * mutated[1] && mutated[1] >= 590.0,
            "{mutated:?}"
        );
        assert!(mutated.iter().sum::<f64>() >= 7200.0 * 0.95, "{mutated:?}");
        assert!(play(2, 8, 600.0, 0.5, 0, 10.0)[0] >= 4800.0 * 0.95);
    }
}
