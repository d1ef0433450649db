//! Puts our Python agent on a service's module path, with nothing copied into site-packages.

use std::ffi::OsString;

use cgfuzz_base::error::Result;
use cgfuzz_runner::target::python::agent_folder;

/// The agent stays off until `CGFUZZ_AGENT_PORT` or `CGFUZZ_AGENT_CONNECT` gives it a port.
pub fn environment(packages: &[String]) -> Result<Vec<(&'static str, OsString)>> {
    let mut path = agent_folder()?.into_os_string();
    if let Some(earlier) = std::env::var_os("PYTHONPATH").filter(|earlier| !earlier.is_empty()) {
        path.extend([":".into(), earlier]);
    }
    Ok(vec![
        ("PYTHONPATH", path),
        ("CGFUZZ_INSTRUMENT", packages.join(",").into()),
    ])
}
