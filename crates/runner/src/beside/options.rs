//! `NAME.options`: an INI file with libFuzzer's flags, the sanitizers' options and environment variables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cgfuzz_base::error::Error;
use cgfuzz_base::{files, secrets, text};
use configparser::ini::Ini;

use crate::sanitizer_settings::{self, Setting};

const MAX_BYTES: usize = 1 << 20;
/// No sanitized program starts with less memory than this.
const LEAST_MEMORY_MB: u64 = 16;
/// Stands for libFuzzer's 0, which is no limit.
const UNLIMITED_MB: u64 = 1 << 20;
/// The section that the parser gives to keys before the first header. No header can spell it.
const NO_SECTION: &str = "\n";
/// How the variables begin that cgfuzz sets for each target, or needs before it starts one.
const RESERVED_VARIABLES: [&str; 6] = [
    "CGFUZZ_",
    "LD_",
    "TMPDIR",
    "GCOV_PREFIX",
    "LLVM_PROFILE_FILE",
    "RUST_BACKTRACE",
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OptionsFile {
    pub path: PathBuf,
    pub max_size: Option<usize>,
    pub dictionary: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub memory_limit: Option<u64>,
    /// For one allocation.
    pub allocation_limit: Option<u64>,
    pub makes_only_ascii: bool,
    /// The keys that have a meaning here.
    pub taken: Vec<String>,
    /// The other keys, by the reason why they have no effect.
    ignored: BTreeMap<&'static str, Vec<String>>,
    /// Each with the variable that it belongs in, such as `ASAN_OPTIONS`.
    pub(crate) sanitizer_settings: Vec<(&'static str, Setting)>,
    pub(crate) variables: Vec<(&'static str, String)>,
}

/// Why a key has no effect, if it has none.
type Ignored = Option<&'static str>;

const OVERRIDDEN: &str = "your environment overrides that";

impl OptionsFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let saved = files::read_limited(path, MAX_BYTES)?;
        Self::parse(path, &saved)
            .map_err(|problem| Error::Usage(format!("{}: {problem}", path.display())))
    }

    fn parse(path: &Path, saved: &[u8]) -> Result<Self, String> {
        let text = text::decode(saved)
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        if text.contains('\0') {
            return Err("it has NUL bytes; if it is UTF-16, save it as UTF-8".to_owned());
        }
        let mut ini = Ini::new();
        ini.set_default_section(NO_SECTION);
        ini.set_inline_comment_symbols(Some(&[]));
        let sections = ini.read(text)?;
        let mut options = Self {
            path: path.to_owned(),
            ..Self::default()
        };
        for (section, keys) in sections.iter().collect::<BTreeMap<_, _>>() {
            for (key, value) in keys.iter().collect::<BTreeMap<_, _>>() {
                let is_name = key
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
                let (Some(value), true) = (value, is_name) else {
                    return Err(format!(
                        "`{}` is no setting; write one KEY = VALUE on each line",
                        key.escape_default()
                    ));
                };
                if section == NO_SECTION {
                    return Err(format!(
                        "`{key}` is in no section; put a line such as [libfuzzer] before it"
                    ));
                }
                let shown = format!("[{}] {key}", section.escape_default());
                match options.take(section, key, value) {
                    Ok(None) => options.taken.push(shown),
                    Ok(Some(reason)) => options.ignored.entry(reason).or_default().push(shown),
                    Err(fix) => {
                        return Err(format!(
                            "{shown} cannot be `{}`; {fix}",
                            value.escape_default()
                        ));
                    }
                }
            }
        }
        Ok(options)
    }

    /// One warning for each reason why keys have no effect.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let path = self.path.display();
        let warning = move |(reason, keys): (&&str, &Vec<String>)| {
            format!("{path}: no effect from {}, since {reason}", keys.join(", "))
        };
        self.ignored.iter().map(warning)
    }

    /// What it sets that can decide whether a bug shows. A path counts by its last part, as the folder may move.
    pub fn conditions(&self) -> impl Iterator<Item = String> {
        let settings = self.sanitizer_settings.iter().map(|(_, setting)| setting);
        let settings = settings.filter(|setting| sanitizer_settings::can_hide_a_bug(&setting.name));
        let settings = settings.map(|Setting { name, value }| {
            format!("{name}={}", value.rsplit('/').next().unwrap_or(value))
        });
        let variables = self
            .variables
            .iter()
            .map(|(name, value)| format!("{name}={}", secrets::mask(value)));
        let limit = self
            .allocation_limit
            .map(|limit| format!("malloc_limit={limit}"));
        let sorted: BTreeSet<_> = settings.chain(variables).chain(limit).collect();
        sorted.into_iter()
    }

    fn take(&mut self, section: &str, key: &str, value: &str) -> Result<Ignored, String> {
        let bare = without_comment(value);
        // A path or a variable with a replaced byte would quietly be another one.
        if bare.contains(char::REPLACEMENT_CHARACTER) {
            return Err("save the file as UTF-8".to_owned());
        }
        match section {
            "libfuzzer" => self.take_flag(key, bare),
            // The keys of an INI file have no case, and variables are upper-case by custom.
            "env" => self.take_variable(&key.to_uppercase(), value),
            _ => match sanitizer_settings::variable(&format!("{}_OPTIONS", section.to_uppercase()))
            {
                Some(variable) => self.take_setting(variable, key, unquoted(bare)),
                None => Ok(Some(
                    "cgfuzz reads only [libfuzzer], [asan], [lsan], [msan], [tsan], [ubsan] and [env]",
                )),
            },
        }
    }

    fn take_flag(&mut self, key: &str, value: &str) -> Result<Ignored, String> {
        match key {
            "dict" => {
                let path = self.path.with_file_name(unquoted(value));
                if !path.is_file() {
                    return Ok(Some("the file that it names does not exist"));
                }
                self.dictionary = Some(path);
            }
            "max_len" => match number(value)? {
                size if size > files::MAX_INPUT as u64 => {
                    return Err(format!(
                        "an input can have at most {} bytes",
                        files::MAX_INPUT
                    ));
                }
                size => self.max_size = Some(size as usize).filter(|&size| size > 0),
            },
            "timeout" => match number(value)? {
                0 => {
                    return Ok(Some(
                        "every input has a time limit here; give a number of seconds",
                    ));
                }
                seconds => self.timeout = Some(Duration::from_secs(seconds)),
            },
            "rss_limit_mb" => match number(value)? {
                0 => self.memory_limit = Some(UNLIMITED_MB << 20),
                1..LEAST_MEMORY_MB => {
                    return Err(format!(
                        "give at least {LEAST_MEMORY_MB}, or 0 for no limit"
                    ));
                }
                megabytes => self.memory_limit = Some(megabytes << 20),
            },
            "detect_leaks" if number(value)? == 0 => {
                self.take_setting("LSAN_OPTIONS", key, "0")?;
                return self.take_setting("ASAN_OPTIONS", key, "0");
            }
            "detect_leaks" => {}
            "malloc_limit_mb" => {
                self.allocation_limit = Some(number(value)? << 20).filter(|&limit| limit > 0);
            }
            "only_ascii" => self.makes_only_ascii = number(value)? != 0,
            "max_total_time" | "runs" | "seed" | "jobs" | "workers" | "fork" => {
                return Ok(Some(
                    "--time, --iterations, --rng-seed and --workers decide that",
                ));
            }
            _ => return Ok(Some("that has no meaning in cgfuzz's search")),
        }
        Ok(None)
    }

    fn take_setting(
        &mut self,
        variable: &'static str,
        name: &str,
        value: &str,
    ) -> Result<Ignored, String> {
        if value.contains('"') && value.contains('\'') {
            return Err("a sanitizer takes only one kind of quote in a value".to_owned());
        } else if sanitizer_settings::is_fixed(name) {
            return Ok(Some("cgfuzz sets that itself, to be able to read reports"));
        } else if sanitizer_settings::is_set_by_user(name) {
            return Ok(Some(OVERRIDDEN));
        }
        let mut setting = Setting {
            name: name.to_owned(),
            value: value.to_owned(),
        };
        setting.anchor(self.path.parent().unwrap_or(Path::new("")));
        self.sanitizer_settings.push((variable, setting));
        Ok(None)
    }

    fn take_variable(&mut self, name: &str, value: &str) -> Result<Ignored, String> {
        if let Some(variable) = sanitizer_settings::variable(name) {
            for setting in sanitizer_settings::parse(unquoted(value)) {
                if let Some(reason) = self.take_setting(variable, &setting.name, &setting.value)? {
                    let shown = format!("{} in [env] {name}", setting.name);
                    self.ignored.entry(reason).or_default().push(shown);
                }
            }
        } else if RESERVED_VARIABLES
            .iter()
            .any(|start| name.starts_with(start))
        {
            return Ok(Some(
                "that variable bears on how cgfuzz starts a target, and is not taken from a file",
            ));
        } else if secrets::inherited(name).is_some_and(|given| given != value) {
            return Ok(Some(OVERRIDDEN));
        } else {
            secrets::learn_command(&format!("{name}={}", text::shell_word(value)));
            self.variables
                .push((name.to_owned().leak(), value.to_owned()));
        }
        Ok(None)
    }
}

