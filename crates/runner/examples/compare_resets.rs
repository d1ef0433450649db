//! Runs inputs on a `main` with and without a fork, and counts those whose trace or fate differs.
//!
//! `compare_resets FOLDER PROGRAM [ARGUMENT]...` prints one line of JSON. `scripts/bench/bench_in_place.py` uses it.

use std::collections::HashSet;
use std::error::Error;
use std::time::Duration;
use std::{env, fs};

use cgfuzz_runner::session::{Leaks, Purpose, RunRequest};
use cgfuzz_runner::{Fate, Limits, Session, Spec, Target};

/// An edge is left out once it has differed between two forks of one input, as one that depends on a random salt does.
const CONTROL_FORKS: usize = 20;

struct Run {
    trace: HashSet<(u32, u8)>,
    ending: (Option<Fate>, i32),
    had_no_fork: bool,
}

impl Run {
    fn of(session: &mut Session, input: &[u8], forks: bool) -> cgfuzz_base::error::Result<Self> {
        let request = RunRequest {
            leaks: Leaks::Never,
            forks,
            ..RunRequest::traced()
        };
        let stop = session.run_one(input, &request)?;
        Ok(Self {
            trace: session.trace().filter(|_| stop.is_traced).collect(),
            ending: (
                stop.failure.map(|failure| failure.fate),
                session.exit_status(),
            ),
            had_no_fork: stop.ran_in_place,
        })
    }

    fn differing_edges<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u32> {
        let features = self.trace.symmetric_difference(&other.trace);
        features.map(|&(edge, _)| edge)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = env::args().skip(1).collect();
    let [folder, program, arguments @ ..] = &words[..] else {
        return Err("usage: compare_resets FOLDER PROGRAM [ARGUMENT]...".into());
    };
    let mut spec = Spec::new(program);
    spec.args = arguments.to_vec();
    let limits = Limits::new(Duration::from_secs(10), 2 << 30);
    let mut target = Target::open(&spec, &mut |_| {})?;
    target.detect_delivery(&limits, &[])?;
    let mut session = Session::start(&target.for_search(), limits, Purpose::Search)?;

    let (mut inputs, mut without_fork) = (0, 0);
    let mut differing = Vec::new();
    let mut unstable = HashSet::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let input = fs::read(&path)?;
        let first = Run::of(&mut session, &input, true)?;
        let in_place = Run::of(&mut session, &input, false)?;
        let differs = |unstable: &HashSet<u32>| {
            in_place
                .differing_edges(&first)
                .any(|edge| !unstable.contains(&edge))
        };
        for _ in 0..CONTROL_FORKS {
            if differs(&unstable) {
                unstable.extend(Run::of(&mut session, &input, true)?.differing_edges(&first));
            }
        }
        if differs(&unstable) || in_place.ending != first.ending {
            differing.push(path);
        }
        inputs += 1;
        without_fork += usize::from(in_place.had_no_fork);
    }
    let summary = serde_json::json!({
        "inputs": inputs,
        "without_fork": without_fork,
        "differing": differing,
        "unstable_edges": unstable.len(),
        "fork_reason": session.fork_reason(),
    });
    println!("{summary}");
    Ok(())
}
