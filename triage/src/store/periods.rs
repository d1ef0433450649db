//! Each target's coverage and speed over all its runs, in a file of bounded size.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use cgfuzz_base::error::Result;
use cgfuzz_base::files;
use serde::{Deserialize, Serialize};

use super::{Store, write_json};

const FOLDER: &str = "history";
/// The most periods kept for a target, which is as many as a plot can show.
const KEPT_PERIODS: usize = 240;
const MAX_BYTES: usize = 1 << 20;

/// A stretch of fuzzing, and the coverage at its end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Period {
    pub ended: String,
    pub seconds: f64,
    pub executions: u64,
    pub covered: usize,
}

impl Period {
    pub fn new(seconds: f64, executions: u64, covered: usize) -> Self {
        Self {
            ended: super::now(),
            seconds: (seconds * 1e3).round() / 1e3,
            executions,
            covered,
        }
    }

    pub fn speed(&self) -> f64 {
        self.executions as f64 / self.seconds.max(1e-3)
    }
}

/// Joins the shortest neighbours, which keeps the totals and spreads the periods evenly over time.
fn thin(periods: &mut Vec<Period>) {
    while periods.len() > KEPT_PERIODS {
        let span = |&first: &usize| periods[first].seconds + periods[first + 1].seconds;
        let first = (0..periods.len() - 1)
            .min_by(|one, other| span(one).total_cmp(&span(other)))
            .unwrap_or(0);
        let gone = periods.remove(first);
        periods[first].seconds += gone.seconds;
        periods[first].executions = periods[first].executions.saturating_add(gone.executions);
    }
}

impl Store {
    fn history_path(&self, target: &str) -> PathBuf {
        self.state(FOLDER).join(format!("{target}.json"))
    }

    /// A history that cannot be read starts anew: it is only for plots.
    fn history(&self, target: &str) -> Vec<Period> {
        let bytes = files::read_limited(&self.history_path(target), MAX_BYTES);
        let mut periods: Vec<Period> =
            serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default();
        periods.retain(|period| (0.0..1e10).contains(&period.seconds));
        periods.drain(..periods.len().saturating_sub(KEPT_PERIODS));
        periods
    }

    pub fn histories(&self) -> BTreeMap<String, Vec<Period>> {
        let entries = fs::read_dir(self.state(FOLDER))
            .into_iter()
            .flatten()
            .flatten();
        let names = entries.filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            Some(name.strip_suffix(".json")?.to_owned())
        });
        names
            .map(|name| (name.clone(), self.history(&name)))
            .filter(|(_, periods)| !periods.is_empty())
            .collect()
    }

    pub fn extend_history(&self, target: &str, more: Vec<Period>) -> Result<()> {
        let _lock = self.begin()?;
        let mut periods = self.history(target);
        periods.extend(more);
        thin(&mut periods);
        write_json(&self.history_path(target), &periods)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_history_stays_small_and_keeps_its_totals() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        for night in 0..20 {
            let periods = (1..=100)
                .map(|step| Period::new(5.0, 1000, night * 100 + step))
                .collect();
            store.extend_history("parser", periods).unwrap();
        }
        let periods = &store.histories()["parser"];
        assert_eq!(periods.len(), KEPT_PERIODS);
        assert_eq!(
            periods.iter().map(|period| period.executions).sum::<u64>(),
            2_000_000
        );
        assert_eq!(periods[KEPT_PERIODS - 1].covered, 2000);
        assert!(
            periods
                .iter()
                .all(|period| period.seconds <= 100.0 && (period.speed() - 200.0).abs() < 1e-6)
        );
    }
}
