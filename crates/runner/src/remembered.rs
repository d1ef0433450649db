//! Remembers which commands this user has had cgfuzz run on this machine, so that one in a crash
//! record from elsewhere is not trusted. They are kept in the user's own cache, where a crash
//! directory cannot add to them, and as hashes, so that no secret is stored.

use std::fs;
use std::path::PathBuf;

use cgfuzz_base::error::{Context, Result};

use crate::cache;

fn folder() -> Result<PathBuf> {
    Ok(cache::root()?.join("commands"))
}

fn name_of(fact: &str) -> String {
    blake3::hash(fact.as_bytes()).to_hex().to_string()
}

pub fn add(fact: &str) -> Result<()> {
    let folder = folder()?;
    fs::create_dir_all(&folder).to("create", &folder)?;
    fs::write(folder.join(name_of(fact)), "").to("write in", &folder)
}

pub fn contains(fact: &str) -> bool {
    folder().is_ok_and(|folder| folder.join(name_of(fact)).is_file())
}
