#!/usr/bin/env python3
"""Build src/, run every planted bug, check the output, and write reports/ and truth.json.

A build is named COMPILER-MODE-LEVEL. A trailing "+" makes it a later checkout: another build
directory, and comment lines that shift every function by a different amount.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE / "build"
SYMBOLIZER = "/usr/lib/llvm-19/bin/llvm-symbolizer"
OWN = r"\b(?:broker\.c|raster\.c|spool\.c|cli\.c|support\.h|formula\.cpp|settings\.cpp|ledger\.rs)\b"
COLOUR = r"\x1b\[[0-9;]*m"
MODES = {
    "asan": "-fsanitize=address",
    "ubsan": "-fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all",
    "lsan": "-fsanitize=leak",
    "msan": "-fsanitize=memory",
    "origins": "-fsanitize=memory -fsanitize-memory-track-origins",
    "tsan": "-fsanitize=thread",
    "fuzz": "-fsanitize=address,fuzzer",
    "gdb": "-fstack-protector-strong",
    "fortify": "-D_FORTIFY_SOURCE=2",
    "bare": "",
}
EVIDENCE = {
    "null-dereference": r"SEGV on unknown address 0x0{9}|runtime error: .*null pointer",
    "segv": r"SEGV on unknown address (?!0x0{9})|SIGSEGV",
    "divide-by-zero": r"Sanitizer: FPE|division by zero|SIGFPE",
    "memory-leak": r"detected memory leaks",
    "assertion-failure": r"Assertion `.*' failed",
    "abort": r"(?s)fatal: .*(?:SIGABRT|ABRT on|deadly signal)",
    "uncaught-exception": r"terminate called after throwing",
    "stack-smashing": r"stack smashing detected",
    "fortify-abort": r"buffer overflow detected",
    "signed-integer-overflow": r"signed integer overflow",
    "invalid-shift": r"shift exponent",
    "index-out-of-bounds": r"index -?\d+ out of bounds",
    "misaligned-address": r"misaligned address",
    "invalid-bool": r"not a valid value for type '(?:const )?bool'",
    "float-cast-overflow": r"outside the range of representable",
    "panic": r"panicked at",
    "timeout": r"libFuzzer: timeout",
    "out-of-memory": r"libFuzzer: out-of-memory",
    "data-race": r"ThreadSanitizer: data race",
    "double-free": r"attempting double-free",
    "bad-free": r"attempting free on address which was not malloc",
}


@dataclass(frozen=True)
class Run:
    """One report. `kind` and `function` override the bug's; function "-" means none is named."""

    build: str
    text: str
    case: str = "plain"
    saved: str = ""
    kind: str = ""
    function: str = ""


@dataclass(frozen=True)
class Bug:
    """One root cause. `function` is a pattern where the crash may land in any of several."""

    source: str
    name: str
    kind: str
    function: str
    runs: tuple[Run, ...]


def bug(source: str, name: str, kind: str, function: str, *runs: Run) -> Bug:
    return Bug(source, name, kind, function, runs)


R = Run
B, IM, SP, F, S, L, P = (
    "broker.c", "raster.c", "spool.c", "formula.cpp", "settings.cpp", "ledger.rs", "roster.py")
GA, GA2, CA, CA2 = "gcc-asan-O0", "gcc-asan-O2+", "clang-asan-O0", "clang-asan-O2+"
GU, CU, FZ, GD, GD2 = "gcc-ubsan-O0", "clang-ubsan-O1+", "clang-fuzz-O1", "gcc-gdb-O0", "clang-gdb-O1+"
RD, RO, RF, RN = "rust-short-O0", "rust-short-O2+", "rust-full-O0", "rust-none-O0"
PY, PY2 = "python-bare-O0", "python-bare-O0+"
HEAP, UAF, NULL = "heap-buffer-overflow", "heap-use-after-free", "null-dereference"
THROW, SIGNED, UNINIT = "uncaught-exception", "signed-integer-overflow", "use-of-uninitialized-value"
CALLER, BUILT, INPUT, TOOL = "merge:caller", "merge:build", "merge:input", "merge:tool"
HELPER, SAME, LIB = "split:helper", "split:function", "split:library"

