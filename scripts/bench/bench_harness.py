#!/usr/bin/env python3
"""Compare the harnesses that `cgfuzz harness` drafts for real C libraries with a reference harness for each.

Each step keeps its results in WORK/NAME, and the steps can be run apart:

  prepare  fetches and configures each library, builds it once for fuzzing and once for counting, and
           writes WORK/NAME/draft.sh, the drafting command.
  draft    runs that command. It discards the library's earlier drafts with all their results.
  compare  fuzzes the reference and the best draft for --fuzz-time each. Then the drafts share that time
           equally, starting again from the seeds. One llvm-cov build of the library counts the branches.
  soak     goes on with each draft from its corpus, in turns, until it has had --soak-time, and lists the
           findings. After Ctrl-C the same command resumes. With --soak-time 0 it only prints.

It needs a deb-src line among apt's sources, and the Debian packages dpkg-dev, cmake, clang-19 and llvm-19.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import statistics
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import benchlib
from benchlib import CLANG, CLANGXX, Word, build_once, run, table
from harness_held_out import HELD_OUT
from harnesses.libraries import DEVELOPMENT, HERE, SEEN_LATER, Library
from racing.builds import JUDGE_MAIN
from racing.judge import BranchCounter
from real_projects import debian

FUZZING_MODE = "-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION"
FOR_FUZZING = ["-O1", "-g", FUZZING_MODE]
COUNTING = ["-fprofile-instr-generate", "-fcoverage-mapping"]
RNG_SEED = 1
SOAK_TRIAGE_SECONDS = 20
# A search that ends this much short of its time has had it.
SLACK_SECONDS = 0.05

# Its argument is the core to run on.
Job = Callable[[int], object]


def load(path: Path) -> Any:
    return json.loads(path.read_text()) if path.exists() else None


def save(path: Path, value: object) -> None:
    unfinished = path.with_suffix(".partial")
    unfinished.write_text(json.dumps(value, indent=2))
    unfinished.rename(path)


def empty(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def two_at_a_time(jobs: Sequence[Job]) -> None:
    free: SimpleQueue[int] = SimpleQueue()
    for core in benchlib.cores()[:2]:
        free.put(core)

    def on_a_core(job: Job) -> None:
        core = free.get()
        try:
            job(core)
        finally:
            free.put(core)

    with ThreadPoolExecutor(free.qsize()) as pool:
        list(pool.map(on_a_core, jobs))


def outcome(done: benchlib.Finished) -> dict[str, Any]:
    """The JSON that cgfuzz printed, or an `error` in its place."""
    try:
        result: dict[str, Any] = json.loads(done.stdout)
    except ValueError:
        return {"error": f"status {done.status}: {done.stderr.strip()[-500:]}"}
    return result


@dataclass(frozen=True)
class Harness:
    """One harness, built both ways."""

    target: Path
    judge: Path
    seeds: Path


@dataclass(frozen=True)
class Search:
    """The fuzzing of one harness. Its folder has the corpus, the crashes and the time so far."""

    cgfuzz: Path
    harness: Harness
    folder: Path

    @property
    def state(self) -> dict[str, Any]:
        return load(self.folder / "state.json") or {"seconds": 0, "turns": 0, "findings": {}, "problem": None}

    @property
    def inputs(self) -> list[Path]:
        found = [*self.harness.seeds.iterdir(), *self.folder.glob("corpus/[!.]*")]
        return sorted(path for path in found if path.is_file())

    def fuzz(self, seconds: float, triage_seconds: float, core: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        state = self.state
        command: list[Word] = [self.cgfuzz, "run", "--target", self.harness.target, "--workers", 1, "--json"]
        command += ["--seeds", self.harness.seeds, "--corpus", "corpus", "--crashes", "crashes"]
        command += ["--time", f"{round(seconds * 1000)}ms", "--rng-seed", RNG_SEED + state["turns"]]
        command += ["--triage-time", triage_seconds, "--fail-on", "never"]
        done = run(benchlib.pinned(command, [core]), cwd=self.folder, check=False)
        (self.folder / "run.log").write_text(done.stderr)
        result = outcome(done)
        state["turns"] += 1
        state["seconds"] += min(seconds, result.get("seconds", 0))
        state["findings"] |= {finding["id"]: finding for finding in result.get("findings", [])}
        state["problem"] = result.get("error") or result.get("problem")
        save(self.folder / "state.json", state)


class Bench:
    """One library and its folder."""

    def __init__(self, library: Library, work: Path, arguments: argparse.Namespace) -> None:
        self.library, self.arguments, self.name = library, arguments, library.package
        self.cgfuzz: Path = arguments.cgfuzz
        self.folder = work / self.name
        self.source = self.folder / "src"
        self.seeds, self.reference_seeds = self.folder / "seeds", self.folder / "reference-seeds"
        # All that depends on the drafts is in here.
        self.results = self.folder / "results"

    def files(self, patterns: Sequence[str]) -> list[Path]:
        if missing := [pattern for pattern in patterns if not any(self.source.glob(pattern))]:
            sys.exit(f"{self.source} has no {missing[0]}; the package may have changed")
        return [path for pattern in patterns for path in sorted(self.source.glob(pattern))]

    @property
    def sources(self) -> list[Path]:
        programs = self.files(self.library.programs)
        return [path for path in self.files(self.library.sources) if path not in programs]

    @property
    def flags(self) -> list[str]:
        return [*(f"-I{self.source / folder}" for folder in self.library.includes), *self.library.flags]

    def objects(self, kind: str) -> list[Path]:
        return [self.folder / kind / f"{index}-{path.stem}.o" for index, path in enumerate(self.sources)]

    def prepare(self, _core: int) -> None:
        library = self.library
        if not (self.folder / "configured").exists():
            fetch = debian(self.name, "", "", "").fetch
            if library.is_upstream:
                fetch = f"apt-get source --tar-only {self.name} && mkdir src"
                fetch += " && tar -xf ./*.orig.tar.* -C src --strip-components=1"
            run(["bash", "-c", f"{fetch} && cd src && {library.configure}"], cwd=empty(self.folder))
            (self.folder / "configured").touch()
        for folder, prefix, suffix in (
            (empty(self.seeds), b"", b""),
            (empty(self.reference_seeds), library.prefix, library.suffix),
        ):
            for number, seed in enumerate(library.seeds, 1):
                (folder / f"seed-{number}").write_bytes(prefix + seed + suffix)
        compilers: dict[str, list[Word]] = {
            "neutral": [CLANG, *COUNTING, FUZZING_MODE],
            "instrumented": [self.cgfuzz, "cc", *FOR_FUZZING],
        }
        for kind, compiler in compilers.items():
            for source, output in zip(self.sources, self.objects(kind), strict=True):
                build_once(output, [*compiler, *self.flags, "-c", source])
        self.reference(self.folder / "reference")
        self.write_draft_script()
        print(f"{self.name} is prepared", file=sys.stderr)

    def write_draft_script(self) -> None:
        # A project's own harnesses would give the answer away.
        examples = [path for path in self.files(self.library.examples) if "fuzz" not in path.name]
        inputs: list[Sequence[Word]] = [self.files(self.library.headers), ["--seeds", self.seeds]]
        inputs += [["--examples", path] for path in examples]
        lines = ['exec "$cgfuzz" harness', *(shlex.join(map(str, words)) for words in inputs)]
        lines += ['-o "$output" "$@" --', shlex.join(map(str, self.sources)), shlex.join(self.flags)]
        script = self.folder / "draft.sh"
        script.write_text(
            "#!/bin/sh\n"
            'usage="usage: draft.sh CGFUZZ OUTPUT [OPTION...]"\n'
            "cgfuzz=${1:?$usage} output=${2:?$usage}\n"
            "shift 2\n" + " \\\n  ".join(lines) + "\n"
        )
        script.chmod(0o755)

    def build(self, source: Path, seeds: Path, flags: Sequence[str], folder: Path) -> Harness:
        """The judge's harness has no counters, so that only the library's branches count."""
        is_c = source.suffix == ".c"
        harness = Harness(empty(folder) / source.stem, folder / "judge.bin", seeds)
        compiler: list[Word] = [self.cgfuzz, "cc" if is_c else "c++", *FOR_FUZZING]
        run([*compiler, source, *self.objects("instrumented"), *flags, "-o", harness.target])
        clang, uncounted = CLANG if is_c else CLANGXX, folder / "uncounted.o"
        run([clang, FUZZING_MODE, *flags, "-c", source, "-o", uncounted])
        drivers = [
            build_once(self.folder / "neutral" / f"{path.stem}.o", [CLANG, "-c", path])
            for path in (JUDGE_MAIN, HERE / "initialize.c")
        ]
        run([clang, *COUNTING, uncounted, *drivers, *self.objects("neutral"), *flags, "-o", harness.judge])
        return harness

    def reference(self, folder: Path) -> Harness:
        flags = [*self.flags, *self.library.reference_flags]
        return self.build(self.source / self.library.reference, self.reference_seeds, flags, folder)

    def draft(self) -> None:
        command: list[Word] = [self.folder / "draft.sh", self.cgfuzz, self.results / "drafts", "--json"]
        command += ["--time", f"{self.arguments.draft_time:g}"]
        command += ["--workers", self.arguments.workers] if self.arguments.workers else []
        done = run(command, cwd=empty(self.results), check=False)
        (self.results / "draft.log").write_text(done.stderr)
        (self.results / "draft.out").write_text(done.stdout)
        result = outcome(done)
        paths = [str(self.results / harness["path"]) for harness in result.get("harnesses", [])]
        save(self.results / "draft.json", {"seconds": done.seconds, "paths": paths})
        print(f"{self.name}: {len(paths)} drafts in {done.seconds:.0f} s", file=sys.stderr)
        if done.status:
            print(result.get("error") or f"status {done.status}; see {self.results}", file=sys.stderr)

    @property
    def drafts(self) -> list[Path]:
        """Best first."""
        drafted = load(self.results / "draft.json")
        return [Path(path) for path in drafted["paths"]] if drafted else []

    def build_drafts(self) -> list[Harness]:
        return [
            self.build(path, self.seeds, self.flags, self.results / "builds" / str(rank))
            for rank, path in enumerate(self.drafts, 1)
        ]

    def branches(self, searches: Sequence[Search], core: int) -> int:
        """Every judge has the same objects of the library, so their profiles add up."""
        with tempfile.TemporaryDirectory() as scratch:
            counter = BranchCounter(searches[0].harness.judge, Path(scratch), core)
            for search in searches:
                counter.program = search.harness.judge
                counter.add(search.inputs)
            return counter.branches

    def compare(self) -> None:
        folder, seconds = empty(self.results / "compare"), self.arguments.fuzz_time
        drafts = self.build_drafts()
        reference = [Search(self.cgfuzz, self.reference(self.folder / "reference"), folder / "reference")]
        best = [Search(self.cgfuzz, draft, folder / "best") for draft in drafts[:1]]
        shares = [Search(self.cgfuzz, draft, folder / str(rank)) for rank, draft in enumerate(drafts, 1)]
        sides = {"reference": reference, "best": best, "together": shares if len(drafts) > 1 else best}
        times = {search: seconds / len(side) for side in sides.values() for search in side}
        two_at_a_time([partial(search.fuzz, time, 0) for search, time in times.items()])
        row: dict[str, Any] = {"seconds": seconds, "problems": []}
        for search in times:
            if problem := search.state["problem"]:
                row["problems"].append(f"{self.name}, {search.folder.name}: {problem}")
        for name, side in sides.items():
            row[name] = self.branches(side, benchlib.cores()[0]) if side else 0
        save(folder / "row.json", row)
        print(f"{self.name} is compared", file=sys.stderr)

    def soaks(self) -> list[Search]:
        """Each starts as a copy of the draft's longest search in `compare`, whose time and findings count."""
        searches = []
        for rank, draft in enumerate(self.build_drafts(), 1):
            folder = self.results / "soak" / str(rank)
            compared = self.results / "compare" / ("best" if rank == 1 else str(rank))
            if not folder.exists() and (compared / "state.json").exists():
                shutil.copytree(compared, folder)
            searches.append(Search(self.cgfuzz, draft, folder))
        return searches


