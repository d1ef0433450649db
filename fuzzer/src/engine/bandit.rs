//! A multi-armed bandit that shares effort among ways to mutate, by what each has lately found for it.

use libafl_bolts::rands::Rand;
use serde::{Deserialize, Serialize};

/// Results lose half their weight over this many finds for each arm. So the bandit follows the search at its
/// own pace, and forgets nothing while finds are minutes apart.
const HALF_LIFE_FINDS: f64 = 24.0;
/// Every arm starts as if it had made this many finds at the average rate, so that a lucky find
/// does not decide.
const PRIOR_FINDS: f64 = 3.0;

/// What an arm has cost, in seconds or in uses, and what it has found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    effort: f64,
    finds: f64,
}

#[derive(Debug, Clone)]
struct Arm<T> {
    choice: T,
    /// Its share if all arms did equally well.
    bias: f64,
    tally: Tally,
}

#[derive(Debug, Clone)]
pub struct Bandit<T> {
    arms: Vec<Arm<T>>,
}

impl<T: Copy + PartialEq> Bandit<T> {
    pub fn new(choices: impl IntoIterator<Item = (T, f64)>) -> Self {
        let arm = |(choice, bias)| Arm {
            choice,
            bias,
            tally: Tally::default(),
        };
        let arms = choices.into_iter().map(arm).collect();
        Self { arms }
    }

    pub fn len(&self) -> usize {
        self.arms.len()
    }

    #[inline]
    pub fn choice(&self, number: usize) -> T {
        self.arms[number].choice
    }

    pub fn weights(&self) -> impl Iterator<Item = f64> + Clone {
        let tallies = self.arms.iter().map(|arm| arm.tally);
        let finds: f64 = tallies.clone().map(|tally| tally.finds).sum();
        let effort: f64 = tallies.map(|tally| tally.effort).sum();
        let rate = finds / effort.max(1e-9);
        self.arms.iter().map(move |Arm { bias, tally, .. }| {
            // How many times better than the average this arm has done.
            let lift = (tally.finds + PRIOR_FINDS) / (tally.effort * rate + PRIOR_FINDS);
            bias * lift.clamp(0.25, 4.0).powi(2)
        })
    }

    pub fn choose(&self, rand: &mut impl Rand) -> T {
        self.choose_scaled(rand, |_| 1.0)
    }

    /// Like `choose`, with each arm's weight multiplied by its `scale`.
    pub fn choose_scaled(&self, rand: &mut impl Rand, scale: impl Fn(T) -> f64) -> T {
        let weights = self.arms.iter().zip(self.weights());
        let mut weights = weights.map(|(arm, weight)| (arm.choice, weight * scale(arm.choice)));
        let total: f64 = weights.clone().map(|(_, weight)| weight).sum();
        let mut point = rand.next_float() * total;
        let chosen = weights.find(|(_, weight)| {
            point -= weight;
            point < 0.0
        });
        chosen.map_or(self.arms[0].choice, |(choice, _)| choice)
    }

    /// Notes what `choice` found for some `effort`, and lets all older results fade.
    pub fn record(&mut self, choice: T, effort: f64, finds: f64) {
        if let Some(number) = self.arms.iter().position(|arm| arm.choice == choice) {
            self.record_arm(number, effort, finds);
        }
    }

    pub fn record_arm(&mut self, number: usize, effort: f64, finds: f64) {
        if finds > 0.0 {
            let fade = 0.5_f64.powf(finds / (HALF_LIFE_FINDS * self.arms.len() as f64));
            for Arm { tally, .. } in &mut self.arms {
                tally.finds *= fade;
                tally.effort *= fade;
            }
        }
        let tally = &mut self.arms[number].tally;
        tally.finds += finds;
        tally.effort += effort;
    }

    pub fn tallies(&self) -> Vec<Tally> {
        self.arms.iter().map(|arm| arm.tally).collect()
    }

    /// Takes over the `tallies` of an earlier search, if it had as many arms and its figures make sense.
    pub fn resume(&mut self, tallies: &[Tally]) {
        let is_sane = |tally: &Tally| {
            [tally.effort, tally.finds]
                .iter()
                .all(|figure| (0.0..1e18).contains(figure))
        };
        if tallies.len() == self.arms.len() && tallies.iter().all(is_sane) {
            for (arm, &tally) in self.arms.iter_mut().zip(tallies) {
                arm.tally = tally;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use libafl_bolts::rands::StdRand;

    use super::*;

    fn even() -> Bandit<bool> {
        Bandit::new([(false, 1.0), (true, 1.0)])
    }

    fn share_of_true(bandit: &Bandit<bool>) -> usize {
        let mut rand = StdRand::with_seed(1);
        (0..1000).filter(|_| bandit.choose(&mut rand)).count() / 10
    }

    #[test]
    fn the_arm_that_pays_gets_most_turns_and_the_other_still_some() {
        let mut bandit = even();
        let mut rand = StdRand::with_seed(1);
        let mut paying_turns = 0;
        for _ in 0..2000 {
            let pays = bandit.choose(&mut rand);
            bandit.record(pays, 1.0, if pays { 0.1 } else { 0.0 });
            paying_turns += usize::from(pays);
        }
        assert!((1500..1990).contains(&paying_turns), "{paying_turns}");
    }

    #[test]
    fn without_results_the_biases_decide() {
        let percent = share_of_true(&Bandit::new([(false, 1.0), (true, 3.0)]));
        assert!((70..80).contains(&percent), "{percent}");
    }

    #[test]
    fn old_finds_fade_and_recent_ones_decide() {
        let mut bandit = even();
        bandit.record(false, 1.0, 10_000.0);
        for _ in 0..40 {
            bandit.record(false, 1.0, 0.0);
            bandit.record(true, 1.0, 20.0);
        }
        assert!(share_of_true(&bandit) > 90);
    }

    #[test]
    fn hours_without_a_find_erase_nothing_and_neither_does_a_restart() {
        let mut bandit = even();
        bandit.record(true, 1.0, 30.0);
        for choice in [false, true] {
            bandit.record(choice, 3600.0, 0.0);
        }
        let mut resumed = even();
        resumed.resume(&bandit.tallies());
        assert!(share_of_true(&resumed) > 90);
    }
}