BUGS = [
    bug(B, "topic", HEAP, "put_bytes", R(GA, "PUB " + "t" * 20, HELPER),
        R(GA, "ALIAS =" + "u" * 45, CALLER, "crlf"), R(FZ, "BRIDGE " + "v" * 30, CALLER),
        R(CA2, "PUB " + "w" * 19, BUILT, "actions")),
    bug(B, "frame", HEAP, "put_bytes", R(GA, "BODY fourteen-bytes", HELPER),
        R(CA, "BODY hello", BUILT, "colour")),
    bug(B, "ack", HEAP, "load_be16", R(CA, "ACK abcd", HELPER), R(GA2, "ACK abcdefgh", BUILT)),
    bug(B, "subscribe", HEAP, "load_be16", R(CA, "SUB 4abc", HELPER),
        R(FZ, "SUB 7ab", BUILT, "mail")),
    bug(B, "kick", UAF, "session_count", R(GA, "OPEN 1\nKICK 1\nPING"),
        R(GA, "OPEN 2\nKICK 2\nWHO", "merge:use-site", function="session_describe"),
        R(CA2, "OPEN 3\nKICK 3\nPING", BUILT, "cut")),
    bug(B, "retained", UAF, "retain_replay", R(GA, "RETAIN abc\nCLEAR\nREPLAY"),
        R(FZ, "RETAIN a longer message\nCLEAR\nREPLAY", BUILT, "utf16")),
    bug(B, "will", "double-free", "mem_put", R(GA, "OPEN 1\nWILL bye\nDROP"),
        R(CA, "OPEN 2\nWILL farewell\nDROP", BUILT, "compose")),
    bug(B, "name", "stack-buffer-overflow", "client_name", R(GA, "NAME " + "n" * 30, LIB),
        R(CA2, "NAME " + "m" * 40, BUILT),
        R("gcc-fortify-O2", "NAME " + "n" * 50, TOOL, kind="fortify-abort")),
    bug(B, "peer", "fortify-abort", "peer_label", R("gcc-fortify-O2", "PEER " + "p" * 40, LIB),
        R("gcc-fortify-O1+", "PEER " + "q" * 90, BUILT, "jenkins")),
    bug(B, "password", "stack-smashing", "unescape_password", R(GD, "PASS " + "x" * 28),
        R(GD, "PASS " + "y" * 70, INPUT, "noise")),
    bug(B, "reason", "global-buffer-overflow", "reason_text", R(GA, "REASON 6"),
        R(CA2, "REASON 7", BUILT, "gitlab")),
    bug(B, "keepalive", NULL, "apply_option", R(GA, "OPT keepalive", SAME),
        R(CA, "OPT keepalive 30", BUILT)),
    bug(B, "early-will", NULL, "apply_option", R(GA, "OPT will", SAME), R(FZ, "OPT will,1", BUILT, "crlf")),
    bug(B, "qos", "assertion-failure", "check_header", R(FZ, "HDR 3 0", SAME), R(GD, "RESEND 7", CALLER),
        R("gcc-bare-O1+", "HDR 9 1", TOOL, "noise")),
    bug(B, "flags", "assertion-failure", "check_header", R(FZ, "HDR 1 64", SAME),
        R(GD2, "HDR 0 255", TOOL, "mail")),
    bug(B, "version", "abort", "die", R(GD, "VER 3", HELPER), R(FZ, "VER 77", TOOL)),
    bug(B, "window", "abort", "die", R(GD, "REL 3", HELPER), R(GD2, "REL 12", BUILT, "journal")),
    bug(B, "auth", "memory-leak", "mem_get", R(CA, "AUTH guest", HELPER),
        R(CA2, "AUTH a\nAUTH bb\nAUTH ccc", BUILT), R("clang-lsan-O0", "AUTH somebody", TOOL, "actions")),
    bug(B, "filter", "memory-leak", "mem_get", R(CA, "FILTER a/##", HELPER), R(FZ, "FILTER ##/b/c", BUILT)),
    bug(B, "properties", "timeout", "skip_properties", R(FZ, "PROPS 120"),
        R(FZ, "PROPS 0", INPUT, "jenkins")),
    bug(B, "queue", "out-of-memory", "mem_get", R(FZ, "QUEUE 3000000000"),
        R(FZ, "QUEUE 9000000123", INPUT, "cut")),
    bug(IM, "stride", SIGNED, "row_stride", R(GU, "head 2000000000 1 8\nrows"),
        R(CU, "head 70000 1 70000\nthumb", CALLER),
        R(GU, "head 900000000 1 24\nrows", "merge:no-stack", "nostack", function="-")),
    bug(IM, "right", SIGNED, "place_frame", R(GU, "frame 2147483646 1", SAME),
        R(CU, "head 90 1 8\nframe 2147483600 1", BUILT, "colour")),
    bug(IM, "area", SIGNED, "place_frame", R(GU, "frame 1 2000000000", SAME),
        R(GU, "head 4 3000 8\nframe 0 999999", INPUT, "utf16")),
    bug(IM, "mask", "invalid-shift", "channel_mask", R(GU, "mask 32"), R(CU, "mask -3", INPUT)),
    bug(IM, "gamma", "index-out-of-bounds", "gamma_at", R(CU, "gamma 9"),
        R(CU, "gamma -2", INPUT, "compose")),
    bug(IM, "tile", "divide-by-zero", "tiles_across", R(GU, "tile 0"), R(CA, "tile 0", TOOL),
        R(GD, "head 640 480 8\ntile x", TOOL, "crlf")),
    bug(IM, "dpi", "float-cast-overflow", "dots_per_inch", R(CU, "phys 1e30"), R(GU, "phys -inf", BUILT)),
    bug(IM, "tag", "misaligned-address", "chunk_tag", R(GU, "tag 1"), R(CU, "tag 6", BUILT, "mail")),
    bug(IM, "intent", UNINIT, "profile_apply", R("clang-origins-O0", "icc x"),
        R("clang-msan-O1+", "embed y", CALLER), R("clang-origins-O0", "embed z", CALLER, "actions")),
    bug(IM, "background", UNINIT, "read_background", R("clang-origins-O0", "back 1"),
        R("clang-msan-O1+", "back 1 2", BUILT, "colour")),
    bug(IM, "scroll", "memcpy-param-overlap", "scroll_row", R(GA, "scroll 3", LIB), R(CA, "scroll 9", BUILT)),
    bug(IM, "comment", "negative-size-param", "read_comment", R(CA, "text 1", LIB),
        R(GA, "text -40", BUILT, "journal")),
    bug(IM, "keyword", "bad-free", "mem_put", R(GA, "key _title"), R(CA, "key ___author", BUILT)),
    bug(IM, "left", HEAP, "filter_row", R(GA, "row 1 12", SAME), R(CA, "row 1 40", BUILT, "noise")),
    bug(IM, "fill", HEAP, "filter_row", R(GA, "row 2 12", SAME), R(GA2, "row 2 33", BUILT)),
    bug(IM, "palette", NULL, "compare_entries", R(GA, "palette 2"), R(CA, "palette 19", BUILT),
        R(CU, "palette 7", TOOL, "gitlab")),
    bug(IM, "directory", "stack-overflow", "follow_directory", R(GA, "dir 0"),
        R(CA, "dir 1 2 0", BUILT, "cut")),
    bug(IM, "strip", "segv", "seek_strip", R(GA, "strip 900000000000"), R(GD, "strip 7000000000000", TOOL)),
    bug(SP, "pages", "data-race", "count_page", R("clang-tsan-O1", "p1 p2"),
        R("gcc-tsan-O0+", "p2 p1", BUILT, "jenkins")),
    bug(SP, "bytes", "data-race", "count_bytes", R("clang-tsan-O1", "b1 b2")),
    bug(SP, "paper", "data-race", "get_paper", R("clang-tsan-O1", "s1 g2"),
        R("clang-tsan-O1", "s2 g1", "merge:race-order", function="set_paper")),
    bug(F, "operands", HEAP, "push", R(GA, "ints 9"), R(GA, "reals 6", "merge:template"),
        R(FZ, "reals 5", BUILT, "utf16")),
    bug(F, "nesting", "stack-overflow", "sum|product|atom", R(GA, "eval " + "(" * 400000),
        R(FZ, "eval 1+" + "(" * 400000, "merge:recursion"),
        R(GA, "eval " + "1+(2%(" * 150000, "merge:recursion", "cut")),
    bug(F, "cycle", "stack-overflow", "expand", R(GA, "link 0\nexpand 0", "split:recursion")),
    bug(F, "modulo", "divide-by-zero", "product", R(GA, "eval 5%0"), R(FZ, "eval 1+((2+(7%0)))", CALLER)),
    bug(F, "column", THROW, "column", R(GD, "col 5", LIB), R(FZ, "fit 40", CALLER),
        R(GD, "fit 3", CALLER, "compose")),
    bug(F, "row", THROW, "row", R(GD, "row 5", LIB), R(FZ, "row 2", TOOL, "crlf")),
    bug(F, "digits", THROW, "precision", R(FZ, "digits many", LIB), R(GD, "digits ?", TOOL)),
    bug(F, "zoom", THROW, "zoom", R(FZ, "zoom fit", LIB), R(FZ, "zoom 99999999999", INPUT)),
    bug(F, "unresolved", THROW, "unknown", R(GD, "name Total"), R(FZ, "name tax_rate", INPUT, "actions")),
    bug(F, "duplicate", UAF, "duplicate", R(GA, "dup 1"), R(FZ, "dup 30", BUILT, "mail")),
    bug(F, "repeat", "out-of-memory", "repeat", R(FZ, "rept 5000000000", LIB)),
    bug(S, "hook", UAF, "changed", R(GA, "watch=\nunwatch=\nset=1"),
        R(FZ, "watch=\nunwatch=\nreload=", CALLER), R(GA2, "watch=\nunwatch=\nset=4", BUILT, "colour")),
    bug(S, "blob", "alloc-dealloc-mismatch", "~Blob", R(GA, "blob=10"), R(FZ, "blob=300", BUILT)),
    bug(S, "include", "memory-leak", "include", R(GA, "include=a"),
        R(GA2, "include=a\ninclude=b", BUILT, "gitlab")),
    bug(S, "indent", NULL, "level", R(GA, "indent="), R(FZ, "indent=", BUILT, "noise")),
    bug(S, "close", "assertion-failure", "close", R(FZ, "end=1"), R("gcc-bare-O0", "end=4", TOOL)),
    bug(S, "port", "stack-use-after-scope", "default_port", R(GA, "port=0"), R(FZ, "port=x", BUILT)),
    bug(S, "interpolate", "timeout", "interpolate", R(FZ, "text=$self"),
        R(FZ, "text=" + "$s " * 300 + "$self", INPUT)),
    bug(S, "verbose", "invalid-bool", "is_verbose", R(GU, "verbose=2"),
        R(GU, "verbose=200", INPUT, "journal")),
    bug(L, "month", "panic", "month_total", R(RD, "month 12"), R(RO, "quarter 9", CALLER),
        R(RN, "month 40", "merge:no-stack", function="-")),
    bug(L, "colon", "panic", "transfer", R(RD, "move cash", SAME), R(RF, "move 10", BUILT, "crlf")),
    bug(L, "account", "panic", "transfer", R(RD, "move bank:5", SAME), R(RD, "move x:7", INPUT, "actions")),
    bug(L, "cents", "panic", "parse_cents", R(RD, "pay 1.5"), R(RF, "split 1,,2", CALLER)),
    bug(L, "memo", "panic", "short_memo", R(RD, "memo the café noir"),
        R(RO, "memo 東京の昼食", INPUT, "utf16")),
    bug(L, "withdraw", "panic", "execute", R(RD, "take 60"), R(RO, "take 900", BUILT, "mail")),
    bug(P, "json", "JSONDecodeError", "load_record", R(PY, "load {"), R(PY2, "pay [1] x", CALLER),
        R(PY, "badge nope", CALLER, "compose")),
    bug(P, "date", "ValueError", "shift_start", R(PY, "start soon"),
        R(PY2, "week 2024-01-01,2024-02-30", CALLER)),
    bug(P, "rate", "KeyError", "pay", R(PY, 'pay {"kind": "late"}', SAME),
        R(PY2, 'pay {"kind": "weekend"}', INPUT, "jenkins")),
    bug(P, "hours", "KeyError", "pay", R(PY, "pay {}", SAME), R(PY2, 'pay {"kind": "day"}', BUILT, "crlf")),
    bug(P, "badge", "KeyError", "field", R(PY, "badge {}", HELPER)),
    bug(P, "site", "KeyError", "field", R(PY, "site {}", HELPER)),
    bug(P, "chain", "RecursionError", "chain_of_command", R(PY, 'chain {"ann": "ann"}'),
        R(PY2, 'chain {"ann": "bo", "bo": "ann"}', BUILT, "noise")),
    bug(P, "grade", "RosterError", "grade", R(PY, "grade B"), R(PY2, "grade senior", INPUT, "mail")),
]


