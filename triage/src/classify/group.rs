//! Gathers sightings into bugs, surest resemblance first. The order of the logs does not matter.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::compare::{Context, Verdict, compare, shared_frames};
use super::sighting::Sighting;
use crate::analysis::hash_parts;
use crate::class::{Class, Family};

/// Comparing is by pairs. These bounds keep its cost in proportion to the number of logs: further
/// sightings with the same key follow the first, and a crowded function is taken in parts.
const MAX_PER_KEY: usize = 16;
const MAX_COMPARED: usize = 256;

/// The id of each sighting's bug.
pub(super) fn assign_ids(sightings: &[&Sighting]) -> Vec<String> {
    let context = survey(sightings);
    let mut group_of: Vec<usize> = (0..sightings.len()).collect();
    for bucket in buckets(sightings).into_values() {
        let mut batch: Vec<usize> = Vec::new();
        let mut followers = Vec::new();
        for run in bucket.chunk_by(|&a, &b| sightings[a].key == sightings[b].key) {
            let (compared, rest) = run.split_at(run.len().min(MAX_PER_KEY));
            followers.extend(rest.iter().map(|&follower| (follower, run[0])));
            if batch.len() + compared.len() > MAX_COMPARED {
                link(
                    &std::mem::take(&mut batch),
                    sightings,
                    &context,
                    &mut group_of,
                );
            }
            batch.extend(compared);
        }
        link(&batch, sightings, &context, &mut group_of);
        for (follower, leader) in followers {
            group_of[follower] = group_of[leader];
        }
    }
    label(sightings, &group_of)
}

fn survey(sightings: &[&Sighting]) -> Context {
    let mut context = Context::default();
    for sighting in sightings {
        context.revisions.learn(sighting);
        if sighting.key.family != Family::Of(Class::Timeout) {
            context.thoroughfares.extend(
                sighting
                    .stack
                    .iter()
                    .skip(1)
                    .filter_map(|spot| spot.name.clone()),
            );
        }
    }
    context
}

/// Sightings that are worth comparing, sorted: those of one family and one function.
fn buckets<'a>(sightings: &[&'a Sighting]) -> HashMap<(&'a Family, &'a str), Vec<usize>> {
    let mut order: Vec<usize> = (0..sightings.len()).collect();
    order.sort_by_key(|&index| sightings[index]);
    // A report that gives only a line borrows the function from another with that line.
    let mut functions: HashMap<_, &Arc<str>> = HashMap::new();
    for key in order.iter().map(|&index| &sightings[index].key) {
        if let Some(top) = key.site.first()
            && let Some(name) = &top.name
        {
            functions
                .entry((&key.family, &top.file, top.line))
                .or_insert(name);
        }
    }
    let mut buckets: HashMap<_, Vec<usize>> = HashMap::new();
    for index in order {
        let key = &sightings[index].key;
        let place = match key.site.first() {
            Some(_) if matches!(key.family, Family::Recursion | Family::Of(Class::Timeout)) => {
                "any"
            }
            Some(top) => {
                let name = top
                    .name
                    .as_ref()
                    .or_else(|| functions.get(&(&key.family, &top.file, top.line)).copied());
                name.map(|name| &**name)
                    .or(top.file.as_deref())
                    .unwrap_or("")
            }
            None => "",
        };
        buckets.entry((&key.family, place)).or_default().push(index);
    }
    buckets
}

/// Joins groups pair by pair, unless one holds a sighting that contradicts one in the other.
fn link(members: &[usize], sightings: &[&Sighting], context: &Context, group_of: &mut [usize]) {
    let count = members.len();
    let mut apart = vec![vec![false; count]; count];
    let mut pairs = Vec::new();
    for (i, j) in (0..count).flat_map(|i| (0..i).map(move |j| (i, j))) {
        let (a, b) = (sightings[members[i]], sightings[members[j]]);
        match compare(a, b, context) {
            Verdict::Different => (apart[i][j], apart[j][i]) = (true, true),
            Verdict::Unknown => {}
            verdict => {
                pairs.push((
                    std::cmp::Reverse((verdict, a.words == b.words, shared_frames(a, b))),
                    j,
                    i,
                ));
            }
        }
    }
    pairs.sort_unstable();
    let mut group: Vec<usize> = (0..count).collect();
    for (_, i, j) in pairs {
        let (kept, joined) = (group[i], group[j]);
        if kept == joined || apart[kept][joined] {
            continue;
        }
        for other in 0..count {
            let is_apart = apart[kept][other] || apart[joined][other];
            (apart[kept][other], apart[other][kept]) = (is_apart, is_apart);
            if group[other] == joined {
                group[other] = kept;
            }
        }
    }
    for (member, group) in members.iter().zip(group) {
        group_of[*member] = members[group];
    }
}

/// Names each group after its most complete sighting. Groups that only lines or owners tell apart
/// would get one id that way, so those go into theirs.
fn label(sightings: &[&Sighting], group_of: &[usize]) -> Vec<String> {
    let rank = |sighting: &Sighting| {
        let site = &sighting.key.site;
        let known = site
            .iter()
            .map(|spot| usize::from(spot.name.is_some()) * 2 + usize::from(spot.line.is_some()));
        std::cmp::Reverse((known.sum::<usize>(), !sighting.key.detail.is_empty()))
    };
    let mut best: HashMap<usize, &Sighting> = HashMap::new();
    for (&sighting, &group) in sightings.iter().zip(group_of) {
        let kept = best.entry(group).or_insert(sighting);
        *kept = std::cmp::min_by_key(*kept, sighting, |&sighting| (rank(sighting), sighting));
    }
    let mut by_id: HashMap<&str, BTreeMap<&Sighting, usize>> = HashMap::new();
    for (group, sighting) in best {
        by_id
            .entry(&sighting.id)
            .or_default()
            .insert(sighting, group);
    }
    let mut labels = HashMap::new();
    for (id, rivals) in by_id {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for (sighting, group) in &rivals {
            let lines: Vec<_> = sighting
                .key
                .site
                .iter()
                .map(|spot| (&spot.file, spot.line))
                .collect();
            let mark = format!(
                "{lines:?} {:?}",
                sighting.key.owner.as_ref().map(|owner| &owner.name)
            );
            let serial = *uses
                .entry(mark.clone())
                .and_modify(|uses| *uses += 1)
                .or_default();
            labels.insert(
                *group,
                if rivals.len() == 1 {
                    id.to_owned()
                } else {
                    hash_parts([id, &mark, &serial.to_string()])
                },
            );
        }
    }
    group_of.iter().map(|group| labels[group].clone()).collect()
}
