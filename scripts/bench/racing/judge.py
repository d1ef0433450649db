"""Judges every fuzzer alike: branches by one llvm-cov build, and bugs by one triage."""

import hashlib
import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchlib import CLANG, Word, pinned, run

from .fuzzers import MEMORY_MB, TIMEOUT_SECONDS

NOT_THE_LIBRARY = r"/c\+\+/|/usr/lib/|-linux-gnu/|/harness\.c|judge_main\.c"


class BranchCounter:
    """Counts the branches that all the inputs added so far reach."""

    def __init__(self, program: Path, folder: Path, core: int) -> None:
        self.program, self.folder, self.core = program, folder, core
        self.profiles: list[Path] = []
        self.branches = 0

    def add(self, inputs: Sequence[Path]) -> int:
        if inputs:
            self._run(inputs)
            merged = self.folder / "merged.profdata"
            self._llvm("profdata", ["merge", "-sparse", "-o", merged, *self.profiles])
            options = [
                "-summary-only",
                f"-instr-profile={merged}",
                f"-ignore-filename-regex={NOT_THE_LIBRARY}",
            ]
            report = json.loads(self._llvm("cov", ["export", *options, self.program]))
            self.branches = report["data"][0]["totals"]["branches"]["covered"]
        return self.branches

    def _run(self, inputs: Sequence[Path]) -> None:
        """A crash would leave counters that do not add up, so the inputs around it run again without it."""
        batches = [inputs]
        while batches:
            batch, profile = batches.pop(), self.folder / f"{len(self.profiles)}.profraw"
            done = subprocess.run(
                pinned([self.program], [self.core]),
                input=b"".join(bytes(path) + b"\n" for path in batch),
                env={**os.environ, "LLVM_PROFILE_FILE": str(profile)},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            if done.returncode == 0:
                self.profiles.append(profile)
            else:
                culprit = min(len(done.stdout), len(batch) - 1)
                batches += [part for part in (batch[:culprit], batch[culprit + 1 :]) if part]

    def _llvm(self, tool: str, arguments: Sequence[Word]) -> str:
        return run(pinned([CLANG.replace("clang", f"llvm-{tool}"), *arguments], [self.core])).stdout


def distinct_bugs(cgfuzz: Path, target: Path, crashes: Iterable[Path], folder: Path, core: int) -> list[str]:
    """Only bare inputs are imported, so that no fuzzer's own grouping counts."""
    inputs = folder / "crashing"
    inputs.mkdir()
    for content in (path.read_bytes() for path in crashes):
        (inputs / hashlib.sha256(content).hexdigest()).write_bytes(content)
    if not any(inputs.iterdir()):
        return []
    command: list[Word] = [
        cgfuzz,
        "triage",
        "judged",
        "--target",
        target,
        "--import",
        inputs,
        "--no-minimize",
    ]
    command += ["--timeout", TIMEOUT_SECONDS, "--memory-limit", f"{MEMORY_MB}M"]
    command += ["--reproduction-attempts", 1, "--fail-on", "never", "--json"]
    findings = json.loads(run(pinned(command, [core]), cwd=folder).stdout)["findings"]
    return sorted(
        f"{bug['class']} in {bug['function']}, line {bug['line']}"
        for bug in findings
        if bug["class"] != "timeout"
    )
