//! The sanitizers' options. The program's own and the user's win over cgfuzz's, except for the few without
//! which a report could not be read.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::{Limits, Purpose, Session};
use crate::beside::OptionsFile;
use crate::memory_setup::MemorySetup;
use crate::protocol::REPORT_STATUS;
use crate::sanitizer::Sanitizer;
use crate::sanitizer_settings::{Setting, VARIABLES, parse};
use crate::target::{Reset, Server, Target};

/// The number of texts that `runtime/target/options.c` copies from the program: its built-in options for each
/// of `VARIABLES`, and then three lists of suppressions.
pub(crate) const BUILT_IN_TEXTS: usize = VARIABLES.len() + 3;

/// ASan's default quarantine, and the search's smaller one, which keeps the heap in the processor's cache.
const FULL_QUARANTINE_MB: u32 = 256;
const CHEAP_QUARANTINE_MB: u32 = 8;
/// The quarantine is at most the memory limit divided by this, since red zones multiply its real size.
const QUARANTINE_SHARE: u64 = 8;
/// The search's fake stack is a sixteenth of ASan's default, because every exception walks all of it.
const CHEAP_FAKE_STACK_LOG: u32 = 16;
const FULL_STACK_DEPTH: u32 = 30;
const CHEAP_STACK_DEPTH: u32 = 4;
/// Separates a frame's address from its function's name, when the sanitizer symbolizes its own reports.
const NAME_MARK: &str = " named ";

