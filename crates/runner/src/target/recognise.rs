//! Tells from an executable which engine it was built for, and so how to run it.

use super::elf::Elf;
use super::{HARNESS, Kind};

/// The function to which libFuzzer's `main`, or a program's own, hands the harness.
const LIBFUZZER_DRIVER: &str = "_ZN6fuzzer12FuzzerDriverEPiPPPcPFiPKhmE";
const RUST_PANIC_STATUS: u8 = 101;
/// libFuzzer's status for a huge allocation, which no flag of its changes.
const LIBFUZZER_OUT_OF_MEMORY_STATUS: u8 = 71;

#[derive(Debug, Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one program")]
pub(crate) struct Traits {
    /// What it is, in words.
    pub origin: &'static str,
    pub has_edges: bool,
    pub takes_preload: bool,
    /// The runtime hears of undefined behaviour, so that the process need not die of it.
    pub survives_reports: bool,
    pub crash_statuses: &'static [u8],
    /// AFL++'s modes: many inputs in one process, and a fork server that the program starts itself.
    pub is_persistent: bool,
    pub is_deferred: bool,
    /// Why a libFuzzer binary cannot be taken over, and what to do about it.
    pub obstacle: Option<&'static str>,
}

impl Default for Traits {
    fn default() -> Self {
        Self {
            origin: "an uninstrumented program",
            has_edges: false,
            takes_preload: false,
            survives_reports: false,
            crash_statuses: &[],
            is_persistent: false,
            is_deferred: false,
            obstacle: None,
        }
    }
}

/// Returns what serves the protocol, whether the entry is a harness, and the rest.
pub(crate) fn examine(elf: &Elf) -> (Kind, bool, Traits) {
    if elf.section(".cgfuzz").is_some() {
        let origin = "a program built by cgfuzz";
        let traits = Traits { origin, has_edges: true, survives_reports: true, ..Traits::default() };
        return (Kind::Linked, elf.mentions(HARNESS), traits);
    }
    let is_rust = elf.has_text("RUST_BACKTRACE") && elf.has_text("panicked at");
    let plain = Traits {
        takes_preload: elf.takes_preload(),
        survives_reports: elf.takes_preload() && elf.has_ubsan_hook(),
        crash_statuses: if is_rust { &[RUST_PANIC_STATUS] } else { &[] },
        ..Traits::default()
    };
    if is_afl(elf) {
        afl(elf, plain)
    } else if is_libfuzzer(elf) {
        libfuzzer(elf, is_rust, plain)
    } else if !plain.takes_preload {
        (Kind::Spawned, false, plain)
    } else if elf.section("__sancov_cntrs").is_some() {
        let traits = Traits { origin: "a program with clang's edge counters", has_edges: true, ..plain };
        let is_harness = elf.mentions(HARNESS);
        (if is_harness { Kind::TakenOver } else { Kind::Preloaded }, is_harness, traits)
    } else {
        (Kind::Preloaded, false, plain)
    }
}

/// Fuzzers hold these texts too, cgfuzz among them, so a text alone decides nothing.
fn is_afl(elf: &Elf) -> bool {
    // afl-gcc keeps its strings among the code.
    let in_code =
        || elf.section(".text").is_some_and(|code| memchr::memmem::find(code, b"__AFL_SHM_ID\0").is_some());
    let only_attaches = elf.mentions("shmat") && !elf.mentions("shmget");
    let has_no_symbols = !elf.mentions("__libc_start_main");
    (elf.mentions("__afl_area_ptr") || only_attaches || has_no_symbols)
        && (elf.has_text("__AFL_SHM_ID") || in_code())
}

fn is_libfuzzer(elf: &Elf) -> bool {
    let has_counters =
        ["__sancov_cntrs", "__libfuzzer_extra_counters"].iter().any(|name| elf.section(name).is_some());
    elf.defines(LIBFUZZER_DRIVER)
        || (has_counters || elf.defines("__sanitizer_cov_8bit_counters_init"))
            && elf.has_text("==%lu== ERROR: libFuzzer: deadly signal")
}

fn afl(elf: &Elf, plain: Traits) -> (Kind, bool, Traits) {
    let traits = Traits { origin: "an AFL++ binary", has_edges: true, ..plain };
    // Under AFL++'s driver for libFuzzer harnesses, the harness can be called directly, in batches.
    if traits.takes_preload
        && elf.has_text("AFL_DRIVER_DONT_DEFER")
        && elf.section("__sancov_guards").is_some()
        && elf.defines_strongly(HARNESS)
    {
        return (Kind::TakenOver, true, traits);
    }
    let traits = Traits {
        is_persistent: elf.has_text("##SIG_AFL_PERSISTENT##"),
        is_deferred: elf.has_text("##SIG_AFL_DEFER_FORKSRV##"),
        survives_reports: false,
        ..traits
    };
    (Kind::Afl, false, traits)
}

fn libfuzzer(elf: &Elf, is_rust: bool, plain: Traits) -> (Kind, bool, Traits) {
    let is_cargo_fuzz = is_rust && elf.has_text("RUST_LIBFUZZER_DEBUG_PATH");
    let origin = if is_cargo_fuzz { "a cargo-fuzz binary" } else { "a libFuzzer binary" };
    let obstacle = if elf.loader().is_none() {
        "it is linked statically; link it without -static, or build it with `cgfuzz cc`"
    } else if !plain.takes_preload {
        "it does not start through the GNU C library alone (musl, Go); build it for a -gnu target"
    } else if !elf.defines(LIBFUZZER_DRIVER) && !elf.mentions(HARNESS) {
        "its symbols are stripped; use the binary from before `strip`, or link it without -s"
    } else {
        return (Kind::TakenOver, true, Traits { origin, has_edges: true, ..plain });
    };
    let traits = Traits {
        origin,
        obstacle: Some(obstacle),
        survives_reports: false,
        crash_statuses: &[LIBFUZZER_OUT_OF_MEMORY_STATUS, RUST_PANIC_STATUS],
        ..plain
    };
    (Kind::Spawned, false, traits)
}
