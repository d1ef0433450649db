#!/usr/bin/env python3
"""libFuzzer's command line: its search beside `cgfuzz run`, and `./harness FILE` beside libFuzzer's.

The two searches use the same binary, run at the same time on a core each, and swap cores in every trial.
Needs clang with libFuzzer, and two idle cores.
"""

import os
import re
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import benchlib
from benchlib import Library, Word
from racing.builds import Builds
from racing.fuzzers import MAX_LENGTH

LIBRARIES = ["lua", "oniguruma", "freetype"]
STARTS = 200

# The edges that a search reached, and its runs.
Figures = tuple[int, int]


def with_flags(cgfuzz: Path, harness: Path, seeds: Path, seconds: int, seed: int, core: int) -> Figures:
    # Like `cgfuzz run`, this search goes on after a failure.
    flags = ["-fork=1", "-ignore_crashes=1", "-timeout=1", f"-max_len={MAX_LENGTH}", f"-seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "corpus").mkdir()
        command: list[Word] = [
            harness,
            *flags,
            f"-max_total_time={seconds}",
            "-close_fd_mask=3",
            "corpus",
            seeds,
        ]
        path = f"{cgfuzz.parent}:{os.environ['PATH']}"
        log = benchlib.run(benchlib.pinned(command, [core]), cwd=Path(folder), env={"PATH": path}).stderr
    runs, edges = re.findall(r"^#(\d+): cov: (\d+)", log, re.MULTILINE)[-1]
    return int(edges), int(runs)


def with_run(cgfuzz: Path, harness: Path, seeds: Path, seconds: int, seed: int, core: int) -> Figures:
    options: list[Word] = ["--target", harness, "--seeds", seeds, "--max-input-size", MAX_LENGTH]
    options += ["--time", seconds, "--rng-seed", seed, "--triage-time", 0]
    result = benchlib.fuzz(cgfuzz, options, [core])
    return result["coverage"]["covered"], result["executions"]


def search_row(cgfuzz: Path, name: str, harness: Path, seeds: Path, seconds: int, trials: int) -> list[str]:
    pairs = []
    for trial in range(1, trials + 1):
        cores = benchlib.cores()[:2][:: 1 if trial % 2 else -1]
        with ThreadPoolExecutor() as pool:
            searches = [
                pool.submit(search, cgfuzz, harness, seeds, seconds, trial, core)
                for search, core in zip((with_flags, with_run), cores, strict=True)
            ]
        pairs.append([search.result() for search in searches])
    row = [name]
    for figure in range(2):
        ratios = [flags[figure] / run[figure] for flags, run in pairs]
        row.append(f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    return row


def start_row(name: str, ours: Path, theirs: Path, file: Path) -> list[str]:
    times = [[benchlib.run([harness, file]).seconds for harness in (ours, theirs)] for _ in range(STARTS)]
    own, peer = (statistics.median(side) * 1000 for side in zip(*times, strict=True))
    return [name, f"{own:.1f} ms", f"{peer:.1f} ms", f"{own / peer:.2f}"]


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=15)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--only", action="append", help="a library's name")
    options = parser.parse_args()
    cgfuzz, seconds = options.cgfuzz, round(options.seconds)
    builds = Builds(options.work, cgfuzz)

    with tempfile.TemporaryDirectory() as scratch:
        source, ours, theirs, seeds = (Path(scratch, name) for name in ("maze.c", "ours", "theirs", "seeds"))
        source.write_text((benchlib.TARGETS / "maze.c").read_text().replace("abort();", "depth = 9;"))
        seeds.mkdir()
        (seeds / "a").write_text("a")
        flags: list[Word] = ["-O2", "-g", "-fsanitize=fuzzer,address", source]
        benchlib.run([benchlib.CLANG, *flags, "-o", theirs])
        benchlib.run([cgfuzz, "cc", *flags, "-o", ours], env={"CGFUZZ_CC": benchlib.CLANG})
        starts = [start_row("maze", ours, theirs, seeds / "a")]
        searches = [search_row(cgfuzz, "maze", ours, seeds, 4, options.trials)]
    for library in map(Library, options.only or LIBRARIES):
        harness = builds.cgfuzz(library, "clang")
        starts.append(
            start_row(library.name, harness, builds.libfuzzer(library), min(library.seeds.iterdir()))
        )
        searches.append(search_row(cgfuzz, library.name, harness, library.seeds, seconds, options.trials))
    print(benchlib.table(["target", "edges, against `cgfuzz run`", "runs"], searches), end="\n\n")
    print(benchlib.table(["`./harness FILE`", "cgfuzz", "libFuzzer", "ratio"], starts))


if __name__ == "__main__":
    main()
