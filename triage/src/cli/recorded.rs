//! The commands that a crash directory has recorded, and which findings each is to re-check.

use std::collections::BTreeMap;

use crate::pipeline::Scope;
use crate::store::{Command, Record, Status, Store};

/// The recorded commands of one target that run it in the same way, and what is to be run with them.
pub(super) struct CommandGroup {
    /// The latest of them.
    pub command: Command,
    pub scope: Scope,
    /// Whether it is an error if the command cannot be run. That is so unless it is an older command that has
    /// only fixed findings to re-check.
    pub is_needed: bool,
}

/// Whether a bug that shows under one command can be expected to show under the other.
fn is_equivalent(one: &Command, other: &Command) -> bool {
    let key = |command: &Command| {
        let spec = command.spec.clone();
        let service = command
            .service
            .as_ref()
            .map(|service| (service.credentials.len(), service.check_against.is_some()));
        (
            spec.args,
            spec.input,
            spec.input_name,
            spec.port,
            spec.crash_exit_codes,
            spec.sanitize,
            spec.flags,
            spec.project,
            spec.python.function,
            service,
        )
    };
    key(one) == key(other)
}

/// Each target's groups, with the most recently used one last.
pub(super) fn command_groups(
    store: &Store,
    records: &[Record],
) -> BTreeMap<String, Vec<CommandGroup>> {
    fn group_of<'a>(
        command_groups: &'a mut Vec<CommandGroup>,
        command: &Command,
    ) -> &'a mut CommandGroup {
        let earlier = command_groups
            .iter()
            .position(|group| is_equivalent(&group.command, command))
            .map(|place| command_groups.remove(place));
        let (scope, is_needed) = earlier
            .map(|group| (group.scope, group.is_needed))
            .unwrap_or_default();
        command_groups.push(CommandGroup {
            command: command.clone(),
            scope,
            is_needed,
        });
        let last = command_groups.len() - 1;
        &mut command_groups[last]
    }

    let mut by_age: Vec<_> = records.iter().collect();
    by_age.sort_by_key(|record| &record.last_seen);
    let mut targets: BTreeMap<String, Vec<CommandGroup>> = BTreeMap::new();
    let mut without_command = Vec::new();
    for record in by_age {
        for (name, in_target) in &record.targets {
            let Some(command) = &in_target.command else {
                without_command.push((name, &record.id));
                continue;
            };
            let group = group_of(targets.entry(name.clone()).or_default(), command);
            group.scope.findings.insert(record.id.clone());
            group.is_needed |= in_target.status != Status::Fixed;
        }
    }
    for (item, note) in store.waiting() {
        let group = group_of(targets.entry(note.target).or_default(), &note.command);
        group.scope.waiting.insert(item.input());
        group.is_needed = true;
    }
    for (name, id) in without_command {
        if let Some(latest) = targets
            .get_mut(name)
            .and_then(|command_groups| command_groups.last_mut())
        {
            latest.scope.findings.insert(id.clone());
        }
    }
    for latest in targets
        .values_mut()
        .filter_map(|command_groups| command_groups.last_mut())
    {
        latest.is_needed = true;
    }
    targets
}

/// The latest command of each target.
pub(super) fn latest_commands(store: &Store, records: &[Record]) -> BTreeMap<String, Command> {
    let latest = |(name, mut command_groups): (String, Vec<CommandGroup>)| {
        Some((name, command_groups.pop()?.command))
    };
    command_groups(store, records)
        .into_iter()
        .filter_map(latest)
        .collect()
}
