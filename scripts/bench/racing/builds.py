"""Builds each library for each fuzzer, once."""

import hashlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchlib import CLANG, CLANGXX, Library, Word, run

FLAGS = ["-O2", "-g", "-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION"]
COMPILERS = {"clang": {"CC": CLANG, "CXX": CLANGXX}, "gcc": {"CC": "gcc", "CXX": "g++"}}
JUDGE_MAIN = Path(__file__).with_name("judge_main.c")
PROBE = """int LLVMFuzzerTestOneInput(const char *data, unsigned long size) {
  return size > 1 && data[0] == 'a' && data[1] == 'b' ? -1 : 0;
}
"""


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:10]


class Builds:
    """A program's name holds a hash of what it was made from, so none is ever stale."""

    def __init__(self, folder: Path, cgfuzz: Path) -> None:
        self.folder, self.cgfuzz_path = folder, cgfuzz
        self.runtimes: dict[str, str] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def cgfuzz(self, library: Library, compiler: str) -> Path:
        command: list[Word] = [self.cgfuzz_path, "build", "--sanitize", "address", library.source]
        return self._make(library, f"cgfuzz-{compiler}", command, COMPILERS[compiler], self.runtime(compiler))

    def libfuzzer(self, library: Library) -> Path:
        return self._make(library, "libfuzzer", [library.clang, "-fsanitize=address,fuzzer", library.source])

    def afl(self, library: Library, cmplog: bool) -> Path:
        """CmpLog's helper goes without ASan, as the makers of AFL++ advise."""
        compiler = "afl-clang-fast" if library.source.suffix == ".c" else "afl-clang-fast++"
        env = {"AFL_DONT_OPTIMIZE": "1", "AFL_LLVM_CMPLOG" if cmplog else "AFL_USE_ASAN": "1"}
        name = "afl-cmplog" if cmplog else "afl"
        return self._make(library, name, [compiler, "-fsanitize=fuzzer", library.source], env)

    def judge(self, library: Library) -> Path:
        counting = ["-fprofile-instr-generate", "-fcoverage-mapping", "-mllvm", "-system-headers-coverage"]
        language = "c" if library.source.suffix == ".c" else "c++"
        command: list[Word] = [library.clang, *counting, library.source, "-x", language, JUDGE_MAIN]
        return self._make(library, "judge", command, version=JUDGE_MAIN.read_text())

    def runtime(self, compiler: str) -> str:
        """Changes with cgfuzz's runtime and flags, and not with its engine: the hash of a tiny target."""
        if compiler not in self.runtimes:
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, "probe.c").write_text(PROBE)
                command: list[Word] = [self.cgfuzz_path, "build", "--sanitize", "address", "probe.c"]
                command += ["-o", "probe", "--", "-s", "-Wl,--build-id=none"]
                run(command, cwd=Path(scratch), env=COMPILERS[compiler])
                self.runtimes[compiler] = digest(Path(scratch, "probe").read_bytes())
        return self.runtimes[compiler]

    def _make(
        self,
        library: Library,
        name: str,
        command: Sequence[Word],
        env: Mapping[str, str] | None = None,
        version: str = "",
    ) -> Path:
        flags = [*FLAGS, *library.flags]
        key = digest(library.source.read_bytes(), repr((CLANG, flags, env, version)).encode())
        program = self.folder / f"{library.name}-{name}-{key}"
        if not program.exists():
            partial = program.with_name(f".{program.name}.{os.getpid()}")
            separator = ["--"] if command[0] == self.cgfuzz_path else []
            run([*command, "-o", partial, *separator, *flags], env=env)
            partial.rename(program)
        return program
