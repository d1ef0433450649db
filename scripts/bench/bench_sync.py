#!/usr/bin/env python3
"""What --sync costs: executions a second, requests of an idle round, and a new machine's start.

The remote is a temporary directory, or a fresh prefix under --remote. Needs libstb-dev.
"""

import json
import random
import secrets
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import benchlib
from benchlib import Library, Word

# Only the common corpus's last input fails, so a machine that meets the bug has run all of it.
LAST_INPUT = b"the last input of the common corpus"
HARNESS = """
#include <stdint.h>
#include <stdlib.h>
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint64_t hash = 0;
  for (size_t at = 0; at < size; at++) hash = (hash ^ data[at]) * 0x100000001b3ull;
  if (hash == LAST_HASH) abort();
  return 0;
}
"""


def requests(sync: dict[str, Any]) -> int:
    return int(sync["lists"] + sync["reads"] + sync["writes"])


def build(cgfuzz: Path, folder: Path) -> Path:
    last_hash = 0
    for byte in LAST_INPUT:
        last_hash = (last_hash ^ byte) * 0x100000001B3 % 2**64
    source = folder / "harness.c"
    source.write_text(HARNESS.replace("LAST_HASH", f"{last_hash}ull"))
    return benchlib.build_once(folder / "harness", [cgfuzz, "build", source, "--sanitize", "none"])


def write(cgfuzz: Path, url: str, inputs: list[bytes]) -> None:
    """One writer, which sends its inputs and stores nobody else's."""
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus")
        corpus.mkdir()
        for number, data in enumerate(inputs):
            (corpus / str(number)).write_bytes(data)
        command: list[Word] = [cgfuzz, "sync", url, "--name", "t", "--corpus", corpus, "--no-download"]
        benchlib.run(command, cwd=Path(folder))


def idle_requests(cgfuzz: Path, target: Path, url: str, seconds: float) -> float:
    """Of two runs that read the same packs, one has many more rounds."""
    with tempfile.TemporaryDirectory() as folder:
        command: list[Word] = [cgfuzz, "run", "--json", "--target", target, "--name", "t", "--sync", url]
        # Inputs of one byte are all found by the first run, so the others have nothing to send.
        command += ["--max-input-size", 1, "--time", seconds, "--sync-interval"]
        _, few, many = (
            json.loads(benchlib.run([*command, interval], cwd=Path(folder)).stdout)["sync"]
            for interval in (3600, 3600, 0.05)
        )
    return (requests(many) - requests(few)) / max(1, int(many["rounds"] - few["rounds"]))


def speed_ratio(cgfuzz: Path, options: list[Word], sync: list[Word], pairs: int) -> str:
    """On one core, so that the exchange takes its time from the search."""

    def speed(more: list[Word]) -> float:
        result = benchlib.fuzz(cgfuzz, [*options, *more], benchlib.cores()[-1:])
        return float(result["executions"] / result["seconds"])

    ratios = [speed(sync) / speed([]) for _ in range(pairs)]
    return f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"


def time_beside_search(cgfuzz: Path, options: list[Word], seconds: float) -> list[str]:
    """Speed is too noisy to show a per cent, so this counts what one of two machines spends outside
    its worker, and the other's inputs among those that it runs."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        command: list[Word] = [cgfuzz, "run", "--json", *options, "--time", seconds + 1]
        machines = [
            subprocess.Popen(
                benchlib.pinned(command, [core]),
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            for folder, core in zip((first, second), benchlib.cores(), strict=False)
        ]
        time.sleep(seconds)
        pid = machines[0].pid
        tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
        worker = max(int(path.read_text().split()[0]) for path in tasks) / 1e9
        whole = time.clock_gettime(~pid << 3 | 2)  # the process's CPU clock, ended threads included
        result, *_ = [json.loads(machine.communicate()[0]) for machine in machines]
    received = result["sync"]["inputs_received"] if result.get("sync") else 0
    return [f"{(whole - worker) / seconds:.2%}", f"{received:,} ({received / result['executions']:.2%})"]


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=20)
    parser.add_argument("--remote", help="a URL to write under; nothing is deleted from it")
    parser.add_argument("--inputs", type=int, default=100_000, help="in the common corpus")
    parser.add_argument("--writers", type=int, default=50)
    parser.add_argument("--pairs", type=int, default=3, help="of runs with and without --sync")
    parser.add_argument(
        "--share-seconds", type=float, default=80, help="of each run whose CPU time is counted"
    )
    args = parser.parse_args()
    rng, rows = random.Random(1), []
    with tempfile.TemporaryDirectory() as folder:
        target = build(args.cgfuzz, Path(folder))
        base = f"{args.remote}/{secrets.token_hex(4)}" if args.remote else f"file://{folder}/remote"
        for count in (args.inputs // 100, args.inputs):
            url = f"{base}-{count}"
            for _ in range(args.writers):
                sizes = (rng.randrange(16, 496) for _ in range(max(1, count // args.writers)))
                write(args.cgfuzz, url, [rng.randbytes(size) for size in sizes])
            idle = idle_requests(args.cgfuzz, target, url, min(args.seconds, 3))
            write(args.cgfuzz, url, [LAST_INPUT])
            options: list[Word] = ["--target", target, "--name", "t", "--sync", url]
            started = time.monotonic()
            joined = benchlib.fuzz(
                args.cgfuzz, [*options, "--stop-on-first", "--time", 300], benchlib.cores()
            )
            wall, sync = time.monotonic() - started, joined["sync"]
            assert joined["stop_reason"] == "first-finding", joined
            megabytes = f"{sync['bytes_received'] / 1e6:.1f}"
            before = f"{wall - joined['seconds']:.2f}"
            rows.append([count, f"{idle:.1f}", before, f"{joined['seconds']:.2f}", requests(sync), megabytes])
        header = [
            "inputs",
            "requests in an idle round",
            "s outside the search",
            "s of search to run them all",
        ]
        print(benchlib.table([*header, "requests to join", "MB to join"], rows), end="\n\n")

        source = benchlib.TARGETS / "cgi_decode.c"
        real = benchlib.build_once(Path(folder, "cgi_decode"), [args.cgfuzz, "build", source])
        options = ["--target", real, "--time", args.seconds, "--rng-seed", 1, "--triage-time", 1]
        ratios = []
        for interval in ("30s", "1s"):
            more: list[Word] = ["--sync", f"{base}-{interval}", "--sync-interval", interval]
            ratios.append([interval, speed_ratio(args.cgfuzz, options, more, args.pairs)])
        print(
            benchlib.table(["--sync-interval", "executions a second, with sync to without"], ratios),
            end="\n\n",
        )

        library = Library("stb_image")
        build_command: list[Word] = [args.cgfuzz, "build", library.source, "--sanitize", "address"]
        finding = benchlib.build_once(Path(folder, library.name), [*build_command, "--", *library.flags])
        options = ["--target", finding, "--name", "t", "--seeds", library.seeds, "--triage-time", 0]
        shares = [["no --sync", *time_beside_search(args.cgfuzz, options, args.share_seconds)]]
        for interval in ("30s", "1s"):
            more = ["--sync", f"{base}-share-{interval}", "--sync-interval", interval]
            shares.append([interval, *time_beside_search(args.cgfuzz, options + more, args.share_seconds)])
        print(benchlib.table(["--sync-interval", "CPU outside the worker", "inputs received"], shares))


if __name__ == "__main__":
    main()
