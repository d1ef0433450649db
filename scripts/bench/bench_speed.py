#!/usr/bin/env python3
"""Executions a second beside libFuzzer, scaling over two workers, and the engine's memory.

The target is native_targets/maze.c with its crash taken out. Each fuzzer is pinned to one core,
engine included. Needs clang with libFuzzer, and two idle cores.
"""

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import benchlib
from benchlib import Word

MEMORY_ITERATIONS = 5_000_000


def speed(cgfuzz: Path, target: Path, seconds: float, on: Sequence[int]) -> float:
    result = benchlib.fuzz(cgfuzz, ["--target", target, "--time", seconds, "--workers", len(on)], on)
    return float(result["executions"] / result["seconds"])


def peak_megabytes(cgfuzz: Path, options: Sequence[Word]) -> float:
    """Of the cgfuzz process alone, shared memory included."""
    peak = 0
    with tempfile.TemporaryDirectory() as folder:
        command = [str(word) for word in (cgfuzz, "run", *options)]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1])
            time.sleep(0.01)
    return peak * 1024 / 1e6


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=3)
    parser.add_argument("--trials", type=int, default=3)
    options = parser.parse_args()
    cgfuzz, seconds, cores = options.cgfuzz, options.seconds, benchlib.cores()
    work = options.work / "speed"
    work.mkdir(parents=True, exist_ok=True)
    source = work / "maze.c"
    source.write_text((benchlib.TARGETS / "maze.c").read_text().replace("abort();", "depth = 9;"))

    rows = []
    for sanitizer in ("none", "address"):
        peer_flags = "-fsanitize=fuzzer" + (",address" if sanitizer == "address" else "")
        peer = benchlib.build_once(
            work / f"peer-{sanitizer}", [benchlib.CLANG, "-O2", "-g", peer_flags, source]
        )
        ours = {compiler: work / f"{compiler}-{sanitizer}" for compiler in (benchlib.CLANG, "gcc")}
        for compiler, target in ours.items():
            benchlib.run(
                [cgfuzz, "build", source, "-o", target, "--sanitize", sanitizer], env={"CC": compiler}
            )
        # Interleaved, so that a change in the machine's speed hits all alike.
        trials = [
            [benchlib.libfuzzer_speed(peer, seconds, cores[0])]
            + [speed(cgfuzz, target, seconds, cores[:1]) for target in ours.values()]
            for _ in range(options.trials)
        ]
        theirs, *speeds = map(statistics.median, zip(*trials, strict=True))
        rows.append([sanitizer, f"{theirs:,.0f}", *(f"{own:,.0f} ({own / theirs:.2f}x)" for own in speeds)])
    print(benchlib.table(["sanitizer", "libFuzzer", "cgfuzz, clang build", "cgfuzz, gcc build"], rows))

    target = work / f"{benchlib.CLANG}-none"
    gains = [
        speed(cgfuzz, target, seconds, cores[:2]) / speed(cgfuzz, target, seconds, [core])
        for core in cores[:2] * options.trials
    ]
    gain = f"{statistics.median(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f})"
    print(f"\ntwo workers on two cores: {gain} one worker on one")
    for iterations in (MEMORY_ITERATIONS, 10 * MEMORY_ITERATIONS):
        peak = peak_megabytes(cgfuzz, ["--target", target, "--iterations", iterations])
        print(f"engine memory after {iterations:,} iterations: {peak:.1f} MB")


if __name__ == "__main__":
    main()