def shifted(path: Path) -> str:
    """Return the source with a comment added at each blank line."""
    note = "# Changed in 2.1.\n" if path.suffix == ".py" else "// Changed in 2.1.\n"
    return path.read_text().replace("\n\n", "\n\n" + note * 2)


@cache
def build(source: str, name: str) -> Path:
    """Build one program and return its directory."""
    compiler, mode, level = name.rstrip("+").split("-")
    stem = Path(source).stem
    folder = BUILD / f"{stem}-{name}"
    (folder / "src").mkdir(parents=True)
    for file in (source, "support.h", "cli.c"):
        path = HERE / "src" / file
        (folder / "src" / file).write_text(shifted(path) if name.endswith("+") else path.read_text())
    if compiler == "python":
        return folder
    if compiler == "rust":
        command = ["rustc", "--edition=2021", "-g", f"-Copt-level={level[1]}", "-Coverflow-checks=on"]
    else:
        drivers = {"gcc": ("gcc", "g++"), "clang": ("clang-19", "clang++-19")}
        command = [drivers[compiler][source.endswith(".cpp")], "-g", f"-{level}", "-w", "-pthread",
                   "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls", *MODES[mode].split()]
        command += [] if mode == "fuzz" else ["src/cli.c"]
    subprocess.run([*command, f"src/{source}", "-o", stem], cwd=folder, check=True)
    return folder


