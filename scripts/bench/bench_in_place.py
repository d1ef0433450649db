#!/usr/bin/env python3
"""A `main` that is reset in place, against AFL++'s fork server and against cgfuzz's own forks.

  tools    executions a second, and branches in equal time on one llvm-cov build, of five tools from Debian's
           source packages and of a small one. Both fuzzers get clang, ASan, the same seeds and one core.
  same     whether 10,000 inputs of each tool have the same trace and fate with and without a fork.
           It takes the corpora that `tools` has left.
  memory   the resident memory of the small tool's process over 10 million inputs.

bench_gcov.py measures a stock `gcc --coverage` program. `--prepare` only builds. That needs a deb-src
line among apt's sources, cmake, clang and llvm, and AFL++ from peers.sh.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import benchlib
from benchlib import CLANG, Word
from racing.fuzzers import MAX_LENGTH, Afl

PARTS = ("tools", "same", "memory")
COMPARED_INPUTS = 10_000
MEMORY_INPUTS = 10_000_000
FLAGS = "-O2 -g -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION"
CMAKE = "cmake -B out -DCMAKE_BUILD_TYPE=None"


@dataclass(frozen=True)
class Tool:
    name: str
    package: str | None
    # Shell commands, run in the source. The first builds the program, and the second fills the folder $SEEDS.
    build: str
    seeds: str
    command: str


TOOLS = [
    Tool(
        "cmark",
        "cmark",
        f"{CMAKE} -DCMARK_TESTS=OFF -DCMARK_SHARED=OFF && cmake --build out",
        "head -c 1000 README.md >$SEEDS/readme",
        "out/src/cmark",
    ),
    Tool(
        "xmlwf",
        "expat",
        # Debian's patches need these two to have a value, which only its autotools build gives them.
        r"sed -i -E 's/cmakedefine XML_(DTD|NS)$/& 1/' expat/expat_config.h.cmake"
        f" && {CMAKE} -S expat -DEXPAT_SHARED_LIBS=OFF -DEXPAT_BUILD_TESTS=OFF -DEXPAT_BUILD_DOCS=OFF"
        " && cmake --build out --target xmlwf",
        """echo '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY e "x">]><a b="c">&e;<d/></a>' >$SEEDS/small""",
        "out/xmlwf/xmlwf @@",
    ),
    Tool(
        "run-loader",
        "libyaml",
        f"{CMAKE} && cmake --build out --target run-loader",
        "cp examples/*.yaml $SEEDS",
        "out/run-loader @@",
    ),
    Tool(
        "giftext",
        "giflib",
        'make CC="$CC" OFLAGS="$CFLAGS" libgif.a libutil.a'
        " && $CC $CFLAGS giftext.c libutil.a libgif.a -lm -o giftext",
        "cp pic/treescap.gif pic/gifgrid.gif $SEEDS",
        "giftext @@",
    ),
    Tool(
        "bzip2",
        "bzip2",
        "$CC $CFLAGS bzip2.c bzlib.c blocksort.c *compress.c huffman.c *table.c -o bzip2",
        "head -c 600 README | ./bzip2 -1 >$SEEDS/readme",
        "bzip2 -t @@",
    ),
]
SMALL = Tool(
    "a small tool",
    None,
    f"$CC $CFLAGS {Path(__file__).with_name('projects').resolve()}/small_tool.c -o small",
    r"printf '# settings\nname=Ada\nyear=1815\n' >$SEEDS/two",
    "small @@",
)


class Bench:
    def __init__(self, tool: Tool, options: argparse.Namespace) -> None:
        self.tool, self.options = tool, options
        self.folder: Path = options.work / "in_place" / (tool.package or "small")
        self.seeds = self.folder / "seeds"

    def command(self, build: str) -> list[str]:
        program, *arguments = self.tool.command.split()
        return [str(self.folder / build / program), *arguments]

    def prepare(self) -> None:
        """Builds the tool three times. cgfuzz's build holds its runtime, so a new cgfuzz makes it again."""
        source, cgfuzz = self.folder / "source", self.options.cgfuzz
        if not source.exists():
            self.seeds.mkdir(parents=True, exist_ok=True)
            package = self.tool.package
            fetch = f"apt-get source {package} && mv ./{package}-*/ source" if package else "mkdir source"
            benchlib.run(["bash", "-c", fetch], cwd=self.folder)
        builds = {
            "neutral": {"CC": CLANG, "CFLAGS": f"{FLAGS} -fprofile-instr-generate -fcoverage-mapping"},
            "afl": {"CC": str(self.options.peers / "afl/afl-clang-fast"), "AFL_USE_ASAN": "1"},
            "cgfuzz": {"CC": f"{cgfuzz} cc", "CGFUZZ_CC": CLANG, "CGFUZZ_SANITIZE": "address"},
        }
        for name, variables in builds.items():
            stamp = self.folder / f"{name}.built"
            version = benchlib.digest(cgfuzz.read_bytes()) if name == "cgfuzz" else name
            if stamp.exists() and stamp.read_text() == version:
                continue
            shutil.rmtree(self.folder / name, ignore_errors=True)
            shutil.copytree(source, self.folder / name, symlinks=True)
            script = self.tool.build + (f" && {self.tool.seeds}" if name == "neutral" else "")
            env = {"CFLAGS": FLAGS, "SEEDS": str(self.seeds), "LLVM_PROFILE_FILE": os.devnull, **variables}
            benchlib.run(["bash", "-c", script], cwd=self.folder / name, env=env)
            stamp.write_text(version)

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name

    def search_options(self) -> list[Word]:
        program, *arguments = self.command("cgfuzz")
        options: list[Word] = ["--seeds", self.seeds, "--max-input-size", MAX_LENGTH, "--workers", 1]
        return [*options, "--triage-time", 0, "--target", program, "--", *arguments]

    def run_cgfuzz(self, core: int, forks: bool) -> tuple[float, list[Path]]:
        corpus = self.fresh("corpus-forked" if forks else "corpus")
        seconds = self.options.seconds / (4 if forks else 1)
        options: list[Word] = ["--time", seconds, "--corpus", corpus, *(["--fork"] if forks else [])]
        result = benchlib.fuzz(self.options.cgfuzz, [*options, *self.search_options()], [core])
        if not forks and result["in_place"]["fork_reason"]:
            print(
                f"{self.tool.name} went back to forks: {result['in_place']['fork_reason']}", file=sys.stderr
            )
        return result["executions"] / result["seconds"], list(corpus.glob("*"))

    def run_afl(self, core: int) -> tuple[float, list[Path]]:
        """Its input file is in memory, as cgfuzz's is."""
        output = self.fresh("afl-output")
        command: list[Word] = [self.options.peers / "afl/afl-fuzz", "-i", self.seeds, "-o", output]
        command += ["-G", MAX_LENGTH, "-V", round(self.options.seconds), "--", *self.command("afl")]
        with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
            benchlib.run(benchlib.pinned(command, [core]), env={**Afl.env, "AFL_TMPDIR": memory})
        speed = re.findall(r"execs_per_sec +: ([\d.]+)", (output / "default/fuzzer_stats").read_text())
        return float(speed[0]), list(output.glob("default/queue/id*"))

    def branches(self, inputs: Sequence[Path]) -> int:
        program, *arguments = self.command("neutral")
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            for path in inputs:
                words = [program, *(str(path) if word == "@@" else word for word in arguments)]
                with path.open("rb") as stdin:
                    env = {"LLVM_PROFILE_FILE": f"{folder}/%m.profraw"}
                    silent = subprocess.DEVNULL
                    subprocess.run(words, stdin=stdin, stdout=silent, stderr=silent, env=env, timeout=60)
            merged = f"{folder}/merged"
            profiles = Path(folder).glob("*.profraw")
            benchlib.run([CLANG.replace("clang", "llvm-profdata"), "merge", "-o", merged, *profiles])
            export = [
                CLANG.replace("clang", "llvm-cov"),
                "export",
                "-summary-only",
                f"-instr-profile={merged}",
            ]
            report = json.loads(benchlib.run([*export, program]).stdout)
        return int(report["data"][0]["totals"]["branches"]["covered"])

    def race(self, core: int) -> tuple[float, list[object]]:
        theirs, their_corpus = self.run_afl(core)
        ours, our_corpus = self.run_cgfuzz(core, forks=False)
        forked, _ = self.run_cgfuzz(core, forks=True)
        speeds = [f"{speed:,.0f}" for speed in (theirs, forked, ours)]
        branches = [f"{self.branches(corpus):,}" for corpus in (their_corpus, our_corpus)]
        return ours / theirs, [self.tool.name, *speeds, f"{ours / theirs:.1f}", *branches]

    def compare(self, core: int) -> list[object]:
        """The inputs are the corpus, and its entries with a byte changed."""
        entries = [path.read_bytes() for path in sorted((self.folder / "corpus").glob("*"))]
        if not entries:
            sys.exit("`same` needs the corpora of `tools`; run that first")
        chance = random.Random(1)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            for number in range(COMPARED_INPUTS):
                data = bytearray(entries[number % len(entries)])
                if data and number >= len(entries):
                    data[chance.randrange(len(data))] = chance.randrange(256)
                Path(folder, str(number)).write_bytes(data)
            command = [self.options.compare, folder, *self.command("cgfuzz")]
            result = json.loads(benchlib.run(benchlib.pinned(command, [core])).stdout)
        counts = [f"{result[name]:,}" for name in ("inputs", "without_fork", "unstable_edges")]
        return [self.tool.name, *counts, len(result["differing"])]


