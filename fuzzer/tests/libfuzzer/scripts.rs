//! What libFuzzer does for each flag, as shell scripts with their results. `./h` is `planted.c` under ASan.

pub struct Script {
    pub text: &'static str,
    pub status: i32,
    /// Patterns that a line of the output must match. One that starts with `!` must match none.
    pub lines: &'static [&'static str],
    /// The kinds of the artifacts in the working folder, each of which is named by its SHA-1.
    pub artifacts: &'static [&'static str],
}

const fn script(
    text: &'static str,
    status: i32,
    artifacts: &'static [&'static str],
    lines: &'static [&'static str],
) -> Script {
    Script {
        text,
        status,
        lines,
        artifacts,
    }
}

const WRITTEN: &str = r"^artifact_prefix='\./'; Test unit written to \./\w+-[0-9a-f]{40}$";
const OVERFLOW: &str = r"^==\d+==ERROR: AddressSanitizer: heap-buffer-overflow on address";
const IN_OVERFLOW: &str = r"^ +#0 0x\w+ in overflow \S*planted\.c:\d+";
const SIGNAL: &str = r"^==\d+== ERROR: libFuzzer: deadly signal$";
const IN_GIVE_UP: &str = r"^ +#\d+ 0x\w+ in give_up \S*planted\.c:\d+";
const TIMEOUT: &str = r"^==\d+== ERROR: libFuzzer: timeout after \d seconds$";
const LEAK: &str = r"^==\d+==ERROR: LeakSanitizer: detected memory leaks";
const HUGE: &str = r"^==\d+== ERROR: libFuzzer: out-of-memory \(malloc\(314572800\)\)$";
const OVER_RSS: &str = r"^==\d+== ERROR: libFuzzer: out-of-memory \(used: ";
const EXITED: &str = r"^==\d+== ERROR: libFuzzer: fuzz target exited$";
const EDITED: &str = r"^==\d+== ERROR: libFuzzer: fuzz target overwrites its const input$";
const INITED: &str = r"^#\d+\tINITED cov: \d+ ft: \d+ corp: \d+/\d+b .*exec/s: \d+ rss: \d+Mb$";

#[rustfmt::skip]
pub const FILES: &[Script] = &[
    script("printf a >a; printf b >b; ./h a b", 0, &[], &[
        r"^\./h: Running 2 inputs 1 time\(s\) each\.$", "^Running: b$", r"^Executed b in \d+ ms$", "NOTE: fuzzing was not performed",
    ]),
    script("printf a >a; PLANTED=talk ./h -runs=3 -print_final_stats=1 a 2>log | wc -l; cat log", 0, &[], &[
        "^3$", "^stat::number_of_executed_units: 3$",
    ]),
    script("printf heap >a; PLANTED=heap ./h a", 1, &[], &[OVERFLOW, IN_OVERFLOW]),
    script("printf heap >a; ASAN_OPTIONS=exitcode=77 PLANTED=heap ./h a", 77, &[], &[OVERFLOW]),
    script("printf heap >a; ASAN_OPTIONS=abort_on_error=1 PLANTED=heap ./h a", 134, &[], &[OVERFLOW, "!deadly signal"]),
    script("printf heap >a; PLANTED=heap ./h -max_len=3 a", 0, &[], &[]),
    script("printf abrt >a; PLANTED=abrt ./h a", 77, &[], &[SIGNAL, IN_GIVE_UP, "^SUMMARY: libFuzzer: deadly signal$"]),
    script("printf abrt >a; PLANTED=abrt ./h -handle_abrt=0 a", 134, &[], &["!deadly signal"]),
    script("printf abrt >a; ./h -error_exitcode=9 --plant=abrt a", 9, &[], &[SIGNAL]),
    script("printf trap >a; PLANTED=trap ./h a", 77, &[], &[SIGNAL]),
    script("printf segv >a; PLANTED=segv ./h a", 1, &[], &["ERROR: AddressSanitizer: SEGV"]),
    script("printf exit >a; PLANTED=exit ./h a", 77, &[], &[EXITED]),
    script("printf edit >a; PLANTED=edit ./h a", 77, &[], &[EDITED]),
    script("printf leak >a; PLANTED=leak ./h a", 77, &[], &[LEAK]),
    script("printf hang >a; PLANTED=hang ./h -timeout=1 -timeout_exitcode=8 a", 8, &[], &[TIMEOUT, r"in spin "]),
    script("printf huge >a; PLANTED=huge ./h -malloc_limit_mb=200 a", 71, &[], &[HUGE]),
    script("printf fill >a; PLANTED=fill ./h -rss_limit_mb=300 a", 71, &[], &[OVER_RSS]),
    script("printf heap >a; PLANTED=talk,heap ./h -close_fd_mask=3 a", 1, &[], &["!said on", OVERFLOW]),
    script("./h missing", 1, &[], &["^ERROR: The required directory \"missing\" does not exist$"]),
    script("./h -help=1", 0, &[], &["^Usage:$", r"^ max_total_time\s+0\s", r"^ timeout\s+1200\s"]),
    script("printf a >a; ./h -made_up=1 a", 0, &[], &["^WARNING: unrecognized flag '-made_up=1'"]),
    script("printf a >a; ./h a -ignore_remaining_args=1 missing -help=1", 0, &[], &["^Executed a "]),
];