def print_comparison(groups: dict[str, list[Bench]]) -> None:
    """Prints every stored row, also those of libraries that were compared earlier."""
    header = ["Library", "Drafts", "Drafting, s", "Fuzzing, s", "Reference", "Best draft", "Together"]
    for title, benches in groups.items():
        rows, lines = [], []
        for bench in benches:
            drafted, row = load(bench.results / "draft.json"), load(bench.results / "compare/row.json")
            if drafted and row:
                rows.append(row)
                line = [bench.name, len(bench.drafts), f"{drafted['seconds']:.0f}", f"{row['seconds']:g}"]
                line.append(f"{row['reference']:,}")
                line += [
                    f"{row[side]:,} ({row[side] / row['reference']:.0%})" for side in ("best", "together")
                ]
                lines.append(line)
        if not rows:
            continue
        print(f"{title}: branches of {len(rows)} of the {len(benches)} libraries\n\n{table(header, lines)}\n")
        print(f"With a harness: {sum(row['best'] > 0 for row in rows)} of {len(rows)}.")
        for side, label in (("best", "The best draft"), ("together", "The drafts together")):
            median = statistics.median(row[side] / row["reference"] for row in rows)
            wins = sum(row[side] > row["reference"] for row in rows)
            print(f"{label}: a median of {median:.0%} of the reference, and more than it on {wins}.")
        print(*(f"Problem: {problem}\n" for row in rows for problem in row["problems"]), sep="")