/// What a session has learnt about its program, which changes the options for its next start.
#[derive(Debug, Clone, Default)]
pub(crate) struct ProgramFacts {
    pub built_in_options: [String; BUILT_IN_TEXTS],
    pub leaks_at_start: bool,
    pub needs_full_quarantine: bool,
    pub needs_full_unwinding: bool,
    pub memory: MemorySetup,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct SanitizerOptions {
    pub variables: Vec<(&'static str, OsString)>,
    /// This field and the next are `Some` if cgfuzz has made the setting smaller for the sake of speed.
    pub cheap_quarantine_mb: Option<u32>,
    pub cheap_fake_stack_log: Option<u32>,
    /// Whether the sanitizer symbolizes stacks itself. It must if there are suppressions, which match names.
    pub symbolizes: bool,
}

/// The settings, with those of the files that they include.
fn parse_with_includes(text: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    for setting in parse(text) {
        let included = setting
            .name
            .starts_with("include")
            .then(|| std::fs::read_to_string(&setting.value));
        settings.push(setting);
        settings.extend(parse(&included.and_then(Result::ok).unwrap_or_default()));
    }
    settings
}

/// What the program, its options file and the user have chosen for one variable, in that order; the last wins.
struct ChosenOptions {
    /// The text for the variable. It repeats the program's built-in options only if a path in them
    /// has to be made absolute.
    text: OsString,
    settings: Vec<Setting>,
}

impl ChosenOptions {
    fn new(own: &str, file: &OptionsFile, variable: &str) -> Self {
        let of_file = file
            .sanitizer_settings
            .iter()
            .filter(|(name, _)| *name == variable);
        let mut lists: Vec<OsString> = of_file
            .map(|(_, setting)| setting.to_string().into())
            .collect();
        lists.extend(env::var_os(variable));
        let users = lists.join(OsStr::new(":"));
        let both = format!("{own}:{}", users.to_string_lossy());
        let mut settings = parse(&both);
        let text = if settings.iter().any(Setting::names_a_file) {
            settings
                .iter_mut()
                .for_each(|setting| setting.anchor(Path::new("")));
            let anchored: Vec<_> = settings.iter().map(Setting::to_string).collect();
            anchored.join(":").into()
        } else {
            users
        };
        Self {
            text,
            settings: parse_with_includes(&both),
        }
    }

    fn mentions(&self, part_of_name: &str) -> bool {
        self.settings
            .iter()
            .any(|setting| setting.name.contains(part_of_name))
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.settings
            .iter()
            .rfind(|setting| setting.name == name)
            .map(|setting| setting.value.as_str())
    }
}

impl SanitizerOptions {
    pub fn new(target: &Target, limits: &Limits, purpose: Purpose, facts: &ProgramFacts) -> Self {
        let (own_options, own_suppressions) = facts.built_in_options.split_at(VARIABLES.len());
        let chosen: Vec<_> = own_options
            .iter()
            .zip(VARIABLES)
            .map(|(own, name)| ChosenOptions::new(own, &target.spec.options_file, name))
            .collect();
        let values =
            |name: &'static str| chosen.iter().filter_map(move |chosen| chosen.value(name));
        let symbolizes = own_suppressions
            .iter()
            .map(String::as_str)
            .chain(values("suppressions"))
            .any(|list| !list.is_empty());
        let mut options = Self {
            symbolizes,
            ..Self::default()
        };
        let asan_defaults = options.choose_for_asan(target, limits, purpose, facts, &chosen[0]);

        // A suppression can name any frame of the allocation's stack.
        let depth = if purpose == Purpose::Search && !symbolizes {
            CHEAP_STACK_DEPTH
        } else {
            FULL_STACK_DEPTH
        };
        let depth = values("malloc_context_size")
            .filter_map(|depth| depth.parse().ok())
            .fold(depth, u32::max);
        let wants_exit_check =
            !values("leak_check_at_exit").any(|value| matches!(value, "0" | "no" | "false"));
        // In these programs cgfuzz's runtime does not check for leaks, so LeakSanitizer does at exit.
        let checks_at_exit = wants_exit_check
            && purpose != Purpose::Search
            && matches!(target.plan.server, Server::Afl | Server::Keeper);
        let frames = match symbolizes {
            true => format!("'    #%n %p (%m+%o){NAME_MARK}%f:%l'"),
            // TSan's own format names a module without its folder.
            false if target.artifact.sanitizers.has(Sanitizer::Thread) => {
                "'    #%n %p (%m+%o)'".to_owned()
            }
            false => "DEFAULT".to_owned(),
        };
        let mut required = format!(
            "symbolize={}:abort_on_error=0:exitcode={REPORT_STATUS}:print_stacktrace=1:print_summary=1:\
             log_path=stderr:color=never:stack_trace_format={frames}:strip_path_prefix='':handle_abort=1:\
             handle_sigill=1:handle_sigtrap=1:leak_check_at_exit={}:verify_asan_link_order=0:\
             malloc_context_size={depth}",
            u8::from(symbolizes),
            u8::from(checks_at_exit),
        );
        // Without cgfuzz, a `main` is checked for leaks only at its exit, so turning that off means
        // no leak checks.
        if !wants_exit_check && !target.is_harness() {
            required += ":detect_leaks=0";
        }
        if facts.needs_full_unwinding && values("fast_unwind_on_malloc").next().is_none() {
            required += ":fast_unwind_on_malloc=0";
        }
        for (variable, chosen) in VARIABLES.into_iter().zip(&chosen) {
            let ours = match variable {
                "ASAN_OPTIONS" => &asan_defaults,
                "LSAN_OPTIONS" if facts.leaks_at_start => "report_objects=1",
                "UBSAN_OPTIONS" => "report_error_type=1",
                _ => "",
            };
            // Unless the runtime hooks UBSan's reports, one is noticed only if it ends the process.
            let halts = u8::from(variable != "UBSAN_OPTIONS" || !target.traits.survives_reports);
            let required = format!("{required}:halt_on_error={halts}");
            let parts = [OsStr::new(ours), &chosen.text, OsStr::new(&required)];
            options
                .variables
                .push((variable, parts.join(OsStr::new(":"))));
        }
        options.add_memory_setup(target, facts.memory);
        options
    }

    /// The setup comes last in its variable, since the bug that it is for shows under no other.
    fn add_memory_setup(&mut self, target: &Target, setup: MemorySetup) {
        let has_asan = target.artifact.sanitizers.has(Sanitizer::Address);
        let wanted = setup.variables(has_asan).into_iter();
        for (name, value) in wanted.chain(setup.stack_variable()) {
            let ours = self.variables.iter().position(|(other, _)| *other == name);
            let earlier = match ours {
                Some(place) => Some(self.variables.remove(place).1),
                None => env::var_os(name).filter(|_| name == "GLIBC_TUNABLES"),
            };
            let parts: Vec<_> = earlier.into_iter().chain([value.into()]).collect();
            self.variables.push((name, parts.join(OsStr::new(":"))));
        }
    }

    /// Returns cgfuzz's ASan defaults for the options that neither the program nor the user has set, and
    /// records which of them it has made smaller for speed.
    fn choose_for_asan(
        &mut self,
        target: &Target,
        limits: &Limits,
        purpose: Purpose,
        facts: &ProgramFacts,
        chosen: &ChosenOptions,
    ) -> String {
        let mut defaults = vec!["print_legend=0".to_owned()];
        // Compilers differ in their default for this check, and a finding must not depend on the compiler.
        if !chosen.mentions("detect_stack_use_after_return") {
            defaults.push("detect_stack_use_after_return=1".to_owned());
        }
        // Linking with -rdynamic, or loading a library into Python, can merge two globals that are normally
        // separate. Level 1 reports such a pair only if their sizes differ.
        if matches!(target.plan.server, Server::Linked | Server::Python)
            && !chosen.mentions("detect_odr_violation")
        {
            defaults.push("detect_odr_violation=1".to_owned());
        }
        // A setting is made cheaper only where the runtime can notice an input that outgrows it.
        let may_be_cheap = purpose == Purpose::Search
            && matches!(target.plan.server, Server::Linked | Server::Preloaded);
        if may_be_cheap && !chosen.mentions("uar_stack_size_log") {
            self.cheap_fake_stack_log = Some(CHEAP_FAKE_STACK_LOG);
            defaults.push(format!(
                "min_uar_stack_size_log={CHEAP_FAKE_STACK_LOG}:max_uar_stack_size_log={CHEAP_FAKE_STACK_LOG}"
            ));
        }
        if chosen
            .settings
            .iter()
            .all(|setting| !setting.name.starts_with("quarantine_size"))
        {
            let full = ((limits.memory >> 20) / QUARANTINE_SHARE)
                .clamp(CHEAP_QUARANTINE_MB.into(), FULL_QUARANTINE_MB.into());
            // A process that runs one input has nothing to gain from a small quarantine.
            let runs_many = target.keeps_state() || target.plan.reset == Reset::InPlace;
            let is_cheap = may_be_cheap && runs_many && !facts.needs_full_quarantine;
            self.cheap_quarantine_mb = is_cheap.then_some(CHEAP_QUARANTINE_MB);
            defaults.push(format!(
                "quarantine_size_mb={}",
                self.cheap_quarantine_mb.map_or(full, u64::from)
            ));
        }
        defaults.join(":")
    }
}

impl Session {
    /// Makes the stacks of allocations go on through code without frame pointers, which is much slower. The
    /// target restarts.
    pub fn unwind_allocations_fully(&mut self) {
        self.facts.needs_full_unwinding = true;
        self.restart();
    }

    /// Runs the next inputs under this setup. The target restarts if it had another.
    pub fn set_memory_setup(&mut self, setup: MemorySetup) {
        if self.facts.memory != setup {
            self.facts.memory = setup;
            self.restart();
        }
    }
}

/// Makes a symbolized report look like an unsymbolized one: drops the names and the inlined frames.
pub(crate) fn strip_names(output: &str) -> String {
    let mut stripped = String::new();
    // Inlined functions repeat a frame's address. So does recursion, which repeats the first name too.
    let mut first_at_address = None;
    for line in output.split_inclusive('\n') {
        let frame = line
            .split_once(NAME_MARK)
            .filter(|_| line.starts_with("    #"));
        let Some((frame, name)) = frame else {
            first_at_address = None;
            stripped += line;
            continue;
        };
        let address = frame.split_whitespace().nth(1);
        if first_at_address
            .is_none_or(|(earlier, first_name)| earlier != address || first_name == name)
        {
            first_at_address = Some((address, name));
            stripped.extend([frame, "\n"]);
        }
    }
    stripped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inlined_frames_go_and_recursion_stays() {
        let frames = [
            "0x1 (t+0x1) named inner:1",
            "0x1 (t+0x1) named walk:5",
            "0x1 (t+0x1) named inner:1",
            "0x1 (t+0x1) named walk:5",
            "0x2 (t+0x2) named main:9",
        ];
        let output = frames.map(|frame| format!("    #0 {frame}\n")).concat();
        assert_eq!(
            strip_names(&output),
            "    #0 0x1 (t+0x1)\n    #0 0x1 (t+0x1)\n    #0 0x2 (t+0x2)\n"
        );
    }
}
