#!/usr/bin/env python3
"""Executions a second of two cgfuzz binaries on the race's libraries, as a ratio.

Each binary builds the library itself, with ASan. Both go on from one corpus, so that they run like inputs,
and they take turns on one core. With --cpu-time the rate is by processor time, which suits a busy machine.
"""

import resource
import shutil
import statistics
import tempfile
from pathlib import Path

import benchlib
from benchlib import Library, Word
from racing.builds import Builds
from racing.fuzzers import MAX_LENGTH


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Side:
    """One cgfuzz binary and its build of one library."""

    def __init__(self, builds: Builds, library: Library) -> None:
        self.cgfuzz = builds.cgfuzz_path
        self.options: list[Word] = ["--target", builds.cgfuzz(library, "clang"), "--seeds", library.seeds]
        self.options += ["--max-input-size", MAX_LENGTH, "--triage-time", 0]

    def speed(self, corpus: Path, seconds: float, trial: int, by_processor_time: bool = False) -> float:
        before = processor_seconds()
        options: list[Word] = [*self.options, "--corpus", corpus, "--time", seconds, "--rng-seed", trial]
        result = benchlib.fuzz(self.cgfuzz, options, benchlib.cores()[-1:])
        spent = processor_seconds() - before if by_processor_time else result["seconds"]
        return float(result["executions"] / spent)


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=7)
    parser.add_argument("--baseline", type=benchlib.absolute, required=True, help="the other cgfuzz binary")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--only", action="append", help="a library's name")
    parser.add_argument("--cpu-time", action="store_true")
    options = parser.parse_args()
    names = options.only or sorted(folder.name for folder in (benchlib.TARGETS / "libraries").iterdir())
    builds = [Builds(options.work / "price", cgfuzz) for cgfuzz in (options.baseline, options.cgfuzz)]

    rows, medians = [], []
    for name in names:
        sides = [Side(build, Library(name)) for build in builds]
        speeds: list[list[float]] = [[], []]
        with tempfile.TemporaryDirectory() as scratch:
            start = Path(scratch, "start")
            sides[0].speed(start, options.seconds / 2, 0)
            for trial in range(1, options.trials + 1):
                for side in (0, 1) if trial % 2 else (1, 0):
                    corpus = shutil.copytree(start, Path(scratch, f"{trial}-{side}"))
                    speeds[side].append(sides[side].speed(corpus, options.seconds, trial, options.cpu_time))
        ratios = [ours / theirs for theirs, ours in zip(*speeds, strict=True)]
        medians.append(statistics.median(ratios))
        spread = f"{medians[-1]:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([name, *(f"{statistics.median(side):,.0f}" for side in speeds), spread])
    print(benchlib.table(["library", "baseline", "cgfuzz", "ratio"], rows))
    print(f"\ngeometric mean: {statistics.geometric_mean(medians):.2f}")


if __name__ == "__main__":
    main()
