#!/usr/bin/env python3
"""The search on stripped binaries, by breakpoints, beside an instrumented build and a blind run.

Each tool is Debian's own binary. Its source is built twice: by `cgfuzz cc` without sanitizers, which is
fuzzed with --fork, and by `gcc --coverage`, which counts the branches of each search's corpus. Each run gets
one core.

It needs a deb-src line among apt's sources, and the Debian packages unzip, cmark, expat, dpkg-dev, cmake and
libbz2-dev.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import benchlib
from benchlib import Word

CHAIN_RUNS = 5
CHAIN_LIMIT = 30
UNZIP_DEFINES = (
    "-DACORN_FTYPE_NFS -DWILD_STOP_AT_DIR -DLARGE_FILE_SUPPORT -DUNICODE_SUPPORT -DUNICODE_WCHAR "
    "-DUTF8_MAYBE_NATIVE -DNO_LCHMOD -DDATE_FORMAT=DF_YMD -DUSE_BZIP2 -DIZ_HAVE_UXUIDGID -DNOMEMCPY "
    "-DNO_WORKING_ISPRINT"
)
TEXT = "# A title\n\nSome *text* with a [link](http://example.com).\n\n- one\n- two\n"


@dataclass(frozen=True)
class Tool:
    package: str
    # A shell command that builds the source with $CC and $CFLAGS, and the program that it makes.
    build: str
    program: str
    arguments: Sequence[str]
    write_seed: Callable[[Path], object]
    libraries: Sequence[str] = ()

    @property
    def name(self) -> str:
        return Path(self.program).name


def write_zip(path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("stored"), "abc")
        archive.writestr(zipfile.ZipInfo("deflated"), TEXT, zipfile.ZIP_DEFLATED)


TOOLS = [
    Tool(
        "unzip",
        f'make -f unix/Makefile D_USE_BZ2=-DUSE_BZIP2 L_BZ2=-lbz2 CC="$CC" CF="$CFLAGS -I. {UNZIP_DEFINES}"'
        ' LF2="$CFLAGS" unzip',
        "unzip",
        ["-P", "secret", "-t", "@@"],
        write_zip,
    ),
    Tool(
        "cmark",
        "cmake -B build -DCMAKE_BUILD_TYPE=None -DCMARK_TESTS=OFF -DCMARK_SHARED=OFF && cmake --build build",
        "build/src/cmark",
        ["@@"],
        lambda path: path.write_text(TEXT),
    ),
    Tool(
        "expat",
        "cmake -S expat -B build -DCMAKE_BUILD_TYPE=None -DEXPAT_SHARED_LIBS=OFF -DEXPAT_BUILD_TESTS=OFF"
        " -DEXPAT_BUILD_EXAMPLES=OFF -DEXPAT_BUILD_DOCS=OFF"
        # Debian's patches test this macro's value, and CMake gives it none.
        " && sed -i 's/^#define XML_DTD$/& 1/' build/expat_config.h && cmake --build build",
        "build/xmlwf/xmlwf",
        ["@@"],
        lambda path: path.write_text('<?xml version="1.0"?>\n<a b="c">text &amp; <d/></a>\n'),
        ["--library", "libexpat"],
    ),
]


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.cgfuzz: Path = arguments.cgfuzz
        self.work: Path = arguments.work / "binaries"
        self.seconds: float = arguments.seconds

    def prepare(self, tool: Tool) -> None:
        folder = self.work / tool.name
        if not (folder / "source").exists():
            (folder / "seeds").mkdir(parents=True, exist_ok=True)
            tool.write_seed(folder / "seeds/seed")
            fetch = f"apt-get source {tool.package} && mv ./{tool.package}-*/ source"
            benchlib.run(["bash", "-c", fetch], cwd=folder)
        builds = {
            "instrumented": {"CC": f"{self.cgfuzz} cc", "CFLAGS": "-O2", "CGFUZZ_SANITIZE": "none"},
            "judge": {"CC": "gcc", "CFLAGS": "-O0 --coverage"},
        }
        for name, environment in builds.items():
            if not (folder / name / tool.program).exists():
                shutil.rmtree(folder / name, ignore_errors=True)
                shutil.copytree(folder / "source", folder / name, symlinks=True)
                benchlib.run(["bash", "-c", tool.build], cwd=folder / name, env=environment)

    def chain(self) -> Path:
        source = benchlib.TARGETS / "binaries/chain.c"
        return benchlib.build_once(self.work / "chain", ["gcc", "-O2", "-s", source])

    def solve_chain(self, seed: int, core: int) -> float:
        options: list[Word] = ["--target", self.chain(), "--seed", "aaaaaaaa", "--rng-seed", seed]
        result = benchlib.fuzz(self.cgfuzz, [*options, "--time", CHAIN_LIMIT, "--stop-on-first"], [core])
        return float(result["seconds"]) if result["findings"] else float("inf")

    def search(self, tool: Tool, name: str, options: Sequence[Word], core: int) -> list[dict[str, Any]]:
        """Searches with the corpus `name`, and returns the lines of its statistics."""
        folder = self.work / tool.name
        with tempfile.NamedTemporaryFile("r") as stats:
            own: list[Word] = ["--corpus", folder / f"corpus-{name}", "--seeds", folder / "seeds"]
            own += ["--stats", stats.name, "--triage-time", 1, "--workers", 1]
            benchlib.fuzz(self.cgfuzz, [*own, *options, "--", *tool.arguments], [core])
            return [json.loads(line) for line in stats]

    def of_binary(self, tool: Tool, core: int) -> tuple[int, float, float]:
        """The branches that breakpoints reach, their speed in the last sixth, and a blind run's speed."""
        target: list[Word] = ["--target", f"/usr/bin/{tool.name}"]
        lines = self.search(tool, "binary", [*target, *tool.libraries, "--time", self.seconds], core)
        branches = self.judge(tool, "corpus-binary")
        # The blind run mutates the same inputs, since those decide what a run costs.
        folder = self.work / tool.name
        shutil.copytree(folder / "corpus-binary", folder / "corpus-blind")
        blind = self.search(tool, "blind", [*target, "--no-breakpoints", "--time", self.seconds / 5], core)
        return branches, speed_of_last(lines, self.seconds / 6), speed_of_last(blind, self.seconds / 6)

    def of_instrumented(self, tool: Tool, core: int) -> None:
        program = self.work / tool.name / "instrumented" / tool.program
        self.search(tool, "instrumented", ["--target", program, "--fork", "--time", self.seconds], core)

    def judge(self, tool: Tool, inputs: str) -> int:
        """The branches that the neutral build takes on these inputs."""
        folder = self.work / tool.name
        for counters in (folder / "judge").rglob("*.gcda"):
            counters.unlink()
        for path in filter(Path.is_file, (folder / inputs).rglob("[!.]*")):
            words = [word.replace("@@", str(path)) for word in tool.arguments]
            with contextlib.suppress(subprocess.TimeoutExpired):
                command = [str(folder / "judge" / tool.program), *words]
                subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)
        taken = 0
        for counters in (folder / "judge").rglob("*.gcda"):
            report = benchlib.run(["gcov", "--branch-probabilities", "--json-format", "--stdout", counters])
            lines = [line for file in json.loads(report.stdout)["files"] for line in file["lines"]]
            taken += sum(branch["count"] > 0 for line in lines for branch in line["branches"])
        return taken


