//! The Python package that the binary carries.

use std::path::PathBuf;

use crate::cache::{self, Embedded};
use crate::error::Result;

macro_rules! modules {
    ($($name:literal)*) => {
        &[$(Embedded {
            name: concat!("cgfuzz_runtime/", $name, ".py"),
            bytes: include_bytes!(concat!("../../../runtime/cgfuzz_runtime/", $name, ".py")),
        }),*]
    };
}

pub(crate) static MODULES: &[Embedded] = modules! {
    "__init__"
    "agent"
    "agent_access"
    "agent_start"
    "atheris"
    "channel"
    "coverage"
    "expected"
    "failures"
    "importer"
    "instrument"
    "ledger"
    "main"
    "mutation"
    "native"
    "patterns"
    "probes"
    "protocol"
    "provider"
    "script"
    "selection"
    "server"
    "source"
    "tokens"
    "tracebacks"
    "unmeasured"
    "values"
};

/// The folder from which Python can import `cgfuzz_runtime`.
pub fn runtime_folder() -> Result<PathBuf> {
    cache::unpack(MODULES)
}
