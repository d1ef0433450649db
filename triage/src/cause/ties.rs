//! The rules by which the explanations of two findings tie them to one cause.
//!
//! Each rule needs something that an experiment has shown. Neither a shared function nor a shared field is enough
//! alone: one function can hold two bugs, and one width can be both unchecked for 0 and too large to allocate.

use std::collections::{BTreeSet, HashMap};

use crate::class::Family;
use crate::store::{Companion, Explanation, Field, Lean, Record, Role, Status};

/// A finding is compared with at most this many earlier ones that have the same function or field, which keeps
/// the time linear.
const MAX_COMPARED: usize = 32;

/// From the strongest evidence to the weakest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    /// One input shows both, and they go away together.
    GoTogether,
    /// The same field decides both, and is wrong in the same way.
    SameField,
    /// In one run, a statement has undefined behaviour, and then the function that it calls fails.
    SameStatement,
    /// They depend on one field, and fail in the same way in one function.
    SameFunction,
    /// Other values of one's deciding bytes give the other, in the same function.
    TurnsInto,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Tie<'a> {
    /// Indices of the two records. `field` and the offsets in it are the first one's.
    pub pair: [usize; 2],
    pub rule: Rule,
    pub field: Option<&'a Field>,
}

#[derive(Clone, Copy)]
struct Examined<'a> {
    index: usize,
    record: &'a Record,
    explanation: &'a Explanation,
}

/// Every tie among the records, the strongest first.
pub(super) fn all(records: &[Record]) -> Vec<Tie<'_>> {
    let examined = records.iter().enumerate().filter_map(|(index, record)| {
        let explanation = super::usable_explanation(record)?;
        Some(Examined {
            index,
            record,
            explanation,
        })
    });
    // The order of the records changes with their status, and the result must not.
    let mut examined: Vec<_> = examined.collect();
    examined.sort_by_key(|one| &one.record.id);
    let mut ties: Vec<_> = candidates(&examined)
        .into_iter()
        .filter_map(|(one, other)| tie(examined[one], examined[other]))
        .collect();
    ties.sort_by_key(|tie| tie.rule);
    ties
}

/// The pairs of positions that any rule could apply to.
fn candidates(examined: &[Examined]) -> BTreeSet<(usize, usize)> {
    let mut by_id = HashMap::new();
    for (position, one) in examined.iter().enumerate() {
        let ids = std::iter::once(&one.record.id).chain(&one.record.aliases);
        by_id.extend(ids.map(|id| (id, position)));
    }
    let mut pairs = BTreeSet::new();
    let mut by_field = HashMap::<_, Vec<usize>>::new();
    for (position, one) in examined.iter().enumerate() {
        let Explanation {
            companions,
            turns_into,
            fields,
            fault,
            ..
        } = one.explanation;
        let named = companions
            .iter()
            .map(|companion| &companion.finding)
            .chain(turns_into);
        let named = named.filter_map(|id| by_id.get(id));
        pairs.extend(named.map(|&other| (position.min(other), position.max(other))));
        let places = [None, fault.function.as_ref()];
        let keys: BTreeSet<_> = fields
            .iter()
            .flat_map(|field| places.map(|place| (&field.key, place)))
            .collect();
        for key in keys {
            let earlier = by_field.entry(key).or_default();
            pairs.extend(
                earlier
                    .iter()
                    .rev()
                    .take(MAX_COMPARED)
                    .map(|&other| (other, position)),
            );
            earlier.push(position);
        }
    }
    pairs
}

fn tie<'a>(one: Examined<'a>, other: Examined<'a>) -> Option<Tie<'a>> {
    let is_fixed = |finding: Examined| finding.record.status == Status::Fixed;
    // They are two bugs if a fix removed only one. So are two findings with the same `first_at_place`: they
    // fail at one oracle, and have separate records only because triage has told them apart.
    if is_fixed(one) != is_fixed(other)
        || one.record.first_at_place() == other.record.first_at_place()
    {
        return None;
    }
    let directed = [(one, other), (other, one)]
        .into_iter()
        .filter_map(|(first, second)| {
            let (rule, field) = first.rule_for(second)?;
            Some(Tie {
                pair: [first.index, second.index],
                rule,
                field,
            })
        });
    directed.min_by_key(|tie| tie.rule)
}

