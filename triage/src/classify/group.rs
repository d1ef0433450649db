//! Gathers fingerprints into bugs, joining the most similar ones first. The order of the logs does not matter.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::compare::{Likeness, Survey, compare, shared_frames};
use super::fingerprint::Fingerprint;
use crate::analysis::hash_parts;
use crate::class::{Class, Family};

/// Comparing every pair is quadratic, so two bounds keep the cost linear. Fingerprints beyond `MAX_PER_KEY`
/// with one key join the first one's group uncompared, and a bucket is compared `MAX_COMPARED` at a time.
const MAX_PER_KEY: usize = 16;
const MAX_COMPARED: usize = 256;

/// The id of each fingerprint's bug.
pub(super) fn assign_ids(fingerprints: &[&Fingerprint]) -> Vec<String> {
    let survey = survey_logs(fingerprints);
    let mut group_of: Vec<usize> = (0..fingerprints.len()).collect();
    for bucket in buckets(fingerprints).into_values() {
        let mut batch: Vec<usize> = Vec::new();
        let mut followers = Vec::new();
        for run in bucket.chunk_by(|&a, &b| fingerprints[a].key == fingerprints[b].key) {
            let (compared, rest) = run.split_at(run.len().min(MAX_PER_KEY));
            followers.extend(rest.iter().map(|&follower| (follower, run[0])));
            if batch.len() + compared.len() > MAX_COMPARED {
                join_groups(&batch, fingerprints, &survey, &mut group_of);
                batch.clear();
            }
            batch.extend(compared);
        }
        join_groups(&batch, fingerprints, &survey, &mut group_of);
        for (follower, leader) in followers {
            group_of[follower] = group_of[leader];
        }
    }
    label(fingerprints, &group_of)
}

fn survey_logs(fingerprints: &[&Fingerprint]) -> Survey {
    let mut survey = Survey::default();
    for fingerprint in fingerprints {
        survey.revisions.learn(fingerprint);
        if fingerprint.key.family != Family::Of(Class::Timeout) {
            for caller in fingerprint.stack.iter().skip(1) {
                survey.shared_callers.extend(caller.name.clone());
            }
        }
    }
    survey
}

/// Fingerprints that are worth comparing, sorted: those of one family and one function.
fn buckets<'a>(fingerprints: &[&'a Fingerprint]) -> HashMap<(&'a Family, &'a str), Vec<usize>> {
    let mut order: Vec<usize> = (0..fingerprints.len()).collect();
    order.sort_by_key(|&index| fingerprints[index]);
    // A report that gives only a line borrows the function from another with that line.
    let mut functions: HashMap<_, &Arc<str>> = HashMap::new();
    for key in order.iter().map(|&index| &fingerprints[index].key) {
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
        let key = &fingerprints[index].key;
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

/// Joins groups pair by pair, unless one holds a fingerprint that contradicts one in the other.
fn join_groups(
    members: &[usize],
    fingerprints: &[&Fingerprint],
    survey: &Survey,
    group_of: &mut [usize],
) {
    let count = members.len();
    let mut apart = vec![vec![false; count]; count];
    let mut pairs = Vec::new();
    for (i, j) in (0..count).flat_map(|i| (0..i).map(move |j| (i, j))) {
        let a = fingerprints[members[i]];
        let b = fingerprints[members[j]];
        match compare(a, b, survey) {
            Likeness::Different => (apart[i][j], apart[j][i]) = (true, true),
            Likeness::Unknown => {}
            likeness => {
                let is_same_message = a.raised_message == b.raised_message;
                let similarity = (likeness, is_same_message, shared_frames(a, b));
                pairs.push((std::cmp::Reverse(similarity), j, i));
            }
        }
    }
    pairs.sort_unstable();
    let mut group: Vec<usize> = (0..count).collect();
    for (_, i, j) in pairs {
        let first = group[i];
        let joined = group[j];
        if first == joined || apart[first][joined] {
            continue;
        }
        for other in 0..count {
            let is_apart = apart[first][other] || apart[joined][other];
            apart[first][other] = is_apart;
            apart[other][first] = is_apart;
            if group[other] == joined {
                group[other] = first;
            }
        }
    }
    for (member, group) in members.iter().zip(group) {
        group_of[*member] = members[group];
    }
}

/// Gives each group the id of its most complete fingerprint. Where several groups would get the same
/// id, their lines and owners are hashed into it.
fn label(fingerprints: &[&Fingerprint], group_of: &[usize]) -> Vec<String> {
    let rank = |fingerprint: &Fingerprint| {
        let site = &fingerprint.key.site;
        let known = site
            .iter()
            .map(|frame| usize::from(frame.name.is_some()) * 2 + usize::from(frame.line.is_some()));
        std::cmp::Reverse((known.sum::<usize>(), !fingerprint.key.detail.is_empty()))
    };
    let mut best: HashMap<usize, &Fingerprint> = HashMap::new();
    for (&fingerprint, &group) in fingerprints.iter().zip(group_of) {
        let first = best.entry(group).or_insert(fingerprint);
        *first = std::cmp::min_by_key(*first, fingerprint, |&fingerprint| {
            (rank(fingerprint), fingerprint)
        });
    }
    let mut by_id: HashMap<&str, BTreeMap<&Fingerprint, usize>> = HashMap::new();
    for (group, fingerprint) in best {
        by_id
            .entry(&fingerprint.id)
            .or_default()
            .insert(fingerprint, group);
    }
    let mut labels = HashMap::new();
    for (id, rivals) in by_id {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for (fingerprint, group) in &rivals {
            let site = &fingerprint.key.site;
            let lines: Vec<_> = site.iter().map(|frame| (&frame.file, frame.line)).collect();
            let mark = format!(
                "{lines:?} {:?}",
                fingerprint.key.owner.as_ref().map(|owner| &owner.name)
            );
            let serial = *uses
                .entry(mark.clone())
                .and_modify(|uses| *uses += 1)
                .or_default();
            let label = match rivals.len() {
                1 => id.to_owned(),
                _ => hash_parts([id, &mark, &serial.to_string()]),
            };
            labels.insert(*group, label);
        }
    }
    group_of.iter().map(|group| labels[group].clone()).collect()
}
