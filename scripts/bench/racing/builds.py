"""Builds each library for each fuzzer, once."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchlib import CLANG, CLANGXX, Library, Word, digest, run

from .sources import sources_of

FLAGS = ["-O2", "-g", "-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION"]
COMPILERS = {"clang": (CLANG, CLANGXX), "gcc": ("gcc", "g++")}
JUDGE_MAIN = Path(__file__).with_name("judge_main.c")
PROBE = """int LLVMFuzzerTestOneInput(const char *data, unsigned long size) {
  switch (size ? data[0] : 0) {
  case 'a': case 'c': case 'e': return size > 1 && data[1] == 'b' ? -1 : 0;
  default: return ((int (*)(void))size)();
  }
}
"""
# What honggfuzz's own compiler wrapper adds. Its crate comes without the wrapper.
HONGGFUZZ_FLAGS = [
    "-fsanitize-coverage=trace-pc-guard,indirect-calls,trace-cmp,trace-div",
    *("-mllvm", "-inline-threshold=1000", "-fno-builtin", "-fno-omit-frame-pointer", "-D__NO_STRING_INLINES"),
]
AFL_DICTIONARY = "tokens.dict"


@dataclass(frozen=True)
class Toolchain:
    """How one kind of program is compiled and linked."""

    name: str
    compiler: Sequence[Word]
    link: Sequence[Word] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # These change with whatever else goes into the objects, and into the program.
    compiler_version: str = ""
    runtime_version: str = ""


class Builds:
    """A program's path holds a hash of what it was made from, so none is ever stale."""

    def __init__(self, work: Path, cgfuzz: Path, peers: Path | None = None, planted: bool = False) -> None:
        self.folder, self.cgfuzz_path, self.peers = work / "builds", cgfuzz, peers or work / "peers"
        self.planted_in = self.folder / "planted" if planted else None
        self.probes: dict[str, tuple[str, str]] = {}
        self.folder.mkdir(parents=True, exist_ok=True)

    def cgfuzz(self, library: Library, compiler: str) -> Path:
        env = dict(zip(("CGFUZZ_CC", "CGFUZZ_CXX"), COMPILERS[compiler], strict=True))
        env["CGFUZZ_SANITIZE"] = "address"
        if compiler not in self.probes:
            self.probes[compiler] = self._probe(env)
        command: list[Word] = [self.cgfuzz_path, "cc" if library.is_c else "c++"]
        return self._make(library, Toolchain(f"cgfuzz-{compiler}", command, (), env, *self.probes[compiler]))

    def libfuzzer(self, library: Library) -> Path:
        compiler = [library.clang, "-fsanitize=address,fuzzer-no-link"]
        return self._make(library, Toolchain("libfuzzer", compiler, ["-fsanitize=fuzzer"]))

    def libafl(self, library: Library) -> Path:
        """The objects are libFuzzer's, with another runtime."""
        compiler = [library.clang, "-fsanitize=address,fuzzer-no-link"]
        runtime = self.peer("libafl/target/release/libafl_libfuzzer_runtime.a")
        # The sanitizer's runtime has weak stand-ins for the callbacks, so the archive must be taken whole.
        link: list[Word] = ["-Wl,--whole-archive", runtime, "-Wl,--no-whole-archive", "-lstdc++", "-lm"]
        return self._make(library, Toolchain("libfuzzer", compiler, [*link, "-Wl,-z,muldefs"]))

    def afl(self, library: Library, cmplog: bool) -> Path:
        """CmpLog's helper goes without ASan, as the makers of AFL++ advise."""
        compiler = self.peer("afl/afl-clang-fast" if library.is_c else "afl/afl-clang-fast++")
        env = {"AFL_DONT_OPTIMIZE": "1", "AFL_LLVM_CMPLOG" if cmplog else "AFL_USE_ASAN": "1"}
        name = "afl-cmplog" if cmplog else "afl"
        return self._make(library, Toolchain(name, [compiler], ["-fsanitize=fuzzer"], env))

    def honggfuzz(self, library: Library) -> Path:
        runtime, common = self.peer("honggfuzz/libhfuzz/libhfuzz.a"), "honggfuzz/libhfcommon/libhfcommon.a"
        wrapped = sorted(set(re.findall(r" __wrap_(\w+)", run(["nm", runtime]).stdout)))
        link: list[Word] = [f"-Wl,--wrap={name}" for name in wrapped]
        link += ["-Wl,--whole-archive", runtime, "-Wl,--no-whole-archive", self.peer(common), "-pthread"]
        compiler = [library.clang, "-fsanitize=address", *HONGGFUZZ_FLAGS]
        return self._make(library, Toolchain("honggfuzz", compiler, link))

    def judge(self, library: Library) -> Path:
        """It never has the planted bugs, which would hide the branches of the inputs that meet them."""
        counting = ["-fprofile-instr-generate", "-fcoverage-mapping", "-mllvm", "-system-headers-coverage"]
        link: list[Word] = ["-x", "c" if library.is_c else "c++", JUDGE_MAIN]
        compiler = [library.clang, *counting]
        return self._make(library, Toolchain("judge", compiler, link, runtime_version=JUDGE_MAIN.read_text()))

    def peer(self, name: str) -> Path:
        if not (self.peers / name).exists():
            raise SystemExit(f"{self.peers / name} does not exist; run `peers.sh {self.peers}` first")
        return self.peers / name

    def _probe(self, env: Mapping[str, str]) -> tuple[str, str]:
        """Hashes of a tiny object and its program. They change with cgfuzz's flags and its runtime."""
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "probe.c").write_text(PROBE)
            compiler: list[Word] = [self.cgfuzz_path, "cc", "-O2"]
            run([*compiler, "-c", "probe.c"], cwd=Path(scratch), env=env)
            run(["strip", "--strip-debug", "probe.o"], cwd=Path(scratch))
            run([*compiler, "probe.o", "-o", "probe", "-s", "-Wl,--build-id=none"], Path(scratch), env)
            return digest(Path(scratch, "probe.o").read_bytes()), digest(Path(scratch, "probe").read_bytes())

    def _make(self, library: Library, tools: Toolchain) -> Path:
        sources = sources_of(library, None if tools.name == "judge" else self.planted_in)
        flags = [*FLAGS, *sources.flags]
        key = (sources.version, CLANG, flags, tools.compiler[1:], tools.env, tools.compiler_version)
        folder = self.folder / f"{library.name}-{tools.name}-{digest(repr(key).encode())}"
        names = [f"{number}-{source.stem}.o" for number, source in enumerate(sources.files)]
        if not folder.exists():
            partial = folder.with_name(f".{folder.name}.{os.getpid()}")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            # Only the compiler of AFL++ reads this variable, and it adds the program's tokens to the file.
            env = {**tools.env, "AFL_LLVM_DICT2FILE": str(partial / AFL_DICTIONARY)}
            for source, name in zip(sources.files, names, strict=True):
                run([*tools.compiler, *flags, "-c", source, "-o", partial / name], env=env)
            partial.rename(folder)
        program = folder / f"{library.name}-{digest(repr((tools.link, tools.runtime_version)).encode())}"
        if not program.exists():
            partial = program.with_suffix(".partial")
            objects = [folder / name for name in names]
            run([*tools.compiler, *objects, *tools.link, *flags, "-o", partial], env=tools.env)
            partial.rename(program)
        return program
