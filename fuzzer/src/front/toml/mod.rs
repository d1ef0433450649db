//! `cgfuzz.toml`. Its keys are the fields of the clap structs here and in `flags`, so a flag that
//! is added to one of them is a key with nothing more to do.

pub(super) mod drafted;
pub(super) mod folder;
mod here;
pub(super) mod keys;
mod secrets;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use cgfuzz_base::{files, text, units};
use cgfuzz_runner::build::{Language, cargo};
use cgfuzz_runner::target::python;
use cgfuzz_triage::store::Suppression;
use cgfuzz_triage::subject;
use clap::ArgAction;
pub use here::ConfigurationHere;
use keys::{KeyValue, Keys, Mistake, check_known, take};
use toml::de::DeTable;

use super::flags::{ApiFlags, ProgramFlags};
use crate::ci::{BuildCommands, ConfigSource, TargetBuild, TargetConfig, Tree};
use crate::search::TargetKind;
use crate::stray;

pub const DEFAULT_FILE: &str = "cgfuzz.toml";
const MAX_BYTES: usize = 1 << 20;
const MAX_TARGETS: usize = 4096;

// The top-level keys that the command line can override.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct JobSettings {
    /// The whole job's time, with builds, triage and reports: 30m, 2h
    #[arg(long, value_name = "D", value_parser = units::positive_duration)]
    pub time: Option<Duration>,
    /// Processors to share among the targets [default: auto]
    #[arg(long, value_name = "N", value_parser = units::workers)]
    pub workers: Option<usize>,
    /// The folder to keep between jobs, with the corpora and the crash directory [default: cgfuzz-state]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// The folder for the SARIF, JUnit, Markdown and HTML reports [default: cgfuzz-reports]
    #[arg(long, value_name = "DIR")]
    pub reports: Option<PathBuf>,
    /// Append the figures to this file during the job [default: stats.jsonl among the reports]
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
}

/// At the top level they serve all targets, and in a target's table that one.
#[derive(clap::Args)]
struct BuildKeys {
    #[arg(long)]
    build: Vec<String>,
    #[arg(long, value_parser = units::positive_duration)]
    build_timeout: Option<Duration>,
}

impl From<BuildKeys> for BuildCommands {
    fn from(keys: BuildKeys) -> Self {
        Self {
            commands: keys.build,
            timeout: keys.build_timeout,
        }
    }
}

/// A target's keys besides its build and the options of `run`.
#[derive(Debug, Clone, clap::Args)]
struct PolicyKeys {
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    fail_on_timeout: bool,
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    fail_on_out_of_memory: bool,
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    prune: bool,
}

#[derive(clap::Args)]
struct SuppressKeys {
    #[arg(long)]
    pattern: String,
    #[arg(long)]
    reason: String,
}

#[derive(Debug)]
pub struct ConfigFile {
    pub settings: JobSettings,
    pub build: BuildCommands,
    pub targets: Vec<TargetConfig>,
    pub suppressions: Vec<Suppression>,
    /// A likely mistake in the file.
    pub warning: Option<String>,
}

pub fn read(path: &Path) -> Result<ConfigFile> {
    let shown = path.display();
    ensure!(
        path.exists(),
        "{shown} does not exist; `cgfuzz init` writes one, and --config names another"
    );
    let saved = files::read_limited(path, MAX_BYTES)?;
    let mut config = parse(&saved)
        .inspect(secrets::learn)
        .map_err(|(line, text)| anyhow!("{shown}, line {line}: {text}"))?;
    config.warning = stray::no_break_space_warning(path, &saved);
    Ok(config)
}

/// Lets a job read other commits' versions of the file.
pub fn source(path: &Path) -> ConfigSource {
    ConfigSource {
        name: path.file_name().unwrap_or_default().into(),
        read: |file| Ok(read(file)?.targets),
    }
}

/// Returns the configuration, or the number of a wrong line and what is wrong with it.
pub fn parse(bytes: &[u8]) -> Result<ConfigFile, (usize, String)> {
    let mut text = text::decode(bytes);
    if !text.contains('\n') {
        text = text.replace('\r', "\n").into();
    }
    let line_at = |at: usize| 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
    // A path or a seed with a replaced byte would quietly be another one.
    if let Some(at) = text.find(char::REPLACEMENT_CHARACTER)
        && str::from_utf8(bytes).is_err()
    {
        return Err((
            line_at(at),
            "this is not UTF-8; save the file as that".to_owned(),
        ));
    }
    let explain = |at: usize, problem: String| {
        stray::explain((line_at(at), problem), text.lines().map(str::as_bytes))
    };
    let table = DeTable::parse(&text).map_err(|error| {
        explain(
            error.span().map_or(0, |span| span.start),
            error.message().to_owned(),
        )
    })?;
    ConfigReader::new()
        .config(keys::entries(table.get_ref()))
        .map_err(|problem| explain(problem.at, problem.text))
}

