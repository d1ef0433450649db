"""How to start each fuzzer, and where it leaves its corpus, its crashes and its figures."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchlib import ASAN, Library, Word

from .builds import AFL_DICTIONARY, Builds

MAX_LENGTH = 4096
TIMEOUT_SECONDS = 1
MEMORY_MB = 2048
# For fuzzers that learn of a crash by its signal.
ASAN_ABORTING = (
    f"{ASAN}:abort_on_error=1:detect_leaks=0:malloc_context_size=0:"
    "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:handle_sigill=0"
)
# How often LibAFL's runtime is started again on its corpus, if it gives up.
RESTARTS = 100


class Fuzzer(ABC):
    """One fuzzer on one library. Creating it builds the programs; paths are in a trial's own folder."""

    corpus: Sequence[str]
    stops_itself = False
    env: dict[str, str] = {}

    @abstractmethod
    def commands(self, seconds: float, trial: int) -> list[list[Word]]:
        """The first is started at once, and each other if the one before it ends early."""

    @abstractmethod
    def crashes(self, folder: Path) -> Iterable[Path]:
        """The crashing inputs. Hangs are left out: how long is too long depends on the build."""

    @abstractmethod
    def speed(self, folder: Path, durations: Sequence[float]) -> float:
        """Executions a second, given how long each command ran."""


class Cgfuzz(Fuzzer):
    corpus = ["corpus/*"]
    stops_itself = True

    def __init__(self, builds: Builds, library: Library, compiler: str, options: Sequence[str]) -> None:
        self.command: list[Word] = [builds.cgfuzz_path, "run", "--target", builds.cgfuzz(library, compiler)]
        self.command += ["--seeds", library.seeds, "--corpus", "corpus", "--max-input-size", MAX_LENGTH]
        self.command += ["--timeout", TIMEOUT_SECONDS, "--memory-limit", f"{MEMORY_MB}M"]
        self.command += ["--triage-time", 0, "--fail-on", "never", "--json", *options]

    def commands(self, seconds: float, trial: int) -> list[list[Word]]:
        return [[*self.command, "--time", seconds, "--rng-seed", trial]]

    def crashes(self, folder: Path) -> Iterable[Path]:
        findings = json.loads((folder / "0.out").read_text())["findings"]
        for name in (f"crash_{finding['id']}" for finding in findings if finding["class"] != "timeout"):
            for pattern in (f"{name}.bin", f"{name}.orig", f"{name}.d/*"):
                yield from folder.glob(f"crashes/{pattern}")
        yield from folder.glob("crashes/inbox/*.bin")

    def speed(self, folder: Path, durations: Sequence[float]) -> float:
        result = json.loads((folder / "0.out").read_text())
        return float(result["executions"] / result["seconds"])


class LibFuzzer(Fuzzer):
    """Runs in one process, its fastest way, until the first crash, and in fork mode from then on."""

    # In fork mode a job's finds reach the corpus only when it ends, so its own folder counts too.
    corpus = ["corpus/*", "libFuzzerTemp.*/C*/*"]
    env = {"ASAN_OPTIONS": f"{ASAN}:malloc_context_size=4", "TMPDIR": "."}

    def __init__(self, builds: Builds, library: Library) -> None:
        self.command: list[Word] = [builds.libfuzzer(library), "corpus", library.seeds]
        self.command += [
            f"-max_len={MAX_LENGTH}",
            f"-timeout={TIMEOUT_SECONDS}",
            f"-rss_limit_mb={MEMORY_MB}",
        ]
        # Naming a length turns off the gradual growth that libFuzzer has by default.
        self.command += ["-len_control=100", "-print_final_stats=1"]

    def commands(self, seconds: float, trial: int) -> list[list[Word]]:
        forking = ["-fork=1", "-ignore_crashes=1", "-ignore_timeouts=1", "-ignore_ooms=1"]
        return [[*self.command, f"-seed={trial}"], [*self.command, *forking]]

    def crashes(self, folder: Path) -> Iterable[Path]:
        return [path for kind in ("crash", "leak", "oom") for path in folder.glob(f"{kind}-*")]

    def speed(self, folder: Path, durations: Sequence[float]) -> float:
        logs = [(folder / f"{step}.err").read_text(errors="replace") for step in range(len(durations))]
        counts = re.findall(r"^(?:#|stat::number_of_executed_units: )(\d+)", logs[0], re.MULTILINE)
        executions, seconds = max(map(int, counts), default=0), durations[0]
        jobs = re.findall(r"^#(\d+): cov: .* time: (\d+)s", "".join(logs[1:]), re.MULTILINE)
        if jobs:
            executions, seconds = executions + int(jobs[-1][0]), seconds + int(jobs[-1][1]) + 0.5
        return executions / seconds