def speed_of_last(lines: Sequence[dict[str, Any]], seconds: float) -> float:
    last = lines[-1]
    first = min(lines[:-1], key=lambda line: abs(last["seconds"] - seconds - line["seconds"]))
    return float((last["executions"] - first["executions"]) / (last["seconds"] - first["seconds"]))


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=80)
    parser.add_argument("names", nargs="*", help="of the tools to take, or `chain`; the default is all")
    parser.add_argument("--prepare", action="store_true", help="only fetch and build")
    arguments = parser.parse_args()
    bench = Bench(arguments)
    tools = [tool for tool in TOOLS if tool.name in arguments.names or not arguments.names]
    bench.chain()
    for tool in tools:
        bench.prepare(tool)
        for corpus in (bench.work / tool.name).glob("corpus-*"):
            shutil.rmtree(corpus)
    if arguments.prepare:
        return
    seeds = range(1, CHAIN_RUNS + 1) if "chain" in arguments.names or not arguments.names else range(0)
    jobs: list[Callable[[int], Any]] = [partial(bench.of_binary, tool) for tool in tools]
    jobs += [partial(bench.of_instrumented, tool) for tool in tools]
    jobs += [partial(bench.solve_chain, seed) for seed in seeds]
    results = benchlib.on_all_cores(jobs)
    rows = []
    for tool, (branches, speed, blind) in zip(tools, results, strict=False):
        start, peer = bench.judge(tool, "seeds"), bench.judge(tool, "corpus-instrumented")
        reach = [f"{start:,}", f"{branches:,}", f"{peer:,}", f"{branches / peer:.2f}"]
        rows.append([tool.name, *reach, f"{speed:,.0f}", f"{blind:,.0f}", f"{speed / blind:.2f}"])
    header = [
        "Tool",
        "Seed's branches",
        "Stripped",
        "Instrumented",
        "Ratio",
        "Runs a second",
        "Blind",
        "Ratio",
    ]
    print(benchlib.table(header, rows))
    if times := sorted(results[len(jobs) :]):
        print(f"\nchain.c is solved in {median(times):.1f} s ({times[0]:.1f} to {times[-1]:.1f})")


if __name__ == "__main__":
    main()
