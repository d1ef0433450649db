//! Starts threads. At the limit on processes these return an error, where `std::thread::spawn` panics.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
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

/// Gives each item with its index to one of `workers` threads, and returns the results in order. No further item is
/// begun after an error, or, but for the first, once `is_over`.
pub fn map_in_parallel<Item: Sync, Done: Send, Failure: Send + From<Error>>(
    items: &[Item],
    workers: usize,
    is_over: impl Fn() -> bool + Sync,
    work: impl Fn(usize, &Item) -> std::result::Result<Done, Failure> + Sync,
) -> std::result::Result<Vec<Done>, Failure> {
    let next = AtomicUsize::new(0);
    let take_items = || {
        let mut done = Vec::new();
        while next.load(Ordering::Relaxed) == 0 || !is_over() {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else {
                break;
            };
            let result = work(index, item);
            if result.is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
            done.push((index, result));
        }
        done
    };
    let mut done = std::thread::scope(|scope| -> Result<Vec<_>> {
        let threads = (0..workers.min(items.len())).map(|_| spawn_in(scope, take_items));
        let threads = threads.collect::<Result<Vec<_>>>()?;
        let joined = threads.into_iter().map(ScopedJoinHandle::join);
        Ok(joined
            .flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect())
    })?;
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

#[test]
fn results_come_in_order_and_the_first_item_is_done_even_if_the_time_is_over() {
    let items: Vec<usize> = (0..100).collect();
    let double = |_, item: &usize| Ok::<_, Error>(item * 2);
    let doubled = map_in_parallel(&items, 3, || false, double).unwrap();
    assert!(doubled.into_iter().eq((0..200).step_by(2)));
    assert_eq!(map_in_parallel(&items, 1, || true, double).unwrap(), [0]);
}
