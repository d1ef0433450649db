//! Gathers the evidence for a build's [health](crate::gate::health), by a few runs of its own.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cgfuzz_base::error::Result;
use cgfuzz_base::{Cancel, files};
use cgfuzz_http::request::{Request, Sequence};
use cgfuzz_http::service::{Reply, SendOptions, Service};
use cgfuzz_runner::session::{self, InputEnd, Purpose};
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Limits, Session, Target};

use crate::class::Class;
use crate::gate::health::{self, Claim, Expectation};
use crate::gate::problem::{Problem, first_unexcused};
use crate::store::{CorpusUse, Reach, Store};
use crate::subject::{AnyTarget, Subject};

/// A healthy program reacts to its input within a few runs, so these limits only bound the work on a broken
/// one.
const SAMPLES: usize = 24;
const MAX_HANGS: usize = 2;
const TIME: Duration = Duration::from_secs(10);
const MADE_UP_SIZES: [usize; 5] = [16, 4, 1, 64, 300];

/// Up to `SAMPLES` inputs of a corpus folder, spread from the longest to the shortest.
pub fn sample_corpus(folder: &Path) -> Vec<Vec<u8>> {
    let sized = |path: PathBuf| Some((path.metadata().ok()?.len(), path));
    let paths = files::walk(folder).unwrap_or_default();
    let mut paths: Vec<_> = paths.into_iter().filter_map(sized).collect();
    paths.sort();
    let step = paths.len().div_ceil(SAMPLES).max(1);
    let read = |(_, path): &(u64, PathBuf)| files::read_input(path).ok();
    paths.iter().rev().step_by(step).filter_map(read).collect()
}

/// The first input of some of a build's findings, without those that take a whole `--timeout`.
pub fn sample_findings(store: &Store, build: &str) -> Result<Vec<Vec<u8>>> {
    let records = store.list()?.records;
    let inputs = records
        .iter()
        .filter(|record| record.class() != Class::Timeout)
        .filter_map(|record| {
            store
                .read_content(record, &record.targets.get(build)?.inputs[0].input)
                .ok()
        });
    Ok(inputs.take(SAMPLES).collect())
}

/// Makes two different inputs of each length, so that a program which reacts to the content can be told from
/// one which reacts only to the length.
fn made_up_pairs() -> impl Iterator<Item = [Vec<u8>; 2]> {
    let patterns: [&[u8]; 2] = [b"a1 {\"b\":[2,<c>]}\n", b"\x89\xff\x01\x7f0"];
    let pair =
        move |size| patterns.map(|pattern| pattern.iter().copied().cycle().take(size).collect());
    MADE_UP_SIZES.into_iter().map(pair)
}

/// Runs `samples`, and then inputs of its own, until one shows that the input matters to the program.
pub fn program(
    target: &Target,
    limits: &Limits,
    samples: &[Vec<u8>],
    claim: Claim,
) -> Result<Option<Problem>> {
    // The interrupt that ended a search must not end this too.
    let mut limits = limits.clone();
    limits.cancel = Cancel::default();
    let timeout = limits.timeout;
    let mut session = Session::start(target, limits, Purpose::Search)?;
    if let Some(problem) = session.leak_check_problem() {
        return Ok(Some(Problem::LeaksUnchecked(problem)));
    }
    let has_coverage = target.has_edges() || target.has_lines();
    // Python's total includes code that runs only at import, which no input can reach. A total of zero keeps
    // a replay of a few inputs from being blamed for reaching too little of it.
    let total = if target.plan.server == Server::Python && claim == Claim::Replayed {
        0
    } else {
        session.edges()
    };
    // Breakpoints do not show what a library without them did.
    let is_partly_seen = target.has_breakpoints() && target.has_unnamed_libraries();
    let claim = if is_partly_seen {
        Claim::Replayed
    } else {
        claim
    };
    let mut expectation = Expectation {
        coverage: has_coverage.then_some(total),
        claim,
    };
    let started = Instant::now();
    let mut seen = Vec::new();
    let mut hangs = 0;
    // The empty input goes last, since many programs return early on it without running the code under test.
    let samples = samples.iter().filter(|input| !input.is_empty());
    let made_up = made_up_pairs().flatten().chain([Vec::new()]);
    for input in samples.clone().cloned().chain(made_up) {
        if hangs == MAX_HANGS {
            break;
        } else if started.elapsed() > TIME.max(timeout * 8) {
            return Ok(Some(Problem::NotExamined));
        }
        let before = Instant::now();
        let observation = session.observe(&input, timeout)?;
        hangs += usize::from(observation.ending == InputEnd::Failed && before.elapsed() >= timeout);
        // Nor do they show how often a loop went round, so a program that copies its input has one trace.
        if target.has_breakpoints() && observation.has_read && claim == Claim::Searched {
            expectation.claim = Claim::Fixed;
        }
        seen.push(observation);
        if health::of_program(&seen, expectation).is_none() {
            return Ok(None);
        }
    }
    let problem = health::of_program(&seen, expectation);
    let is_unsteady = seen
        .iter()
        .any(|run| run.trace.is_none() || run.comparisons.is_none());
    let is_in_doubt = is_unsteady && matches!(problem, Some(Problem::Inert { .. }));
    if is_in_doubt && reacts_despite_chance(&mut session, samples)? {
        return Ok(None);
    }
    Ok(problem)
}

