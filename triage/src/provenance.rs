//! Finds out which revision, compiler and command a target's build came from.

use crate::store::Provenance;
use crate::subject::{AnyTarget, Subject};

#[derive(Debug, Default)]
pub(crate) struct BuildOrigin {
    pub revision: Option<String>,
    pub provenance: Option<Provenance>,
}

impl BuildOrigin {
    /// Called once in a run, when the first finding fails.
    pub fn of(_subject: &Subject<AnyTarget>) -> Self {
        Self::default()
    }
}