def execute(source: str, run: Run) -> str:
    """Run one input and return the output, with neutral paths."""
    compiler, mode, _ = run.build.split("-")
    folder, stem = build(source, run.build), Path(source).stem
    (folder / "input.txt").write_text(run.text + "\n")
    colour = "color=always" if run.saved == "colour" else "color=never"
    env = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
    for tool in ("ASAN", "UBSAN", "MSAN", "TSAN", "LSAN"):
        env |= {f"{tool}_SYMBOLIZER_PATH": SYMBOLIZER, f"{tool}_OPTIONS": colour}
    env["UBSAN_OPTIONS"] += f":print_stacktrace={int(run.saved != 'nostack')}"
    command = [f"./{stem}", "input.txt"]
    if compiler == "python":
        command = [sys.executable, f"src/{source}", "input.txt"]
    elif compiler == "rust":
        env["RUST_BACKTRACE"] = {"short": "1", "full": "full", "none": "0"}[mode]
    elif mode == "fuzz":
        command.insert(1, "-timeout=2")
    elif mode in ("gdb", "fortify"):
        command = ["gdb", "-nx", "-q", "-batch", "-ex", "run", "-ex", "bt", "--args", *command]
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, timeout=90, check=False)
    home = f"/home/ci/jobs/4417/{stem}-2.1" if run.build.endswith("+") else f"/srv/build/{stem}"
    text = done.stdout.decode(errors="replace").replace(str(folder), home)
    return text.replace(str(Path(os.__file__).parent), "/usr/lib/python3.11").replace("/root/", "/home/dev/")


