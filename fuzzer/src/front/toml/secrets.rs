//! Registers the secrets in a configuration, so that they are masked when its commands are printed.

use cgfuzz_base::secrets::{learn_arguments, learn_command};
use cgfuzz_http::request::credentials::Credential;

use super::ConfigFile;

pub(super) fn learn(config: &ConfigFile) {
    let builds = config
        .targets
        .iter()
        .map(|target| &target.build.own)
        .chain([&config.build]);
    for target in &config.targets {
        let mut parts = target.arguments.splitn(2, |word| word == "--");
        for option in parts.next().unwrap_or_default() {
            match option.split_once('=') {
                Some(("--start" | "--url" | "--cflags" | "--project-flags", command)) => {
                    learn_command(command);
                }
                // Parsing a header registers its value. A malformed one is reported when it is used.
                Some(("--header", line)) => drop(Credential::header(line)),
                _ => {}
            }
        }
        learn_arguments(parts.next().unwrap_or_default());
    }
    builds
        .flat_map(|build| &build.commands)
        .for_each(|command| learn_command(command));
}
