//! The queue of guided tasks, which come from new corpus entries and from the service's
//! comparisons. A real service gives more of them than can be done, so they wait here by priority,
//! and the search takes a few between its random turns.

use std::collections::BTreeMap;

use cgfuzz_http::request::Sequence;

const CAPACITY: usize = 4096;

/// Why a task is worth doing, with the most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A whole value that the code wanted, and that no field of this name has been given.
    NewValue,
    NewEntry,
    /// An optional parameter or field that its operation has not been given on its own.
    NewField,
    /// A value that the code wanted, in another operation than before or as part of a longer text.
    Variation,
    /// What was tried before, in a sequence that runs other lines.
    Repeat,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Task {
    /// Run it.
    Try(Sequence),
    /// Run it, and log what the code compares.
    Watch(Sequence),
    /// Watch a new corpus entry, and add each optional value that it lacks.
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
