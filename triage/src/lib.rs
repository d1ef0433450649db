//! Turns crashes into a list of distinct bugs: classified, minimized, replayed and stored.
//!
//! [`report`] parses a crash's text, [`analysis`] names the bug, and [`minimize`] shrinks an input
//! under any predicate. Whatever is hidden from this documentation serves the `cgfuzz` binaries, and
//! changes with them.

pub mod analysis;
mod class;
pub mod classify;
mod failure;
pub mod minimize;
pub mod report;

#[doc(hidden)]
pub mod case;
#[doc(hidden)]
pub mod cause;
#[doc(hidden)]
pub mod checkup;
#[doc(hidden)]
pub mod cli;
mod conditions;
#[doc(hidden)]
pub mod experiment;
#[doc(hidden)]
pub mod export;
#[doc(hidden)]
pub mod gate;
#[doc(hidden)]
pub mod import;
mod oracle;
#[doc(hidden)]
pub mod pipeline;
#[doc(hidden)]
pub mod provenance;
#[doc(hidden)]
pub mod remote;
mod replay;
#[doc(hidden)]
pub mod service;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod subject;
mod trust;
mod wording;

#[doc(hidden)]
pub use {class::Class, failure::outside_signal, failure::reports_of};
