//! The queue of guided tasks, which come from new corpus entries and from the service's
//! comparisons. A real service gives more of them than can be done, so they wait here by priority,
//! and the search takes a few between its random turns.

use std::collections::BTreeMap;

use cgfuzz_http::request::Sequence;

const CAPACITY: usize = 4096;

/// Why a task is worth doing, with the most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A value that the service compared a field with, and that no field of this name has been given yet.
    NewValue,
    NewEntry,
    /// An optional parameter or field that has not yet been added, by itself, to a request of its operation.
    NewField,
    /// Like `NewValue`, but already tried in another operation, or based on a match of few characters.
    Variation,
    /// A change that was tried before, but in another sequence.
    Repeat,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Task {
    /// Run the sequence.
    Try(Sequence),
    /// Run the sequence, and log what the service compares.
    LogComparisons(Sequence),
    /// Do `LogComparisons` for a new corpus entry, and queue a copy of it for each optional value that it lacks.
    Study(Sequence),
}

#[derive(Default)]
pub struct TaskQueue {
    tasks: BTreeMap<(Priority, u64), Task>,
    added: u64,
}

impl TaskQueue {
    pub fn add(&mut self, priority: Priority, task: Task) {
        self.added += 1;
        self.tasks.insert((priority, self.added), task);
        if self.tasks.len() > CAPACITY {
            self.tasks.pop_last();
        }
    }

    pub fn take(&mut self) -> Option<Task> {
        self.tasks.pop_first().map(|(_, task)| task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_agenda_drops_the_least_promising() {
        let mut tasks = TaskQueue::default();
        (0..CAPACITY).for_each(|_| tasks.add(Priority::Repeat, Task::Try(Sequence::default())));
        tasks.add(Priority::NewEntry, Task::Study(Sequence::default()));
        assert_eq!(tasks.take(), Some(Task::Study(Sequence::default())));
        assert_eq!(std::iter::from_fn(|| tasks.take()).count(), CAPACITY - 1);
    }
}