impl<'a> Examined<'a> {
    fn rule_for(self, other: Self) -> Option<(Rule, Option<&'a Field>)> {
        let (ours, theirs) = (&self.explanation.fault, &other.explanation.fault);
        let is_same_function = ours.function.is_some() && ours.function == theirs.function;
        let is_same_family = self.record.family() == other.record.family();
        // Failures on one line with different callers may be two bugs, since each caller may pass a bad argument.
        let is_same_failure = is_same_function
            && is_same_family
            && (ours.calls == theirs.calls
                || ours.line != theirs.line && self.record.class == other.record.class);
        let related = self.shared_field(other, Role::Contributing, false);

        if let Some(companion) = self.companion(other) {
            // A later failure may be one that has a cause of its own, which this input happens to meet too.
            let is_bound = companion.is_earlier || related.is_some();
            if companion.goes_along && is_bound || !companion.is_independent && is_same_function {
                return Some((Rule::GoTogether, None));
            }
            if !companion.is_earlier
                && ours.line.is_some()
                && theirs.calls.first() == ours.line.as_ref()
            {
                return Some((Rule::SameStatement, None));
            }
            let field = self.shared_field(other, Role::Deciding, true);
            if let Some(field) = field.or(related.filter(|_| is_same_function)) {
                return Some((Rule::SameField, Some(field)));
            }
        }
        if let Some(field) = self.shared_field(other, Role::MostDeciding, true)
            && !self.is_consequence()
            && !other.is_consequence()
            && self.shares_most_fields(other)
        {
            // Arithmetic is mended where it overflows, so the same number can be behind several such bugs.
            let has_local_fix = [self, other]
                .iter()
                .any(|one| one.record.class().is_arithmetic());
            if !has_local_fix && (is_same_family || self.has_the_fields_of(other)) {
                return Some((Rule::SameField, Some(field)));
            }
        }
        if related.is_some() && is_same_failure {
            Some((Rule::SameFunction, related))
        } else {
            let turns_into_other = self
                .explanation
                .turns_into
                .iter()
                .any(|id| other.record.answers_to(id));
            (turns_into_other && is_same_failure).then_some((Rule::TurnsInto, None))
        }
    }

    fn companion(self, other: Self) -> Option<&'a Companion> {
        self.explanation
            .companions
            .iter()
            .find(|companion| other.record.answers_to(&companion.finding))
    }

    fn is_consequence(self) -> bool {
        is_consequence(self.explanation)
    }

    /// A byte that is neither too large nor too small may only move memory about. That decides whether a sanitizer
    /// sees a bad access, and says nothing of its cause.
    fn fields(self, least: Role) -> impl Iterator<Item = &'a Field> {
        let is_access = self.record.family() == Family::MemoryAccess;
        let counts = move |field: &&Field| {
            field.role <= least && !(is_access && field.lean == Lean::Neither)
        };
        self.explanation.fields.iter().filter(counts)
    }

    /// A field that has at least this role in both. Two different values of a tag lead to different code, so they
    /// do not make it shared. With `needs_same_lean`, it must be too large in both, too small in both, or neither.
    fn shared_field(self, other: Self, least: Role, needs_same_lean: bool) -> Option<&'a Field> {
        self.fields(least).find(|ours| {
            other.fields(least).any(|theirs| {
                ours.key == theirs.key
                    && (!needs_same_lean || ours.lean == theirs.lean)
                    && ours
                        .only_value
                        .zip(theirs.only_value)
                        .is_none_or(|(one, another)| one == another)
            })
        })
    }

    /// Whether the two share at least half of the fields that decide either most. Where many fields decide a
    /// failure equally, one that is shared may be a count that the whole format depends on.
    fn shares_most_fields(self, other: Self) -> bool {
        let keys = |one: Self| -> BTreeSet<_> {
            one.fields(Role::MostDeciding)
                .map(|field| &field.key)
                .collect()
        };
        let (ours, theirs) = (keys(self), keys(other));
        2 * ours.intersection(&theirs).count() >= ours.union(&theirs).count()
    }

    /// Whether both have the same most deciding fields, and the deciding fields of one include all of the other's.
    fn has_the_fields_of(self, other: Self) -> bool {
        let kinds = |one: Self, least| -> BTreeSet<_> {
            one.fields(least)
                .map(|field| (&field.key, field.lean, field.only_value))
                .collect()
        };
        let (ours, theirs) = (kinds(self, Role::Deciding), kinds(other, Role::Deciding));
        kinds(self, Role::MostDeciding) == kinds(other, Role::MostDeciding)
            && (ours.is_subset(&theirs) || theirs.is_subset(&ours))
    }
}

/// Whether the finding comes after another in its run and goes away with it. It then works on values that are
/// already wrong, so its own fields say little about its cause.
pub(super) fn is_consequence(explanation: &Explanation) -> bool {
    explanation
        .companions
        .iter()
        .any(|companion| companion.is_earlier && companion.goes_along)
}
