#!/usr/bin/env python3
"""Compare cgfuzz on a stock `gcc --coverage` program with running it, and then gcov, for each input.

Both sides get one core. The loop's own cost is left out of its time: only the waits for the two
programs count. cgfuzz's time is that of the whole search, mutation included.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEEDS = ["name=Ada+Lovelace", "path=%2Ftmp%2f", "50%"]
ROUNDS = 3


def seconds_to_run(command: list[str]) -> float:
    silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    environment = dict(os.environ)
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(command[0], command, environment, file_actions=silence), 0)
    return time.perf_counter() - start


def rate_with_gcov(program: Path, gcov: str, seconds: float) -> float:
    counters = program.with_suffix(".gcda")
    runs, spent = 0, 0.0
    while spent < seconds:
        spent += seconds_to_run([str(program), SEEDS[runs % len(SEEDS)]])
        spent += seconds_to_run([gcov, "--stdout", str(counters)])
        counters.unlink()
        runs += 1
    return runs / spent


def rate_with_cgfuzz(program: Path, cgfuzz: Path, seconds: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(cgfuzz), "run", "--json", "--target", str(program), "--input", "arg"]
        command += ["--time", str(seconds), *(f"--seed={seed}" for seed in SEEDS)]
        result = json.loads(subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL))
    if result["coverage"]["kind"] != "lines" or not result["coverage"]["covered"]:
        raise SystemExit(f"cgfuzz read no lines: {result}")
    return float(result["executions"] / result["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cgfuzz", type=Path, default=ROOT / "target/release/cgfuzz")
    parser.add_argument("--seconds", type=float, default=3, help="for each side, in each round")
    arguments = parser.parse_args()
    cgfuzz, gcov = arguments.cgfuzz.resolve(), shutil.which("gcov")
    if not cgfuzz.is_file():
        parser.error(f"{cgfuzz} does not exist; run `cargo build --release` first")
    if gcov is None:
        parser.error("gcov is not installed; it comes with gcc")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "cgi_decode"), ROOT / "native_targets/cgi_decode.c"
        subprocess.run(["gcc", "--coverage", "-c", source], cwd=folder, check=True)
        subprocess.run(["gcc", "--coverage", "-o", program, "cgi_decode.o"], cwd=folder, check=True)
        for _ in range(ROUNDS):
            theirs = rate_with_gcov(program, gcov, arguments.seconds)
            ours = rate_with_cgfuzz(program, cgfuzz, arguments.seconds)
            ratios.append(ours / theirs)
            print(f"program, then gcov {theirs:5.0f}/s   cgfuzz {ours:6.0f}/s   ratio {ratios[-1]:.1f}")
    print(f"median ratio {statistics.median(ratios):.1f}")


if __name__ == "__main__":
    main()
