#!/usr/bin/env python3
"""Group and minimize stb_truetype's crash files, beside afl-tmin and libFuzzer's -minimize_crash.

libFuzzer and AFL++ find the files, which are kept in WORK. libFuzzer's own build judges everyone: two
inputs are the same bug if it reports the same family of error on the same line of the library.
"""

import hashlib
import json
import random
import re
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import benchlib
from benchlib import Finished, Library, Word
from racing.builds import Builds
from racing.fuzzers import Afl, LibFuzzer
from racing.trial import run_trial

LIBRARY = Library("stb_truetype")
# Where a wild access lands decides which of these ASan says.
MEMORY_ERRORS = r"SEGV|.*-buffer-(over|under)flow|heap-use-after-free|unknown-crash|use-after-poison"
STABILITY_RUNS = 3

# The family of the error, and the line.
Bug = tuple[str, int]


def bug_in(report: str) -> Bug | None:
    kind = re.search(r"SUMMARY: \w+: (\S+)", report)
    line = re.search(r"#\d+ .*/stb_truetype\.h:(\d+)", report)
    if not kind or not line:
        return None
    return "memory" if re.fullmatch(MEMORY_ERRORS, kind[1]) else kind[1], int(line[1])


def collect(builds: Builds, folder: Path, count: int, seconds: float, core: int) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    trial = 0
    while len(list(folder.iterdir())) < count:
        trial += 1
        for name, fuzzer in (("afl", Afl(builds, LIBRARY)), ("libfuzzer", LibFuzzer(builds, LIBRARY))):
            with tempfile.TemporaryDirectory() as scratch:
                run_trial(fuzzer, seconds, trial, Path(scratch), core)
                for content in (path.read_bytes() for path in fuzzer.crashes(Path(scratch))):
                    (folder / f"{name}-{hashlib.sha256(content).hexdigest()[:16]}").write_bytes(content)
    return sorted(folder.iterdir())


class Bench:
    def __init__(self, builds: Builds, scratch: Path, core: int, limit: float) -> None:
        self.afl_tmin = builds.peer("afl/afl-tmin")
        self.cgfuzz, self.scratch, self.core, self.limit = builds.cgfuzz_path, scratch, core, limit
        self.ours, self.libfuzzer = builds.cgfuzz(LIBRARY, "clang"), builds.libfuzzer(LIBRARY)
        self.afl = builds.afl(LIBRARY, cmplog=False)

    def run(self, *command: Word, env: dict[str, str] | None = None) -> Finished:
        return benchlib.run(benchlib.pinned(command, [self.core]), self.scratch, env, check=False)

    def symbolized(self, path: Path) -> Finished:
        symbolizer = shutil.which(benchlib.CLANG.replace("clang", "llvm-symbolizer")) or ""
        return self.run(self.libfuzzer, "-timeout=5", path, env={"ASAN_SYMBOLIZER_PATH": symbolizer})

    def judge(self, path: Path) -> Bug | None:
        return bug_in(self.symbolized(path).stderr)

    def stable_bug(self, path: Path) -> Bug | None:
        """The bug, if every run of both builds puts it on one line."""
        bug, *others = {self.judge(path) for _ in range(STABILITY_RUNS)}
        ours = self.run(self.cgfuzz, "replay", path, "--target", self.ours).stdout
        line = re.search(r"#\d+ .*/stb_truetype\.h:(\d+)", ours)
        return bug if bug and not others and line and int(line[1]) == bug[1] else None

    def triage(self, inputs: Path, *options: Word) -> tuple[list[dict[str, Any]], float]:
        shutil.rmtree(self.scratch / "crashes", ignore_errors=True)
        done = self.run(self.cgfuzz, "triage", "--target", self.ours, "--import", inputs, "--json", *options)
        return json.loads(done.stdout)["findings"], done.seconds

    def pair(self, finding: dict[str, Any]) -> tuple[Path, Path]:
        minimized = self.scratch / finding["input"]
        return minimized.with_suffix(".orig"), minimized

    def by_cgfuzz(self, path: Path, output: Path) -> float:
        """The time includes the other bugs that it meets, which it also minimizes."""
        findings, seconds = self.triage(path, "--triage-time", self.limit)
        for original, minimized in map(self.pair, findings):
            if original.read_bytes() == path.read_bytes():
                shutil.copy(minimized, output)
        return seconds

    def by_afl(self, path: Path, output: Path) -> float:
        limit: list[Word] = ["timeout", "--signal=INT", self.limit]
        return self.run(*limit, self.afl_tmin, "-i", path, "-o", output, "--", self.afl, env=Afl.env).seconds

    def by_libfuzzer(self, path: Path, output: Path) -> float:
        """It has no end of its own: it stops when one round has tried this many inputs in vain."""
        options = ["-minimize_crash=1", "-runs=10000", f"-exact_artifact_path={output}"]
        env = {"ASAN_OPTIONS": "symbolize=0"}
        return self.run("timeout", self.limit, self.libfuzzer, *options, path, env=env).seconds