def bare_name(symbol: str) -> str:
    """Strip a symbol's scope, template arguments, parameters and Rust hash."""
    symbol = re.sub(r"::h[0-9a-f]{16}$", "", symbol.replace("(anonymous namespace)", "anon"))
    while (shorter := re.sub(r"<[^<>]*>", "", symbol)) != symbol:
        symbol = shorter
    return symbol.split("(")[0].split()[-1].split("::")[-1]


def innermost(source: str, text: str) -> str | None:
    """Return the innermost function of the program's own source that the text names."""
    if source.endswith(".py"):
        names = re.findall(r'roster\.py", line \d+, in (\S+)', text)
        return str(names[-1]) if names else None
    if source.endswith(".rs"):
        found = re.search(rf"(?m)^ *\d+: +(?:0x\w+ - )?(.*)\n +at .*{OWN}", text)
    else:
        found = re.search(rf"(?m)^ *#\d+ +(?:0x\w+ in )?(.*?) \S*{OWN}:\d", text) or re.search(
            rf"{OWN}:\d+: (.*): Assertion", text)
    return bare_name(found[1]) if found else None


def check(item: Bug, run: Run, text: str) -> tuple[str, str | None]:
    """Return the report's class and function; raise ValueError unless they are the planted ones."""
    text = re.sub(COLOUR, "", text)
    kind, planted = run.kind or item.kind, run.function or item.function
    default = rf"(?m)^(?:\w+\.)*{kind}: " if item.source == P else f"Sanitizer: {kind}"
    if not re.search(EVIDENCE.get(kind, default), text):
        raise ValueError(f"does not show {kind}")
    function = innermost(item.source, text)
    if not re.fullmatch(planted, function or "-"):
        raise ValueError(f"shows {function}, not {planted}")
    if re.search(r"/(?:tmp|work|root)\b", text):
        raise ValueError("holds a local path")
    return kind, function


