//! Ranks the functions in which a fix may belong.
//!
//! A missing check belongs where the bad value is read, where it is used, or where the memory for it is sized or
//! freed. Each such role gives a function some weight, and a function that has several roles adds them up.

use std::collections::BTreeSet;

use super::describe_bytes;
use super::readers::{ReadField, field_offsets, without_helpers};
use crate::analysis::{CallSite, OtherStack};
use crate::store::{Branch, Role, Suspect, project_path};

const FAILING_ONLY_BRANCH: u32 = 300;
const FAULT: u32 = 100;
const FREE: u32 = 90;
const READ: u32 = 70;
/// A byte that fails with just one value may merely choose the code that has the bug.
const READ_OF_TAG: u32 = 32;
const MACRO: u32 = 75;
const ALLOCATION: u32 = 45;
/// For the function that called the faulting one. Each further caller has a third of the one before.
const CALL: u32 = 50;
const CALLERS_WEIGHED: usize = 2;
/// A harness only passes the input on, so for anything but failing it is named only if nothing else is.
const ENTRY_POINT: u32 = 1;
const FAULT_IN_ENTRY_POINT: u32 = 30;
const MAX_SUSPECTS: usize = 5;
/// How the reason of a suspect that reads deciding bytes starts.
pub(super) const READS: &str = "reads";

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
            event => (format!("is at the report's \"{event}\" stack"), ALLOCATION),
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
    let mut functions = BTreeSet::new();
    let mut roles = Vec::new();
    for read in fields
        .iter()
        .filter(|read| read.field.role <= Role::Deciding)
    {
        let from_reader = without_helpers(&read.stack);
        if !functions.insert(&from_reader[0].function) {
            continue;
        }
        let offsets = field_offsets(fields.iter().map(|read| &read.field), &read.field);
        let reason = format!("{READS} {}", describe_bytes(&offsets));
        let full = if read.field.only_value.is_some() {
            READ_OF_TAG
        } else {
            READ
        };
        let weight = full / functions.len() as u32;
        roles.push(suspect(&from_reader[0], &reason, weight));
        roles.extend(helper_in(&read.stack).map(|helper| suspect(helper, &reason, weight * 2 / 3)));
    }
    roles
}

/// The function that does something. If that is a helper, the function that it works for comes second.
fn acting(stack: &[CallSite], reason: &str, weight: u32) -> Vec<Suspect> {
    let Some(client) = without_helpers(stack).first() else {
        return Vec::new();
    };
    match helper_in(stack) {
        Some(helper) => {
            let calls = format!(
                "calls {}, which {}",
                helper.function,
                reason.trim_end_matches(" here")
            );
            vec![
                suspect(helper, reason, weight),
                suspect(client, &calls, weight * 2 / 3),
            ]
        }
        None => vec![suspect(client, reason, weight)],
    }
}

/// The innermost helper, other than those whose names say that they are as plain as `get16` or `xmalloc`.
fn helper_in(stack: &[CallSite]) -> Option<&CallSite> {
    let helpers = &stack[..stack.len() - without_helpers(stack).len()];
    helpers.iter().find(|helper| !helper.is_primitive)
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