def whole_set(bench: Bench, folder: Path, runs: dict[Path, Finished]) -> None:
    files, symbolizing = list(runs), sum(run.seconds for run in runs.values())
    groups, grouping = bench.triage(folder, "--no-minimize")
    found_by_afl = sum(path.name.startswith("afl") for path in files)
    print(f"{len(files)} files, {found_by_afl} of them from AFL++")
    print(f"running each once, symbolized: {symbolizing:.1f} s")
    print(f"grouping into {len(groups)} findings: {grouping:.1f} s ({grouping / symbolizing:.1%} of that)")

    findings, seconds = bench.triage(folder)
    pairs = [bench.pair(finding) for finding in findings]
    stable = [(bug, small) for original, small in pairs if (bug := bench.stable_bug(original))]
    changed = [small.name for bug, small in stable if bench.judge(small) != bug]
    print(f"grouping and minimizing: {len(findings)} findings in {seconds:.1f} s")
    print(
        f"{len(stable) - len(changed)} of the {len(stable)} with a stable original are the same bug", *changed
    )


def one_by_one(bench: Bench, runs: dict[Path, Finished], count: int) -> None:
    # One file of each bug in turn, so that the commonest does not decide the result.
    by_bug: dict[Bug | None, list[Path]] = {}
    for path in random.Random(1).sample(list(runs), len(runs)):
        by_bug.setdefault(bug_in(runs[path].stderr), []).append(path)
    in_turn = sorted((turn, path) for paths in by_bug.values() for turn, path in enumerate(paths))
    sample: list[tuple[Path, Bug]] = []
    for _, path in in_turn:
        if len(sample) < count and (bug := bench.stable_bug(path)):
            sample.append((path, bug))

    tools: dict[str, Callable[[Path, Path], float]] = {
        "cgfuzz triage": bench.by_cgfuzz,
        "afl-tmin": bench.by_afl,
        "-minimize_crash": bench.by_libfuzzer,
    }
    rows, output = [], bench.scratch / "minimized"
    for name, minimize in tools.items():
        sizes, times, same = [], [], 0
        for path, bug in sample:
            output.unlink(missing_ok=True)
            times.append(minimize(path, output))
            result = output if output.exists() else path
            sizes.append(result.stat().st_size)
            same += bench.judge(result) == bug
        size, time = statistics.median(sizes), statistics.median(times)
        rows.append([name, f"{same} of {len(sample)}", f"{size:g}", f"{time:.1f}"])
    print(
        f"\none at a time, from a median of {statistics.median(p.stat().st_size for p, _ in sample):g} bytes"
    )
    print(benchlib.table(["Minimizer", "Still the same bug", "Median bytes", "Median seconds"], rows))


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=20)
    parser.add_argument("--files", type=int, default=200, help="to find, at least")
    parser.add_argument("--sample", type=int, default=10, help="of files to give to each minimizer")
    parser.add_argument("--limit", type=float, default=10, help="seconds for one file of the sample")
    options = parser.parse_args()
    builds, core = Builds(options.work, options.cgfuzz), benchlib.cores()[0]
    folder = options.work / "triage-crashes"
    files = collect(builds, folder, options.files, options.seconds, core)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(builds, Path(scratch), core, options.limit)
        runs = {path: bench.symbolized(path) for path in files}
        whole_set(bench, folder, runs)
        if options.sample:
            one_by_one(bench, runs, options.sample)


if __name__ == "__main__":
    main()
