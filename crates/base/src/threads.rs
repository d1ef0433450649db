//! Starts threads. At the limit on processes these return an error, where `std::thread::spawn` panics.

use std::io;
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use crate::error::{Error, Result};

fn refused(cause: &io::Error) -> Error {
    Error::Usage(format!(
        "cannot start a thread: {cause}; raise the limit on processes (`ulimit -u`), or use fewer --workers"
    ))
}

pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Builder::new().spawn(work).map_err(|cause| refused(&cause))
}

pub fn spawn_in<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    Builder::new()
        .spawn_scoped(scope, work)
        .map_err(|cause| refused(&cause))
}
