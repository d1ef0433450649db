#!/usr/bin/env python3
"""Race cgfuzz against libFuzzer, AFL++, honggfuzz and LibAFL on the libraries in native_targets/libraries.

Each run has one core, ASan, and the same seeds, limits and time. One llvm-cov build counts the
branches of every corpus, and one triage groups everyone's crashes. Each trial's result is a file in
WORK/results, so the same command resumes, and the table shows every label that has been run.
peers.sh builds the peers.

  race.py                                                    the large libraries
  race.py --libraries small --seconds 30
  race.py --planted --seconds 120                            with the bugs of each planted.txt
  race.py --fuzzers cgfuzz --label plain --options='--disable syntax'
  race.py --fuzzers cgfuzz --again                           after a change to cgfuzz
"""

import argparse
import os
import shlex
import shutil
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

import benchlib
from benchlib import Library
from racing import plot, results
from racing.builds import Builds
from racing.fuzzers import PEERS, Cgfuzz, Fuzzer
from racing.judge import BranchCounter, distinct_bugs
from racing.results import Result
from racing.trial import run_trial

COMPILERS = {"cgfuzz": "clang", "cgfuzz-gcc": "gcc"}
FUZZERS = [*COMPILERS, *PEERS]
LIBRARIES = sorted(path.parent.name for path in benchlib.TARGETS.glob("libraries/*/flags"))
LARGE = [name for name in LIBRARIES if Library(name).is_large]
GROUPS = {"large": LARGE, "small": [name for name in LIBRARIES if name not in LARGE]}
NOTES = """
Branches and bugs: median (range). MB: the fuzzer and its children, typically. Hangs do not count as bugs."""


@dataclass(frozen=True)
class Job:
    library: Library
    fuzzer: str
    label: str
    trial: int

    @property
    def name(self) -> str:
        return f"{self.library.name}/{self.label}.{self.trial}"


class Race:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.builds = Builds(arguments.work, arguments.cgfuzz, arguments.peers, arguments.planted)
        self.heat = f"{arguments.seconds:g}s{'-planted' * arguments.planted}"
        self.results: Path = arguments.work / "results" / self.heat
        self.free_cores: SimpleQueue[int] = SimpleQueue()
        for core in arguments.cores:
            self.free_cores.put(core)

    def jobs(self) -> list[Job]:
        """Trial by trial, so that a race that is cut short has compared everyone."""
        label = self.arguments.label
        jobs = [
            Job(
                Library(library),
                fuzzer,
                f"{fuzzer}+{label}" if label and fuzzer in COMPILERS else fuzzer,
                trial,
            )
            for trial in range(1, self.arguments.trials + 1)
            for library in self.arguments.libraries
            for fuzzer in self.arguments.fuzzers
        ]
        return [job for job in jobs if self.arguments.again or not self.result_path(job).exists()]

    def result_path(self, job: Job) -> Path:
        return self.results / f"{job.name}.json"

    def fuzzer(self, library: Library, name: str) -> Fuzzer:
        if name in COMPILERS:
            return Cgfuzz(self.builds, library, COMPILERS[name], shlex.split(self.arguments.options))
        return PEERS[name](self.builds, library)

    def build(self, library: Library) -> None:
        self.builds.judge(library)
        for name in ["cgfuzz", *self.arguments.fuzzers]:
            self.fuzzer(library, name)
        print(f"{library.name} is built", file=sys.stderr)

    def run(self, job: Job) -> None:
        core = self.free_cores.get()
        try:
            # The snapshots are then taken at this fuzzer's cost, and not at its neighbour's.
            os.sched_setaffinity(0, {core})
            result = self.measure(job, core)
        finally:
            self.free_cores.put(core)
        result.save(self.result_path(job))
        figures = (
            f"{result.branches[-1]} branches, {len(result.bugs)} bugs, {result.speed:,.0f} runs a second"
        )
        print(f"{job.name}: {figures}", file=sys.stderr)

    def measure(self, job: Job, core: int) -> Result:
        library, seconds = job.library, self.arguments.seconds
        fuzzer = self.fuzzer(library, job.fuzzer)
        folder = self.arguments.work / "runs" / self.heat / job.name
        shutil.rmtree(folder, ignore_errors=True)
        record = run_trial(fuzzer, seconds, job.trial, folder, core)
        snapshots = [(0.0, sorted(library.seeds.iterdir())), *record.snapshots]
        counter = BranchCounter(self.builds.judge(library), folder, core)
        target = self.builds.cgfuzz(library, "clang")
        result = Result(
            library=library.name,
            fuzzer=job.label,
            trial=job.trial,
            times=[round(time, 2) for time, _ in snapshots],
            branches=[counter.add(inputs) for _, inputs in snapshots],
            bugs=distinct_bugs(self.arguments.cgfuzz, target, fuzzer.crashes(folder), folder, core),
            speed=fuzzer.speed(folder, record.durations),
            megabytes=statistics.median(record.megabytes),
        )
        if not self.arguments.keep:
            shutil.rmtree(folder)
        return result

    def report(self) -> None:
        paths = [path for name in self.arguments.libraries for path in self.results.glob(f"{name}/*.json")]
        found = sorted(
            map(Result.load, paths), key=lambda one: (one.library, one.fuzzer in PEERS, one.fuzzer)
        )
        if found:
            picture = self.arguments.plot or self.results / "coverage.svg"
            picture.write_text(plot.svg(found))
            print(results.markdown(found), NOTES, sep="\n")
            print(f"the plot is in {picture}", file=sys.stderr)


def some_of(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(known)}")
        return list(dict.fromkeys(text.split(",")))

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = benchlib.parser(__doc__, seconds=60)
    cores = [str(core) for core in benchlib.cores()]
    known = [*GROUPS, *LIBRARIES]
    parser.add_argument("--libraries", type=some_of(known), default=["large"], help=",".join(known))
    parser.add_argument("--planted", action="store_true", help="build the libraries with their planted bugs")
    parser.add_argument("--peers", type=benchlib.absolute, help="where peers.sh built them")
    parser.add_argument("--fuzzers", type=some_of(FUZZERS), default=FUZZERS, help=",".join(FUZZERS))
    parser.add_argument("--cores", type=some_of(cores), default=cores, help="to run on, one fuzzer on each")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--label", help="keeps cgfuzz's results apart, as a variant")
    parser.add_argument("--options", default="", help="more options for `cgfuzz run`; needs --label")
    parser.add_argument("--again", action="store_true", help="replace the selected results")
    parser.add_argument("--keep", action="store_true", help="keep corpora and logs, in WORK/runs")
    parser.add_argument("--only", choices=["build", "report"], help="do just this step")
    parser.add_argument("--plot", type=benchlib.absolute, help="the SVG file to write")
    arguments = parser.parse_args()
    arguments.cores = [int(core) for core in arguments.cores]
    arguments.libraries = [name for word in arguments.libraries for name in GROUPS.get(word, [word])]
    if arguments.options and not arguments.label:
        parser.error("--options needs a --label, to keep its results apart")
    if arguments.only != "report" and not arguments.cgfuzz.is_file():
        parser.error(f"{arguments.cgfuzz} does not exist; run `cargo build --release` first")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    race = Race(arguments)
    jobs = [] if arguments.only == "report" else race.jobs()
    with ThreadPoolExecutor(len(arguments.cores)) as pool:
        list(pool.map(race.build, dict.fromkeys(job.library for job in jobs)))
        if arguments.only != "build":
            list(pool.map(race.run, jobs))
            race.report()


if __name__ == "__main__":
    main()
