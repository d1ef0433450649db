#!/usr/bin/env python3
"""Runs the bugs in scripts/bench/planted under libFuzzer and under cgfuzz, each with its default settings.

libFuzzer's program is built by clang with -fsanitize=fuzzer,address,undefined and no -O flag. cgfuzz builds
the same source with clang and with gcc, and runs libFuzzer's program too. The status is 1 if cgfuzz misses a
bug that libFuzzer reports.
"""

import hashlib
import json
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from benchlib import CLANG, CLANGXX, Word, build_once, cores, parser, run, table

PLANTED = Path(__file__).resolve().with_name("planted")
DECLARATION = re.compile(r'^PLANT\((\w+), "([^"]+)", (\w+)(, CLANG_ONLY)?\)', re.MULTILINE)
SHOWING = b"BUG!0123456789ab"
HARMLESS = b"BUt!0123456789ab"
CROWD = 300
BUILDS = ("clang", "gcc", "libfuzzer")
MISSED = "MISSED"


@dataclass(frozen=True)
class Bug:
    """planted.h explains the fields."""

    name: str
    source: Path
    classes: str
    start: str
    is_clang_only: bool

    @property
    def needs_search(self) -> bool:
        return self.start in ("SEARCH", "LARGE")

    @property
    def flags(self) -> list[str]:
        return ["-w", f"-DPLANTED={self.name}"]

    def write_inputs(self, folder: Path) -> None:
        """Makes the folders `seeds` and `corpus`."""
        inputs = [HARMLESS]
        if self.start in ("CROWD", "STORED"):
            inputs += [b"%d is harmless" % number + b"." * (number % 9) for number in range(CROWD)]
        if self.start == "LARGE":
            inputs.append(SHOWING.ljust(3000, b"."))
        if not self.needs_search:
            inputs.append(SHOWING)
        for name in ("seeds", "corpus"):
            (folder / name).mkdir()
        (folder / "seeds/first").write_bytes(b"first")
        for content in inputs:
            name = hashlib.sha1(content).hexdigest()
            (folder / ("corpus" if self.start == "STORED" else "seeds") / name).write_bytes(content)


@dataclass(frozen=True)
class Result:
    bug: Bug
    libfuzzer: str
    cgfuzz: dict[str, str]

    def misses(self, build: str) -> bool:
        return self.libfuzzer != MISSED and self.cgfuzz[build].startswith(MISSED)


def planted_bugs() -> list[Bug]:
    return [
        Bug(name, source, classes, start, bool(clang_only))
        for source in sorted(PLANTED.glob("*.c*"))
        for name, classes, start, clang_only in DECLARATION.findall(source.read_text())
    ]


@dataclass(frozen=True)
class Bench:
    cgfuzz: Path
    work: Path
    seconds: float
    builds: list[str]

    def measure(self, bug: Bug) -> Result:
        program = self.build_for_libfuzzer(bug)
        reported = self.under_libfuzzer(bug, program)
        result = Result(
            bug, reported, {build: self.under_cgfuzz(bug, build, program) for build in self.builds}
        )
        print(f"{bug.name}: {reported}; cgfuzz: {', '.join(result.cgfuzz.values())}", file=sys.stderr)
        return result

    def build_for_libfuzzer(self, bug: Bug) -> Path:
        version = hashlib.sha256(bug.source.read_bytes() + (PLANTED / "planted.h").read_bytes()).hexdigest()
        compiler = CLANG if bug.source.suffix == ".c" else CLANGXX
        command: list[Word] = [compiler, "-g", "-fsanitize=fuzzer,address,undefined", *bug.flags, bug.source]
        return build_once(self.work / f"{bug.name}-{CLANG}-{version[:10]}", command)

    def under_libfuzzer(self, bug: Bug, program: Path) -> str:
        limit = f"-max_total_time={round(self.seconds)}" if bug.needs_search else "-runs=0"
        # libFuzzer goes on after undefined behaviour. To stop there finds no less, and saves the wait.
        env = {"UBSAN_OPTIONS": "halt_on_error=1"} if bug.source.stem == "undefined" else {}
        with tempfile.TemporaryDirectory() as folder:
            bug.write_inputs(Path(folder))
            log = run([program, "-seed=1", limit, "corpus", "seeds"], Path(folder), env, check=False).stderr
        if "leak of" in log and re.search(rf" in {bug.name}\b", log):
            return "leak"
        summaries = re.findall(r"^SUMMARY: \w+: ([a-zA-Z][^/(\n]*)", log, re.MULTILINE)
        return str(summaries[-1]).strip() if summaries else MISSED

    def under_cgfuzz(self, bug: Bug, build: str, program: Path) -> str:
        if build == "gcc" and bug.is_clang_only:
            return "no such check"
        command: list[Word] = [self.cgfuzz, "run", "--json", "--rng-seed=1", "--triage-time=2"]
        command += ["--seeds=seeds", "--corpus=corpus"]
        command += [f"--time={self.seconds}"] if bug.needs_search else ["--iterations=0"]
        # The leak at start-up may be the first finding.
        command += ["--stop-on-first"] if bug.needs_search and "start_up" not in bug.name else []
        source = [f"--target={bug.source}", f"--cflags={' '.join(bug.flags)}"]
        command += [f"--target={program}"] if build == "libfuzzer" else source
        env = {"CGFUZZ_CC": "gcc" if build == "gcc" else CLANG, "CGFUZZ_CACHE": str(self.work / "cache")}
        with tempfile.TemporaryDirectory() as folder:
            bug.write_inputs(Path(folder))
            finished = run(command, Path(folder), env, check=False)
        answer = json.loads(finished.stdout or "{}")
        if "findings" not in answer:
            return f"{MISSED} (error: {' '.join(finished.stderr.split())[-200:]})"
        classes = [str(found["class"]) for found in answer["findings"] if found["function"] != "start_up"]
        right = [name for name in classes if re.fullmatch(bug.classes, name)]
        if right:
            return right[0]
        return f"{MISSED} (only {', '.join(classes)})" if classes else MISSED


def main() -> None:
    options = parser(__doc__, seconds=10)
    options.add_argument("--only", action="append", metavar="NAME", help="a bug or a file; * is a wildcard")
    options.add_argument("--build", action="append", choices=BUILDS, help="what cgfuzz runs; all by default")
    options.add_argument("--jobs", type=int, default=len(cores()))
    args = options.parse_args()
    bugs = [
        bug
        for bug in planted_bugs()
        if any(fnmatchcase(bug.name, only) or bug.source.stem == only for only in args.only or ["*"])
    ]
    if not bugs:
        options.error(f"no bug in {PLANTED} has that name")
    for variable in [name for name in os.environ if name.endswith("SAN_OPTIONS")]:
        del os.environ[variable]
    bench = Bench(args.cgfuzz, args.work / "defaults", args.seconds, args.build or list(BUILDS))
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(bench.measure, bugs))

    header = ["Bug", "Start", "libFuzzer", *(f"cgfuzz, {build} build" for build in bench.builds)]
    rows = [
        [each.bug.name, each.bug.start.lower(), each.libfuzzer, *each.cgfuzz.values()] for each in results
    ]
    print(table(header, rows))
    print(f"\nlibFuzzer reports {sum(each.libfuzzer != MISSED for each in results)} of {len(results)} bugs.")
    missed = {build: [each.bug.name for each in results if each.misses(build)] for build in bench.builds}
    for build, names in missed.items():
        print(f"Of those, cgfuzz misses {len(names)} on the {build} build. {' '.join(names)}".rstrip())
    sys.exit(any(missed.values()))


if __name__ == "__main__":
    main()
