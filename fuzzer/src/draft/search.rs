//! The search among drafts. It picks the best openings, and then takes turns at adding calls to each and at
//! fuzzing it, since more inputs show more calls to be worth their place.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::drafter::{Blame, Drafter, Variant};
use super::trial::{Input, Origin, Trial};
use super::vetting::{Conditions, Evidence, Tried, Vetting};
use super::{Job, burst};

/// The fractions of `--time` at which the openings, the growing and the last fuzzing end.
const OPENINGS_END: f64 = 0.3;
const GROWING_END: f64 = 0.72;
const FUZZING_END: f64 = 0.92;
/// The fractions of `--time` that one round has for trying variants and for fuzzing, over all leaders.
const VARIANTS_SHARE: f64 = 0.14;
const BURST_SHARE: f64 = 0.06;
const SHORTEST_BURST: Duration = Duration::from_millis(500);
/// A burst ends after this many inputs without new coverage. The last one looks for failures, and gets more.
const PLATEAU: u64 = 30_000;
const LAST_PLATEAU: u64 = 300_000;

const MAX_LEADERS: usize = 6;
const MAX_HARNESSES: usize = 5;
/// How many openings that only store the input get a second call to read it.
const MAX_INERT: usize = 8;
const MAX_SAMPLE: usize = 400;
const MERGES_PER_ROUND: usize = 6;
/// A change that brings nothing is tried once more, when there are more inputs.
const TRIES_PER_VARIANT: usize = 2;
/// How often a leader is cut back, or its sample cleaned, after one burst.
const MAX_REVIEWS: usize = 6;

/// A call must add this many edges, and this share of what its draft has.
const LEAST_GAIN: usize = 3;
const LEAST_GAIN_SHARE: f64 = 0.005;
/// A further harness must add this share of what the better ones cover.
const LEAST_HARNESS_SHARE: f64 = 0.03;

/// What a search ends with.
pub struct Found<Draft> {
    /// Best first.
    pub kept: Vec<(Draft, Trial)>,
    pub evidence: Vec<Evidence<Draft>>,
}

/// A draft that the search is growing.
struct Leader<Draft> {
    tried: Tried<Draft>,
    /// The inputs on which its variants are tried. It passes on each.
    sample: Vec<Input>,
    /// The keys of the library's failures that it has shown.
    known: HashSet<u64>,
    /// How often each variant has been tried, by its key.
    tries: HashMap<u64, usize>,
    has_plateaued: bool,
}

impl<Draft> Leader<Draft> {
    fn new(tried: Tried<Draft>) -> Self {
        Self {
            sample: sample_of(&tried.trial),
            known: tried
                .trial
                .failures
                .iter()
                .map(|failed| failed.key)
                .collect(),
            tried,
            tries: HashMap::new(),
            has_plateaued: false,
        }
    }

    fn conditions<'a>(&'a self, deadline: Option<Instant>, activity: &'a str) -> Conditions<'a> {
        Conditions {
            inputs: &self.sample,
            known: &self.known,
            deadline,
            activity,
        }
    }

    fn adopt(&mut self, tried: Tried<Draft>) {
        let keys = tried.trial.failures.iter().map(|failed| failed.key);
        self.known.extend(keys);
        self.sample = sample_of(&tried.trial);
        self.tried = tried;
    }
}

/// The inputs that passed. If they are too many, those stay that added an edge, and then those that went furthest.
fn sample_of(trial: &Trial) -> Vec<Input> {
    let mut runs: Vec<_> = trial.runs.iter().filter(|run| !run.has_failed).collect();
    runs.sort_by_key(|run| match run.input.origin {
        Origin::Seed => (0, Reverse(0)),
        Origin::Junk => (1, Reverse(0)),
        Origin::Found => (if run.is_novel { 2 } else { 3 }, Reverse(run.edges)),
    });
    let kept = runs.into_iter().take(MAX_SAMPLE);
    kept.map(|run| run.input.clone()).collect()
}

