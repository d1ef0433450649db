//! Embeds the Python package `cgfuzz_runtime` in the binary, and unpacks it into the cache.

use std::fs;
use std::path::{Path, PathBuf};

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
    "code_cache"
    "coverage"
    "drafts"
    "expected"
    "failures"
    "flow"
    "for_children/atheris"
    "fork_server"
    "importer"
    "instrument"
    "interface"
    "ledger"
    "main"
    "mutation"
    "native"
    "patterns"
    "probes"
    "processes"
    "project"
    "protocol"
    "provider"
    "scratch"
    "script"
    "selection"
    "server"
    "signals"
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
    remove_unused_modules()?;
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

/// Deletes the instrumented modules that have long gone unused. `code_cache.py` keeps them beside
/// each unpacked runtime. This only saves space, so a file that cannot be deleted is no error.
pub(crate) fn remove_unused_modules() -> Result<()> {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let runtimes = list(&cache::root()?.join("runtime"));
    for module in runtimes.flat_map(|runtime| list(&runtime.path().join("instrumented"))) {
        if cache::is_unused(&module.path()) {
            let _ = fs::remove_file(module.path());
        }
    }
    Ok(())
}
