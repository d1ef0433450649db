#!/usr/bin/env python3
"""Build the harnesses that packaged projects ship, unedited, under `cgfuzz env`, with gcc and with clang.

A project passes if it builds, `cgfuzz ci` takes its folder and finds every harness healthy, and each harness
runs as `./harness -runs=N DIR`. Findings are counted, and are no failure. The exit status is 1 if any fails.

It needs a deb-src line among apt's sources, and the Debian packages dpkg-dev, cmake, meson, g++ and zip.
"""

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import benchlib

# libFuzzer's statuses for a sanitizer's report, a timeout, a huge allocation and a crash.
BUG_STATUSES = {1, 70, 71, 77}


@dataclass(frozen=True)
class Project:
    name: str
    kind: str
    # Runs in the project's folder in $SRC, under the variables.
    build: str
    harnesses: int
    # Further source packages, which the project's Dockerfile would clone.
    needs: tuple[str, ...] = ()
    needs_clang: bool = False


PROJECTS = [
    Project("lz4", "its own `ossfuzz.sh`; make", "bash -eu ossfuzz/ossfuzz.sh", 10),
    # The script needs two files from outside the project that Debian lacks, for which empty ones stand in:
    # a header with a custom mutator, and zlib's resources for Windows.
    Project(
        "libspng",
        "its own `ossfuzz.sh`; CMake for zlib; a zip and a dictionary",
        "mkdir -p $SRC/fuzzer-test-suite/libpng-1.2.56 $SRC/zlib/win32 && touch $SRC/zlib/win32/zlib1.rc"
        " && touch $SRC/fuzzer-test-suite/libpng-1.2.56/png_mutator.h && bash -eu tests/ossfuzz.sh",
        3,
        needs=("zlib",),
    ),
    Project(
        "xz-utils",
        "configure and libtool; its own makefile; an options file",
        "./configure --disable-shared --disable-encoders --disable-threads --disable-nls"
        " && make -C src/liblzma && make -C tests/ossfuzz && cp tests/ossfuzz/config/* $OUT"
        " && zip -jq $OUT/fuzz_seed_corpus.zip tests/files/*.xz",
        1,
    ),
    Project(
        "cmark",
        "CMake, with the engine as a library",
        "cmake -B $WORK -DCMARK_LIB_FUZZER=ON -DCMAKE_LIB_FUZZER_PATH=$LIB_FUZZING_ENGINE_DEPRECATED"
        " && cmake --build $WORK --target cmark-fuzz && cp $WORK/src/cmark-fuzz $OUT"
        " && cp test/fuzzing_dictionary $OUT/cmark-fuzz.dict",
        1,
    ),
    Project(
        "libpsl",
        "Meson for the library; C harnesses linked by `$CXX`; dictionaries",
        "printf '// ===BEGIN ICANN DOMAINS===\\ncom\\n*.ck\\n' >$WORK/list.dat"
        " && meson setup $WORK/build --default-library=static -Druntime=no -Dpsl_file=$WORK/list.dat"
        " && ninja -j$(nproc) -C $WORK/build src/libpsl.a && cp fuzz/*.dict $OUT"
        " && for name in fuzzer load_fuzzer load_dafsa_fuzzer; do $CXX $CXXFLAGS -I$WORK/build"
        " -I$WORK/build/include fuzz/libpsl_$name.c $WORK/build/src/libpsl.a -lFuzzingEngine"
        " -o $OUT/libpsl_$name || exit; done",
        3,
    ),
    # With Debian's patches, no compiler builds its DTD support through CMake.
    Project(
        "expat",
        "CMake, in its OSS-Fuzz mode, which refuses gcc",
        "cmake -S expat -B $WORK -DEXPAT_BUILD_FUZZERS=ON -DEXPAT_OSSFUZZ_BUILD=ON -DEXPAT_DTD=OFF"
        " && cmake --build $WORK --target xml_parse_fuzzer_UTF-8 xml_parsebuffer_fuzzer_UTF-16"
        " && cp $WORK/fuzz/* $OUT",
        2,
        needs_clang=True,
    ),
]