def cut(text: str) -> str:
    """Cut the log in mid-line, after the stacks that decide its bug."""
    end = text.index("SUMMARY") - 25
    return text[:min(end, 3000)]


def save(text: str, how: str) -> bytes:
    """Return the log as someone saved it."""
    def prefixed(form: str) -> str:
        return "".join(form.format(s=7 + i // 40, f=104729 + i * 311) + line + "\n"
                       for i, line in enumerate(text.splitlines()))

    match how:
        case "crlf":
            text = text.replace("\n", "\r\n")
        case "utf16":
            return text.replace("\n", "\r\n").encode("utf-16")
        case "actions":
            text = f"##[group]Run make check\n##[endgroup]\n{text}"
            text += "##[error]Process completed with exit code 1."
            text = prefixed("2025-03-11T09:41:{s:02}.{f:07}Z ")
        case "jenkins":
            text = "[Pipeline] sh\n" + prefixed("[2025-02-04T17:20:{s:02}.118Z] ") + "Finished: FAILURE\n"
        case "gitlab":
            text = "\x1b[0K\x1b[32;1m$ ctest -V\x1b[0;m\n" + prefixed("12: ")
            text += "\x1b[31;1mERROR: Job failed: exit code 8\x1b[0;m\n"
        case "compose":
            text = prefixed("worker-1  | ") + "worker-1 exited with code 1\n"
        case "journal":
            text = prefixed("Apr 02 03:15:{s:02} node7 nightly[2291]: ")
        case "mail":
            head = "Subject: Re: crash on import\n\nOn Tuesday, Sam wrote:\n> Kim sent this:\n"
            text = head + prefixed("> > ") + "\nIs this the same as the timeout last week?\n"
        case "noise":
            text = ("INFO  loading 14 fixtures\nWARN  retry #1 after timeout (cache cold)\n"
                    f"test_overflow_guard ... ok\ntest_abort_path ... ok\n{text}"
                    "ERROR 1 of 14 fixtures failed\nmake: *** [Makefile:31: check] Error 1\n")
    return text.encode()


def main() -> None:
    shutil.rmtree(BUILD, ignore_errors=True)
    numbers = list(range(1, 1 + sum(len(item.runs) for item in BUGS)))
    random.Random(5813).shuffle(numbers)
    rows, files, faults = [], {}, []
    for item in BUGS:
        for run in item.runs:
            text = execute(item.source, run)
            try:
                text = cut(text) if run.saved == "cut" else text
                kind, function = check(item, run, text)
            except ValueError as error:
                faults.append(f"{item.name} {run.build}: {error}\n{text[:1800]}")
                continue
            report = f"{numbers.pop():03}.txt"
            files[report] = save(text, run.saved)
            case = run.case + (f"+log:{run.saved}" if run.saved not in ("", "nostack") else "")
            rows.append({"report": report, "bug": f"{Path(item.source).stem}-{item.name}", "class": kind,
                         "function": function, "case": case})
    if faults:
        raise SystemExit("\n".join(faults))
    shutil.rmtree(HERE / "reports", ignore_errors=True)
    (HERE / "reports").mkdir()
    for report, data in sorted(files.items()):
        (HERE / "reports" / report).write_bytes(data)
    (HERE / "truth.json").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    shutil.rmtree(BUILD)
    print(f"{len(rows)} reports of {len(BUGS)} bugs")


if __name__ == "__main__":
    main()
