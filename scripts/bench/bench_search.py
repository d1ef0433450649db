#!/usr/bin/env python3
"""From the seed `a`, the time until cgfuzz has announced every bug of maze.c and of shallow.c.

Each run has one core and the default sanitizers. One that is not done in time counts as endless.
"""

import math
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import benchlib
from benchlib import Word

BUGS = {"maze": 1, "shallow": 5}
RUNS = 10


def seconds_to_find(command: list[Word], bugs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        words = benchlib.pinned(command, benchlib.cores()[:1])
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
            times = []
            for line in run.stderr or ():
                if line.startswith(b"new: "):
                    times.append(time.monotonic() - started)
                    if len(times) == bugs:
                        run.send_signal(signal.SIGINT)
    return times[bugs - 1] if len(times) >= bugs else math.inf


def main() -> None:
    options = benchlib.parser(__doc__, seconds=20).parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, bugs in BUGS.items():
            rows.append([f"{name}.c"])
            for compiler in ("gcc", benchlib.CLANG):
                build = [options.cgfuzz, "build", benchlib.TARGETS / f"{name}.c"]
                target = benchlib.build_once(Path(folder, f"{name}-{compiler}"), build, {"CC": compiler})
                command: list[Word] = [options.cgfuzz, "run", "--target", target, "--seed", "a"]
                command += ["--time", options.seconds, "--triage-time", 0.5]
                times = [seconds_to_find([*command, "--rng-seed", seed], bugs) for seed in range(RUNS)]
                rows[-1].append(f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})")
    print(benchlib.table(["Seconds: median (range)", "gcc", "clang"], rows))


if __name__ == "__main__":
    main()
