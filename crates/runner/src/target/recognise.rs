//! Tells from an executable which engine it was built for, and so how to run it.

use super::{Entry, HARNESS, Reset, RunPlan, Server};
use crate::binary::elf::Elf;

/// The function to which libFuzzer's `main`, or a program's own, hands the harness.
const LIBFUZZER_DRIVER: &str = "_ZN6fuzzer12FuzzerDriverEPiPPPcPFiPKhmE";
/// The function to which a program's own `main` hands the harness.
const RUN_DRIVER: &str = "LLVMFuzzerRunDriver";
/// `__AFL_INIT` and `__AFL_LOOP` leave these texts in a program.
const DEFERRED_SIGNATURE: &str = "##SIG_AFL_DEFER_FORKSRV##";
const LOOP_SIGNATURE: &str = "##SIG_AFL_PERSISTENT##";
const RUST_PANIC_STATUS: u8 = 101;
/// libFuzzer's exit status after a huge allocation. None of its flags can change it.
const LIBFUZZER_OUT_OF_MEMORY_STATUS: u8 = 71;

/// What a program's file shows about it, besides its `RunPlan`.
#[derive(Debug, Clone, Copy)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one file"
)]
pub(crate) struct Traits {
    /// What kind of program it is, as shown to the user.
    pub description: &'static str,
    /// The runtime can be loaded into it with `LD_PRELOAD`.
    pub takes_preload: bool,
    /// The runtime can hook UBSan's reports, so UBSan need not end the process to make one noticed.
    pub survives_reports: bool,
    pub crash_statuses: &'static [u8],
    /// The program uses AFL++'s deferred mode, in which it chooses when its fork server starts.
    pub is_deferred: bool,
    /// It has AFL++'s persistent loop.
    pub has_loop: bool,
    /// Why cgfuzz's runtime cannot replace the driver of this libFuzzer binary, and what to do about it.
    pub takeover_obstacle: Option<&'static str>,
}

impl Default for Traits {
    fn default() -> Self {
        Self {
            description: "an uninstrumented program",
            takes_preload: false,
            survives_reports: false,
            crash_statuses: &[],
            is_deferred: false,
            has_loop: false,
            takeover_obstacle: None,
        }
    }
}

pub(crate) fn examine(elf: &Elf) -> (RunPlan, Traits) {
    let entry = if elf.mentions(HARNESS) || elf.section(".cgfuzz.driver").is_some() {
        Entry::Harness
    } else {
        Entry::Main
    };
    if elf.section(".cgfuzz").is_some() {
        let description = "a program built by cgfuzz";
        let traits = Traits {
            description,
            survives_reports: true,
            is_deferred: elf.has_text(DEFERRED_SIGNATURE),
            has_loop: elf.has_text(LOOP_SIGNATURE),
            ..Traits::default()
        };
        return (RunPlan::new(Server::Linked, entry).with_edges(), traits);
    }
    let is_rust = elf.has_text("RUST_BACKTRACE") && elf.has_text("panicked at");
    let base = Traits {
        takes_preload: elf.takes_preload(),
        survives_reports: elf.takes_preload() && elf.has_ubsan_hook(),
        crash_statuses: if is_rust { &[RUST_PANIC_STATUS] } else { &[] },
        ..Traits::default()
    };
    if is_afl(elf) {
        afl(elf, base)
    } else if is_libfuzzer(elf) {
        libfuzzer(elf, is_rust, base)
    } else if !base.takes_preload {
        (RunPlan::new(Server::Keeper, Entry::Main), base)
    } else if elf.section("__sancov_cntrs").is_some() {
        let traits = Traits {
            description: "a program with clang's edge counters",
            ..base
        };
        (RunPlan::new(Server::Preloaded, entry).with_edges(), traits)
    } else {
        (RunPlan::new(Server::Preloaded, Entry::Main), base)
    }
}

/// Fuzzers, cgfuzz among them, contain AFL's variable names too, so the symbols must agree as well.
fn is_afl(elf: &Elf) -> bool {
    // afl-gcc keeps its strings among the code.
    let in_code = || {
        elf.section(".text")
            .is_some_and(|code| memchr::memmem::find(code, b"__AFL_SHM_ID\0").is_some())
    };
    let only_attaches = elf.mentions("shmat") && !elf.mentions("shmget");
    let has_no_symbols = !elf.mentions("__libc_start_main");
    (elf.mentions("__afl_area_ptr") || only_attaches || has_no_symbols)
        && (elf.has_text("__AFL_SHM_ID") || in_code())
}

fn is_libfuzzer(elf: &Elf) -> bool {
    let has_counters = ["__sancov_cntrs", "__libfuzzer_extra_counters"]
        .iter()
        .any(|name| elf.section(name).is_some());
    elf.defines(LIBFUZZER_DRIVER)
        || (has_counters || elf.defines("__sanitizer_cov_8bit_counters_init"))
            && elf.has_text("==%lu== ERROR: libFuzzer: deadly signal")
}

fn afl(elf: &Elf, base: Traits) -> (RunPlan, Traits) {
    let traits = Traits {
        description: "an AFL++ binary",
        is_deferred: elf.has_text(DEFERRED_SIGNATURE),
        has_loop: elf.has_text(LOOP_SIGNATURE),
        ..base
    };
    // The driver's `main` is weak. A program's own must run, and says which function is the harness.
    let has_harness =
        elf.defines_strongly(HARNESS) || elf.defines_strongly("main") && elf.defines(RUN_DRIVER);
    // Under AFL++'s driver for libFuzzer harnesses, the harness can be called directly, in batches.
    if traits.takes_preload
        && elf.has_text("AFL_DRIVER_DONT_DEFER")
        && elf.section("__sancov_guards").is_some()
        && has_harness
    {
        return (
            RunPlan::new(Server::Preloaded, Entry::Harness).with_edges(),
            traits,
        );
    }
    let traits = Traits {
        survives_reports: false,
        ..traits
    };
    let mut plan = RunPlan::new(Server::Afl, Entry::Main).with_edges();
    if traits.has_loop {
        plan.reset = Reset::None;
    }
    (plan, traits)
}

fn libfuzzer(elf: &Elf, is_rust: bool, base: Traits) -> (RunPlan, Traits) {
    let is_cargo_fuzz = is_rust && elf.has_text("RUST_LIBFUZZER_DEBUG_PATH");
    let description = if is_cargo_fuzz {
        "a cargo-fuzz binary"
    } else {
        "a libFuzzer binary"
    };
    let takeover_obstacle = if elf.loader().is_none() {
        "it is linked statically; link it without -static, or build it with `cgfuzz cc`"
    } else if !base.takes_preload {
        "it does not start through the GNU C library alone (musl, Go); build it for a -gnu target"
    } else if !elf.defines(LIBFUZZER_DRIVER) && !elf.mentions(HARNESS) {
        "its symbols are stripped; use the binary from before `strip`, or link it without -s"
    } else {
        return (
            RunPlan::new(Server::Preloaded, Entry::Harness).with_edges(),
            Traits {
                description,
                ..base
            },
        );
    };
    let traits = Traits {
        description,
        takeover_obstacle: Some(takeover_obstacle),
        survives_reports: false,
        crash_statuses: &[LIBFUZZER_OUT_OF_MEMORY_STATUS, RUST_PANIC_STATUS],
        ..base
    };
    (RunPlan::new(Server::Keeper, Entry::Main), traits)
}
