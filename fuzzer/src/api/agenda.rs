//! The guided work that corpus entries give rise to. A real service compares so much that there is no
//! end to it, so it waits here by promise, and the search takes a little between its random turns.

use std::collections::BTreeMap;

use cgfuzz_http::request::Sequence;

const CAPACITY: usize = 4096;

/// The most promising first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// A whole value that the code wanted, and that no field of this name has been given.
    NewValue,
    NewEntry,
    /// An optional parameter or field that its operation has not been given on its own.
    NewField,
    /// Such a value for another operation, or in place of a part.
    Variation,
    /// What was tried before, in a sequence that runs other lines.
    Repeat,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Task {
    Try(Sequence),
    /// Run it, and see what the code compares.
    Watch(Sequence),
    /// Watch a corpus entry, and give it the optional values that it lacks.
    Study(Sequence),
}

#[derive(Default)]
pub struct Agenda {
    tasks: BTreeMap<(Promise, u64), Task>,
    added: u64,
}

impl Agenda {
    pub fn add(&mut self, promise: Promise, task: Task) {
        self.added += 1;
        self.tasks.insert((promise, self.added), task);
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
        let mut agenda = Agenda::default();
        (0..CAPACITY).for_each(|_| agenda.add(Promise::Repeat, Task::Try(Sequence::default())));
        agenda.add(Promise::NewEntry, Task::Study(Sequence::default()));
        assert_eq!(agenda.take(), Some(Task::Study(Sequence::default())));
        assert_eq!(std::iter::from_fn(|| agenda.take()).count(), CAPACITY - 1);
    }
}
