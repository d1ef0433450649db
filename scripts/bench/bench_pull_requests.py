#!/usr/bin/env python3
"""How many bugs in one-line changes `cgfuzz ci --base` finds, beside the same job without `--base`.

Each library gets a repository and a warm state. Its bugs are chosen by a fixed rule, before any trial:

1. A candidate is a line `x = ...;` at which the warm corpus gives an integer x at least 8 values below 4096.
2. Its bug is to trap at the largest value that the corpus never gives x, although it gives both neighbours.
3. Of each library's candidates, those with the smallest hashes of their file's name and line are taken.

The two jobs run at once on a core each, from copies of the warm state, and end when they have found the bug.
The program is built before their time starts. Needs git, taskset and a C compiler.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchlib import Library, absolute, build_once, cores, digest, parser, pinned, run, table, unpacked_crate
from racing.sources import sources_of

LIBRARIES = ["lua", "oniguruma", "mozjpeg", "lcms2"]
ASSIGNMENT = re.compile(r"\s+([a-z_]\w*) = [^;{}\"/]*;\s*$")
LEAST_VALUES = 8
VALUES = 4096
# The search ends after this share of a job's time. Triage gets a little more.
SEARCH_SHARE = 0.85
NOTE = f"""
extern unsigned char (*seen)[{VALUES}];
#define INTEGER(x) __builtin_choose_expr(__builtin_classify_type(x) == 1, x, -1)
#define NOTE(n, x) ((unsigned long)INTEGER(x) < {VALUES} ? (void)(seen[n][INTEGER(x)] = 1) : (void)0)
"""
LOGGER = f"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
unsigned char (*seen)[{VALUES}];
int LLVMFuzzerTestOneInput(const unsigned char *, size_t);
__attribute__((weak)) int LLVMFuzzerInitialize(int *, char ***);
int main(int argc, char **argv) {{
  static unsigned char input[1 << 20];
  size_t lines = atoi(argv[1]);
  seen = mmap(0, lines * sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
  for (int i = 3; i < argc; i++, wait(0))
    if (!fork()) {{
      alarm(2);
      _exit(LLVMFuzzerTestOneInput(input, fread(input, 1, sizeof input, fopen(argv[i], "rb"))));
    }}
  return fwrite(seen, sizeof *seen, lines, fopen(argv[2], "wb")) != lines;
}}
"""


@dataclass(frozen=True)
class Bug:
    file: str
    line: int
    variable: str
    value: int


def with_expression(line: str, expression: str) -> str:
    """The comma keeps the line one statement."""
    return f"{line.rstrip()[:-1]}, {expression};"


def lines_of(path: Path) -> list[str]:
    return path.read_text("latin-1").split("\n")


