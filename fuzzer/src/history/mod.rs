//! A project's git history: commits, diffs, worktrees, and the choice of the commit to try next.
//! Nothing here changes the user's checkout or its repository.

mod diff;
pub mod probes;
mod repository;
mod worktree;

pub use diff::Diff;
pub use repository::{Commit, Repository, short};
pub use worktree::Worktree;
