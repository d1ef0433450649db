#!/usr/bin/env python3
"""From the seed `a`: the time to maze.c's bug, and the bugs of shallow.c that 10 seconds find.

Times are those of the search, on one core, with the default sanitizers.
"""

import statistics
import tempfile
from pathlib import Path

import benchlib
from benchlib import Word

SHALLOW_BUGS = 5
RUNS = 10


def main() -> None:
    options = benchlib.parser(__doc__, seconds=10).parse_args()
    core, rows = benchlib.cores()[:1], []
    with tempfile.TemporaryDirectory() as folder:

        def build(name: str, compiler: str) -> list[Word]:
            command = [options.cgfuzz, "build", benchlib.TARGETS / f"{name}.c"]
            target = benchlib.build_once(Path(folder, f"{name}-{compiler}"), command, {"CC": compiler})
            return ["--target", target, "--seed", "a", "--time", options.seconds]

        def seconds_to_all(shallow: list[Word], seed: int) -> float:
            """Each try is twice as long as the last, so the result is an upper bound."""
            for seconds in (options.seconds / 2**power for power in range(4, -1, -1)):
                words = [*shallow[:-1], seconds, "--rng-seed", seed]
                if len(benchlib.fuzz(options.cgfuzz, words, core)["findings"]) >= SHALLOW_BUGS:
                    return float(seconds)
            return float("inf")

        for compiler in ("gcc", benchlib.CLANG):
            maze, shallow = build("maze", compiler), build("shallow", compiler)
            solved = [
                benchlib.fuzz(options.cgfuzz, [*maze, "--stop-on-first", "--rng-seed", seed], core)["seconds"]
                for seed in range(RUNS)
            ]
            cleared = [seconds_to_all(shallow, seed) for seed in range(RUNS)]
            rows.append([compiler, *(f"{statistics.median(t):.2f} ({max(t):.2f})" for t in (solved, cleared))])
    print(benchlib.table(["Compiler", "maze.c, median (worst)", "All of shallow.c, within"], rows))


if __name__ == "__main__":
    main()