fn without_comment(value: &str) -> &str {
    let starts = [" #", "\t#", " ;", "\t;"]
        .iter()
        .filter_map(|sign| value.find(sign));
    value[..starts.min().unwrap_or(value.len())].trim_end()
}

fn unquoted(value: &str) -> &str {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(value)
}

/// ClusterFuzz draws a number for `random(LOW, HIGH)`. The highest is taken here, so that runs agree.
fn number(value: &str) -> Result<u64, String> {
    let highest = || {
        Some(
            value
                .strip_prefix("random(")?
                .strip_suffix(')')?
                .split_once(',')?
                .1,
        )
    };
    let digits = highest().unwrap_or(unquoted(value)).trim();
    digits
        .parse::<u32>()
        .map(u64::from)
        .map_err(|_| "give a whole number in digits".to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<OptionsFile, String> {
        OptionsFile::parse(Path::new("t.options"), text.as_bytes())
    }

    #[test]
    fn a_file_as_people_write_it() {
        let text = "\u{feff}# why\r\n[libFuzzer]\r\n  Max_Len: random(1, 64) # short\r\n\r\n[env]\r\nt_mode = a=b;c #d\r\n\
                    [libfuzzer]\r\ntimeout=1\r\ntimeout=\"25\"\r\nrss_limit_mb = 0";
        let options = parse(text).unwrap();
        assert_eq!(options.max_size, Some(64));
        assert_eq!(options.timeout, Some(Duration::from_secs(25)));
        assert_eq!(options.memory_limit, Some(1 << 40));
        assert_eq!(options.variables, [("T_MODE", "a=b;c #d".to_owned())]);
        assert_eq!(options.warnings().count(), 0);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("max_len = 5", "in no section"),
            ("[libfuzzer\nmax_len = 5", "line 1"),
            ("[libfuzzer]\nmax_len 5", "`max_len 5` is no setting"),
            ("[libfuzzer]\n\u{200b}max_len = 5", "\\u{200b}max_len"),
            ("[env]\nname = caf\u{fffd}", "as UTF-8"),
            ("[libfuzzer]\nmax_len = 4K", "max_len cannot be `4K`"),
            ("[libfuzzer]\nmax_len = 999999999", "at most"),
            ("[libfuzzer]\nrss_limit_mb = 1", "at least 16"),
        ] {
            let problem = parse(text).unwrap_err();
            assert!(problem.contains(words), "{text}: {problem}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_key_is_taken_or_named_or_refused(
            section in "libfuzzer|asan|ubsan|env|afl|default",
            key in "max_len|dict|timeout|detect_leaks|symbolize|tmpdir|[a-z_]{1,8}",
            value in "[0-9]{1,3}|[ -~]{0,8}",
        ) {
            let shown = format!("[{section}] {key}");
            match parse(&format!("[{section}]\n{key} = {value}\n")) {
                Ok(options) => {
                    let is_named = options.warnings().any(|warning| warning.contains(&shown));
                    prop_assert_ne!(options.taken.contains(&shown), is_named);
                }
                Err(problem) => prop_assert!(problem.contains(&shown)),
            }
        }
    }
}