def soak(benches: Sequence[Bench], seconds: float, turn: float) -> None:
    searches = {
        f"{bench.name}/{path.name}": search
        for bench in benches
        for path, search in zip(bench.drafts, bench.soaks(), strict=True)
    }
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    waiting = dict(searches)

    def take_turn(name: str, core: int) -> None:
        search = searches[name]
        before = search.state["seconds"]
        if stopped.is_set() or seconds - before < SLACK_SECONDS:
            del waiting[name]
            return
        search.fuzz(min(turn, seconds - before), SOAK_TRIAGE_SECONDS, core)
        state = search.state
        print(f"{name}: {state['seconds']:.0f} s, {len(state['findings'])} findings", file=sys.stderr)
        # A draft that cannot be fuzzed would otherwise take turns for ever.
        if state["problem"] and state["seconds"] - before < turn / 2:
            del waiting[name]

    while waiting:
        names = sorted(waiting, key=lambda name: searches[name].state["seconds"])
        two_at_a_time([partial(take_turn, name) for name in names])
    print_soak(searches)


def print_soak(searches: dict[str, Search]) -> None:
    times: list[list[object]] = []
    findings: list[list[object]] = []
    for name, search in searches.items():
        state = search.state
        untriaged = len(list(search.folder.glob("crashes/inbox/*.bin")))
        problem = " ".join((state["problem"] or "").split())
        times.append([name, f"{state['seconds']:.0f}", len(state["findings"]), untriaged, problem])
        for finding in state["findings"].values():
            place = [finding[key] for key in ("class", "function", "file", "line")]
            findings.append([name, *place, search.folder / finding["input"]])
    print(table(["Draft", "Fuzzed, s", "Findings", "Crashes not yet triaged", "Problem"], times))
    if findings:
        print(f"\n{table(['Draft', 'Class', 'Function', 'File', 'Line', 'Input'], findings)}")


