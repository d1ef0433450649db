//! Embeds the Python package `cgfuzz_runtime` in the binary, and unpacks it into the cache.

use std::path::PathBuf;

use cgfuzz_base::error::Result;

use crate::cache::{self, Embedded};

macro_rules! modules {
    ($($name:literal)*) => {
        &[$(Embedded {
            name: concat!("cgfuzz_runtime/", $name, ".py"),
            bytes: include_bytes!(concat!("../../../runtime/python/cgfuzz_runtime/", $name, ".py")),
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

/// Like `runtime_folder`, with a `sitecustomize.py` that starts the agent. It is for a service's
/// `PYTHONPATH`.
pub fn agent_folder() -> Result<PathBuf> {
    let bytes = include_bytes!("../../../runtime/python/sitecustomize.py");
    cache::unpack(
        &[
            MODULES,
            &[Embedded {
                name: "sitecustomize.py",
                bytes,
            }],
        ]
        .concat(),
    )
}