class LibAfl(Fuzzer):
    """LibAFL's libFuzzer runtime. It has no limit on an input's length, and no option for its seed."""

    corpus = ["corpus/*"]
    env = {"ASAN_OPTIONS": f"{ASAN_ABORTING}:allocator_may_return_null=1", "TMPDIR": "."}

    def __init__(self, builds: Builds, library: Library) -> None:
        self.command: list[Word] = [builds.libafl(library), "corpus", library.seeds]
        self.command += [f"-timeout={TIMEOUT_SECONDS}", f"-rss_limit_mb={MEMORY_MB}"]
        self.command += ["-fork=1", "-ignore_crashes=1", "-ignore_timeouts=1", "-ignore_ooms=1"]

    def commands(self, seconds: float, trial: int) -> list[list[Word]]:
        return [self.command] * RESTARTS

    def crashes(self, folder: Path) -> Iterable[Path]:
        return [path for kind in ("crash", "oom") for path in folder.glob(f"{kind}-*")]

    def speed(self, folder: Path, durations: Sequence[float]) -> float:
        logs = [(folder / f"{step}.err").read_text(errors="replace") for step in range(len(durations))]
        counts = [re.findall(r"executions: (\d+)", log) for log in logs]
        return sum(max(map(int, found), default=0) for found in counts) / sum(durations)


class Honggfuzz(Fuzzer):
    corpus = ["corpus/*"]
    env = {"ASAN_OPTIONS": f"{ASAN_ABORTING}:allocator_may_return_null=1"}

    def __init__(self, builds: Builds, library: Library) -> None:
        self.command: list[Word] = [builds.peer("honggfuzz/honggfuzz"), "--persistent", "--threads", 1]
        self.command += ["--input", library.seeds, "--output", "corpus", "--crashdir", "crashes"]
        self.command += ["--max_file_size", MAX_LENGTH, "--timeout", TIMEOUT_SECONDS, "--verbose"]
        self.command += ["--rlimit_rss", MEMORY_MB, "--", builds.honggfuzz(library)]

    def commands(self, seconds: float, trial: int) -> list[list[Word]]:
        return [self.command]

    def crashes(self, folder: Path) -> Iterable[Path]:
        return folder.glob("crashes/*")

    def speed(self, folder: Path, durations: Sequence[float]) -> float:
        log = (folder / "0.err").read_text(errors="replace")
        return int(re.findall(r"iterations:(\d+)", log)[-1]) / durations[0]


class Afl(Fuzzer):
    """Persistent, with CmpLog and the dictionary that its compiler writes."""

    corpus = ["afl/default/queue/id*"]
    env = {
        # ASan reserves terabytes, so AFL++ cannot limit its memory; this limits one allocation.
        "ASAN_OPTIONS": f"{ASAN_ABORTING}:max_allocation_size_mb={MEMORY_MB}",
        "AFL_NO_AFFINITY": "1",
        "AFL_NO_UI": "1",
        "AFL_SKIP_CPUFREQ": "1",
        "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES": "1",
        # Its manual advises this for short runs.
        "AFL_FAST_CAL": "1",
    }

    def __init__(self, builds: Builds, library: Library) -> None:
        self.program = builds.afl(library, cmplog=False)
        self.command: list[Word] = [builds.peer("afl/afl-fuzz"), "-i", library.seeds, "-o", "afl"]
        self.command += ["-G", MAX_LENGTH, "-t", TIMEOUT_SECONDS * 1000]
        self.command += ["-c", builds.afl(library, cmplog=True)]
        dictionary = self.program.with_name(AFL_DICTIONARY)
        if dictionary.exists() and dictionary.stat().st_size:
            self.command += ["-x", dictionary]

    def commands(self, seconds: float, trial: int) -> list[list[Word]]:
        return [[*self.command, "-s", trial, "--", self.program]]

    def crashes(self, folder: Path) -> Iterable[Path]:
        return folder.glob("afl/default/crashes/id*")

    def speed(self, folder: Path, durations: Sequence[float]) -> float:
        statistics = (folder / "afl/default/fuzzer_stats").read_text()
        return int(re.findall(r"execs_done +: (\d+)", statistics)[0]) / durations[0]


PEERS: dict[str, Callable[[Builds, Library], Fuzzer]] = {
    "libfuzzer": LibFuzzer,
    "afl": Afl,
    "honggfuzz": Honggfuzz,
    "libafl": LibAfl,
}