#[rustfmt::skip]
pub const CORPUS: &[Script] = &[
    script("mkdir -p c/d; printf a >c/a; printf bb >c/d/b; PLANTED=path ./h -runs=0 c; ls c | wc -l", 0, &[], &[
        "^INFO:        2 files found in c$", r"^INFO: seed corpus: files: 2 min: 1b max: 2b total: 3b rss: \d+Mb$",
        r"^#3\tINITED cov: \d+ ft: \d+ corp: 2/3b ", r"^#3\tDONE ", r"^Done 3 runs in \d+ second\(s\)$", "^2$",
    ]),
    script("mkdir c; printf 'heap%0100d' 0 >c/a; PLANTED=heap ./h -runs=0 c", 1, &["crash"], &[OVERFLOW, WRITTEN]),
    script("mkdir c; printf leak >c/a; PLANTED=leak ./h -runs=0 c", 77, &["leak"], &[LEAK, WRITTEN]),
    script("mkdir c; printf a >c/a; PLANTED=none ./h -runs=0 c", 77, &["crash"], &["crash-da39a3ee5e6b4b0d3255bfef95601890afd80709"]),
    script("mkdir c; printf a >c/a; PLANTED=none ./h -runs=1 c", 77, &["crash"], &["crash-da39a3ee5e6b4b0d3255bfef95601890afd80709"]),
];

