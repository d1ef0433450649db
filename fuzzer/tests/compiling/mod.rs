//! Builds as a project's own scripts would.

use std::path::Path;

use crate::common::{CGFUZZ, Project, Ran, repository};

/// Runs shell commands as a user who has exported `CC='cgfuzz cc'`, with `real` as the compiler behind it.
pub fn shell(project: &Project, real: &str, commands: &str) -> Ran {
    let folder = Path::new(CGFUZZ).parent().unwrap();
    let mut shell = project.program("sh");
    shell.args(["-ec", commands]).env(
        "PATH",
        format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()),
    );
    shell
        .env("CC", "cgfuzz cc")
        .env("CXX", "cgfuzz c++")
        .env("CGFUZZ_CC", real);
    Ran::of(
        shell
            .env("EXAMPLES", repository().join("native_targets"))
            .env_remove("LSAN_OPTIONS"),
    )
}
