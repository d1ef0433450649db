#!/usr/bin/env python3
"""Fuzz a target that crashes constantly, and show that memory, descriptors and disk stay flat."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import benchlib
from racing.trial import family_of, megabytes_under

SAMPLES = 10
# Five inputs in eight fail, each kind in its own way.
SOURCE = """#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
static volatile int sink, *volatile nowhere;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  unsigned hash = 0;
  for (size_t at = 0; at < size; at++) hash = hash * 31 + data[at];
  switch (hash % 8) {
    case 1: sink = data[size]; break;
    case 2: *nowhere = 1; break;
    case 3: assert(size > 1 << 20); break;
    case 4: sink = 0x7fffffff; sink += 1 + (int)size; break;
    case 5: { char *volatile block = malloc(8); free(block); sink = block[0]; }
  }
  return 0;
}
"""


def descriptors_under(root: int) -> int:
    count = 0
    for member in family_of(root):
        with contextlib.suppress(OSError):
            count += len(os.listdir(f"/proc/{member}/fd"))
    return count


def disk_of(folder: Path) -> list[int]:
    sizes = []
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            sizes.append(path.stat().st_size)
    return [len(sizes), sum(sizes) // 1024]


def main() -> None:
    options = benchlib.parser(__doc__, seconds=1800).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        (folder / "crashy.c").write_text(SOURCE)
        benchlib.run([options.cgfuzz, "build", "crashy.c", "-o", "crashy"], folder)
        (folder / "run/tmp").mkdir(parents=True)
        command = [
            options.cgfuzz,
            "run",
            "--target",
            "../crashy",
            "--time",
            str(options.seconds + 1),
            "--json",
        ]
        process = subprocess.Popen(
            command,
            cwd=folder / "run",
            env={**os.environ, "TMPDIR": str(folder / "run/tmp")},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for sample in range(1, SAMPLES + 1):
            time.sleep(options.seconds / SAMPLES)
            usage = [round(megabytes_under(process.pid)), descriptors_under(process.pid)]
            rows.append([round(options.seconds * sample / SAMPLES), *usage, *disk_of(folder / "run")])
        result = json.loads(process.communicate()[0])
    print(benchlib.table(["Seconds", "Memory, MB", "Descriptors", "Files", "Disk, KB"], rows))
    print(f"\n{result['crashes']:,} crashes in {result['executions']:,} runs, {len(result['findings'])} bugs")


if __name__ == "__main__":
    main()
