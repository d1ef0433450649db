#!/usr/bin/env python3
"""Python targets beside Atheris, on one core. Run it with a Python that has atheris, coverage, html5lib
and PyYAML.

Speed: in CPU time, with the engine and without start-up. Both engines drive a harness that ignores
their inputs and parses the same recorded ones, once each.
Coverage: both search for equally long, and coverage.py counts the branches that their corpora reach;
the table has the median and the range.
Exceptions are caught, since Atheris would stop at the first.
"""

import json
import os
import pickle
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from benchlib import TARGETS, Word, cores, fuzz, parser, pinned, run, table

PACKAGES = ["tomllib", "yaml", "html5lib"]
EXAMPLES = TARGETS / "python"
SCRIPT = EXAMPLES / "crash_word.py"
MAX_SIZE = 4096
STARTS = 40

# Goes after an example harness, in place of its last lines.
DRIVER = """
import mmap, os, pickle
job, state = os.environ["BENCH_JOB"], memoryview(mmap.mmap(-1, 8)).cast("q")  # state outlives a fork
folder = os.path.dirname(os.path.abspath(__file__))
recorded = open(f"{folder}/inputs", "wb", buffering=0) if job == "record" else None
inputs = pickle.load(open(f"{folder}/inputs", "rb")) if job == "repeat" else []

def note_cpu_time():
    "Of this process, of those between it and the benchmark, and of all that they have waited for."
    process, ticks = str(os.getpid()), 0
    while process != os.environ["BENCH_PID"]:
        fields = open(f"/proc/{process}/stat").read().rpartition(")")[2].split()
        process, ticks = fields[1], ticks + sum(map(int, fields[11:15]))
    with open(f"{folder}/times", "a") as file:
        print(ticks / os.sysconf("SC_CLK_TCK"), file=file)

def drive(data):
    if recorded:
        recorded.write(len(data).to_bytes(4, "little") + data)
    elif inputs:
        at = state[0] % len(inputs)
        if not at:
            note_cpu_time()
        data = inputs[at]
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
        variables = {"BENCH_JOB": job, "BENCH_PID": str(os.getpid())}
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

    def speeds(self, seconds: int) -> tuple[float, float]:
        """Executions a CPU second of cgfuzz and of Atheris, on the inputs of a search by Atheris."""
        self.atheris("record", f"-max_total_time={seconds}", "-seed=1")
        recording = self.folder / "inputs"
        log, inputs, at = recording.read_bytes(), [], 0
        while at < len(log):
            end = at + 4 + int.from_bytes(log[at : at + 4], "little")
            inputs.append(log[at + 4 : end])
            at = end
        recording.write_bytes(pickle.dumps(inputs))
        self.ours("repeat", "--iterations", len(inputs) + 1)
        ours = len(inputs) / self._cpu_seconds()
        self.atheris("repeat", f"-runs={len(inputs) + 1}")
        return ours, len(inputs) / self._cpu_seconds()

    def _cpu_seconds(self) -> float:
        """What one pass over the recorded inputs has just cost."""
        times = self.folder / "times"
        start, end = map(float, times.read_text().split()[:2])
        times.unlink()
        return end - start

    def branches(self, corpus: Path) -> int:
        coverage: list[Word] = [sys.executable, "-m", "coverage"]
        self._run("judge", [*coverage, "run", "--branch", f"--source={self.package}", self.plain, corpus])
        self._run("judge", [*coverage, "json", "-q"])
        return int(json.loads((self.folder / "coverage.json").read_text())["totals"]["covered_branches"])

    def coverage(self, seconds: int, trials: int) -> tuple[list[int], list[int]]:
        ours, theirs = [], []
        for seed in range(1, trials + 1):
            ours.append(self.branches(self.ours("search", "--time", seconds, "--rng-seed", seed)))
            theirs.append(
                self.branches(self.atheris("search", f"-max_total_time={seconds}", f"-seed={seed}"))
            )
        return ours, theirs


def script_speeds(cgfuzz: Path, seconds: float, folder: Path) -> tuple[float, float]:
    """Inputs a second for a script under cgfuzz, and when Python is started for each."""
    script = folder / "script.py"
    script.write_text(SCRIPT.read_text().replace("raise RuntimeError", "print"))
    options: list[Word] = ["--target", script, "--python", sys.executable, "--seed", "a", "--time", seconds]
    result = fuzz(cgfuzz, options, cores()[-1:])
    started = time.monotonic()
    for _ in range(STARTS):
        subprocess.run([sys.executable, script], input=b"a", check=True)
    return result["executions"] / result["seconds"], STARTS / (time.monotonic() - started)


def seconds_to_crash(cgfuzz: Path, seed: int) -> float:
    """The whole command, from the seed `a` to the stored finding."""
    options: list[Word] = ["--target", SCRIPT, "--python", sys.executable, "--seed", "a", "--rng-seed", seed]
    started = time.monotonic()
    if not fuzz(cgfuzz, [*options, "--stop-on-first", "--time", 60], cores()[-1:])["findings"]:
        sys.exit(f"cgfuzz found nothing in {SCRIPT}")
    return time.monotonic() - started


def spread(values: list[int]) -> str:
    return f"{statistics.median(values):g} ({min(values)} to {max(values)})" if values else ""


def main() -> None:
    options = parser(__doc__, seconds=6)
    options.add_argument("--record", type=int, default=10, help="seconds of inputs to measure speed on")
    options.add_argument("--trials", type=int, default=3, help="searches by each engine; 0 for speed only")
    options.add_argument("--packages", nargs="*", choices=PACKAGES, default=PACKAGES)
    args = options.parse_args()
    if missing := [name for name in ["atheris", "coverage", *args.packages] if not find_spec(name)]:
        sys.exit(f"this Python lacks {', '.join(missing)}: pip install atheris coverage html5lib PyYAML")
    if min(args.seconds, args.record) < 1:
        sys.exit("Atheris counts whole seconds; give --seconds and --record 1 or more")
    print(f"Python {platform.python_version()}, Atheris {version('atheris')}\n")
    rows = []
    for package in args.packages:
        print(f"measuring {package}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(args.cgfuzz, package, Path(folder))
            ours, theirs = bench.speeds(args.record)
            branches = map(spread, bench.coverage(round(args.seconds), args.trials))
            rows.append([package, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}", *branches])
    speeds = ["cgfuzz, runs/s", "Atheris, runs/s", "Ratio"]
    print(table(["Package", *speeds, "cgfuzz, branches", "Atheris, branches"], rows))
    with tempfile.TemporaryDirectory() as folder:
        ours, started = script_speeds(args.cgfuzz, min(args.seconds, 5), Path(folder))
    print(f"\nA script: {ours:,.0f} runs/s, {ours / started:.0f} times the {started:.0f} of starting Python.")
    slowest = max(seconds_to_crash(args.cgfuzz, seed) for seed in range(1, 4))
    print(f"{SCRIPT.name} from the seed `a`: found and triaged in {slowest:.1f} s, the slowest of 3 runs.")


if __name__ == "__main__":
    main()