#[rustfmt::skip]
pub const SEARCH: &[Script] = &[
    script("./h -seed=1337 -runs=4", 0, &[], &[
        "^INFO: Seed: 1337$", r"^INFO: Loaded \d+ modules? +\(\d+ inline 8-bit counters\): \d+", "^Done 4 runs in ",
        "^INFO: A corpus is not provided", "^INFO: -max_len is not provided; libFuzzer will not generate inputs larger than 4096 bytes$",
    ]),
    script(
        "mkdir new old; printf a >old/a; PLANTED=path ./h -seed=1 -runs=20000 -print_final_stats=1 new old
         cd new; for f in *; do echo \"$f  $f\"; done | sha1sum -c; ls ../old; grep -lx a *; true",
        0, &[], &[
            INITED, r"^#\d+\tNEW    cov: \d+ ft: \d+ corp: ", r"^#20000\tDONE   cov: ", "^stat::number_of_executed_units: 20000$",
            r"^stat::new_units_added: +[1-9]", r"^stat::average_exec_per_sec: +\d+$", r"^stat::slowest_unit_time_sec: +\d+$",
            r"^stat::peak_rss_mb: +[1-9]", r"^\w{40}: OK$", "!FAILED", "!^da39a3ee", r"!^\w{40}$",
        ],
    ),
    script("./h -max_total_time=1 -use_value_profile=1", 0, &[], &[r"^Done \d+ runs in [1-9]\d* second"]),
    script("./h -seed=1 -runs=100 -verbosity=0", 0, &[], &[r"!^#\d", "!^Done"]),
    script("echo 1 >stop; ./h -stop_file=stop", 0, &[], &["^Done "]),
    script("PLANTED=long ./h -seed=1 -runs=20000 -max_len=10", 0, &[], &["^Done 20000 runs"]),
    script("mkdir c; printf 0123456789abc >c/a; PLANTED=long ./h -runs=9 -max_len=10 c", 0, &[], &["^Done 9 runs"]),
    script("PLANTED=high ./h -seed=1 -runs=20000 -only_ascii=1", 0, &[], &["^Done 20000 runs"]),
    script("PLANTED=high ./h -seed=1", 77, &["crash"], &[SIGNAL]),
    script("echo '\"open sesame!\"' >d; PLANTED=dict ./h -seed=1 -dict=d", 77, &["crash"], &["^Dictionary: 1 entries$", SIGNAL]),
    script("echo 'no quotes' >d; ./h -dict=d -runs=9", 1, &[], &["line 1"]),
    script("printf abrt >a; PLANTED=abrt ./h -runs=9 -seed_inputs=a", 77, &["crash"], &["^Base64: YWJydA==$"]),
    script("touch beside; PLANTED=file ./h -runs=100", 0, &[], &["^Done 100 runs"]),
    script("PLANTED=talk ./h -runs=9", 0, &[], &["^said on stdout$", "^said on stderr$"]),
    script("PLANTED=talk ./h -runs=9 -close_fd_mask=1", 0, &[], &["!said on stdout", "^said on stderr$"]),
    script("PLANTED=talk ./h -runs=9 -close_fd_mask=2", 0, &[], &["^said on stdout$", "!said on stderr", "^Done 9 runs"]),
    script("./h -runs=9 -create_missing_dirs=1 -artifact_prefix=a/b/ c/d; ls -d a/b c/d", 0, &[], &["^a/b$", "^c/d$"]),
    script("./h -runs=9 -artifact_prefix=a/", 1, &[], &["^ERROR: The required directory \"a/?\" does not exist$"]),
    script(
        "./h -print_final_stats=1 2>log & until grep -q INITED log; do sleep 0.1; done; kill $!; wait $!; s=$?; cat log; exit $s",
        72, &[], &[r"^==\d+== libFuzzer: run interrupted; exiting$", "^stat::number_of_executed_units: "],
    ),
    script("./h 2>&1 | grep -m1 INITED", 0, &[], &[INITED]),
    script("{ PLANTED=talk ./h -close_fd_mask=2; echo status $? >&2; } | head -1", 0, &[], &["^status 141$"]),
    script("./h 2>log & until grep -q INITED log; do sleep 0.1; done; kill -USR1 $!; wait $!", 0, &[], &[]),
];