class Trial:
    def __init__(self, project: Project, compiler: str, arguments: argparse.Namespace) -> None:
        self.project, self.compiler, self.arguments = project, compiler, arguments
        self.root: Path = arguments.work / "oss-fuzz"
        self.folder = self.root / f"{project.name}-{compiler}"
        self.out = self.folder / "out"

    def source(self, package: str) -> Path:
        folder = self.root / "packages" / package
        if not any(folder.glob("*/")):
            folder.mkdir(parents=True, exist_ok=True)
            benchlib.run(["apt-get", "source", package], cwd=folder)
        return next(path for path in folder.iterdir() if path.is_dir())

    def build(self) -> bool:
        if self.arguments.reuse and (self.folder / "built").exists():
            return True
        shutil.rmtree(self.folder, ignore_errors=True)
        for package in (self.project.name, *self.project.needs):
            shutil.copytree(self.source(package), self.folder / "src" / package, symlinks=True)
        variables = '"$0" env --src src --work work --out out'
        script = f'exec 2>&1; eval "$({variables})" && cd src/{self.project.name} && {self.project.build}'
        # The scripts ask `nproc` how many jobs to run, and that obeys this variable.
        env = {"CC": self.compiler, "CXX": "", "OMP_NUM_THREADS": str(self.arguments.jobs)}
        done = benchlib.run(["bash", "-c", script, self.arguments.cgfuzz], self.folder, env, check=False)
        (self.folder / "build.log").write_text(done.stdout)
        if done.status == 0:
            (self.folder / "built").touch()
        return done.status == 0

    def runs_as_libfuzzer(self, name: str) -> bool:
        runs = self.arguments.runs
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "corpus").mkdir()
            done = benchlib.run([self.out / name, f"-runs={runs}", "corpus"], Path(folder), check=False)
        (self.folder / f"{name}.log").write_text(done.stderr)
        has_bug = done.status in BUG_STATUSES and "Test unit written to" in done.stderr
        return has_bug or (done.status == 0 and f"Done {runs} runs" in done.stderr)

    def row(self) -> list[object]:
        start: list[object] = [self.project.name, self.project.kind, self.compiler]
        if not self.build():
            return [*start, "", "", "", f"the build failed; see {self.folder}/build.log"]
        (self.out / "cgfuzz").unlink(missing_ok=True)
        (self.out / "cgfuzz").symlink_to(self.arguments.cgfuzz)
        shutil.rmtree(self.folder / "cgfuzz-state", ignore_errors=True)
        seconds = self.arguments.seconds * self.project.harnesses
        length = ["--time", str(seconds)]
        command = [self.arguments.cgfuzz, "ci", "out", "--json", "--workers", self.arguments.jobs, *length]
        done = benchlib.run(command, cwd=self.folder, check=False)
        (self.folder / "ci.log").write_text(done.stderr)
        job = json.loads(done.stdout)
        if "targets" not in job:
            return [*start, "", "", "", job["error"].splitlines()[0]]
        targets = job["targets"]
        problems = [f"{each['name']}: {each['error'].splitlines()[0]}" for each in targets if each["error"]]
        if len(targets) != self.project.harnesses:
            problems.append(f"{self.project.harnesses} harnesses were expected")
        failed = [each["name"] for each in targets if not self.runs_as_libfuzzer(each["name"])]
        problems.extend(f"{name} -runs failed" for name in failed)
        edges = sum(each["coverage"]["covered"] for each in targets if each["coverage"])
        return [*start, len(targets), f"{edges:,}", len(job["findings"]), problems[0] if problems else "ok"]


def main() -> None:
    parser = benchlib.parser(__doc__)
    parser.add_argument("names", nargs="*", help="of the projects to take; the default is all")
    parser.add_argument("--seconds", type=float, default=10, help="for each harness")
    parser.add_argument("--compiler", action="append", help="the default is gcc and clang")
    parser.add_argument("--runs", type=int, default=1000, help="of each harness by libFuzzer's command line")
    parser.add_argument("--jobs", type=int, default=len(benchlib.cores()))
    parser.add_argument("--reuse", action="store_true", help="keep the builds of an earlier run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {project.name for project in PROJECTS}:
        parser.error(f"there is no project {min(unknown)}")
    rows = [
        Trial(project, compiler, arguments).row()
        for project in PROJECTS
        if project.name in arguments.names or not arguments.names
        for compiler in arguments.compiler or ["gcc", benchlib.CLANG]
        if "clang" in compiler or not project.needs_clang
    ]
    print(benchlib.table(["Project", "Build", "Compiler", "Harnesses", "Edges", "Findings", "Result"], rows))
    sys.exit(any(row[-1] != "ok" for row in rows))


if __name__ == "__main__":
    main()
