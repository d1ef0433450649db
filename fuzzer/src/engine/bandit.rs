//! A multi-armed bandit that shares time among ways to mutate, by their recent finds per second.

use std::time::Duration;

use libafl_bolts::rands::Rand;

/// Results lose half their weight over this many seconds, so that the choice follows the search.
const HALF_LIFE: f64 = 2.0;
/// Every arm starts as if it had made this many finds at the average rate, so that a lucky find
/// does not decide.
const PRIOR_FINDS: f64 = 3.0;

#[derive(Debug, Clone)]
struct Arm<T> {
    choice: T,
    /// Its share of the time if all arms did equally well.
    bias: f64,
    finds: f64,
    seconds: f64,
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
            finds: 0.0,
            seconds: 0.0,
        };
        let arms = choices.into_iter().map(arm).collect();
        Self { arms }
    }

    pub fn choose(&self, rand: &mut impl Rand) -> T {
        let (finds, seconds) = self.arms.iter().fold((0.0, 1e-9), |(finds, seconds), arm| {
            (finds + arm.finds, seconds + arm.seconds)
        });
        let weight = |arm: &Arm<T>| {
            // How many times better than the average this arm has done.
            let lift = (arm.finds + PRIOR_FINDS) / (arm.seconds * finds / seconds + PRIOR_FINDS);
            arm.bias * lift.clamp(0.25, 4.0).powi(2)
        };
        let mut point = rand.next_float() * self.arms.iter().map(weight).sum::<f64>();
        let chosen = self.arms.iter().find(|arm| {
            point -= weight(arm);
            point <= 0.0
        });
        chosen.unwrap_or(&self.arms[0]).choice
    }

    /// Notes what `choice` found in `time`, and lets all older results fade.
    pub fn record(&mut self, choice: T, time: Duration, finds: f64) {
        let fade = 0.5_f64.powf(time.as_secs_f64() / HALF_LIFE);
        for arm in &mut self.arms {
            arm.finds *= fade;
            arm.seconds *= fade;
            if arm.choice == choice {
                arm.finds += finds;
                arm.seconds += time.as_secs_f64();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use libafl_bolts::rands::StdRand;

    use super::*;

    #[test]
    fn the_arm_that_pays_gets_most_turns_and_the_other_still_some() {
        let mut bandit = Bandit::new([(false, 1.0), (true, 1.0)]);
        let mut rand = StdRand::with_seed(1);
        let mut paying_turns = 0;
        for _ in 0..2000 {
            let pays = bandit.choose(&mut rand);
            bandit.record(pays, Duration::from_millis(1), if pays { 0.1 } else { 0.0 });
            paying_turns += usize::from(pays);
        }
        assert!((1500..1990).contains(&paying_turns), "{paying_turns}");
    }

    fn share_of_true(bandit: &Bandit<bool>) -> usize {
        let mut rand = StdRand::with_seed(1);
        (0..1000).filter(|_| bandit.choose(&mut rand)).count() / 10
    }

    #[test]
    fn without_results_the_biases_decide() {
        let percent = share_of_true(&Bandit::new([(false, 1.0), (true, 3.0)]));
        assert!((70..80).contains(&percent), "{percent}");
    }

    #[test]
    fn old_finds_fade_and_recent_ones_decide() {
        let mut bandit = Bandit::new([(false, 1.0), (true, 1.0)]);
        let second = Duration::from_secs(1);
        bandit.record(false, second, 10_000.0);
        for _ in 0..20 {
            bandit.record(false, second, 0.0);
            bandit.record(true, second, 20.0);
        }
        assert!(share_of_true(&bandit) > 90);
    }
}
