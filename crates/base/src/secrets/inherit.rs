//! Keeps the credentials of `--sync` from the programs that cgfuzz runs.

use std::env;
use std::ffi::OsString;
use std::process::Command;
use std::sync::Mutex;

use crate::locking::lock;

/// A target gets `CGFUZZ_TARGET_NAME` as `NAME`, so that it can be given a credential of its own.
const FOR_TARGET: &str = "CGFUZZ_TARGET_";

static WITHHELD: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// From now on, no target, service or build command inherits these variables.
pub fn withhold(names: Vec<String>) {
    *lock(&WITHHELD) = names;
}

/// The value of a variable as a target gets it.
pub fn inherited(name: &str) -> Option<OsString> {
    let is_withheld = lock(&WITHHELD).iter().any(|known| known == name);
    env::var_os(format!("{FOR_TARGET}{name}"))
        .or_else(|| env::var_os(name).filter(|_| !is_withheld))
}

/// Sets up the environment of a command that runs the user's code.
pub fn restrict(command: &mut Command) -> &mut Command {
    for name in lock(&WITHHELD).iter() {
        command.env_remove(name);
    }
    for (name, value) in env::vars_os() {
        if let Some(name) = name.to_str().and_then(|name| name.strip_prefix(FOR_TARGET)) {
            command.env(name, value);
        }
    }
    command
}
