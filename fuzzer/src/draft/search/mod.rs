//! The search among drafts. It picks the best openings, and then takes turns at adding calls to each and at
//! fuzzing it, since more inputs show more calls to be worth their place.

mod cover;
mod leader;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use cover::{Offer, greedy_cover, pick};
use leader::Leader;

use super::drafter::{Blame, Drafter, Variant};
use super::trial::{Input, Origin, Trial};
use super::vetting::{Conditions, Evidence, Tried, Vetting};
use super::{Job, burst};

/// The fraction of the search's time after which no further openings are tried.
const OPENINGS_SHARE: f64 = 0.2;
/// The fractions at which the growing and the last fuzzing end.
const GROWING_END: f64 = 0.72;
const FUZZING_END: f64 = 0.92;
/// The fractions that one round has for trying variants and for fuzzing, over all leaders.
const VARIANTS_SHARE: f64 = 0.14;
const BURST_SHARE: f64 = 0.06;
const SHORTEST_BURST: Duration = Duration::from_millis(500);
/// A burst ends after this many inputs without new coverage.
const PLATEAU: u64 = 30_000;
/// The last one looks for failures, and gets this many for each edge, since more code hides more.
const LAST_PLATEAU_PER_EDGE: u64 = 3000;
const LEAST_LAST_PLATEAU: u64 = 100_000;

const MAX_LEADERS: usize = 6;
const MAX_HARNESSES: usize = 5;
/// How many openings that only store the input get a second call to read it, and how many are tried for each.
const MAX_INERT: usize = 6;
const SECOND_CALLS: usize = 10;
const MERGES_PER_ROUND: usize = 6;
/// A change that brings nothing is tried once more, when there are more inputs.
const TRIES_PER_VARIANT: usize = 2;
/// How often a leader is cut back, or its sample cleaned, after one burst.
const MAX_REVIEWS: usize = 6;

/// A call must add this share of its draft's edges. Another value for an option is less to read, and needs less.
const LEAST_CALL_SHARE: f64 = 0.008;
const LEAST_OPTION_SHARE: f64 = 0.002;
/// A further harness must add this share of what the better ones cover.
const LEAST_HARNESS_SHARE: f64 = 0.03;
/// A draft for which the library has accepted no input may have an argument that makes it reject them all.
const WEIGHT_OF_REJECTED: f64 = 0.6;

