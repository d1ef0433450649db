//! The length of a turn, which follows what a run of the target costs. Most budgets are counted in turns.

use std::time::Duration;

/// A shorter turn would spend too much of its time on waking the target.
const SHORTEST_TURN: Duration = Duration::from_millis(1);
const LONGEST_TURN: Duration = Duration::from_millis(250);
/// Between those limits, a turn lasts as long as this many usual runs.
const RUNS_PER_TURN: f64 = 8.0;
/// The usual cost moves by this factor towards each new one. So it settles at their median, which no hang moves.
const STEP: f64 = 1.05;

#[derive(Debug, Default)]
pub struct Pace {
    /// In seconds, or 0 until an input has run.
    usual_cost: f64,
    batches: u64,
}

impl Pace {
    pub fn turn(&self) -> Duration {
        Duration::from_secs_f64(self.usual_cost * RUNS_PER_TURN).clamp(SHORTEST_TURN, LONGEST_TURN)
    }

    pub fn usual_cost(&self) -> Duration {
        Duration::from_secs_f64(self.usual_cost)
    }

    /// Notes the mean cost of the runs in a batch.
    pub fn note(&mut self, cost: Duration) {
        let cost = cost.as_secs_f64().max(1e-8);
        self.batches += 1;
        // The first few batches move it further, since the very first may be far from usual.
        let step = STEP + 16.0 / (self.batches as f64).powi(2);
        self.usual_cost = if self.batches == 1 {
            cost
        } else {
            cost.clamp(self.usual_cost / step, self.usual_cost * step)
        };
    }
}

#[test]
fn a_turn_holds_many_runs_of_a_slow_target_and_a_hang_does_not_stretch_it() {
    let turn_after = |costs: &[Duration]| {
        let mut pace = Pace::default();
        costs.iter().for_each(|&cost| pace.note(cost));
        pace.turn()
    };
    let (quick, slow) = (Duration::from_micros(2), Duration::from_millis(2));
    assert_eq!(
        turn_after(&[quick, Duration::from_secs(1), quick]),
        SHORTEST_TURN
    );
    assert!(turn_after(&[slow]) > slow * 7);
    assert!(turn_after(&[&[quick], &[slow; 200][..]].concat()) > slow * 7);
}