def largest_target_megabytes(process: int, program: str) -> float:
    """The anonymous memory of the largest descendant that runs `program`."""
    largest = 0.0
    try:
        if os.readlink(f"/proc/{process}/exe") == program:
            found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
            largest = int(found[1]) / 1024 if found else 0
        lists = [path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children")]
    except OSError:
        return largest
    return max(
        [largest, *(largest_target_megabytes(int(child), program) for child in " ".join(lists).split())]
    )


def memory(bench: Bench) -> str:
    command: list[Word] = [bench.options.cgfuzz, "run", "--json", "--iterations", MEMORY_INPUTS]
    samples = []
    with tempfile.TemporaryDirectory() as folder:
        words = benchlib.pinned([*command, *bench.search_options()], benchlib.cores()[-1:])
        process = subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            samples.append(largest_target_megabytes(process.pid, bench.command("cgfuzz")[0]))
            time.sleep(0.1)
        result = json.loads(process.communicate()[0])
    fifth = len(samples) // 5
    peaks = ", ".join(f"{max(samples[at * fifth : (at + 1) * fifth]):.1f}" for at in range(5))
    inputs = result["in_place"]["executions"]
    return f"{inputs:,} inputs without a fork; peak MiB in each fifth of the run: {peaks}"


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=15)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--prepare", action="store_true", help="build, and measure nothing")
    parser.add_argument("--peers", type=benchlib.absolute, help="what peers.sh built [default: WORK/peers]")
    parser.add_argument("--compare", type=benchlib.absolute, help="the runner's example compare_resets")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    options.peers = options.peers or options.work / "peers"
    options.compare = options.compare or options.cgfuzz.parent / "examples/compare_resets"
    parts = () if options.prepare else options.parts or PARTS
    if "same" in parts and not options.compare.exists():
        parser.error(f"{options.compare} does not exist; run `cargo build --release --examples`")
    benches = [Bench(tool, options) for tool in (*TOOLS, SMALL)]
    with ThreadPoolExecutor(len(benchlib.cores())) as pool:
        list(pool.map(Bench.prepare, benches))

    if "tools" in parts:
        ratios, rows = zip(*benchlib.on_all_cores([bench.race for bench in benches]), strict=True)
        header = ["Tool", "AFL++", "`--fork`", "In place", "Ratio to AFL++", "AFL++'s branches", "Ours"]
        print(benchlib.table(header, rows))
        print(
            f"\nmedian ratio of the five tools: {statistics.median(ratios[: len(TOOLS)]):.1f}\n", flush=True
        )
    # Neither of these is timed, so they run side by side.
    with ThreadPoolExecutor(1) as pool:
        watched = pool.submit(memory, benches[-1]) if "memory" in parts else None
        if "same" in parts:
            compared = [bench.compare(benchlib.cores()[0]) for bench in benches[: len(TOOLS)]]
            header = [
                "Tool",
                "Inputs",
                "Without a fork",
                "Edges that differ between forks",
                "Differing inputs",
            ]
            print(benchlib.table(header, compared) + "\n")
        if watched:
            print(watched.result())


if __name__ == "__main__":
    main()