/// Orders trials by the edges that each adds to the earlier ones, times its weight. It ends at the first that
/// `is_enough` refuses, which is given the gain and the number of edges before it.
fn greedy_cover(
    trials: &[(&Trial, f64)],
    covered: &HashSet<u64>,
    is_enough: impl Fn(usize, usize) -> bool,
) -> Vec<usize> {
    let mut covered = covered.clone();
    let mut chosen = Vec::new();
    loop {
        let gains = trials.iter().map(|(trial, _)| trial.gain_over(&covered));
        let worthy = gains
            .enumerate()
            .filter(|&(_, gain)| gain > 0 && is_enough(gain, covered.len()));
        let score = |&(index, gain): &(usize, usize)| gain as f64 * trials[index].1;
        // Of equal ones `max_by` takes the last, and the first is wanted.
        let best = worthy
            .rev()
            .max_by(|one, other| score(one).total_cmp(&score(other)));
        let Some((index, _)) = best else {
            return chosen;
        };
        covered.extend(&trials[index].0.edges);
        chosen.push(index);
    }
}

fn is_worth_a_call(gain: usize, edges: usize) -> bool {
    gain >= LEAST_GAIN && gain as f64 >= edges as f64 * LEAST_GAIN_SHARE
}

fn is_worth_a_harness(gain: usize, edges: usize) -> bool {
    edges == 0 || gain >= LEAST_GAIN && gain as f64 >= edges as f64 * LEAST_HARNESS_SHARE
}

/// The items at these indexes, in that order.
fn pick<T>(items: Vec<T>, indexes: &[usize]) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    let picked = indexes.iter().filter_map(|&index| items[index].take());
    picked.collect()
}

struct Search<'a, D: Drafter> {
    job: &'a Job<'a>,
    drafter: &'a D,
    vetting: Vetting<'a, D>,
}

pub fn run<D: Drafter>(job: &Job, drafter: &D) -> Result<Found<D::Draft>> {
    let mut search = Search {
        job,
        drafter,
        vetting: Vetting::new(job, drafter),
    };
    let progress = &job.progress;
    let mut leaders = search.open()?;
    // Without seeds, no input gets far enough to show what a further call adds.
    if job.seeds.is_empty() {
        leaders = search.fuzz_all(leaders, progress.share(BURST_SHARE), PLATEAU)?;
    }
    let mut is_growing = true;
    while is_growing && !leaders.is_empty() && !progress.is_past(GROWING_END) {
        is_growing = false;
        let times = shares(&leaders, progress.share(VARIANTS_SHARE));
        for (leader, time) in leaders.iter_mut().zip(times) {
            if !progress.is_past(GROWING_END) {
                is_growing |= search.grow(leader, time.min(progress.left_until(GROWING_END)))?;
            }
        }
        leaders = search.fuzz_all(leaders, progress.share(BURST_SHARE), PLATEAU)?;
        leaders = search.best_of(leaders, |leader| &leader.tried, MAX_HARNESSES);
    }
    leaders = search.fuzz_all(leaders, progress.left_until(FUZZING_END), LAST_PLATEAU)?;
    let leaders = search.best_of(leaders, |leader| &leader.tried, MAX_HARNESSES);
    let kept = leaders
        .into_iter()
        .map(|leader| (leader.tried.draft, leader.tried.trial));
    Ok(Found {
        kept: kept.collect(),
        evidence: search.vetting.into_evidence(),
    })
}

/// Divides the time. The best leader, which comes first, counts twice.
fn shares<Draft>(leaders: &[Leader<Draft>], time: Duration) -> Vec<Duration> {
    let part = time / (leaders.len() as u32 + 1);
    let times = (0..leaders.len()).map(|index| if index == 0 { part * 2 } else { part });
    times.collect()
}

