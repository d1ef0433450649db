//! The `cgfuzz` command.

fn main() {}