fn is_service(entries: &[KeyValue]) -> bool {
    entries.iter().any(|entry| entry.key == "spec")
}

/// Whether a key of `[defaults]` reaches the target with this file. Those about its build do only where they fit.
fn takes_default(key: &str, path: &Path, is_service: bool) -> bool {
    let is_c = Language::of(path).is_some();
    match key {
        "cflags" | "coverage" | "build-system" | "project-flags" => is_c,
        "sanitize" => is_c || cargo::is_source(path),
        "project" => is_c || python::is_source(path) || python::split_function(path).is_some(),
        // Default seeds are meant for programs.
        "seeds" => !is_service,
        _ => true,
    }
}

struct ConfigReader {
    settings: Keys<JobSettings>,
    build: Keys<BuildKeys>,
    policy: Keys<PolicyKeys>,
    program: Keys<ProgramFlags>,
    service: Keys<ApiFlags>,
    suppressions: Vec<Suppression>,
}

impl ConfigReader {
    fn new() -> Self {
        Self {
            settings: Keys::new(),
            build: Keys::new(),
            policy: Keys::new(),
            program: Keys::new(),
            service: Keys::new(),
            suppressions: Vec::new(),
        }
    }

    fn config(mut self, mut top: Vec<KeyValue>) -> Result<ConfigFile, Mistake> {
        let known = self
            .settings
            .names()
            .chain(self.build.names())
            .chain(["defaults", "targets", "suppress"]);
        check_known(&top, &known.collect::<Vec<_>>(), |key| match key {
            "target" => Some("each target is a table, as in [targets.parser]"),
            _ => (self.program.has(key) || self.policy.has(key))
                .then_some("put it under [defaults] or a target"),
        })?;
        let settings = self.settings.parse(&top, &[], 0)?;
        let build: BuildCommands = self.build.parse(&top, &[], 0)?.into();
        self.suppress(take(&mut top, "suppress"), None)?;
        let defaults = take(&mut top, "defaults")
            .map(|table| self.defaults(table))
            .transpose()?
            .unwrap_or_default();
        let tables = take(&mut top, "targets")
            .map(|all| all.table("[targets.parser]"))
            .transpose()?
            .unwrap_or_default();
        if tables.is_empty() {
            let text = "there is no target; add a table such as [targets.parser], with target = \"fuzz/parser.c\"";
            return Err(Mistake {
                at: 0,
                text: text.to_owned(),
            });
        } else if let Some(extra) = tables.get(MAX_TARGETS) {
            return Err(extra.problem(format!("a file can have at most {MAX_TARGETS} targets")));
        }
        let tree = Tree::new(Path::new("."), build.clone());
        let targets = tables
            .iter()
            .map(|table| self.target(table, &defaults, &tree))
            .collect::<Result<_, _>>()?;
        Ok(ConfigFile {
            settings,
            build,
            targets,
            suppressions: self.suppressions,
            warning: None,
        })
    }

    fn check_target_keys(&self, entries: &[KeyValue], left_out: &[&str]) -> Result<(), Mistake> {
        let own: Vec<_> = if is_service(entries) {
            self.service.names().collect()
        } else {
            self.program.names().collect()
        };
        let all = own
            .into_iter()
            .chain(self.build.names())
            .chain(self.policy.names())
            .chain(["suppress"]);
        let known: Vec<_> = all
            .filter(|key| *key != "name" && !left_out.contains(key))
            .collect();
        let is_table = |key: &str| {
            entries
                .iter()
                .any(|entry| entry.key == key && entry.value.is_table())
        };
        check_known(entries, &known, |key| match key {
            "name" => Some("a target has the name of its table, as in [targets.parser]"),
            "crashes" => {
                Some("the crash directory is in the folder that the top-level `state` names")
            }
            "suppress" => Some("for all targets, write [[suppress]]"),
            _ if left_out.contains(&key) => Some("each target needs its own"),
            _ if self.service.has(key) => {
                Some("it is for a service, which is a target with the key `spec`")
            }
            _ if self.program.has(key) => {
                Some("it is for a program, and `spec` makes this target a service")
            }
            _ if is_table(key) => {
                Some("a name with a dot needs quotes, as in [targets.\"parser.c\"]")
            }
            _ => self
                .settings
                .has(key)
                .then_some("put it at the top of the file, before any table"),
        })
    }