impl<D: Drafter> Search<'_, D> {
    fn name(&self, draft: &D::Draft) -> String {
        self.drafter.harness(draft, Path::new(".")).file_name
    }

    fn open(&mut self) -> Result<Vec<Leader<D::Draft>>> {
        let progress = &self.job.progress;
        let inputs: Vec<_> = self
            .job
            .seeds
            .iter()
            .cloned()
            .chain(Input::junk())
            .collect();
        // The library's build may have taken much of the time.
        let time = progress
            .left_until(OPENINGS_END)
            .max(progress.share(OPENINGS_END / 2.0));
        let conditions = Conditions {
            inputs: &inputs,
            known: &HashSet::new(),
            deadline: Some(Instant::now() + time),
            activity: "trying the functions that take an input",
        };
        let vetted = self.vetting.vet(&self.drafter.openings(), conditions)?;
        let (mut openings, inert): (Vec<_>, Vec<_>) = vetted
            .into_iter()
            .flatten()
            .partition(|tried| tried.trial.reacts);
        let inert = inert.iter().filter(|tried| !tried.trial.edges.is_empty());
        let longer: Vec<_> = inert
            .map(|tried| self.drafter.variants(&tried.draft))
            .filter(|variants| !variants.is_empty())
            .take(MAX_INERT)
            .flat_map(|variants| variants.into_iter().take(self.drafter.batch_size() / 2))
            .map(|variant| variant.draft)
            .collect();
        let conditions = Conditions {
            deadline: Some(Instant::now() + time / 2),
            ..conditions
        };
        let vetted = self.vetting.vet(&longer, conditions)?.into_iter().flatten();
        openings.extend(vetted.filter(|tried| tried.trial.reacts));

        let fails_on_seed =
            |tried: &Tried<_>| tried.trial.failures.iter().any(|failed| failed.is_on_seed);
        let most_edges = |wanted: &dyn Fn(&Tried<_>) -> bool| {
            let sizes = openings.iter().filter(|tried| wanted(tried));
            sizes.map(|tried| tried.trial.edges.len()).max()
        };
        let is_second_rate =
            |tried: &Tried<_>| fails_on_seed(tried) || self.drafter.is_last_resort(&tried.draft);
        // One that fails on a seed, or is a last resort, stays only if it may be the library's main way in.
        let bar = most_edges(&|tried| !is_second_rate(tried)).unwrap_or(0);
        openings.retain(|tried| !is_second_rate(tried) || tried.trial.edges.len() > bar * 3 / 2);
        let best = self.best_of(openings, |tried| tried, MAX_LEADERS);
        Ok(best.into_iter().map(Leader::new).collect())
    }

    /// The few that together cover most, best first.
    fn best_of<T>(
        &self,
        items: Vec<T>,
        tried_of: impl Fn(&T) -> &Tried<D::Draft>,
        most: usize,
    ) -> Vec<T> {
        let weighed: Vec<_> = items
            .iter()
            .map(&tried_of)
            .map(|tried| (&tried.trial, self.drafter.merit(&tried.draft)))
            .collect();
        let mut chosen = greedy_cover(&weighed, &HashSet::new(), is_worth_a_harness);
        chosen.truncate(most);
        let edges = chosen.iter().flat_map(|&index| &weighed[index].0.edges);
        self.job
            .progress
            .set_edges(edges.collect::<HashSet<_>>().len());
        pick(items, &chosen)
    }

    /// Tries variants of the leader, and merges the best into it. Returns whether there were any to try.
    fn grow(&mut self, leader: &mut Leader<D::Draft>, time: Duration) -> Result<bool> {
        let tries = |variant: &Variant<_>| leader.tries.get(&variant.key).copied().unwrap_or(0);
        let mut variants = self.drafter.variants(&leader.tried.draft);
        variants.retain(|variant| tries(variant) < TRIES_PER_VARIANT);
        variants.sort_by_key(tries);
        if variants.is_empty() {
            return Ok(false);
        }
        let activity = format!("adding calls to {}", self.name(&leader.tried.draft));
        let drafts: Vec<_> = variants
            .iter()
            .map(|variant| variant.draft.clone())
            .collect();
        let conditions = leader.conditions(Some(Instant::now() + time), &activity);
        let vetted = self.vetting.vet(&drafts, conditions)?;
        let edges = &leader.tried.trial.edges;
        let mut gainers = Vec::new();
        for (variant, tried) in variants.into_iter().zip(vetted) {
            let is_gainer = |tried: &Tried<_>| {
                !tried.trial.failures.iter().any(|failed| failed.is_on_seed)
                    && is_worth_a_call(tried.trial.gain_over(edges), edges.len())
            };
            match tried.filter(is_gainer) {
                Some(tried) => gainers.push((variant, tried)),
                None => *leader.tries.entry(variant.key).or_default() += 1,
            }
        }
        let gainers = self.prove(leader, gainers, &activity)?;
        self.merge(leader, gainers, &activity)?;
        Ok(true)
    }

    /// Leaves out the variants whose proof fails.
    fn prove(
        &self,
        leader: &mut Leader<D::Draft>,
        gainers: Vec<Gainer<D::Draft>>,
        activity: &str,
    ) -> Result<Vec<Gainer<D::Draft>>> {
        let proofs: Vec<_> = gainers
            .iter()
            .map(|(_, tried)| self.drafter.proof(&leader.tried.draft, &tried.draft))
            .collect();
        let drafts: Vec<_> = proofs.iter().flatten().cloned().collect();
        let conditions = leader.conditions(None, activity);
        let mut results = self.vetting.try_all(&drafts, conditions)?.into_iter();
        let mut proven = Vec::new();
        for ((variant, tried), proof) in gainers.into_iter().zip(proofs) {
            let is_as_good = |proof: Tried<_>| {
                let own = &tried.trial.failures;
                let mut failures = proof.trial.failures.iter();
                failures.all(|failed| own.iter().any(|other| other.key == failed.key))
            };
            if proof.is_none() || results.next().flatten().is_some_and(is_as_good) {
                proven.push((variant, tried));
            } else {
                leader.tries.insert(variant.key, TRIES_PER_VARIANT);
            }
        }
        Ok(proven)
    }

    /// Two calls that pass apart may fail together, or the first may leave the second nothing to do. So the changes
    /// are made one after the other, and kept up to the first that fails or adds nothing.
    fn merge(
        &mut self,
        leader: &mut Leader<D::Draft>,
        mut gainers: Vec<Gainer<D::Draft>>,
        activity: &str,
    ) -> Result<()> {
        let base = leader.tried.draft.clone();
        for attempt in 0..MERGES_PER_ROUND {
            if attempt > 0 && self.job.progress.is_past(GROWING_END) {
                break;
            }
            let weighed: Vec<_> = gainers
                .iter()
                .map(|(_, tried)| (&tried.trial, self.drafter.merit(&tried.draft)))
                .collect();
            let mut order = greedy_cover(&weighed, &leader.tried.trial.edges, is_worth_a_call);
            let mut merged: Vec<D::Draft> = Vec::new();
            order.retain(|&index| {
                let before = merged.last().unwrap_or(&leader.tried.draft);
                let next = self.drafter.combine(&base, before, &gainers[index].1.draft);
                next.map(|next| merged.push(next)).is_some()
            });
            if order.is_empty() {
                break;
            }
            let vetted = self
                .vetting
                .vet(&merged, leader.conditions(None, activity))?;
            let mut spent = HashSet::new();
            for (index, tried) in order.into_iter().zip(vetted) {
                let variant = &gainers[index].0;
                spent.insert(variant.key);
                leader.tries.insert(variant.key, TRIES_PER_VARIANT);
                let edges = &leader.tried.trial.edges;
                let is_better = |tried: &Tried<_>| {
                    let has_grown = tried.trial.edges.len() >= edges.len() + LEAST_GAIN;
                    !tried.trial.failures.iter().any(|failed| failed.is_on_seed)
                        && (has_grown || variant.is_alternative)
                };
                let Some(tried) = tried.filter(is_better) else {
                    break;
                };
                leader.adopt(tried);
                leader.has_plateaued = false;
            }
            gainers.retain(|(variant, _)| !spent.contains(&variant.key));
        }
        Ok(())
    }

    /// Fuzzes each leader, and leaves out those that cannot be kept.
    fn fuzz_all(
        &mut self,
        leaders: Vec<Leader<D::Draft>>,
        time: Duration,
        plateau: u64,
    ) -> Result<Vec<Leader<D::Draft>>> {
        let progress = &self.job.progress;
        let times = shares(&leaders, time);
        let mut kept = Vec::new();
        for (mut leader, time) in leaders.into_iter().zip(times) {
            let is_spent = leader.has_plateaued && plateau == PLATEAU;
            let time = time
                .max(SHORTEST_BURST)
                .min(progress.left_until(FUZZING_END));
            if is_spent || time.is_zero() || self.fuzz(&mut leader, time, plateau)? {
                kept.push(leader);
            }
        }
        Ok(kept)
    }

    /// Returns whether the leader can be kept.
    fn fuzz(
        &mut self,
        leader: &mut Leader<D::Draft>,
        time: Duration,
        plateau: u64,
    ) -> Result<bool> {
        let name = self.name(&leader.tried.draft);
        let burst = burst::run(self.job, &leader.tried.target, &name, time, plateau)?;
        leader.has_plateaued = burst.has_plateaued;
        let given = leader
            .sample
            .iter()
            .filter(|input| input.origin != Origin::Found);
        let mut inputs: Vec<_> = given.cloned().collect();
        let found = burst::found_inputs(self.job)?;
        let mut seen: HashSet<_> = self
            .job
            .seeds
            .iter()
            .map(|seed| seed.bytes.clone())
            .collect();
        let further = found.into_iter().chain(burst.failing);
        inputs.extend(further.filter(|input| seen.insert(input.bytes.clone())));
        self.review(leader, &inputs, &format!("checking {name}"))
    }

    /// Tries the leader on new inputs, and takes from it each call that is to blame for a failure.
    fn review(
        &mut self,
        leader: &mut Leader<D::Draft>,
        inputs: &[Input],
        activity: &str,
    ) -> Result<bool> {
        let mut draft = leader.tried.draft.clone();
        for _ in 0..MAX_REVIEWS {
            let conditions = Conditions {
                inputs,
                ..leader.conditions(None, activity)
            };
            let is_built = draft == leader.tried.draft;
            let Some(tried) = (if is_built {
                self.vetting.try_again(&leader.tried, conditions)?
            } else {
                self.vetting.try_all(&[draft], conditions)?.pop().flatten()
            }) else {
                // After Ctrl-C, the leader stays if nothing is known against it.
                return Ok(is_built && self.job.progress.is_interrupted());
            };
            let mut failures = tried.trial.failures.iter();
            let blamed = failures.find(|failed| {
                let blame = self.drafter.blame(&tried.draft, &tried.trial, failed);
                !matches!(blame, Blame::Library(_))
            });
            let shorter = blamed.and_then(|failed| self.drafter.without(&tried.draft, failed));
            match (
                self.vetting.resolve(vec![Some(tried)], conditions)?.pop(),
                shorter,
            ) {
                (Some(Some(tried)), _) => {
                    leader.adopt(tried);
                    return Ok(true);
                }
                (_, Some(shorter)) => draft = shorter,
                _ => break,
            }
        }
        Ok(false)
    }
}

/// A variant that adds coverage, with its trial.
type Gainer<Draft> = (Variant<Draft>, Tried<Draft>);
