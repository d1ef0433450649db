#!/usr/bin/env python3
"""Scores the grouping by cause, and the suspects, on real bugs of the libraries in scripts/bench/causes.

A bug is defined by its fix: each input stops failing under exactly one small patch. Labels are
model-labelled. The libraries' sources are fetched with `cargo info` and `apt-get download`.

Findings              those that the labelled inputs show
Causes                the groups that these findings are in
Pairs in one finding  pairs of bugs that share a finding, which no grouping of findings can part
Merged in error       other pairs of bugs that share a cause
Fix among suspects    bugs whose fix is in the function of one of the first three suspects of a cause
                      that holds the bug; without suspects, the leading finding's function stands in
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import benchlib
from benchlib import Finished, Word
from labelled_bugs import LabelledLibrary

LIBRARIES = Path(__file__).resolve().parent / "causes"
SUSPECTS_COUNTED = 3
COLUMNS = [
    "Bugs",
    "Findings",
    "Causes",
    "Pairs in one finding",
    "Merged in error",
    "Fix among suspects",
    "Seconds",
]

# A finding, a cause or a place, as cgfuzz prints it.
Json = dict[str, Any]


def run_cgfuzz(command: list[Word], cwd: Path) -> Finished:
    """Status 1 says that an input failed. Any other but 0 means that there is no verdict to score."""
    done = benchlib.run(command, cwd, check=False)
    if done.status not in (0, 1):
        sys.exit(f"{' '.join(map(str, command))} exited with {done.status}:\n{done.stderr[-3000:]}")
    return done


def pairs_within(groups: Iterable[set[str]]) -> set[tuple[str, str]]:
    return {pair for bugs in groups for pair in combinations(sorted(bugs), 2)}


def place(of: Json) -> str:
    return f"{of['function']}:{of['line']}"


@dataclass(frozen=True)
class Triaged:
    """What cgfuzz made of one library's inputs, beside their labels."""

    library: LabelledLibrary
    findings: dict[str, Json]
    causes: dict[str, Json]
    bugs_of_finding: dict[str, set[str]]
    seconds: float

    def cause_of(self, finding: str) -> str:
        """A finding without a cause is its own."""
        return str(self.findings.get(finding, {}).get("cause", finding))

    def bugs_of_cause(self) -> dict[str, set[str]]:
        result: dict[str, set[str]] = defaultdict(set)
        for finding, bugs in self.bugs_of_finding.items():
            result[self.cause_of(finding)] |= bugs
        return result

    def suspects(self, cause: str) -> list[Json]:
        named: list[Json] = self.causes.get(cause, {}).get("suspects", [])
        if not named and cause in self.findings:
            return [self.findings[cause]]
        return named[:SUSPECTS_COUNTED]

    def points_at_fix(self, bug: str) -> bool:
        causes = [cause for cause, bugs in self.bugs_of_cause().items() if bug in bugs]
        functions = {suspect["function"] for cause in causes for suspect in self.suspects(cause)}
        return self.library.fixes[bug].function in functions

    def counts(self) -> list[int]:
        """In the order of COLUMNS."""
        in_one_finding = pairs_within(self.bugs_of_finding.values())
        in_one_cause = pairs_within(self.bugs_of_cause().values())
        return [
            len(self.library.fixes),
            len(self.bugs_of_finding),
            len(self.bugs_of_cause()),
            len(in_one_finding),
            len(in_one_cause - in_one_finding),
            sum(self.points_at_fix(bug) for bug in self.library.fixes),
            round(self.seconds),
        ]

    def print_bug(self, bug: str) -> None:
        fix = self.library.fixes[bug]
        verdict = "among the suspects" if self.points_at_fix(bug) else "MISSED"
        print(f"{self.library.name} {bug}: fix in {fix.function}:{fix.line}, {verdict}")
        for cause, bugs in self.bugs_of_cause().items():
            if bug not in bugs:
                continue
            others = ", ".join(sorted(bugs - {bug}))
            print(f"  cause {cause}" + (f", SHARED with {others}" if others else ""))
            if evidence := self.causes.get(cause, {}).get("evidence"):
                print(f"    evidence: {evidence}")
            print(f"    suspects: {', '.join(map(place, self.suspects(cause)))}")
            for id_, shown in self.bugs_of_finding.items():
                if bug in shown and self.cause_of(id_) == cause:
                    finding = self.findings.get(id_)
                    what = f"{finding['class']} in {place(finding)}" if finding else "shown only by replay"
                    print(f"    finding {id_}: {what}")


