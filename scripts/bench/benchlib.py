"""What the benchmarks share: options, cached builds, pinned runs and tables."""

import argparse
import hashlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

REPOSITORY = Path(__file__).resolve().parents[2]
TARGETS = REPOSITORY / "native_targets"
CLANG = os.environ.get("CLANG", "clang-19")
CLANGXX = CLANG.replace("clang", "clang++")
# The settings of cgfuzz's search. They make ASan faster than its defaults do, so the race's peers get them.
ASAN = "symbolize=0:detect_stack_use_after_return=1:max_uar_stack_size_log=16:quarantine_size_mb=8"

Word = str | Path | int | float
Result = TypeVar("Result")


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: str
    stderr: str
    seconds: float


@dataclass(frozen=True)
class Library:
    """A harness in native_targets/libraries."""

    name: str

    @property
    def folder(self) -> Path:
        return TARGETS / "libraries" / self.name

    @property
    def source(self) -> Path:
        return next(self.folder.glob("harness.c*"))

    @property
    def seeds(self) -> Path:
        return self.folder / "seeds"

    @property
    def flags(self) -> list[str]:
        return (self.folder / "flags").read_text().split()

    @property
    def is_large(self) -> bool:
        """A large library is built from a crate's source. A small one is a header of a Debian package."""
        return (self.folder / "crate.json").exists()

    @property
    def is_c(self) -> bool:
        return self.source.suffix == ".c"

    @property
    def clang(self) -> str:
        return CLANG if self.is_c else CLANGXX


def parser(description: str | None, seconds: float | None = None) -> argparse.ArgumentParser:
    """The options that every benchmark has, and `--seconds` if its runs are timed."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--cgfuzz", type=absolute, default=REPOSITORY / "target/release/cgfuzz")
    options.add_argument("--work", type=absolute, default=REPOSITORY / "target/bench", help="for builds")
    if seconds is not None:
        options.add_argument("--seconds", type=float, default=seconds, help="of each run")
    return options


def absolute(path: str) -> Path:
    return Path(path).resolve()


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def on_all_cores(jobs: Sequence[Callable[[int], Result]]) -> list[Result]:
    """Gives each job a core of its own, and returns their results in order."""
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in cores():
        free.put(core)

    def on_free_core(job: Callable[[int], Result]) -> Result:
        core = free.get()
        try:
            return job(core)
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(cores())) as pool:
        return list(pool.map(on_free_core, jobs))


def pinned(command: Sequence[Word], on: Sequence[int]) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, on)), *map(str, command)]


def run(
    command: Sequence[Word],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    check: bool = True,
) -> Finished:
    words = [str(word) for word in command]
    started = time.monotonic()
    done = subprocess.run(
        words,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if check and done.returncode:
        sys.exit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr[-3000:]}")
    return Finished(done.returncode, done.stdout, done.stderr, time.monotonic() - started)


def build_once(output: Path, command: Sequence[Word], env: Mapping[str, str] | None = None) -> Path:
    """Runs a compiler, with `-o OUTPUT` before any `--`, unless an earlier benchmark did."""
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        words = list(command)
        split = words.index("--") if "--" in words else len(words)
        run([*words[:split], "-o", output, *words[split:]], env=env)
    return output


def unpacked_crate(name: str, version: str) -> Path:
    home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    pattern = f"registry/src/*/{name}-{version}"
    if not any(home.glob(pattern)):
        # `cargo info` unpacks the crate. Outside a workspace it does not look at our own dependencies.
        run(["cargo", "info", f"{name}@{version}"], cwd=Path(tempfile.gettempdir()))
    return next(home.glob(pattern))


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:10]


def fuzz(cgfuzz: Path, options: Sequence[Word], on: Sequence[int]) -> dict[str, Any]:
    """One `cgfuzz run` in an empty folder; returns its JSON."""
    with tempfile.TemporaryDirectory() as folder:
        command = pinned([cgfuzz, "run", "--json", "--fail-on", "never", *options], on)
        result: dict[str, Any] = json.loads(run(command, cwd=Path(folder)).stdout)
        return result


def libfuzzer_speed(binary: Path, seconds: float, core: int, options: Sequence[Word] = ()) -> float:
    """Executions a second of libFuzzer with its defaults, from an empty corpus and the `options`."""
    with tempfile.TemporaryDirectory() as folder:
        command: list[Word] = [binary, f"-max_total_time={round(seconds)}", "-print_final_stats=1", folder]
        done = run(pinned([*command, *options], [core]), cwd=Path(folder), check=False)
    executed = re.search(r"number_of_executed_units: (\d+)", done.stderr)
    if not executed:
        sys.exit(f"libFuzzer printed no statistics:\n{done.stderr[-3000:]}")
    return int(executed[1]) / done.seconds


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Markdown, ready for the docs."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
