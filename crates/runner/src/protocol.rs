//! The constants and the control block of `runtime/protocol/protocol.h`, which explains them.

use std::sync::atomic::AtomicU32;

pub const VERSION: u32 = 0x6367_0001;
pub const INTERRUPT_SIGNAL: i32 = 62;
pub const REPORT_STATUS: i32 = 86;

pub const MAX_EDGES: usize = 1 << 24;
pub const MAX_BATCH: usize = 1 << 16;
pub const MAX_WATCHED: usize = 1024;
pub const KNOWN_SLOTS: usize = 4096;
pub const BLOCK: usize = 32;
pub const OPTIONS_SLOT: usize = 4096;
pub const MAX_COMPARISONS: usize = 1 << 14;
pub const OPERAND_BYTES: usize = 32;
pub const COMPARISON_SIZE: usize = 8 + 2 * OPERAND_BYTES;
pub const MAX_READS: usize = 1 << 14;
pub const MAX_READ_STACKS: usize = 1024;
pub const READ_FRAMES: usize = 16;
pub const READ_STACK_SIZE: usize = 24 + 16 * READ_FRAMES;
pub const MAX_READ_MODULES: usize = 16;
pub const MAX_LISTENERS: usize = 16;
pub const LISTENER_TEXT: usize = 128;
pub const MAX_PASSAGES: usize = 200;
pub const PASSAGE_BYTES: usize = 4096;
pub const EXCHANGE_SIZE: usize = 28 + 17 * 128 + 200 * 4104;
pub const MODULE_PATH: usize = 4096;
pub const SCORE_SLOTS: usize = 1 << 17;
pub const MAX_SCORES: usize = 1 << 14;

pub const OWN_OPTIONS: usize = 1 << 19;
pub const EXTRA_COUNTERS: usize = 3 << 18;
pub const RESETS: usize = 13 << 16;
pub const HASHES: usize = 1 << 20;
pub const TRACE_STARTS: usize = 2 << 20;
pub const TRACE_BLOCKS: usize = 6 << 20;
pub const EXCHANGE: usize = 23 << 20;
pub const COMPARISONS: usize = 24 << 20;
pub const READS: usize = 51 << 19;
pub const MUTANTS: usize = 26 << 20;
pub const HITS: usize = 26 << 20;
pub const FREQUENCIES: usize = 40 << 20;
pub const SCORES: usize = 104 << 20;
pub const SEEN: usize = 105 << 20;
pub const RECORDS: usize = 121 << 20;
pub const LOG: usize = 122 << 20;
pub const SIZE: usize = 448 << 20;

pub const HARNESS: u32 = 0;
pub const STDIN: u32 = 1;
pub const FILE: u32 = 2;
pub const ARGUMENT: u32 = 3;
pub const SOCKET: u32 = 4;

pub const FROM_CLIENT: u32 = 0;
pub const FROM_SERVER: u32 = 1;
pub const CLIENT_ENDS: u32 = 2;
pub const SERVER_ENDS: u32 = 3;

pub const CAN_MUTATE: u32 = 1;
pub const CAN_CROSS_OVER: u32 = 2;
pub const LEAK_CHECK_BROKEN: u32 = 4;
pub const USED_THREADS: u32 = 8;
pub const CAN_CHECK_LEAKS: u32 = 16;
pub const LEAKS_AT_START: u32 = 32;
pub const CAN_SCORE: u32 = 128;
pub const MERGES_CASES: u32 = 256;
pub const CANNOT_FORK: u32 = 512;

pub const FRESH: u32 = 1;
pub const STOP_EACH: u32 = 2;
pub const NO_COVERAGE: u32 = 4;
pub const LOG_COMPARISONS: u32 = 8;
pub const HASH_COUNTS: u32 = 16;
pub const HASH_EDGES: u32 = 32;
pub const CHECK_LEAKS: u32 = 64;
pub const MUTATE: u32 = 128;
pub const DUMP_LINES: u32 = 256;
pub const NO_LEAKS: u32 = 512;
pub const ONLY_CHECK: u32 = 1024;
pub const TRACE_FAILURES: u32 = 2048;
pub const LOG_READS: u32 = 4096;
pub const SCORE: u32 = 8192;
pub const END_LOOP: u32 = 16384;
pub const FORK: u32 = 1 << 20;
pub const SHIFT_HEAP: u32 = 1 << 21;

pub const ARM_ALL: u32 = 1 << 28;
pub const ARM_WATCHED: u32 = 1 << 29;
pub const KEEP_HITS: u32 = 1 << 30;

pub const NOVEL: u32 = 1;
pub const SMALLER: u32 = 2;
pub const REJECTED: u32 = 4;
pub const REPORTED: u32 = 8;
pub const DIED: u32 = 16;
pub const TRACED: u32 = 32;
pub const RETIRED: u32 = 64;
pub const GOES_ON: u32 = 128;
pub const OUTGREW_QUARANTINE: u32 = 256;
pub const OUTGREW_FAKE_STACK: u32 = 512;
pub const LEAK_MAY_BE_OLDER: u32 = 1024;
pub const BROKE_RECORD: u32 = 2048;
pub const IN_PLACE: u32 = 1 << 20;