#[rustfmt::skip]
pub const FAILURES: &[Script] = &[
    script("PLANTED=heap ./h -seed=1 -print_final_stats=1", 1, &["crash"], &[
        OVERFLOW, IN_OVERFLOW, r"^SUMMARY: AddressSanitizer: heap-buffer-overflow \S*planted\.c:\d+\S* in overflow$", WRITTEN,
        "^stat::number_of_executed_units: ", "!^Done", "!cgfuzz_",
    ]),
    script("ASAN_OPTIONS=exitcode=77 PLANTED=heap ./h -seed=1 -close_fd_mask=3", 77, &["crash"], &[OVERFLOW]),
    script("./h -seed=1 -error_exitcode=9 --plant=abrt", 9, &["crash"], &[SIGNAL, IN_GIVE_UP, "!AddressSanitizer: ABRT"]),
    script("ASAN_OPTIONS=handle_abort=1 PLANTED=abrt ./h -seed=1", 1, &["crash"], &["ERROR: AddressSanitizer: ABRT", IN_GIVE_UP]),
    script("PLANTED=asrt ./h -seed=1", 77, &["crash"], &["Assertion `size == 0' failed", SIGNAL]),
    script("PLANTED=trap ./h -seed=1", 77, &["crash"], &[SIGNAL]),
    script("PLANTED=segv ./h -seed=1", 1, &["crash"], &["ERROR: AddressSanitizer: SEGV"]),
    script("PLANTED=exit ./h -seed=1", 77, &["crash"], &[EXITED]),
    script("PLANTED=edit ./h -seed=1", 77, &["crash"], &[EDITED]),
    script("PLANTED=leak ./h -seed=1", 77, &["leak"], &[LEAK, WRITTEN, r"^SUMMARY: AddressSanitizer: \d+ byte\(s\) leaked in "]),
    script("mkdir c; printf abrt >c/a; PLANTED=abrt ./h -artifact_prefix=/proc/ c", 77, &[], &["^Base64: YWJydA==$"]),
    script("mkdir c; printf leak >c/a; PLANTED=leak ./h -runs=99 -detect_leaks=0 -artifact_prefix=c/ c; ls c", 0, &[], &["^Done 99 runs", "!^leak-"]),
    script("PLANTED=hang ./h -seed=1 -timeout=1", 70, &["timeout"], &[TIMEOUT, "in spin ", "^SUMMARY: libFuzzer: timeout$"]),
    script("mkdir c; printf hang >c/a; PLANTED=hang ./h -timeout=1 -timeout_exitcode=8 c", 8, &["timeout"], &[TIMEOUT]),
    script("PLANTED=huge ./h -seed=1 -malloc_limit_mb=200", 71, &["oom"], &[HUGE, "^SUMMARY: libFuzzer: out-of-memory$"]),
    script("PLANTED=huge ./h -seed=1 -rss_limit_mb=250", 71, &["oom"], &[HUGE]),
    script("mkdir c; printf fill >c/a; PLANTED=fill ./h -rss_limit_mb=300 c", 71, &["oom"], &[OVER_RSS]),
    script("mkdir a; PLANTED=abrt ./h -seed=1 -artifact_prefix=a/x-; ls a", 0, &[], &["^artifact_prefix='a/x-'; Test unit written to a/x-crash-", r"^x-crash-\w{40}$"]),
    script("PLANTED=abrt ./h -seed=1 -exact_artifact_path=it; echo; head -c4 it", 0, &[], &["Test unit written to it$", "^abrt$"]),
];

#[rustfmt::skip]
pub const PROCESSES: &[Script] = &[
    script("mkdir c; ./h -jobs=3 -workers=2 -runs=50 c; ls *.log; grep -l 'Done 50 runs' *.log | wc -l", 0, &[], &[
        "^=+ Job 2 exited with exit code 0 =+$", r"^fuzz-2\.log$", "^3$",
    ]),
    script("mkdir c; printf abrt >c/a; PLANTED=abrt ./h -jobs=2 -workers=2 c", 1, &["crash"], &["^=+ Job 1 exited with exit code [1-9]", SIGNAL]),
    script(
        "mkdir c; PLANTED=dict ./h c 2>log & until grep -q INITED log; do sleep 0.1; done
         sleep 1; printf 'open sesame!' >t; mv t c/; wait $!",
        77, &["crash"], &[],
    ),
    script("mkdir c; PLANTED=path ./h -fork=2 -max_total_time=2 c; ls c", 0, &[], &[
        r"^INFO: -fork=2: fuzzing in separate process\(s\)$", r"^#\d+: cov: \d+ ft: \d+ corp: \d+ exec/s:? \d+ oom/timeout/crash: 0/0/0 time: \d+s",
        r"^INFO: exiting: 0 time: \d+s$", r"^\w{40}$",
    ]),
    script("PLANTED=abrt ./h -fork=1 -seed=1", 77, &["crash"], &[SIGNAL, "^INFO: exiting: 77 "]),
    script("PLANTED=huge ./h -fork=1 -seed=1 -malloc_limit_mb=200 -ignore_ooms=0", 71, &["oom"], &[HUGE]),
    script("PLANTED=hang ./h -fork=1 -seed=1 -timeout=1 -ignore_timeouts=0", 70, &["timeout"], &[TIMEOUT]),
    script(
        "PLANTED=abrt,huge,hang ./h -fork=1 -seed=1 -ignore_crashes=1 -malloc_limit_mb=200 -timeout=1 2>log &
         until grep -q 'oom/timeout/crash: [1-9][0-9]*/[1-9][0-9]*/[1-9]' log; do kill -0 $! || exit 9; sleep 0.1; done; kill $!; wait $!; grep ERROR: log",
        0, &["crash", "oom", "timeout"], &[SIGNAL],
    ),
];

