//! Runs some inputs again to see the values that the blockers compare.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::Result;
use cgfuzz_base::secrets;
use cgfuzz_runner::breakpoints::{Breakpoints, Value};
use cgfuzz_runner::operands::{self, Comparison};
use cgfuzz_runner::session::{self, Leaks, Purpose, RunRequest};
use cgfuzz_runner::{Limits, Session, Target};

use super::dominators::postorder;
use super::graph::{Graph, Ranking};
use super::native::{self, MeasuredModule, Site};
use super::python::Sites;
use crate::coverage::inputs::{Input, InputSource};
use crate::coverage::report::{Compared, CoverageReport, Place};

/// How many different pairs of values a blocker shows.
const SAMPLES: usize = 3;
/// How many inputs are tried for each sample after the first.
const INPUTS_TRIED: usize = 100;

/// Fills in the values of the report's blockers, which are the ranking's first branches.
pub struct Sampler<'a> {
    pub graph: &'a Graph,
    pub ranking: &'a Ranking,
    pub inputs: &'a [Input],
    pub report: &'a mut CoverageReport,
}

/// A comparison in the machine code, and the blocker that it decides.
struct Watch<'a> {
    blocker: usize,
    site: &'a Site,
    comparison: Comparison,
    /// The comparison's line, if it is in a function that the blocker calls.
    place: Option<Place>,
}

