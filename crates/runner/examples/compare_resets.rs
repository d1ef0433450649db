//! Runs inputs on a `main` with and without a fork, and counts those whose trace or fate differs.
//!
//! `compare_resets FOLDER PROGRAM [ARGUMENT]...` prints one line of JSON. `scripts/bench/bench_in_place.py` uses it.

use std::error::Error;
use std::time::Duration;
use std::{env, fs};

use cgfuzz_runner::session::{Leaks, Purpose, RunRequest};
use cgfuzz_runner::{Limits, Session, Spec, Target};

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
    let mut forked = Session::start(&target, limits.clone(), Purpose::Search)?;
    let mut in_place = Session::start(&target.for_search(), limits, Purpose::Search)?;
    let request = RunRequest {
        leaks: Leaks::Never,
        ..RunRequest::traced()
    };

    let (mut inputs, mut without_fork) = (0, 0);
    let mut differing = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let input = fs::read(&path)?;
        let mut observe = |session: &mut Session| {
            let stop = session.run_one(&input, &request)?;
            without_fork += usize::from(stop.ran_in_place);
            let trace: Vec<_> = session.trace().filter(|_| stop.is_traced).collect();
            let fate = stop.failure.map(|failure| failure.fate);
            cgfuzz_base::error::Result::Ok((trace, fate, session.exit_status()))
        };
        if observe(&mut forked)? != observe(&mut in_place)? {
            differing.push(path);
        }
        inputs += 1;
    }
    let summary = serde_json::json!({
        "inputs": inputs,
        "without_fork": without_fork,
        "differing": differing,
        "fork_reason": in_place.fork_reason(),
    });
    println!("{summary}");
    Ok(())
}
