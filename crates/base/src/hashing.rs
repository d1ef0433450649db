//! Hashes values that are compared within one run. The result may differ between releases, so it is never stored.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
