#!/usr/bin/env python3
"""Executions a second of one binary under cgfuzz and under the fuzzer that it was built for.

Each side gets one core. Needs clang, AFL++, nlohmann-json3-dev and libtomlplusplus-dev.
"""

import re
import tempfile
from pathlib import Path
from statistics import median

import benchlib
from benchlib import Library, Word

MAX_INPUT = 4096
PAIRS = 3
AFL_ENVIRONMENT = {
    "AFL_ALLOW_TMP": "1",
    "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES": "1",
    "AFL_NO_AFFINITY": "1",
    "AFL_NO_UI": "1",
    "AFL_SKIP_CPUFREQ": "1",
}

SMALL = """
#include <stdint.h>
#include <unistd.h>
static volatile int depth;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size >= 6 && data[0] == 'h' && data[1] == 'e' && data[2] == 'a' && data[3] == 'd')
    depth = data[4] == '=' ? data[5] : -1;
  return 0;
}
#if defined(PERSISTENT)
__AFL_FUZZ_INIT();
int main(void) {
  __AFL_INIT();
  const uint8_t *data = __AFL_FUZZ_TESTCASE_BUF;
  while (__AFL_LOOP(100000)) LLVMFuzzerTestOneInput(data, __AFL_FUZZ_TESTCASE_LEN);
}
#elif defined(FORKED)
int main(void) {
  static uint8_t data[4096];
  return LLVMFuzzerTestOneInput(data, read(0, data, sizeof data));
}
#endif
"""


def build_library(work: Path, library: Library, peer: str) -> Path:
    compiler = [library.clang, "-fsanitize=address"] if peer == "libFuzzer" else ["afl-clang-fast++"]
    # Without NDEBUG, an assertion in tomlplusplus ends libFuzzer's run within a second.
    flags = ["-O2", "-g", "-fsanitize=fuzzer", "-DNDEBUG", *library.flags]
    # AFL++ 4.04c's default pass leaves out inline functions, which is all of a header-only library.
    environment = {"AFL_LLVM_INSTRUMENT": "LLVMNATIVE"}
    binary = work / "foreign" / f"{library.name}-{peer}"
    return benchlib.build_once(binary, [*compiler, library.source, *flags], environment)


def afl_speed(binary: Path, seeds: Path, seconds: float, core: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        limits: list[Word] = ["-V", round(seconds), "-G", MAX_INPUT, "-s", 1]
        command: list[Word] = ["afl-fuzz", "-i", seeds, "-o", folder, *limits, "--", binary]
        benchlib.run(benchlib.pinned(command, [core]), env=AFL_ENVIRONMENT)
        statistics = (Path(folder) / "default/fuzzer_stats").read_text()
    return float(re.findall(r"execs_per_sec\s*: (\S+)", statistics)[0])


def main() -> None:
    arguments = benchlib.parser(__doc__, seconds=4).parse_args()
    work, core = arguments.work / "foreign", benchlib.cores()[-1]
    source, small_seeds = work / "small.c", work / "small-seeds"
    small_seeds.mkdir(parents=True, exist_ok=True)
    (small_seeds / "seed").write_text("a seed")
    source.write_text(SMALL)

    def library(name: str, peer: str) -> tuple[Path, Path]:
        return build_library(arguments.work, Library(name), peer), Library(name).seeds

    def small(name: str, *compiler: str) -> tuple[Path, Path]:
        return benchlib.build_once(work / name, [*compiler, "-O2", "-g", source]), small_seeds

    cases = [
        ("libFuzzer", "nlohmann_json, ASan", library("nlohmann_json", "libFuzzer")),
        ("libFuzzer", "tomlplusplus, ASan", library("tomlplusplus", "libFuzzer")),
        ("libFuzzer", "small harness, ASan", small("small", benchlib.CLANG, "-fsanitize=fuzzer,address")),
        ("AFL++", "small, forked", small("small-forked", "afl-clang-fast", "-DFORKED")),
        ("AFL++", "small, persistent", small("small-persistent", "afl-clang-fast", "-DPERSISTENT")),
        ("AFL++", "nlohmann_json, libFuzzer driver", library("nlohmann_json", "AFL++")),
    ]

    def speeds(peer: str, binary: Path, seeds: Path) -> tuple[float, float]:
        if peer == "libFuzzer":
            options: list[Word] = [f"-max_len={MAX_INPUT}", "-seed=1", seeds]
            theirs = benchlib.libfuzzer_speed(binary, arguments.seconds, core, options)
        else:
            theirs = afl_speed(binary, seeds, arguments.seconds, core)
        limits: list[Word] = ["--time", arguments.seconds, "--max-input-size", MAX_INPUT, "--rng-seed", 1]
        result = benchlib.fuzz(arguments.cgfuzz, ["--target", binary, "--seeds", seeds, *limits], [core])
        return theirs, result["executions"] / result["seconds"]

    rows = []
    for peer, name, (binary, seeds) in cases:
        pairs = [speeds(peer, binary, seeds) for _ in range(PAIRS)]
        ratios = [ours / theirs for theirs, ours in pairs]
        medians = [f"{median(side):,.0f}" for side in zip(*pairs, strict=True)]
        rows.append([peer, name, *medians, f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"])
    print(benchlib.table(["Built for", "Binary", "Its own fuzzer", "cgfuzz", "Ratio"], rows))


if __name__ == "__main__":
    main()
