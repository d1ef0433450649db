//! How much of the search's time each entry deserves: a product of six factors.

use std::time::Duration;

use super::entry::CorpusEntry;
use super::ratings::Ratings;

/// An entry's weight halves once it has had this many turns without a find.
pub const FATIGUE: f64 = 8.0;
/// The factor on the weight of an entry that brought no new edge and is not the best for any edge.
const UNFAVOURED: f64 = 0.1;
/// Only this many of an entry's own features are looked at.
const OWN_FEATURES: usize = 16;
/// The counters of a function lie in the order of its code, so this many after an edge are mostly its surroundings.
const SURROUNDINGS: usize = 16;

/// The id and the weight of each entry that is not culled. `seen` has the buckets that each edge has been
/// seen in, and `frequency` tells how often it has been taken.
pub fn of_entries(
    ratings: &Ratings,
    turn: Duration,
    seen: &[u8],
    frequency: impl Fn(u32) -> u32,
) -> Vec<(usize, f64)> {
    // For each entry, the frequency of the rarest edge that it is the best for.
    let mut rarest_led = vec![None::<u32>; ratings.entries.len()];
    let mut commonest = 1;
    for (edge, best) in ratings.best_entries() {
        let count = frequency(edge);
        let rarest = &mut rarest_led[best];
        *rarest = Some(rarest.map_or(count, |rarest| rarest.min(count)));
        commonest = commonest.max(count);
    }
    let paths = PathLengths::of(&ratings.entries);
    let weight = |entry: &CorpusEntry, led: Option<u32>| {
        // Along a slope only the latest step matters, so an entry that is kept for its records tires quickly.
        if entry.measure.is_some() {
            return (1.0 + entry.idle / FATIGUE).powi(-2);
        }
        let own = entry
            .own_features
            .iter()
            .take(OWN_FEATURES)
            .map(|&(edge, _)| edge);
        let rarest = own.clone().map(&frequency).chain(led).min();
        let rarity = surprise(rarest.unwrap_or(commonest), commonest).powi(3);
        let is_favoured = led.is_some() || entry.new_edges > 0 || entry.is_pinned;
        let favour = if is_favoured { 1.0 } else { UNFAVOURED };
        let unreached = own.map(|edge| unreached_after(edge, seen)).max();
        let frontier = 1.0 + unreached.unwrap_or(0) as f64 / 2.0;
        let freshness = (1.0 + 3.0 * entry.idle / FATIGUE).sqrt().recip();
        // An entry whose single run outlasts a turn gets fewer turns, so that it takes no more time.
        let cost = entry.mutant_cost.max(entry.cost);
        let overrun = cost.div_duration_f64(turn).max(1.0);
        rarity * favour * frontier * paths.factor(entry) * freshness / overrun
    };
    let entries = ratings.entries.iter().zip(rarest_led).enumerate();
    let live = entries.filter(|(_, (entry, _))| !entry.is_culled);
    let mut weights: Vec<_> = live
        .map(|(id, (entry, led))| (id, weight(entry, led)))
        .collect();
    // A seed that owns no feature may still differ where coverage cannot see, so it counts as a middling entry.
    let has_features = |id: usize| !ratings.entries[id].own_features.is_empty();
    let mut others: Vec<_> = weights
        .iter()
        .filter(|&&(id, _)| has_features(id))
        .map(|&(_, weight)| weight)
        .collect();
    if !others.is_empty() {
        let middle = others.len() / 2;
        let median = *others.select_nth_unstable_by(middle, f64::total_cmp).1;
        for (id, weight) in &mut weights {
            if ratings.entries[*id].is_pinned && !has_features(*id) {
                *weight = weight.max(median / 2.0);
            }
        }
    }
    if let Some(focus) = &ratings.focus {
        focus.reweigh(&ratings.entries, &mut weights);
    }
    weights
}

/// 1 for the commonest edge, and 1 more for each halving of the frequency.
fn surprise(count: u32, commonest: u32) -> f64 {
    1.0 + ((f64::from(commonest) + 1.0) / (f64::from(count.min(commonest)) + 1.0)).log2()
}

fn unreached_after(edge: u32, seen: &[u8]) -> usize {
    let after = seen.get(edge as usize + 1..).unwrap_or_default();
    memchr::memchr_iter(0, &after[..after.len().min(SURROUNDINGS)]).count()
}

/// How many edges the entries take. One that takes many has passed the parser's checks.
struct PathLengths {
    /// Every input takes about this many, if only to set the target up.
    least: f64,
    mean: f64,
}

impl PathLengths {
    fn of(entries: &[CorpusEntry]) -> Self {
        let rated = entries
            .iter()
            .filter(|entry| !entry.is_culled && entry.edges > 0);
        let counts = rated.map(|entry| entry.edges as f64);
        Self {
            least: counts.clone().reduce(f64::min).unwrap_or(0.0),
            mean: counts.clone().sum::<f64>() / counts.count().max(1) as f64,
        }
    }

    fn factor(&self, entry: &CorpusEntry) -> f64 {
        // An entry that has not been traced yet, such as a seed that brought nothing new, counts as a usual one.
        let edges = if entry.edges == 0 {
            self.mean
        } else {
            entry.edges as f64
        };
        let ratio = (edges - self.least + 1.0) / (self.mean - self.least + 1.0);
        ratio.clamp(0.25, 4.0).powf(1.25)
    }
}
