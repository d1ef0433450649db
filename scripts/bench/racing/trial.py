"""Runs one fuzzer for a fixed time, and keeps what its corpus held at set moments."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchlib import Word, pinned

from .fuzzers import Fuzzer

# As shares of the time: 1, 2, 3, 6, ... of 30 seconds, and the first minute of five.
MOMENTS = [1 / 30, 1 / 15, 0.1, 0.2, 1 / 3, 0.5, 0.75, 1]
POLL_SECONDS = 0.1
GRACE_SECONDS = 30


@dataclass
class Record:
    """What was seen of a run."""

    # The time of each snapshot, and the inputs that no earlier one has.
    snapshots: list[tuple[float, list[Path]]] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)


class Snapshots:
    """Fuzzers replace inputs with smaller ones, so file times mislead. Hard links keep every version."""

    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self.folder, self.patterns = folder, patterns
        self.inodes: set[int] = set()
        (folder / "snapshots").mkdir()

    def listing(self) -> list[Path]:
        """libFuzzer's fork mode removes folders while they are listed."""
        while True:
            with contextlib.suppress(FileNotFoundError):
                return [path for pattern in self.patterns for path in self.folder.glob(pattern)]

    def take(self) -> list[Path]:
        added = []
        for path in self.listing():
            with contextlib.suppress(FileNotFoundError):
                if (
                    path.is_file()
                    and path.name[0] != "."
                    and (inode := path.stat().st_ino) not in self.inodes
                ):
                    link = self.folder / "snapshots" / str(len(self.inodes))
                    os.link(path, link)
                    self.inodes.add(inode)
                    added.append(link)
        return added


def family_of(root: int) -> list[int]:
    """A process and its descendants."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    family = [root]
    for member in family:
        family += children.get(member, [])
    return family


def megabytes_under(root: int) -> float:
    """The memory of a process and its descendants, with shared pages counted once."""
    kilobytes = 0
    for member in family_of(root):
        with contextlib.suppress(OSError):
            rollup = Path(f"/proc/{member}/smaps_rollup").read_text()
            kilobytes += sum(map(int, re.findall(r"^Pss: +(\d+)", rollup, re.MULTILINE)))
    return kilobytes / 1024


def start(
    fuzzer: Fuzzer, command: Sequence[Word], step: int, folder: Path, core: int
) -> subprocess.Popen[bytes]:
    with open(folder / f"{step}.out", "wb") as out, open(folder / f"{step}.err", "wb") as err:
        return subprocess.Popen(
            pinned(command, [core]),
            cwd=folder,
            env={**os.environ, **fuzzer.env},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )


def stop(process: subprocess.Popen[bytes], interrupt: bool) -> None:
    if interrupt:
        process.send_signal(signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_trial(fuzzer: Fuzzer, seconds: float, trial: int, folder: Path, core: int) -> Record:
    """The clock starts with the fuzzer's process, so its start-up counts."""
    (folder / "corpus").mkdir(parents=True)
    record, snapshots = Record(), Snapshots(folder, fuzzer.corpus)
    commands, began = fuzzer.commands(seconds, trial), time.monotonic()
    process = start(fuzzer, commands[0], 0, folder, core)

    def end_step() -> None:
        record.durations.append(time.monotonic() - began - sum(record.durations))

    try:
        for moment in (share * seconds for share in MOMENTS):
            while (left := began + moment - time.monotonic()) > 0:
                if process.poll() is not None:
                    end_step()
                    step = len(record.durations)
                    if step == len(commands):
                        raise RuntimeError(f"the fuzzer ended early; its output is in {folder}")
                    process = start(fuzzer, commands[step], step, folder, core)
                time.sleep(min(left, POLL_SECONDS))
            record.megabytes.append(megabytes_under(process.pid))
            record.snapshots.append((moment, snapshots.take()))
        end_step()
    finally:
        stop(process, interrupt=not fuzzer.stops_itself)
    return record
