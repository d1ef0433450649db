//! `cgfuzz suppress`: keeps findings from failing the gate, with a reason.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::text::{plural, printable};

use crate::store::{Store, Suppression};

/// Keep findings from failing the gate; without a pattern, list the suppressions
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz suppress 9f2c --reason 'fixed upstream, in the next release'
  cgfuzz suppress 'class=memory-leak,file=third_party/*' --reason 'not our code'
  cgfuzz suppress 9f2c --remove")]
pub struct Args {
    /// A finding's id or its start, or KEY=GLOB conditions with commas: id, class, function, file, message, target
    #[arg(value_name = "ID_OR_PATTERN")]
    pattern: Option<String>,
    /// Why it can be lived with
    #[arg(long, value_name = "TEXT", requires = "pattern")]
    reason: Option<String>,
    /// Take the suppression away
    #[arg(long, requires = "pattern", conflicts_with = "reason")]
    remove: bool,
    /// The crash directory [default: crashes, or else that of cgfuzz.toml]
    #[arg(long, value_name = "DIR")]
    crashes: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, default_crashes: &Path) -> Result<()> {
    let crashes = args.crashes.as_deref().unwrap_or(default_crashes);
    let has_conditions = args.pattern.as_ref().is_some_and(|text| text.contains('='));
    let is_addition = has_conditions && args.reason.is_some();
    let mut store = if is_addition {
        Store::create(crashes)?
    } else {
        Store::open(crashes)?
    };
    if let Some(pattern) = &args.pattern {
        let is_stored = |pattern: &str| {
            store
                .stored_suppressions()
                .map(|all| all.iter().any(|one| one.pattern == pattern))
        };
        let pattern = if pattern.contains('=') || is_stored(pattern)? {
            pattern.clone()
        } else {
            store.find(pattern)?.id
        };
        ensure!(
            !args.remove || is_stored(&pattern)?,
            "`{pattern}` is not suppressed; `cgfuzz suppress` lists what is"
        );
        ensure!(
            args.remove || args.reason.is_some(),
            "give --reason, so that the next reader knows why"
        );
        let suppress = |reason: &String| Suppression::new(&pattern, reason);
        let added = args.reason.as_ref().map(suppress).transpose()?;
        store.edit_suppressions(|all| {
            all.retain(|one| one.pattern != pattern);
            all.extend(added);
        })?;
    }
    let suppressions = store.stored_suppressions()?;
    let records = store.list()?.records;
    if args.json {
        return super::print_json(&serde_json::json!({"format": 1, "suppressions": suppressions}));
    } else if suppressions.is_empty() {
        Console::new().note("no suppressions");
    }
    let line = |one: &Suppression| {
        let count = plural(
            records.iter().filter(|record| one.matches(record)).count(),
            "finding",
        );
        [
            printable(&format!("{}  ({count})  {}", one.pattern, one.reason)).into_owned(),
            "\n".to_owned(),
        ]
    };
    super::print(&suppressions.iter().flat_map(line).collect::<String>())
}