#[rustfmt::skip]
pub const TOOLS: &[Script] = &[
    script(
        "mkdir out in; printf a >out/old; printf ax >in/1; printf b >in/2; printf bx >in/3; printf heap >in/4
         PLANTED=path,heap ./h -merge=1 out in; echo has $(ls out)",
        0, &["crash"], &[
            "^MERGE-OUTER: 5 files, 1 in the initial corpus, 0 processed earlier$", r"^MERGE-OUTER: successful in \d+ attempt\(s\)$",
            r"^MERGE-OUTER: 1 new files with [1-9]\d* new features added; [1-9]\d* new coverage edges$", OVERFLOW,
            "^has e9d71f5ee7c92d6dc9e92ffdad17b8bd49418f98 old$",
        ],
    ),
    script(
        "mkdir out one two; printf a >one/1; printf b >two/2; export PLANTED=path
         ./h -merge=1 -merge_control_file=m out one >/dev/null 2>&1; grep -c '^FT 0 ' m; rm out/*
         ./h -merge=1 -merge_control_file=m out one two; echo has $(ls out | wc -l)",
        0, &[], &[
            "^1$", "^MERGE-OUTER: non-empty control file provided: 'm'$", "^MERGE-OUTER: 2 files, 0 in the initial corpus, 1 processed earlier$",
            "^MERGE-OUTER: 2 new files with ", "^has 2$",
        ],
    ),
    script("mkdir out in; printf a >in/1; echo junk >m; ./h -set_cover_merge=1 -merge_control_file=m out in; ls out", 0, &[], &[
        "^MERGE-OUTER: bad control file, will overwrite it$", "^86f7e437faa5a7fce15d1ddcb9eaeaea377667b8$",
    ]),
    script("mkdir out; ./h -merge=1 out", 0, &[], &["^INFO: Merge requires two or more corpus dirs$"]),
    script("printf 'heap and more' >a; PLANTED=heap ./h -seed=1 -minimize_crash=1 -runs=20000 -exact_artifact_path=b a && echo \"is $(cat b).\"", 0, &[], &[
        r"^CRASH_MIN: 'a' \(13 bytes\) caused a crash", r"^CRASH_MIN: failed to minimize beyond b \(4 bytes\), exiting$", r"^is heap\.$",
    ]),
    script("printf heapx >a; PLANTED=heap ./h -seed=1 -minimize_crash=1 -runs=20000 a && echo \"is $(cat minimized-from-$(sha1sum <a | head -c40)).\"", 0, &[], &[r"^is heap\.$"]),
    script("printf a >a; ./h -minimize_crash=1 -runs=9 a", 1, &[], &["^ERROR: the input a did not crash$"]),
    script("printf heap12 >a; PLANTED=heap ./h -cleanse_crash=1 -exact_artifact_path=b a && echo \"is $(cat b).\"", 0, &[], &[r"^is heap  \.$", "^CLEANSE: Replaced byte"]),
    script("printf heap >a; PLANTED=heap ./h -cleanse_crash=1 a", 1, &[], &["^ERROR: -cleanse_crash should be given one input file and -exact_artifact_path$"]),
];

pub const ALL: [&[Script]; 6] = [FILES, CORPUS, SEARCH, FAILURES, PROCESSES, TOOLS];
