#!/usr/bin/env python3
"""Python targets beside Atheris, on one core. Run it with a Python that has atheris, coverage, html5lib
and PyYAML.

Speed: in CPU time, engine included. Both engines drive a harness that ignores their inputs and
parses the same recorded ones, once each.
Coverage: both search for equally long, and coverage.py counts the branches that their corpora reach.
Exceptions are caught, since Atheris would stop at the first.
"""

import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchlib import TARGETS, Word, cores, fuzz, parser, pinned, run, table

PACKAGES = ["tomllib", "yaml", "html5lib"]
EXAMPLES = TARGETS / "python"
MAX_SIZE = 4096
STARTS = 40

# Goes after an example harness, in place of its last lines.
DRIVER = """
import mmap, os, pickle
job, state = os.environ["BENCH_JOB"], memoryview(mmap.mmap(-1, 8)).cast("q")  # state outlives a fork
recorded = open(os.environ["BENCH_INPUTS"], "wb", buffering=0) if job == "record" else None
inputs = pickle.load(open(os.environ["BENCH_INPUTS"], "rb")) if job == "repeat" else []

def drive(data):
    if recorded:
        recorded.write(len(data).to_bytes(4, "little") + data)
    elif inputs:
        data = inputs[state[0] % len(inputs)]
        state[0] += 1
    try:
        TestOneInput(data)
    except Exception:
        pass

if job == "judge":
    for entry in os.scandir(sys.argv[1]):
        if entry.is_file() and not entry.name.startswith("."):
            drive(open(entry, "rb").read())
else:
    atheris.Setup(sys.argv, drive)
    atheris.Fuzz()
"""


def extra_cpu_seconds(command: Callable[[int], object], runs: int) -> float:
    """What that many runs cost in all of a command's processes, without its start-up."""
    marks = [sum(os.times()[2:4])]
    for count in (0, runs):
        command(count)
        marks.append(sum(os.times()[2:4]))
    return (marks[2] - marks[1]) - (marks[1] - marks[0])


class Bench:
    def __init__(self, cgfuzz: Path, package: str, folder: Path) -> None:
        self.cgfuzz, self.package, self.folder = cgfuzz, package, folder
        self.seeds = EXAMPLES / package / "seeds"
        self.harness = folder / "driver.py"
        source = (EXAMPLES / package / "harness.py").read_text().partition("if __name__")[0]
        self.harness.write_text(source + DRIVER)
        # coverage.py must see the package's own code, not what Atheris makes of it.
        self.plain = folder / "plain.py"
        self.plain.write_text(source.replace("with atheris.instrument_imports():", "if True:") + DRIVER)

    def _run(self, job: str, command: list[Word]) -> None:
        variables = {"BENCH_JOB": job, "BENCH_INPUTS": str(self.folder / "inputs")}
        run(pinned(command, cores()[-1:]), cwd=self.folder, env=variables)

    def _corpus(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def atheris(self, job: str, *options: Word) -> Path:
        corpus = self._corpus()
        for seed in self.seeds.iterdir():
            (corpus / seed.name).write_bytes(seed.read_bytes())
        self._run(job, [sys.executable, self.harness, corpus, f"-max_len={MAX_SIZE}", *options])
        return corpus

    def ours(self, job: str, *options: Word) -> Path:
        corpus = self._corpus()
        target: list[Word] = ["--target", self.harness, "--python", sys.executable, "--seeds", self.seeds]
        command: list[Word] = [self.cgfuzz, "run", *target, "--corpus", corpus, "--crashes", self._corpus()]
        self._run(job, [*command, "--fail-on", "never", "--triage-time", 0, *options])
        return corpus

    def speeds(self, seconds: float) -> tuple[float, float]:
        """Executions a CPU second of cgfuzz and of Atheris, on the inputs of a search by Atheris."""
        self.atheris("record", f"-max_total_time={round(seconds)}", "-seed=1")
        recording = self.folder / "inputs"
        log, inputs, at = recording.read_bytes(), [], 0
        while at < len(log):
            end = at + 4 + int.from_bytes(log[at : at + 4], "little")
            inputs.append(log[at + 4 : end])
            at = end
        recording.write_bytes(pickle.dumps(inputs))
        count = len(inputs)
        return (
            count / extra_cpu_seconds(lambda runs: self.ours("repeat", "--iterations", runs), count),
            count / extra_cpu_seconds(lambda runs: self.atheris("repeat", f"-runs={runs}"), count),
        )

    def branches(self, corpus: Path) -> int:
        coverage: list[Word] = [sys.executable, "-m", "coverage"]
        self._run("judge", [*coverage, "run", "--branch", f"--source={self.package}", self.plain, corpus])
        self._run("judge", [*coverage, "json", "-q"])
        return int(json.loads((self.folder / "coverage.json").read_text())["totals"]["covered_branches"])

    def coverage(self, seconds: float, trials: int) -> tuple[float, float]:
        seeds = range(1, trials + 1)
        ours = [self.ours("search", "--time", seconds, "--rng-seed", seed) for seed in seeds]
        theirs = [
            self.atheris("search", f"-max_total_time={round(seconds)}", f"-seed={seed}") for seed in seeds
        ]
        return statistics.median(map(self.branches, ours)), statistics.median(map(self.branches, theirs))


def script_speeds(cgfuzz: Path, seconds: float, folder: Path) -> tuple[float, float]:
    """Inputs a second for a script under cgfuzz, and when Python is started for each."""
    script = folder / "script.py"
    script.write_text((EXAMPLES / "crash_word.py").read_text().replace("raise RuntimeError", "print"))
    options: list[Word] = ["--target", script, "--python", sys.executable, "--seed", "a", "--time", seconds]
    result = fuzz(cgfuzz, options, cores()[-1:])
    started = time.monotonic()
    for _ in range(STARTS):
        subprocess.run([sys.executable, script], input=b"a", check=True)
    return result["executions"] / result["seconds"], STARTS / (time.monotonic() - started)


def main() -> None:
    options = parser(__doc__, seconds=20)
    options.add_argument("--trials", type=int, default=3, help="searches by each engine; 0 for speed only")
    options.add_argument("--packages", nargs="*", choices=PACKAGES, default=PACKAGES)
    args = options.parse_args()
    rows = []
    for package in args.packages:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(args.cgfuzz, package, Path(folder))
            ours, theirs = bench.speeds(args.seconds)
            branches = bench.coverage(args.seconds, args.trials) if args.trials else ("", "")
            rows.append([package, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}", *branches])
    header = [
        "Package",
        "cgfuzz, runs/s",
        "Atheris, runs/s",
        "Ratio",
        "cgfuzz, branches",
        "Atheris, branches",
    ]
    print(table(header, rows))
    with tempfile.TemporaryDirectory() as folder:
        ours, started = script_speeds(args.cgfuzz, min(args.seconds, 5), Path(folder))
    print(f"\nA script: {ours:,.0f} runs/s, {ours / started:.0f} times the {started:.0f} of starting Python.")


if __name__ == "__main__":
    main()