class Repository:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.library = Library(name)
        self.cgfuzz: Path = options.cgfuzz
        self.folder: Path = options.work / "pull-requests" / name
        self.root = self.folder / "checkout"
        self.state = self.folder / "state"
        crate = json.loads((self.library.folder / "crate.json").read_text())
        original = unpacked_crate(crate["package"], crate["version"]) / crate["root"]
        self.sources = [str(path.relative_to(original)) for path in sources_of(self.library).files[1:]]
        self.flags = ["-Ifuzz", *(f"-I{folder}" for folder in crate["include"]), *self.library.flags]
        if not (self.root / ".git").exists():
            shutil.copytree(original, self.root, dirs_exist_ok=True)
            shutil.copytree(self.library.folder, self.root / "fuzz", dirs_exist_ok=True)
            (self.root / ".gitignore").write_text("/program\n")
            (self.root / "cgfuzz.toml").write_text(
                '[targets.fuzz]\ntarget = "program"\nseeds = "fuzz/seeds"\n'
            )
            self.git("init", "--initial-branch=main")
            self.git("add", "--all")
            self.git("commit", "--message=Start")

    def git(self, *words: str) -> None:
        run(["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org", *words], cwd=self.root)

    def compiled(self, source: str) -> Path:
        path = self.root / source
        output = self.folder / "objects" / f"{path.stem}-{digest(path.read_bytes())}.o"
        flags = [f"-I{self.root / flag[2:]}" if flag.startswith("-I") else flag for flag in self.flags]
        return build_once(output, [self.cgfuzz, "cc", "-g", "-O1", "-c", path, *flags])

    def check_out(self, bug: Bug | None) -> None:
        """Puts the bug in a commit after `main`, and builds the program."""
        self.git("checkout", "--force", "--detach", "main")
        if bug:
            lines = lines_of(self.root / bug.file)
            trap = f"{bug.variable} == {bug.value} ? __builtin_trap() : (void)0"
            lines[bug.line - 1] = with_expression(lines[bug.line - 1], trap)
            (self.root / bug.file).write_text("\n".join(lines), "latin-1")
            self.git("commit", "--all", "--message=Change one line")
        objects = [self.compiled(source) for source in ["fuzz/harness.c", *self.sources]]
        run([self.cgfuzz, "cc", *objects, *self.library.flags, "-o", "program"], cwd=self.root)

    def job(self, state: Path, seconds: float) -> list[str]:
        options = f"--workers 1 --no-bisect --time {seconds}".split()
        return [str(self.cgfuzz), "ci", *options, f"--state={state}", f"--reports={state}-reports"]

    def warm_up(self, seconds: float, corpora: Path | None) -> None:
        self.check_out(None)
        if corpora:
            shutil.copytree(corpora / self.library.name, self.state / "corpus/fuzz", dirs_exist_ok=True)
        done = run(self.job(self.state, seconds), cwd=self.root, check=False)
        if done.status > 1:
            sys.exit(f"the warm-up of {self.library.name} failed:\n{done.stderr[-3000:]}")

    def candidates(self) -> list[Bug]:
        """Runs the warm corpus on a copy of the library that notes each assignment's values."""
        places: list[tuple[str, int, str]] = []
        with tempfile.TemporaryDirectory() as name:
            copy = Path(name)
            shutil.copytree(self.root, copy, dirs_exist_ok=True)
            for source in self.sources:
                lines = lines_of(copy / source)
                for index, before in enumerate(lines_of(copy / source)[:-1], 1):
                    # After any other ending, the line may be the rest of a declaration.
                    if (found := ASSIGNMENT.match(lines[index])) and before.rstrip()[-1:] in ";{})/":
                        lines[index] = with_expression(lines[index], f"NOTE({len(places)}, {found[1]})")
                        places.append((source, index + 1, found[1]))
                (copy / source).write_text("\n".join(lines), "latin-1")
            (copy / "note.h").write_text(NOTE)
            (copy / "logger.c").write_text(LOGGER)
            sources = ["logger.c", "fuzz/harness.c", *self.sources]
            run(["cc", "-include", "note.h", *sources, *self.flags, "-o", "logger"], cwd=copy)
            corpus = self.state / "corpus/fuzz"
            inputs = [*corpus.glob("[!.]*"), *self.library.seeds.iterdir()]
            run([copy / "logger", len(places), "seen", *inputs], cwd=copy)
            seen = (copy / "seen").read_bytes()
        bugs = []
        for number, place in enumerate(places):
            values = seen[number * VALUES : (number + 1) * VALUES]
            if sum(values) >= LEAST_VALUES and (hole := values.rfind(b"\1\0\1")) >= 0:
                bugs.append(Bug(*place, hole + 1))
        return sorted(bugs, key=lambda bug: digest(f"{bug.file}:{bug.line}".encode()))

    def bugs(self, options: argparse.Namespace) -> list[Bug]:
        chosen = self.folder / "candidates.json"
        if not chosen.exists():
            self.warm_up(options.warm_up, options.corpora)
            chosen.write_text(json.dumps([vars(bug) for bug in self.candidates()]))
        return [Bug(**fields) for fields in json.loads(chosen.read_text())][: options.bugs]

    def trial(self, bug: Bug, seconds: float, core: int, options: list[str]) -> float | None:
        """The seconds until the job has stored the bug's finding, if it does."""
        with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
            state = Path(folder, "state")
            shutil.copytree(self.state, state)
            command = pinned([*self.job(state, seconds), *options], [core])
            started = time.monotonic()
            with subprocess.Popen(command, cwd=self.root, stdout=log, stderr=log) as job:
                announced = re.compile(rf"new: .*\b{re.escape(Path(bug.file).name)}:{bug.line}\)")
                found = None
                while (
                    not found and job.poll() is None and time.monotonic() - started < seconds * SEARCH_SHARE
                ):
                    time.sleep(0.1)
                    if announced.search(Path(log.name).read_text(errors="replace")):
                        found = time.monotonic() - started
                if job.poll() == 2:
                    sys.exit(f"the job failed:\n{Path(log.name).read_text(errors='replace')[-3000:]}")
                job.kill()
            return found


def main() -> None:
    command_line = parser(__doc__, seconds=60)
    command_line.add_argument("--libraries", nargs="+", default=LIBRARIES)
    command_line.add_argument("--bugs", type=int, default=5, help="in each library")
    command_line.add_argument(
        "--warm-up", type=float, default=300, help="seconds of each library's first job"
    )
    command_line.add_argument(
        "--corpora", type=absolute, help="has a folder of inputs for each library's warm-up"
    )
    command_line.add_argument(
        "--prepare", action="store_true", help="only warm up, choose the bugs and build"
    )
    options = command_line.parse_args()
    rows: list[list[object]] = []
    found = [0, 0]
    for name in options.libraries:
        repository = Repository(name, options)
        for bug in repository.bugs(options):
            repository.check_out(bug)
            times: list[float | None] = []
            if not options.prepare:
                # The jobs swap their cores from one bug to the next.
                on = [cores()[0], cores()[-1]][:: 1 if len(rows) % 2 else -1]
                with ThreadPoolExecutor() as pool:
                    arms = zip(on, [["--base=main"], []], strict=True)
                    jobs = [pool.submit(repository.trial, bug, options.seconds, *arm) for arm in arms]
                times = [job.result() for job in jobs]
                found = [count + (seconds is not None) for count, seconds in zip(found, times, strict=True)]
            cells = ["-" if seconds is None else f"{seconds:.1f} s" for seconds in times]
            rows.append([name, f"`{bug.variable} == {bug.value}` at {bug.file}:{bug.line}", *cells])
            print(*rows[-1], file=sys.stderr, flush=True)
    if not options.prepare:
        print(
            table(
                ["Library", "Bug", "With `--base`", "Without"], [*rows, ["Found", f"of {len(rows)}", *found]]
            )
        )


if __name__ == "__main__":
    main()
