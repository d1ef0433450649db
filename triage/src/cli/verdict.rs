//! Asks the gate for its verdict on a job, and closes the findings that it calls fixed.

use anyhow::Result;
use cgfuzz_base::console::Console;

use crate::gate::{self, Evidence, JobVerdict, StoredFinding, TargetEvidence};
use crate::pipeline::Event;
use crate::store::{Record, Status, Store};

/// The option that every command with a health check has.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Triage")]
#[non_exhaustive]
pub struct HealthOptions {
    /// Let the target pass although its coverage does not react to the input
    #[arg(long)]
    pub allow_inert: bool,
}

pub struct Decision {
    pub verdict: JobVerdict,
    /// The whole crash directory, once the fixed findings are closed.
    pub records: Vec<Record>,
    /// Why records could not be read.
    pub damage: Vec<String>,
}

/// Gets the gate's verdict, closes the fixed findings, and prints why others stay open. It does not mark new
/// findings as known (`Store::acknowledge`), since that must wait until they have been printed.
pub fn decide(
    store: &Store,
    targets: Vec<TargetEvidence>,
    is_interrupted: bool,
    console: &mut Console,
) -> Result<Decision> {
    let listing = store.list()?;
    let damage: Vec<_> = listing.damaged.iter().map(ToString::to_string).collect();
    damage.iter().for_each(|damage| console.error(damage));
    let findings = listing
        .records
        .iter()
        .flat_map(StoredFinding::all_of)
        .collect();
    let verdict = gate::judge(&Evidence {
        targets,
        findings,
        damaged: damage.len(),
        is_interrupted,
    });
    let mut has_closed = false;
    for target in &verdict.targets {
        for finding in &target.fixed {
            let closed = store.update(&finding.id, |record| {
                record
                    .targets
                    .entry(finding.build.clone())
                    .and_modify(|in_target| in_target.status = Status::Fixed);
            })?;
            closed.into_iter().for_each(|record| {
                super::findings::announce(console, &Event::Fixed(Box::new(record)));
            });
            has_closed = true;
        }
        for finding in &target.fixed_by_change {
            let id = &finding.id;
            console.note(&format!(
                "{id} no longer fails, and stays open until that is merged"
            ));
        }
        target.caveat.iter().for_each(|caveat| console.warn(caveat));
        for finding in &target.undecided {
            if finding.is_blocking {
                console.error(&format!(
                    "{finding}. If it no longer matters, `cgfuzz suppress` it"
                ));
            } else {
                console.warn(&finding.to_string());
            }
        }
    }
    let records = if has_closed {
        store.list()?.records
    } else {
        listing.records
    };
    Ok(Decision {
        verdict,
        records,
        damage,
    })
}