pub const SYSTEM_CALL: u32 = 1;
pub const STARTS_THREAD: u32 = 2;
pub const STARTS_PROGRAM: u32 = 3;
pub const SENDS_SIGNAL: u32 = 4;
pub const SETS_LIMIT: u32 = 5;
pub const CHANGES_MAPPING: u32 = 6;
pub const LOADS_LIBRARY: u32 = 7;
pub const FREES_STARTUP_BLOCK: u32 = 8;
pub const TOO_MUCH_MEMORY: u32 = 9;
pub const TOO_MANY_DESCRIPTORS: u32 = 10;
pub const UNKNOWN_SANITIZER: u32 = 11;
pub const MINGLED_SANITIZER: u32 = 12;
pub const NO_PAGE_MAP: u32 = 13;
pub const NO_FILTER: u32 = 14;
pub const NO_PATCHING: u32 = 15;

pub const NEARNESS: u32 = 0;
pub const MATCHES: u32 = 1;
pub const DEPTH: u32 = 2;
pub const CONTEXT: u32 = 3;
pub const CASES: u32 = 4;
pub const MEASURES: usize = 5;

pub const TIMEOUT: u32 = 0;
pub const OUT_OF_MEMORY: u32 = 1;

pub const fn record_size(input_size: usize) -> usize {
    (input_size + 7) & !3
}

macro_rules! control_block {
    ($($word:ident),*; $($array:ident: $length:expr),*; $($later:ident),*) => {
        /// The target can write anything here at any time, so no value read from it is trusted.
        #[repr(C)]
        pub struct Control {
            $(pub $word: AtomicU32,)*
            $(pub $array: [AtomicU32; $length],)*
            $(pub $later: AtomicU32,)*
        }

        #[cfg(test)]
        const OFFSETS: &[(&str, usize)] = &[
            $((stringify!($word), std::mem::offset_of!(Control, $word)),)*
            $((stringify!($array), std::mem::offset_of!(Control, $array)),)*
            $((stringify!($later), std::mem::offset_of!(Control, $later)),)*
        ];
    };
}

control_block! {
    version, delivery, input_argument, malloc_limit_mb, first_edge,
    ready, abilities, edges, child,
    request, flags, first, count, offset, sample_mask, watched, watch_below, mutation_seed,
    mutation_max_size, stop, interrupt,
    accepted, answered, index, outcome, status, trace_blocks, comparisons, mutants, crash_key,
    crash_known, microseconds, read_stdin,
    inputs_run, leak_check_due_ms;
    crash_statuses: 8, watch: MAX_WATCHED, known_crashes: KNOWN_SLOTS;
    gave_up, in_leak_check, has_suspects, is_reporting, quarantine_mb, fake_stack_log,
    last_traced_report, comparison_seed, measure, scores, is_starting, has_crashed
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;
    use std::process::Command;

    #[test]
    fn the_header_agrees() {
        let mut checks = "#include <stddef.h>\n#include \"protocol.h\"\n".to_owned();
        for (field, offset) in super::OFFSETS {
            writeln!(
                checks,
                "_Static_assert(offsetof(struct cgfuzz_control, {field}) == {offset}, \"{field}\");"
            )
            .unwrap();
        }
        // Each constant's Rust expression is also a C expression.
        checks += "#define OPERAND_BYTES CGFUZZ_OPERAND_BYTES\n";
        checks += "#define READ_FRAMES CGFUZZ_READ_FRAMES\n";
        checks += "#define CGFUZZ_READ_STACK_SIZE sizeof(struct cgfuzz_read_stack)\n";
        checks += "#define CGFUZZ_COMPARISON_SIZE sizeof(struct cgfuzz_comparison)\n";
        for line in include_str!("protocol.rs")
            .lines()
            .filter_map(|line| line.strip_prefix("pub const "))
        {
            let Some((declaration, value)) = line
                .strip_suffix(';')
                .and_then(|line| line.split_once(" = "))
            else {
                continue;
            };
            let name = declaration.split(':').next().unwrap();
            let value = if value.starts_with("0x") {
                value.replace('_', "")
            } else {
                value.to_owned()
            };
            writeln!(
                checks,
                "_Static_assert(CGFUZZ_{name} == ({value}), \"{name}\");"
            )
            .unwrap();
        }
        for line in include_str!("../runtime/python/cgfuzz_runtime/protocol.py").lines() {
            let Some((name, value)) = line.split_once(" = ") else {
                continue;
            };
            let in_header = match name.strip_prefix("AT_") {
                Some(field) => format!(
                    "offsetof(struct cgfuzz_control, {}) / 4",
                    field.to_lowercase()
                ),
                None => format!("CGFUZZ_{name}"),
            };
            writeln!(
                checks,
                "_Static_assert({in_header} == ({value}), \"Python's {name}\");"
            )
            .unwrap();
        }
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, checks).unwrap();
        let runtime = concat!(env!("CARGO_MANIFEST_DIR"), "/runtime/protocol");
        let compiled = Command::new("cc")
            .args(["-fsyntax-only", "-I", runtime])
            .arg(file.path())
            .output()
            .unwrap();
        assert!(
            compiled.status.success(),
            "{}",
            String::from_utf8_lossy(&compiled.stderr)
        );
    }
}
