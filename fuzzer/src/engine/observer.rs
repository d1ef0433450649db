//! What the executor saw of the input that stopped a batch.

use std::borrow::Cow;
use std::time::Duration;

use libafl::observers::Observer;
use libafl_bolts::Named;
use serde::{Deserialize, Serialize};

/// An edge, and the one-bit bucket of its hit count.
pub type Feature = (u32, u8);

/// The edge map with hit counts. It is sparse, so its cost follows the input and not the target's size.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EdgeObserver {
    /// Empty if the input left no trace: it crashed, or the harness rejected it.
    pub features: Vec<Feature>,
    /// The mean over the inputs that ran with it.
    pub cost: Duration,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FailureObserver {
    /// The input failed with raw frames that no input of this run had shown.
    pub is_unseen: bool,
}

/// Gives LibAFL a part's name.
macro_rules! named {
    ($($part:ty => $name:literal),*) => {$(
        impl Named for $part {
            fn name(&self) -> &Cow<'static, str> {
                &Cow::Borrowed($name)
            }
        }
    )*};
}
pub(crate) use named;

named!(EdgeObserver => "edges", FailureObserver => "failure");

impl<I, S> Observer<I, S> for EdgeObserver {}
impl<I, S> Observer<I, S> for FailureObserver {}
