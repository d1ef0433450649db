#!/usr/bin/env python3
"""How cgfuzz's costs grow: with an input to minimize, the findings, the corpus and the target's edges."""

import argparse
import json
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

import benchlib
from benchlib import Finished, Word

HARNESS = """#define _GNU_SOURCE
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
static volatile uint8_t sink;
%s
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  %s
  return 0;
}
"""
WORD_OVERFLOW = 'if (memmem(data, size, "CRASH", 5)) sink = data[size];'
# The runtime takes any range of counters, so one array stands for a huge program.
COUNTERS = """void __sanitizer_cov_8bit_counters_init(uint8_t *, uint8_t *);
static uint8_t counters[%d];
__attribute__((constructor)) static void add(void) {
  __sanitizer_cov_8bit_counters_init(counters, counters + sizeof counters);
}
"""
COUNT_FIRST_BYTES = """uint32_t number = 0;
  if (size >= 3) memcpy(&number, data, 3);
  counters[number %% %d * (sizeof counters / %d)]++;"""


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder

    def cgfuzz(self, *words: Word) -> Finished:
        return benchlib.run(benchlib.pinned([self.options.cgfuzz, *words], benchlib.cores()[:1]), self.folder)

    def build(self, name: str, declarations: str, body: str, sanitizers: str) -> str:
        (self.folder / f"{name}.c").write_text(HARNESS % (declarations, body))
        self.cgfuzz("build", f"{name}.c", "-o", name, "--sanitize", sanitizers)
        return f"./{name}"

    def minimizing(self) -> None:
        target = self.build("word", "", WORD_OVERFLOW, "address,undefined")
        for size in (4 << 10, 1 << 20):
            content = bytearray(random.Random(1).randbytes(size))
            content[size // 3 : size // 3 + 5] = b"CRASH"
            (self.folder / "input").write_bytes(content)
            options = ["--import", "input", "--fail-on", "never", "--json"]
            done = self.cgfuzz("triage", f"crashes{size}", "--target", target, *options)
            [finding] = json.loads(done.stdout)["findings"]
            print(f"{size:,} bytes to {finding['minimized_size']}, and replayed: {done.seconds:.2f} s")

    def listing(self) -> None:
        """Copies of the record that minimizing left, under other ids."""
        [model] = self.folder.glob("crashes4096/*.json")
        record = json.loads(model.read_text())
        for count in (1_000, 10_000):
            directory = self.folder / f"listed{count}"
            directory.mkdir()
            for number in range(count):
                record.update(id=f"{number:016x}", line=number + 1)
                (directory / f"crash_{record['id']}.json").write_text(json.dumps(record))
            done = self.cgfuzz("report", directory, "--json")
            print(f"listing {len(json.loads(done.stdout)['findings']):,} findings: {done.seconds:.2f} s")

    def speed(self, edges: int, reachable: int) -> None:
        """Each of `reachable` edges has its own input, so the corpus keeps them all."""
        name = f"edges{edges}-{reachable}"
        target = self.build(name, COUNTERS % edges, COUNT_FIRST_BYTES % (reachable, reachable), "none")
        (self.folder / f"{name}-corpus").mkdir()
        for number in range(reachable):
            (self.folder / f"{name}-corpus/{number}").write_bytes(number.to_bytes(3, "little"))
        options: list[Word] = ["--corpus", f"{name}-corpus", "--time", self.options.seconds, "--json"]
        result = json.loads(self.cgfuzz("run", "--target", target, *options).stdout)
        speed = result["executions"] / result["seconds"]
        print(
            f"{edges:,} edges, {result['corpus_size']:,} inputs: {speed:,.0f} runs a second,"
            f" {1e9 / speed / (edges / 1024):.0f} ns for each 1024 edges"
        )

    def searching(self) -> None:
        for edges, reachable in ((10_000, 100), (100_000, 100), (1_000_000, 100), (100_000, 100_000)):
            self.speed(edges, reachable)


def main() -> None:
    options = benchlib.parser(__doc__, seconds=15).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        parts: list[Callable[[], None]] = [bench.minimizing, bench.listing, bench.searching]
        for part in parts:
            part()


if __name__ == "__main__":
    main()
