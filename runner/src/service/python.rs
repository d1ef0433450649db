//! Puts our Python agent on a service's module path, with nothing copied into site-packages.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::cache::{self, Embedded};
use crate::error::Result;
use crate::target::python::runtime::MODULES;

static HOOK: Embedded =
    Embedded { name: "sitecustomize.py", bytes: include_bytes!("../../runtime/sitecustomize.py") };

/// The folder for PYTHONPATH.
pub fn folder() -> Result<PathBuf> {
    cache::unpack(&[MODULES, &[HOOK]].concat())
}

/// The agent stays off until a further variable gives it a port.
pub fn environment(packages: &[String]) -> Result<Vec<(&'static str, OsString)>> {
    let mut path = folder()?.into_os_string();
    if let Some(earlier) = std::env::var_os("PYTHONPATH").filter(|earlier| !earlier.is_empty()) {
        path.extend([":".into(), earlier]);
    }
    Ok(vec![("PYTHONPATH", path), ("CGFUZZ_INSTRUMENT", packages.join(",").into())])
}
