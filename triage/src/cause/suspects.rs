//! Ranks the functions in which a fix may belong.
//!
//! A missing check belongs where the bad value is read, where it is used, or where the memory for it is sized or
//! freed. Each such role gives a function some weight, and a function that has several roles adds them up.

use std::collections::BTreeSet;

use super::describe_bytes;
use super::readers::{ReadField, without_helpers};
use crate::analysis::{CallSite, OtherStack};
use crate::store::{Branch, Role, Suspect, project_path};

const FAILING_ONLY_BRANCH: u32 = 300;
const FAULT: u32 = 100;
const FREE: u32 = 90;
const READ: u32 = 70;
const MACRO: u32 = 60;
const ALLOCATION: u32 = 45;
/// For the function that called the faulting one. Each further caller has a third of the one before.
const CALL: u32 = 50;
const CALLERS_WEIGHED: usize = 2;
/// A harness only passes the input on, so for anything but failing it is named only if nothing else is.
const ENTRY_POINT: u32 = 1;
const FAULT_IN_ENTRY_POINT: u32 = 30;
pub(super) const MAX_SUSPECTS: usize = 5;

/// What points at the suspects of one finding. Stacks are innermost first.
pub(super) struct Leads<'a> {
    pub fault: &'a [CallSite],
    /// The macro that the failing expression comes from.
    pub fault_macro: Option<CallSite>,
    /// Each with its event, as in [`OtherStack`].
    pub other_stacks: &'a [(&'a str, Vec<CallSite>)],
    pub fields: &'a [ReadField],
    pub branches: &'a [Branch],
}

pub(super) fn of_finding(leads: &Leads) -> Vec<Suspect> {
    let mut roles = Vec::new();
    for (rank, branch) in (1..).zip(leads.branches) {
        roles.push(Suspect {
            function: branch.function.clone(),
            file: branch.file.clone(),
            line: branch.line,
            reason: "only failing inputs take this branch".to_owned(),
            source: branch.source.clone(),
            weight: FAILING_ONLY_BRANCH / rank,
        });
    }
    let mut failing = acting(leads.fault, "fails here", FAULT);
    // A harness that fails is a suspect too, though a weak one, since it may only be checking a result.
    failing
        .iter_mut()
        .for_each(|role| role.weight = role.weight.max(FAULT_IN_ENTRY_POINT));
    roles.extend(failing);
    roles.extend(
        leads
            .fault_macro
            .iter()
            .map(|site| suspect(site, "expands to the failing expression", MACRO)),
    );
    let mut weight = CALL;
    for pair in without_helpers(leads.fault)
        .windows(2)
        .take(CALLERS_WEIGHED)
    {
        roles.push(suspect(
            &pair[1],
            &format!("calls {}", pair[0].function),
            weight,
        ));
        weight /= 3;
    }
    let faulting = without_helpers(leads.fault)
        .first()
        .map(|site| &site.function);
    for (event, stack) in leads.other_stacks {
        let (reason, weight) = match *event {
            OtherStack::FREED => ("frees the memory".to_owned(), FREE),
            OtherStack::ALLOCATED => ("allocates the memory".to_owned(), ALLOCATION),
            event => (format!("{event} here"), ALLOCATION),
        };
        // Most functions allocate their own buffers, which makes the faulting one no more suspect.
        let is_elsewhere =
            |role: &Suspect| *event != OtherStack::ALLOCATED || faulting != Some(&role.function);
        roles.extend(
            acting(stack, &reason, weight)
                .into_iter()
                .filter(is_elsewhere),
        );
    }
    roles.extend(reading(leads.fields));
    if roles.iter().any(|role| role.weight > ENTRY_POINT) {
        roles.retain(|role| role.weight > ENTRY_POINT);
    }
    combine(roles)
}

/// Each function that reads deciding bytes, the first with the most weight.
fn reading(fields: &[ReadField]) -> Vec<Suspect> {
    let deciding = || {
        fields
            .iter()
            .filter(|read| read.field.role <= Role::Deciding)
    };
    let mut functions = BTreeSet::new();
    let mut roles = Vec::new();
    for read in deciding() {
        if functions.insert(&without_helpers(&read.stack)[0].function) {
            let on_that_line = deciding().filter(|other| other.field.key == read.field.key);
            let offsets: BTreeSet<_> = on_that_line
                .flat_map(|other| &other.field.offsets)
                .copied()
                .collect();
            let reason = format!("reads {}", describe_bytes(&Vec::from_iter(offsets)));
            roles.extend(acting(&read.stack, &reason, READ / functions.len() as u32));
        }
    }
    roles
}

/// The function that does something, or has a helper do it. The helper is a weaker suspect, unless its name says
/// that it is as plain as `get16` or `xmalloc`.
fn acting(stack: &[CallSite], reason: &str, weight: u32) -> Vec<Suspect> {
    let from_actor = without_helpers(stack);
    let helper = stack[..stack.len() - from_actor.len()]
        .iter()
        .find(|helper| !helper.is_primitive);
    let actor = from_actor
        .first()
        .map(|actor| suspect(actor, reason, weight));
    actor
        .into_iter()
        .chain(helper.map(|helper| suspect(helper, reason, weight * 2 / 3)))
        .collect()
}

fn suspect(site: &CallSite, reason: &str, weight: u32) -> Suspect {
    Suspect {
        function: site.function.clone(),
        file: site.file.as_deref().map(project_path),
        line: site.line,
        reason: reason.to_owned(),
        source: site.source.clone(),
        weight: if site.is_entry_point {
            weight.min(ENTRY_POINT)
        } else {
            weight
        },
    }
}

/// One suspect for each function, with the sum of its weights and the line of the greatest, best first.
pub(super) fn combine(mut roles: Vec<Suspect>) -> Vec<Suspect> {
    roles.sort_by_key(|role| std::cmp::Reverse(role.weight));
    let mut suspects: Vec<Suspect> = Vec::new();
    let mut places = std::collections::HashMap::new();
    for role in roles.into_iter().filter(|role| role.weight > 0) {
        let place = *places
            .entry((role.function.clone(), role.file.clone()))
            .or_insert(suspects.len());
        match suspects.get_mut(place) {
            Some(known) => known.weight = known.weight.saturating_add(role.weight),
            None => suspects.push(role),
        }
    }
    suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.weight));
    suspects.truncate(MAX_SUSPECTS);
    suspects
}