/// Whether the content of an input matters to a program whose edges or comparisons also depend on chance.
fn reacts_despite_chance<'a>(
    session: &mut Session,
    samples: impl Iterator<Item = &'a Vec<u8>>,
) -> Result<bool> {
    let timeout = session.limits().timeout;
    let started = Instant::now();
    let with_inverse = |input: &Vec<u8>| [input.clone(), input.iter().map(|byte| !byte).collect()];
    let pairs = made_up_pairs().chain(samples.map(with_inverse));
    for [one, other] in pairs.take_while(|_| started.elapsed() < TIME) {
        if session.tells_apart([&one, &other], timeout)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The problem, if the code under test has no edge counters. gcov's lines guide a search without them.
pub fn uninstrumented(target: &Target) -> Option<Problem> {
    let gap = target
        .uninstrumented()
        .filter(|gap| gap.hides_code_under_test && !target.has_lines())?;
    let spec = &target.spec;
    Some(Problem::Uninstrumented {
        parts: gap.parts,
        is_project_build: spec.project.is_some()
            && cgfuzz_runner::build::Language::of(&spec.path).is_some(),
    })
}

/// The health of a build that no search has run on. `samples` are inputs that are known to matter to it.
pub fn without_search(
    subject: &Subject<AnyTarget>,
    store: &Store,
    mut samples: Vec<Vec<u8>>,
    claim: Claim,
) -> Result<Option<Problem>> {
    samples.extend(sample_findings(store, &subject.name)?);
    let name = subject.check_of.as_ref().unwrap_or(&subject.name);
    // A run that was never healthy has left no note of its corpus, which may still be in a usual place.
    let usual =
        [Path::new("."), &store.root().join("..")].map(|folder| folder.join("corpus").join(name));
    let corpus = store
        .corpus_of(name)
        .or_else(|| usual.into_iter().find(|folder| folder.is_dir()));
    let stored = corpus.as_deref().map(sample_corpus).unwrap_or_default();
    let problems = match &subject.target {
        AnyTarget::Program(target) => {
            samples.extend(stored);
            let corpus = corpus.filter(|_| claim == Claim::Fixed && subject.check_of.is_none());
            let corpus = corpus.map(|folder| CorpusUse {
                target: name.clone(),
                arguments: target.spec.args.clone(),
                folder,
            });
            let collapse = corpus.map_or(Ok(None), |corpus| {
                collapse(target, &subject.limits, store, &corpus)
            })?;
            let from_runs = program(target, &subject.limits, &samples, claim)?;
            vec![uninstrumented(target), from_runs, collapse]
        }
        AnyTarget::Service(target) => {
            // This command does not know which operations the user excluded from the search, so it sends only
            // those corpus inputs that change no data.
            let only_reads = |input: &Vec<u8>| {
                Sequence::parse(input)
                    .is_ok_and(|sequence| !sequence.requests.iter().any(Request::is_write))
            };
            samples.extend(stored.into_iter().filter(only_reads));
            vec![service(target, &subject.limits, &samples)?]
        }
    };
    Ok(first_unexcused(problems, subject.allows_inert))
}

/// Returns a problem if the corpus now reaches far fewer edges than in the last healthy run, which suggests
/// that something stops inputs early. It stops running inputs as soon as enough edges are reached.
fn collapse(
    target: &Target,
    limits: &Limits,
    store: &Store,
    corpus: &CorpusUse,
) -> Result<Option<Problem>> {
    let Some(then) = store.baseline(corpus).filter(|_| target.has_edges()) else {
        return Ok(None);
    };
    let mut session = Session::start(target, limits.clone(), Purpose::Search)?;
    let request = session::RunRequest {
        ignore_coverage: true,
        ..session::RunRequest::traced()
    };
    let mut edges = HashSet::new();
    let mut paths = files::walk(&corpus.folder)?.into_iter();
    loop {
        let now = Reach {
            covered: edges.len(),
            total: session.edges() - session.first_edge(),
        };
        if !now.has_collapsed_from(then) {
            return Ok(None);
        }
        let Some(path) = paths.next() else {
            return Ok(Some(Problem::collapsed(now, then, "edges", corpus)));
        };
        if session
            .run_one(&files::read_input(&path)?, &request)?
            .is_traced
        {
            let taken = session.trace().map(|(edge, _)| edge);
            edges.extend(taken.filter(|&edge| edge as usize >= session.first_edge()));
        }
    }
}

/// A service is healthy if a stored request succeeds, or at least gets another answer than a request
/// for a path that does not exist.
fn service(service: &Service, limits: &Limits, samples: &[Vec<u8>]) -> Result<Option<Problem>> {
    let replies_to = |sequence: &Sequence| -> Result<Vec<Reply>> {
        let options = SendOptions::new(limits.timeout);
        Ok(service.run(sequence, &options, &Cancel::default())?.replies)
    };
    // Replies are compared without the words that hold a slash or a digit, because an error page may quote
    // the path or a number that differs for each request.
    let outline = |reply: &Reply| {
        let body = String::from_utf8_lossy(&reply.body);
        let words = body
            .split_whitespace()
            .filter(|word| !word.contains('/') && !word.contains(char::is_numeric));
        (reply.status, words.collect::<String>())
    };
    let mut last = None;
    for sequence in samples
        .iter()
        .filter_map(|input| Sequence::parse(input).ok())
    {
        for (request, reply) in sequence.requests.iter().zip(replies_to(&sequence)?) {
            if (200..300).contains(&reply.status) {
                return Ok(None);
            }
            let nowhere =
                Sequence::new(vec![Request::new(&request.method, "/cgfuzz-no-such-path")]);
            if !reply.is_refusal()
                && replies_to(&nowhere)?.first().map(outline) != Some(outline(&reply))
            {
                return Ok(None);
            }
            last = Some(reply.status);
        }
    }
    Ok(last.map(|status| {
        let url = &service.spec().url;
        Problem::NothingSucceeds(format!(
            "{url} answered no stored request with a success, and the last with {status}; check --url and the \
             credentials, or re-check with `cgfuzz api`, which tries every operation"
        ))
    }))
}