def triage(cgfuzz: Path, library: LabelledLibrary, workers: int) -> Triaged:
    target: list[Word] = ["--json", "--target", library.build(cgfuzz)]
    bugs_of_finding: dict[str, set[str]] = defaultdict(set)
    with tempfile.TemporaryDirectory() as scratch:
        command: list[Word] = [cgfuzz, "triage", *target, "--import", library.inputs, "--workers", workers]
        done = run_cgfuzz(command, Path(scratch))
        for name, bug in library.bug_of_input.items():
            replay = run_cgfuzz([cgfuzz, "replay", library.inputs / name, *target], Path(scratch))
            for finding in json.loads(replay.stdout)["findings"]:
                bugs_of_finding[finding["id"]].add(bug)
    listed = json.loads(done.stdout)
    return Triaged(
        library=library,
        findings={finding["id"]: finding for finding in listed["findings"]},
        causes={cause["id"]: cause for cause in listed.get("causes", [])},
        bugs_of_finding=bugs_of_finding,
        seconds=done.seconds,
    )


def print_scores(cgfuzz: Path, libraries: list[LabelledLibrary], workers: int, verbose: bool) -> None:
    counts = {}
    for library in libraries:
        triaged = triage(cgfuzz, library, workers)
        counts[library.name] = triaged.counts()
        if verbose:
            for bug in library.fixes:
                triaged.print_bug(bug)
            print(flush=True)
    rows: list[list[object]] = [[name, *row] for name, row in counts.items()]
    if len(rows) > 1:
        rows.append(["all", *map(sum, zip(*counts.values(), strict=True))])
    print(benchlib.table(["Library", *COLUMNS], rows))


def wrong_labels(cgfuzz: Path, library: LabelledLibrary, scratch: Path) -> list[str]:
    labelled = set(library.bug_of_input)
    present = {path.name for path in library.inputs.iterdir()}
    wrong = [f"{name} lacks a label or a file" for name in sorted(labelled ^ present)]
    wrong += [
        f"{name} has an unknown bug" for name, bug in library.bug_of_input.items() if bug not in library.fixes
    ]
    for bug in library.fixes:
        names = [name for name in sorted(labelled & present) if library.bug_of_input[name] == bug]
        if not names:
            wrong.append(f"{bug} has no input")
        checks = [
            ("without a patch", set(), True),
            ("with its own patch", {bug}, False),
            ("with all other patches", set(library.fixes) - {bug}, True),
        ]
        for description, fixed, should_fail in checks:
            program = library.build(cgfuzz, fixed)
            for name in names:
                replay = run_cgfuzz([cgfuzz, "replay", library.inputs / name, "--target", program], scratch)
                failed = replay.status == 1
                if failed != should_fail:
                    wrong.append(f"{name} of {bug} {'fails' if failed else 'passes'} {description}")
    return wrong


def check_labels(cgfuzz: Path, libraries: list[LabelledLibrary]) -> bool:
    """True if some labels could be checked, and all of those hold."""
    verdicts = []
    for library in libraries:
        if not library.patches.is_dir():
            print(f"{library.name}: not checked, since it has no patches")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            wrong = wrong_labels(cgfuzz, library, Path(scratch))
        verdicts.append(not wrong)
        right = f"the labels of {len(library.bug_of_input)} inputs for {len(library.fixes)} bugs hold"
        for line in wrong or [right]:
            print(f"{library.name}: {line}", flush=True)
    return bool(verdicts) and all(verdicts)


def library_folder(name: str) -> Path:
    folder = benchlib.absolute(name) if "/" in name else LIBRARIES / name
    if not (folder / "truth.json").is_file():
        raise argparse.ArgumentTypeError(f"{folder} has no truth.json")
    return folder


def main() -> None:
    parser = benchlib.parser(__doc__)
    parser.add_argument("libraries", nargs="*", type=library_folder, help="names or paths [default: all]")
    parser.add_argument("--workers", type=int, default=2, help="of triage")
    parser.add_argument(
        "--verbose", action="store_true", help="show each bug's findings, causes and suspects"
    )
    parser.add_argument(
        "--check-labels",
        action="store_true",
        help="in place of scoring, check that each input fails without a patch,\n"
        "passes with its bug's patch, and fails with all the others",
    )
    options = parser.parse_args()
    folders = options.libraries or sorted(path.parent for path in LIBRARIES.glob("*/truth.json"))
    libraries = [LabelledLibrary(folder, options.work / "causes") for folder in folders]
    if not options.check_labels:
        print_scores(options.cgfuzz, libraries, options.workers, options.verbose)
    elif not check_labels(options.cgfuzz, libraries):
        sys.exit(1)


if __name__ == "__main__":
    main()