    /// Returns the entries of `[defaults]`. They are checked here, so that a wrong one is reported
    /// even if every target overrides it.
    fn defaults<'a>(&mut self, table: KeyValue<'a>) -> Result<Vec<KeyValue<'a>>, Mistake> {
        let entries = table.table("[defaults]")?;
        self.check_target_keys(&entries, &["target", "spec", "corpus", "suppress"])?;
        self.program
            .parse(&entries, &["--target=any".to_owned()], table.at)?;
        self.build.parse(&entries, &[], table.at)?;
        self.policy.parse(&entries, &[], table.at)?;
        Ok(entries)
    }

    fn target(
        &mut self,
        table: &KeyValue,
        defaults: &[KeyValue],
        tree: &Arc<Tree>,
    ) -> Result<TargetConfig, Mistake> {
        let name = subject::check_name(table.key)
            .map_err(|advice| table.problem(format!("a target's name must {advice}")))?;
        let mut entries = table.table("[targets.parser]")?;
        self.check_target_keys(&entries, &[])?;
        self.suppress(take(&mut entries, "suppress"), Some(&name))?;
        let path = entries
            .iter()
            .find(|entry| entry.key == "target")
            .and_then(|entry| entry.value.as_str());
        let is_service = is_service(&entries);
        let applies = |key| takes_default(key, Path::new(path.unwrap_or_default()), is_service);
        for default in defaults.iter().filter(|default| applies(default.key)) {
            if entries.iter().all(|entry| entry.key != default.key) {
                entries.push(*default);
            }
        }
        // In a job a target fails only on new findings, and may use any number of workers, unless
        // it says otherwise.
        let presets = [
            ("name", name.as_str()),
            ("fail-on", "new"),
            ("workers", "1024"),
        ];
        let presets = presets
            .iter()
            .filter(|(key, _)| entries.iter().all(|entry| entry.key != *key));
        let presets = presets.filter(|(key, _)| !is_service || self.service.has(key));
        let presets: Vec<_> = presets
            .map(|(key, value)| format!("--{key}={value}"))
            .collect();
        let (mut kind, mut search, arguments) = if is_service {
            let (api, search) = self
                .service
                .parse(&entries, &presets, table.at)?
                .into_options();
            let kind = TargetKind::Service(api.into());
            (kind, search, self.service.words(&entries)?)
        } else {
            let (program, search) = self
                .program
                .parse(&entries, &presets, table.at)?
                .into_options();
            let kind = TargetKind::Program(program.into());
            (kind, search, self.program.words(&entries)?)
        };
        let mut build = TargetBuild {
            tree: Arc::clone(tree),
            own: self.build.parse(&entries, &[], table.at)?.into(),
            sanitizers: None,
        };
        if let TargetKind::Program(program) = &mut kind {
            build.sanitizers = program.fuzzed_sanitizers();
            program.target.builder = build.builder();
        }
        let policy = self.policy.parse(&entries, &[], table.at)?;
        search.policy.fail_on_timeout = policy.fail_on_timeout;
        search.policy.fail_on_out_of_memory = policy.fail_on_out_of_memory;
        Ok(TargetConfig {
            name,
            build,
            kind,
            search,
            prunes: policy.prune,
            arguments,
        })
    }

    fn suppress(&mut self, list: Option<KeyValue>, target: Option<&str>) -> Result<(), Mistake> {
        let Some(list) = list else { return Ok(()) };
        let misshapen = || {
            list.problem("`suppress` is a list of tables, each with a `pattern` and a `reason`: [[suppress]]")
        };
        for item in list.value.as_array().ok_or_else(misshapen)? {
            let entries = keys::entries(item.get_ref().as_table().ok_or_else(misshapen)?);
            let at = item.span().start;
            check_known(&entries, &["pattern", "reason"], |_| None)?;
            let SuppressKeys { pattern, reason } = Keys::new().parse(&entries, &[], at)?;
            let mut suppression = Suppression::new(&pattern, &reason).map_err(|error| Mistake {
                at,
                text: error.to_string(),
            })?;
            suppression
                .pattern
                .extend(target.map(|name| format!(",target={name}")));
            self.suppressions.push(suppression);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cgfuzz_triage::gate::FailOn;

    use proptest::prelude::*;

    use super::*;

    const FULL: &str = r#"time = "1h"
build = ["cmake -B out", "make -C out"]

[defaults]
timeout = 0.5
sanitize = ["address", "undefined"]
fail-on-timeout = false

[targets.parser]
target = "parser.c"
args = ["--check", "@@"]
seeds = "samples"
coverage = true
iterations = 1_000
suppress = [{ pattern = "class=memory-leak", reason = "by design" }]

[targets."tool.bin"]
target = "out/tool"
timeout = "2s"
fail-on = "any"
"#;

    #[test]
    fn keys_become_options_and_targets_override_defaults() {
        let config = parse(FULL.as_bytes()).unwrap();
        assert_eq!(
            (config.settings.time, config.build.commands.len()),
            (Some(Duration::from_hours(1)), 2)
        );
        assert_eq!(
            config.suppressions[0].pattern,
            "class=memory-leak,target=parser"
        );
        let [parser, tool] = &config.targets[..] else {
            panic!()
        };
        let (TargetKind::Program(parser_job), TargetKind::Program(tool_job)) =
            (&parser.kind, &tool.kind)
        else {
            panic!()
        };
        assert_eq!(parser_job.target.args, ["--check", "@@"]);
        assert_eq!(
            (parser_job.target.timeout, parser.search.stop.iterations),
            (Some(Duration::from_millis(500)), Some(1000))
        );
        assert!(
            parser_job.target.coverage
                && parser_job.target.sanitize.is_some()
                && !parser.search.policy.fail_on_timeout
        );
        assert_eq!(
            (parser.search.policy.fail_on, tool.search.policy.fail_on),
            (FailOn::New, FailOn::Any)
        );
        assert_eq!(
            (tool_job.target.timeout, &tool_job.target.sanitize),
            (Some(Duration::from_secs(2)), &None)
        );
    }

    #[test]
    fn a_file_in_utf_16_is_read_and_one_in_latin_1_is_refused() {
        let utf_16: Vec<_> = format!("\u{feff}{FULL}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(parse(&utf_16).unwrap().targets.len(), 2);
        let (line, problem) = parse(b"time = 1\nbuild = 'caf\xe9'").unwrap_err();
        assert!(line == 2 && problem.contains("not UTF-8"), "{problem}");
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (right, wrong, line, words) in [
            ("time =", "tmie =", 1, "did you mean `time`?"),
            ("time = \"1h\"", "dict = \"a\"", 1, "under [defaults]"),
            ("\"1h\"", "\"1h", 1, "string"),
            (
                "0.5",
                "\"soon\"",
                5,
                "`timeout` cannot be \"soon\": give a duration",
            ),
            (
                "fail-on-timeout",
                "fail_on_timeout",
                7,
                "did you mean `fail-on-timeout`?",
            ),
            ("false", "\"no\"", 7, "true or false"),
            ("target = \"parser.c\"", "", 9, "needs the key `target`"),
            ("\"parser.c\"", "\"\"", 10, "`target` needs a value"),
            (
                "[\"--check\", \"@@\"]",
                "\"--check @@\"",
                11,
                "list of words",
            ),
            ("1_000", "[1, 2]", 14, "one value"),
            ("class=", "kind=", 15, "neither an id"),
            (", reason = \"by design\"", "", 15, "needs the key `reason`"),
            ("\"tool.bin\"", "tool.bin", 17, "needs quotes"),
            ("\"tool.bin\"", "\"../up\"", 17, "name must"),
            ("\"tool.bin\"", "parser", 17, "duplicate"),
            ("\"any\"", "\"all\"", 20, "choose from any, new, never"),
        ] {
            let error = parse(FULL.replacen(right, wrong, 1).as_bytes()).unwrap_err();
            assert!(
                error.0 == line && error.1.contains(words),
                "{wrong}: {error:?}"
            );
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        for opening in ["[", "{a="] {
            assert!(parse(format!("a = {}", opening.repeat(100_000)).as_bytes()).is_err());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]
        #[test]
        fn an_error_after_any_edit_is_within_the_file(at in 0..FULL.len(), cut in 0..12_usize, put in "[ -~\n]{0,4}") {
            let text = [&FULL[..at], &put, &FULL[FULL.len().min(at + cut)..]].concat();
            if let Err((line, problem)) = parse(text.as_bytes()) {
                prop_assert!((1..=text.lines().count() + 1).contains(&line) && !problem.is_empty());
            }
        }
    }
}
