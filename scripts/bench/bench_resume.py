#!/usr/bin/env python3
"""Branches after one search, after two of half the time, and after half the time with two workers."""

import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import benchlib
from benchlib import Library
from racing.builds import Builds
from racing.fuzzers import Cgfuzz
from racing.judge import BranchCounter


def branches(
    builds: Builds, library: Library, runs: Sequence[float], cores: Sequence[int], trial: int
) -> int:
    """After searches of these lengths, each from what the one before left, with a worker on each core."""
    fuzzer = Cgfuzz(builds, library, "clang", ["--workers", str(len(cores))])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number, seconds in enumerate(runs):
            [command] = fuzzer.commands(seconds, 100 * number + trial)
            benchlib.run(benchlib.pinned(command, cores), folder)
        return BranchCounter(builds.judge(library), folder, cores[0]).add(list(folder.glob("corpus/*")))


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=120)
    parser.add_argument("--libraries", default="freetype,lua,oniguruma")
    parser.add_argument("--trials", type=int, default=3)
    options = parser.parse_args()
    builds, cores, half = Builds(options.work, options.cgfuzz), benchlib.cores()[:2], options.seconds / 2
    rows = []
    for library in map(Library, options.libraries.split(",")):
        builds.cgfuzz(library, "clang")
        builds.judge(library)
        trials = []
        for trial in range(1, options.trials + 1):
            with ThreadPoolExecutor() as pool:
                whole = pool.submit(branches, builds, library, [options.seconds], cores[:1], trial)
                resumed = pool.submit(branches, builds, library, [half, half], cores[1:], trial)
            trials.append((whole.result(), resumed.result(), branches(builds, library, [half], cores, trial)))
        one, *others = map(statistics.median, zip(*trials, strict=True))
        rows.append([library.name, f"{one:g}", *(f"{count:g} ({count / one:.1%})" for count in others)])
    print(
        benchlib.table(["Library", "One search", "Two of half the time", "Two workers, half the time"], rows)
    )


if __name__ == "__main__":
    main()