def main() -> None:
    parser = benchlib.parser(__doc__)
    parser.add_argument("steps", nargs="+", choices=["prepare", "draft", "compare", "soak"])
    parser.add_argument("--only", nargs="+", metavar="NAME", help="of the libraries to take")
    parser.add_argument("--held-out", action="store_true", help="take the held-out three, in WORK/held-out")
    parser.add_argument("--draft-time", type=float, default=120, help="seconds for each library")
    parser.add_argument("--workers", help="for drafting; the default is cgfuzz's")
    parser.add_argument("--fuzz-time", type=float, default=30, help="seconds for each side of a comparison")
    parser.add_argument("--soak-time", type=float, default=600, help="seconds for each draft, in all")
    parser.add_argument("--turn-time", type=float, default=30, help="seconds for each turn of the soak")
    arguments = parser.parse_args()
    if min(arguments.draft_time, arguments.fuzz_time, arguments.turn_time) <= 0:
        parser.error("--draft-time, --fuzz-time and --turn-time must be more than 0")
    if not arguments.cgfuzz.is_file():
        parser.error(f"{arguments.cgfuzz} does not exist; run `cargo build --release` first")
    development = [Bench(library, arguments.work, arguments) for library in DEVELOPMENT]
    seen_later = [Bench(library, arguments.work, arguments) for library in SEEN_LATER]
    benches = development + seen_later
    groups = {"Development": development, "Seen later": seen_later}
    if arguments.held_out:
        benches = [Bench(library, arguments.work / "held-out", arguments) for library in HELD_OUT]
        groups = {
            "Development": development,
            "Held out": benches,
            "Development and held out": development + benches,
            "Seen later": seen_later,
            "All": development + benches + seen_later,
        }
    names = [bench.name for bench in benches]
    if unknown := set(arguments.only or []) - set(names):
        parser.error(f"{min(unknown)} is not one of {', '.join(names)}")
    benches = [bench for bench in benches if bench.name in (arguments.only or names)]

    def require(step: str, evidence: str) -> None:
        if missing := [bench.name for bench in benches if not (bench.folder / evidence).exists()]:
            parser.error(f"run `{step}` first for {', '.join(missing)}")

    if "prepare" in arguments.steps:
        two_at_a_time([bench.prepare for bench in benches])
    require("prepare", "draft.sh")
    # A judge runs its harness in this process's folder, and a draft may leave files there.
    os.chdir(arguments.work)
    if "draft" in arguments.steps:
        for bench in benches:
            bench.draft()
    if "compare" in arguments.steps:
        require("draft", "results/draft.json")
        for bench in benches:
            bench.compare()
        print_comparison(groups)
    if "soak" in arguments.steps:
        require("draft", "results/draft.json")
        soak(benches, arguments.soak_time, arguments.turn_time)


if __name__ == "__main__":
    main()
