//! The secrets that this process knows of, so that nothing it writes, prints or sends holds one.
//!
//! They are collected from the environment at first use, and from commands and credentials as those are
//! opened. Text for people gets `${NAME}` in a secret's place. A command or an input has to run again, so
//! it gets a reference that can be filled in.

mod context;
mod inherit;
mod names;
mod reference;
mod search;
mod sources;
mod spelling;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock, PoisonError, RwLock};

pub use inherit::{inherited, restrict, withhold};
pub use reference::{plain_references, reveal, reveal_input};
pub use search::Secrets;
use sources::Secret;

static KNOWN: LazyLock<RwLock<Arc<Secrets>>> = LazyLock::new(|| {
    let mut variables: Vec<_> = std::env::vars_os().collect();
    // If two variables hold one secret, the first names it. That must not depend on the shell's order.
    variables.sort();
    let found = variables.iter().flat_map(|(name, value)| {
        sources::in_variable(&name.to_string_lossy(), &value.to_string_lossy())
    });
    RwLock::new(Arc::<Secrets>::default().with(found.collect()))
});

pub fn known() -> Arc<Secrets> {
    Arc::clone(&KNOWN.read().unwrap_or_else(PoisonError::into_inner))
}

fn learn(found: Vec<Secret>) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    *known = known.with(found);
}

/// Learns a value that the user has called a credential, whatever its name is.
pub fn learn_credential(name: &str, value: &str) {
    learn(sources::in_credential(name, value));
}

/// Learns the secrets in a shell command or a URL.
pub fn learn_command(command: &str) {
    learn(sources::in_command(command));
}

/// Learns the secrets in a program's arguments, or in a compiler's.
pub fn learn_arguments(words: &[String]) {
    learn(sources::in_arguments(words));
}

pub fn mask(text: &str) -> String {
    known().mask(text)
}

/// These return an extended copy and leave the process-wide set alone, since their text may be untrusted.
impl Secrets {
    #[must_use]
    pub fn with_command(self: &Arc<Self>, command: &str) -> Arc<Self> {
        self.with(sources::in_command(command))
    }

    #[must_use]
    pub fn with_arguments(self: &Arc<Self>, words: &[String]) -> Arc<Self> {
        self.with(sources::in_arguments(words))
    }

    /// Adds what `text` itself labels as a credential, as a dump of settings does.
    #[must_use]
    pub fn with_labelled(self: &Arc<Self>, text: &str) -> Arc<Self> {
        self.with(sources::in_text(text))
    }
}
