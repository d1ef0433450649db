#!/usr/bin/env python3
"""What a large program and a large corpus cost the engine: its share of a core, its memory and its start.

It writes a corpus of 2 GB to the temporary folder.
"""

import json
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path

import benchlib
from benchlib import Word

ENTRIES = 20_000
EDGES = 200_000
RUN_MICROSECONDS = 100
# An input's first two bytes choose an edge of its own, and 2,000 others in 200 places.
HARNESS = """#include <stdint.h>
#include <string.h>
#include <time.h>
void __sanitizer_cov_8bit_counters_init(uint8_t *, uint8_t *);
static uint8_t counters[%(edges)d];
__attribute__((constructor)) static void add(void) {
  __sanitizer_cov_8bit_counters_init(counters, counters + sizeof counters);
}
__attribute__((no_sanitize("coverage", "address"))) static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}
__attribute__((no_sanitize("coverage", "address"), noinline)) static void work(unsigned number) {
  const int64_t end = now() + %(microseconds)d * 1000;
  counters[number]++;
  for (unsigned place = 0; place < 200; place++)
    memset(counters + %(entries)d + (place * 50 + number %% 50) * 17, 1, 10);
  while (now() < end) continue;
}
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size >= 2) work((data[0] | data[1] << 8) %% %(entries)d);
  return 0;
}
"""


def write_corpus(folder: Path, size: int) -> None:
    folder.mkdir()
    rest = random.Random(1).randbytes(size - 2)
    for number in range(ENTRIES):
        (folder / str(number)).write_bytes(number.to_bytes(2, "little") + rest)


def watch(command: list[Word], folder: Path) -> tuple[float, float]:
    """The seconds that a command takes, and the peak memory of its own process in MB."""
    started, peak = time.monotonic(), 0.0
    pinned = benchlib.pinned(command, benchlib.cores()[:1])
    with subprocess.Popen(
        pinned, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) / 1024 if found else 0)
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{' '.join(pinned)} exited with {process.returncode}")
    return time.monotonic() - started, peak


def main() -> None:
    options = benchlib.parser(__doc__, seconds=15).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        figures = {"edges": EDGES, "entries": ENTRIES, "microseconds": RUN_MICROSECONDS}
        (folder / "large.c").write_text(HARNESS % figures)
        env = {"CC": benchlib.CLANG}
        benchlib.run(
            [options.cgfuzz, "build", "large.c", "-o", "large", "--sanitize", "address"], folder, env
        )
        benchlib.run([benchlib.CLANG, "-O2", "-fsanitize=address", "-c", "large.c"], folder)
        benchlib.run([benchlib.CLANG, "-fsanitize=address,fuzzer", "large.o", "-o", "libfuzzer"], folder)
        search: list[Word] = [options.cgfuzz, "run", "--target", "./large", "--json"]

        write_corpus(folder / "small", 100)
        runs = []
        for seconds in (options.seconds, 2 * options.seconds):
            command = benchlib.pinned([*search, "--corpus", "small", "--time", seconds], benchlib.cores()[:1])
            runs.append(json.loads(benchlib.run(command, folder).stdout)["executions"])
        # The difference between the two leaves out the start.
        in_target = (runs[1] - runs[0]) * RUN_MICROSECONDS / 1e6 / options.seconds
        print(f"{EDGES:,} edges, {ENTRIES:,} inputs: {1 - in_target:.1%} of a core is not in the harness")

        write_corpus(folder / "big", 100_000)
        alone, _ = watch(["./libfuzzer", "-runs=0", "-rss_limit_mb=0", "big"], folder)
        start, _ = watch([*search, "--corpus", "big", "--iterations", 1], folder)
        _, peak = watch([*search, "--corpus", "big", "--time", start + options.seconds], folder)
        print(f"{ENTRIES:,} inputs of 100 KB: libFuzzer runs them in {alone:.1f} s")
        print(f"cgfuzz has run its first mutant after {start:.1f} s, and takes {peak:.0f} MB at most")


if __name__ == "__main__":
    main()
