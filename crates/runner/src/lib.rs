//! Detects, builds and runs a fuzz target, and returns typed outcomes.
//!
//! A [`Spec`] says what the user named, a [`Target`] what that turned out to be, and a [`Session`]
//! runs it on batches of inputs in another process. What a target does wrong is a [`Failure`], which
//! is data; an error means that it could not be run at all.
//!
//! This crate serves the `cgfuzz` binaries. Its items are hidden from the documentation because
//! they change with those binaries; the stable interface is the command line and its JSON.

#[doc(hidden)]
pub mod beside;
mod binary;
#[doc(hidden)]
pub mod breakpoints;
#[doc(hidden)]
pub mod build;
mod cache;
#[doc(hidden)]
pub mod edge_map;
#[doc(hidden)]
pub mod gcov;
mod memory_setup;
#[doc(hidden)]
pub mod messages;
mod open;
mod protocol;
#[doc(hidden)]
pub mod remembered;
mod sanitizer;
mod sanitizer_settings;
#[doc(hidden)]
pub mod session;
#[doc(hidden)]
pub mod target;

#[doc(hidden)]
pub use binary::{debug_info, flow, functions, operands, toolchain::is_sanitizer_interface};
#[doc(hidden)]
pub use cache::remove_builds_of;
#[doc(hidden)]
pub use memory_setup::MemorySetup;
#[doc(hidden)]
pub use sanitizer::{Sanitizer, Sanitizers};
#[doc(hidden)]
pub use session::{Failure, Fate, Limits, Session};
#[doc(hidden)]
pub use target::{Delivery, Spec, Target};