impl Sampler<'_> {
    /// The node of each blocker, with the blocker's number.
    fn nodes(&self) -> Vec<(usize, usize)> {
        let branches = self
            .ranking
            .branches
            .iter()
            .take(self.report.blockers.len());
        branches.map(|branch| branch.nodes[0]).enumerate().collect()
    }

    /// The orders in which to run inputs: those that are known to reach the blockers, and then from the largest down
    /// and from the middle up, since other inputs bring other values.
    fn orders(&self, mut known: BTreeSet<usize>) -> [Vec<usize>; SAMPLES] {
        let count = self.inputs.len();
        known.extend((known.is_empty() && count > 0).then_some(0));
        [
            known.into_iter().collect(),
            (0..count).rev().take(INPUTS_TRIED).collect(),
            (count / 2..count).take(INPUTS_TRIED).collect(),
        ]
    }

    fn add(
        &mut self,
        blocker: usize,
        values: &[Value],
        input: Option<&InputSource>,
        place: Option<Place>,
    ) {
        let elsewhere = place.filter(|&place| place != self.ranking.branches[blocker].place);
        let compared_at = elsewhere.map(|place| self.report.name_place(place));
        let blocker = &mut self.report.blockers[blocker];
        let mut shown = values.iter().map(show);
        let sample = Compared {
            left: shown.next().unwrap_or_default(),
            right: shown.next(),
            input: input.map(InputSource::name),
        };
        let is_same = |known: &Compared| known.left == sample.left && known.right == sample.right;
        let fits = blocker.compared.is_empty() || blocker.compared_at == compared_at;
        if fits && blocker.compared.len() < SAMPLES && !blocker.compared.iter().any(is_same) {
            blocker.compared.push(sample);
            blocker.compared_at = compared_at;
        }
    }

    /// Reads the operands in machine code, at breakpoints on the instructions that compare them.
    pub fn native(
        &mut self,
        target: &Target,
        limits: &Limits,
        modules: &[MeasuredModule],
        sites: &HashMap<usize, Site>,
    ) -> Result<()> {
        let in_module = |module| self.watches_in(module, sites);
        let watches: Vec<_> = modules.iter().flat_map(in_module).collect();
        if watches.is_empty() {
            return Ok(());
        }
        let mut planted = BTreeMap::<PathBuf, BTreeMap<u64, Comparison>>::new();
        for watch in &watches {
            let own = planted.entry(watch.site.module.clone()).or_default();
            own.insert(watch.comparison.trigger(), watch.comparison.clone());
        }
        let request = RunRequest {
            leaks: Leaks::Never,
            ..RunRequest::traced()
        };
        let inputs = self.inputs;
        let known = watches.iter().filter_map(|watch| watch.site.first_input);
        // A breakpoint fires once, so each sample needs the target started anew.
        for order in self.orders(known.collect()) {
            let mut target = target.clone();
            let mut breakpoints = Breakpoints::watching(&target.spec.path, &planted)?;
            target.plant(&breakpoints);
            let mut session = Session::start(&target, limits.clone(), Purpose::Search)?;
            let mut waiting = watches.len();
            let sources = order.iter().map(|&index| Some(&inputs[index].1));
            // The first look is at what start-up has compared.
            for input in std::iter::once(None).chain(sources) {
                if let Some(input) = input {
                    session.run_one(&input.read()?, &request)?;
                }
                for (module, trigger, values) in breakpoints.take_values()? {
                    let is_hit = |watch: &&Watch| {
                        watch.site.module == module && watch.comparison.trigger() == trigger
                    };
                    for watch in watches.iter().filter(is_hit) {
                        self.add(watch.blocker, &values, input, watch.place);
                        waiting = waiting.saturating_sub(1);
                    }
                }
                if waiting == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    fn watches_in<'a>(
        &self,
        module: &MeasuredModule,
        sites: &'a HashMap<usize, Site>,
    ) -> Vec<Watch<'a>> {
        let branches = self.ranking.branches.iter().enumerate();
        let own: Vec<_> = branches
            .filter(|(_, branch)| !branch.is_dead_end)
            .filter_map(|(number, branch)| Some((number, sites.get(&branch.nodes[0])?)))
            .filter(|(_, site)| site.module == module.path)
            .collect();
        let listed = own
            .iter()
            .filter(|&&(number, _)| number < self.report.blockers.len());
        let branches: Vec<_> = listed.map(|(_, site)| site.branch).collect();
        let mut conditions = operands::conditions(module.path, &branches);

        // Where a branch tests what a function returns, that function's own blocker says more.
        let deeper = conditions.iter_mut().filter_map(|condition| {
            let call = condition.result_of?;
            let (_, inner) = own.iter().find(|(_, site)| site.function == call.callee)?;
            Some((inner.branch, (call.address, &mut condition.comparison)))
        });
        let (branches, outer): (Vec<_>, Vec<_>) = deeper.unzip();
        for (inner, (call, comparison)) in operands::conditions(module.path, &branches)
            .into_iter()
            .zip(outer)
        {
            if let Some(inner) = inner.comparison {
                *comparison = Some(Comparison {
                    call: Some(call),
                    ..inner
                });
            }
        }

        let found = own
            .iter()
            .zip(conditions)
            .filter_map(|(&(blocker, site), condition)| {
                Some(Watch {
                    blocker,
                    site,
                    comparison: condition.comparison?,
                    place: None,
                })
            });
        let mut watches: Vec<_> = found.collect();
        let in_callee = watches
            .iter_mut()
            .filter(|watch| watch.comparison.call.is_some());
        let (addresses, places): (Vec<_>, Vec<_>) = in_callee
            .map(|watch| (watch.comparison.address, &mut watch.place))
            .unzip();
        for (found, place) in native::places(module, &addresses, self.report)
            .into_iter()
            .zip(places)
        {
            *place = found;
        }
        watches
    }

    /// Reads Python's operands from the log of comparisons that the search uses too.
    pub fn python(&mut self, session: &mut Session, sites: &Sites) -> Result<()> {
        let mut watched = Vec::new();
        let mut known = BTreeSet::new();
        for (blocker, node) in self.nodes() {
            let own = self.comparing_statements(node, sites);
            if !own.is_empty() {
                known.extend(self.report.example(self.ranking.branches[blocker].place));
                watched.push((blocker, own));
            }
        }
        let request = RunRequest {
            log_comparisons: true,
            leaks: Leaks::Never,
            ..RunRequest::traced()
        };
        let [first, second, _] = self.orders(known);
        for index in first.into_iter().chain(second) {
            watched.retain(|&(blocker, _)| self.report.blockers[blocker].compared.len() < SAMPLES);
            if watched.is_empty() {
                break;
            }
            let input = &self.inputs[index].1;
            session.run_one(&input.read()?, &request)?;
            let log = session.comparisons();
            for (blocker, statements) in &watched {
                // Of `a or b`, the last that ran has decided.
                let last = log.iter().rev().find_map(|logged| {
                    let statement = statements
                        .iter()
                        .find(|node| sites[node].contains(&logged.site))?;
                    Some((logged, self.graph.nodes[*statement].place))
                });
                if let Some((logged, place)) = last {
                    self.add(*blocker, &logged_values(logged), Some(input), place);
                }
            }
        }
        Ok(())
    }

    /// The statement itself if it compares. Otherwise those of its callees that decide what they return.
    fn comparing_statements(&self, node: usize, sites: &Sites) -> Vec<usize> {
        let graph = self.graph;
        if sites.is_empty() || sites.contains_key(&node) || graph.is_dead_end(node) {
            return Vec::from_iter(sites.contains_key(&node).then_some(node));
        }
        let edges: Vec<_> = graph.nodes.iter().map(|node| node.next.clone()).collect();
        let mut found = Vec::new();
        for entry in &graph.nodes[node].calls {
            let exits = graph.exits.get(entry).map_or(&[][..], Vec::as_slice);
            let returns = |inner: usize| edges[inner].iter().any(|next| exits.contains(next));
            let decides = |inner: &usize| {
                sites.contains_key(inner) && (graph.is_frontier(*inner) || returns(*inner))
            };
            found.extend(postorder(&edges, *entry).into_iter().filter(decides));
        }
        found
    }
}

/// Python's log has what was wanted on the left, and the source usually on the right.
fn logged_values(logged: &session::Comparison) -> [Value; 2] {
    [logged.right, logged.left].map(|operand| match operand.bytes() {
        bytes if logged.is_bytes || bytes.len() == 1 => Value::Bytes(bytes.to_vec()),
        bytes => Value::Integer(operand.integer(), bytes.len() as u8),
    })
}

/// Machine code does not say whether a number is signed or a letter, so the likeliest reading is shown.
fn show(value: &Value) -> String {
    let is_secret = |bytes: &[u8]| secrets::known().is_in_operand(bytes);
    match *value {
        Value::Bytes(ref bytes) if !is_secret(bytes) => format!("\"{}\"", bytes.escape_ascii()),
        Value::Integer(bits, size) if !is_secret(&bits.to_le_bytes()[..size.into()]) => {
            let unused = 64 - 8 * u32::from(size);
            match (bits, (bits << unused).cast_signed() >> unused) {
                (0x21..=0x7e, _) => format!("{bits} '{}'", char::from(bits as u8)),
                (..256, _) => bits.to_string(),
                (_, signed @ -256..0) if size >= 4 => signed.to_string(),
                _ => format!("{bits:#x}"),
            }
        }
        _ => "a secret".to_owned(),
    }
}
