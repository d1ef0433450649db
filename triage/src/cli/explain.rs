//! `cgfuzz explain`: what is known of a finding's cause.

use anyhow::Result;

/// Show the bytes that decide a finding, the nearest input that passes, and where the fix likely belongs
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// A finding's id, or its start
    id: String,
}

pub fn run(_args: &Args) -> Result<()> {
    Ok(())
}
