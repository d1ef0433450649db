//! Notices a program that `make` took for up to date, although `CGFUZZ_SANITIZE` has changed since it was built.

use std::fs;
use std::time::SystemTime;

use cgfuzz_base::error::Result;

use super::{Target, unusable};
use crate::sanitizer::Sanitizers;

const VARIABLE: &str = "CGFUZZ_SANITIZE";

impl Target {
    /// Fails if the build `commands`, begun at `started`, left an old program without their sanitizers.
    pub fn check_built_by(&self, commands: &[String], started: SystemTime) -> Result<()> {
        let Some(setting) = &self.artifact.setting else {
            return Ok(());
        };
        let is_new = fs::metadata(&self.artifact.program)
            .and_then(|found| found.modified())
            .is_ok_and(|time| time >= started);
        if is_new || commands.is_empty() {
            return Ok(());
        }
        let makefile = fs::read_to_string("Makefile").unwrap_or_default();
        let texts = commands.iter().chain([&makefile]);
        // A value that the shell computes could be anything.
        let Some(mut asked) = texts
            .flat_map(|text| assigned_lists(text))
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(());
        };
        if commands.iter().any(|command| !command.contains(VARIABLE)) {
            asked.push(Sanitizers::from_environment()?);
        }
        let is_met = |list: &Sanitizers| list == setting || self.artifact.sanitizers.includes(list);
        if asked.is_empty() || asked.iter().any(is_met) {
            return Ok(());
        }
        let problem = format!(
            "is left from a build with {VARIABLE}={setting}, which the build command took for up to date; clean \
             the build, as with `make clean`, or start the command with {VARIABLE}={setting} if that is meant"
        );
        Err(unusable(&self.spec.path, &problem))
    }
}

/// The value of each assignment to `VARIABLE` in a script or a Makefile, or `None` if it cannot be parsed.
fn assigned_lists(text: &str) -> impl Iterator<Item = Option<Sanitizers>> {
    let assignments = text
        .split(VARIABLE)
        .skip(1)
        .filter_map(|rest| rest.trim_start_matches([' ', ':', '?']).strip_prefix('='));
    assignments.map(|value| {
        let value = value.trim_start_matches([' ', '"', '\'']);
        value
            .split(|letter: char| !letter.is_ascii_lowercase() && letter != ',')
            .next()?
            .parse()
            .ok()
    })
}