/// What a search ends with.
pub struct Found<Draft> {
    /// Best first.
    pub kept: Vec<(Draft, Trial)>,
    pub evidence: Vec<Evidence<Draft>>,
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
    search.count_edges(&leaders);
    // Without seeds, no input gets far enough to show what a further call adds.
    if job.seeds.is_empty() {
        leaders = search.fuzz_all(leaders, progress.share(BURST_SHARE), false)?;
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
        leaders = search.fuzz_all(leaders, progress.share(BURST_SHARE), false)?;
        leaders = search.prune(leaders);
    }
    leaders = search.fuzz_all(leaders, progress.left_until(FUZZING_END), true)?;
    let leaders = search.prune(leaders);
    let known = leaders.iter().flat_map(|leader| &leader.known);
    let known = known.copied().collect();
    // Only what has been run is handed out.
    let kept = leaders
        .into_iter()
        .map(|Leader { tried, .. }| (tried.unsettled.unwrap_or(tried.draft), tried.trial));
    let kept: Vec<_> = kept.collect();
    let evidence = search.vetting.into_evidence(&kept, &known);
    Ok(Found { kept, evidence })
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
        let inputs = Input::starting(&self.job.seeds);
        let time = progress.share(OPENINGS_SHARE);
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
            .partition(|tried| tried.trial.reacts());
        let inert = inert.iter().filter(|tried| !tried.trial.edges.is_empty());
        let longer: Vec<_> = inert
            .map(|tried| self.drafter.variants(&tried.draft))
            .filter(|variants| !variants.is_empty())
            .take(MAX_INERT)
            .flat_map(|variants| variants.into_iter().take(SECOND_CALLS))
            .filter(|variant| !variant.is_alternative)
            .map(|variant| variant.draft)
            .collect();
        let conditions = Conditions {
            deadline: Some(Instant::now() + time / 2),
            ..conditions
        };
        let vetted = self.vetting.vet(&longer, conditions)?.into_iter().flatten();
        openings.extend(vetted.filter(|tried| tried.trial.reacts()));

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
        // One that leads to further calls may soon outgrow one that does more at once, so it gets the first choice.
        let (growing, complete) = openings
            .into_iter()
            .partition(|tried| self.drafter.can_grow(&tried.draft));
        let mut best = self.best_of(growing, |tried| tried, &HashSet::new(), MAX_LEADERS - 2);
        let covered = best.iter().flat_map(|tried| &tried.trial.varying);
        let covered = covered.copied().collect();
        best.extend(self.best_of(complete, |tried| tried, &covered, MAX_LEADERS - best.len()));
        best.sort_by_key(|tried| Reverse(tried.trial.varying.len()));
        Ok(best.into_iter().map(Leader::new).collect())
    }

    /// The few that add most to `covered`, best first. Edges that every input takes are worth nothing to a harness.
    fn best_of<T>(
        &self,
        items: Vec<T>,
        tried_of: impl Fn(&T) -> &Tried<D::Draft>,
        covered: &HashSet<u64>,
        most: usize,
    ) -> Vec<T> {
        let offers = items.iter().map(&tried_of).map(|tried| {
            let has_succeeded = self.drafter.has_succeeded(&tried.draft, &tried.trial);
            let weight = if has_succeeded {
                1.0
            } else {
                WEIGHT_OF_REJECTED
            };
            Offer {
                edges: &tried.trial.varying,
                weight: weight * self.drafter.merit(&tried.draft),
                least_share: LEAST_HARNESS_SHARE,
            }
        });
        let mut chosen = greedy_cover(&offers.collect::<Vec<_>>(), covered);
        chosen.truncate(most);
        pick(items, &chosen)
    }

    fn prune(&self, leaders: Vec<Leader<D::Draft>>) -> Vec<Leader<D::Draft>> {
        let kept = self.best_of(
            leaders,
            |leader| &leader.tried,
            &HashSet::new(),
            MAX_HARNESSES,
        );
        self.count_edges(&kept);
        kept
    }

    /// Puts what the leaders cover together into the progress line.
    fn count_edges(&self, leaders: &[Leader<D::Draft>]) {
        let edges = leaders.iter().flat_map(|leader| &leader.tried.trial.edges);
        let count = edges.collect::<HashSet<_>>().len();
        self.job.progress.set_edges(count);
    }

    /// A call that takes the same edges on every input adds nothing to search.
    fn offer<'t>(&self, variant: &Variant<D::Draft>, tried: &'t Tried<D::Draft>) -> Offer<'t> {
        Offer {
            edges: &tried.trial.varying,
            weight: self.drafter.merit(&tried.draft),
            least_share: if variant.is_alternative {
                LEAST_OPTION_SHARE
            } else {
                LEAST_CALL_SHARE
            },
        }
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
        let mut useful = Vec::new();
        for (variant, tried) in variants.into_iter().zip(vetted) {
            let is_gainer = |tried: &Tried<_>| {
                !tried.trial.failures.iter().any(|failed| failed.is_on_seed)
                    && self.offer(&variant, tried).gain_over(edges).is_some()
            };
            match tried.filter(is_gainer) {
                Some(gainer) => useful.push((variant, gainer)),
                None => *leader.tries.entry(variant.key).or_default() += 1,
            }
        }
        let proven = self.prove(leader, useful, &activity)?;
        self.merge(leader, proven, &activity)?;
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
            let offers = gainers
                .iter()
                .map(|(variant, tried)| self.offer(variant, tried));
            let mut order = greedy_cover(&offers.collect::<Vec<_>>(), &leader.tried.trial.edges);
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
                    let has_grown = tried.trial.edges.len() > edges.len();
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
        is_last: bool,
    ) -> Result<Vec<Leader<D::Draft>>> {
        let progress = &self.job.progress;
        let times = shares(&leaders, time);
        let mut kept = Vec::new();
        for (mut leader, time) in leaders.into_iter().zip(times) {
            if leader.tried.unsettled.is_some() {
                let inputs = leader.sample.clone();
                if !self.review(&mut leader, &inputs, "checking a draft")? {
                    continue;
                }
            }
            let is_spent = leader.has_plateaued && !is_last;
            let edges = leader.tried.trial.edges.len() as u64;
            let plateau = if is_last {
                LEAST_LAST_PLATEAU.max(edges * LAST_PLATEAU_PER_EDGE)
            } else {
                PLATEAU
            };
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
            .filter(|input| matches!(input.origin, Origin::Seed | Origin::Junk));
        let mut inputs: Vec<_> = given.cloned().collect();
        let found = burst::found_inputs(self.job)?;
        let mut seen: HashSet<_> = Input::starting(&self.job.seeds)
            .into_iter()
            .map(|input| input.bytes)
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
        for round in 1..=MAX_REVIEWS {
            let conditions = Conditions {
                inputs,
                ..leader.conditions(None, activity)
            };
            let is_unchanged = draft == leader.tried.draft;
            let Some(tried) = (if is_unchanged && leader.tried.unsettled.is_none() {
                self.vetting.try_again(&leader.tried, conditions)?
            } else {
                self.vetting.try_all(&[draft], conditions)?.pop().flatten()
            }) else {
                // After Ctrl-C, the leader stays if nothing is known against it.
                return Ok(is_unchanged && self.job.progress.is_interrupted());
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
                    if leader.tried.unsettled.is_none() || round == MAX_REVIEWS {
                        return Ok(true);
                    }
                    draft = leader.tried.draft.clone();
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
