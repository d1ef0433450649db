"""A folder in scripts/bench/causes: a library's harness, and inputs that are labelled with their bug.

source.json     the package that has the library's source, which is fetched and never committed
harness.c       the fuzz target
seeds/          ordinary files to fuzz from
inputs/         failing inputs, found by fuzzing or written after reading the code
truth.json      each input's bug, and the place of each bug's fix
patches/BUG.ed  where the fixes are kept: the new lines alone, in the form of `diff -e`
"""

import hashlib
import json
import re
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import benchlib

# `12a` adds lines after line 12, and `12c` replaces it. A line with only a dot ends the text.
EDIT = re.compile(rb"(\d+)([ac])\n(.*?\n)\.\n", re.DOTALL)


@dataclass(frozen=True)
class Fix:
    function: str
    file: str
    line: int
    cause: str


class LabelledLibrary:
    def __init__(self, folder: Path, work: Path) -> None:
        self.folder = folder
        self.work = work
        self.name = folder.name
        self.harness = next(folder.glob("harness.c*"))
        self.inputs = folder / "inputs"
        self.patches = folder / "patches"
        self.source = json.loads((folder / "source.json").read_text())
        truth = json.loads((folder / "truth.json").read_text())
        self.bug_of_input: dict[str, str] = truth["inputs"]
        self.fixes = {bug: Fix(**fix) for bug, fix in truth["bugs"].items()}

    def package(self) -> Path:
        """The unpacked crate or Debian package."""
        name, version = self.source["package"], self.source["version"]
        if self.source["registry"] == "crates":
            return benchlib.unpacked_crate(name, version)
        return unpacked_debian_package(name, version, self.work / "packages")

    def build(self, cgfuzz: Path, fixed: Collection[str] = ()) -> Path:
        """The harness, with the patches of the `fixed` bugs applied to a copy of the library."""
        package = self.package()
        files = {name: (package / name).read_bytes() for name in self.source["files"]}
        patched = {name: self.patched(name, text, fixed) for name, text in files.items()}
        # cgfuzz links its own runtime into the program, so each cgfuzz needs its own builds.
        recipe = (str(cgfuzz), cgfuzz.stat().st_mtime_ns, self.source, self.harness.read_bytes(), patched)
        folder = self.work / self.name / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
        roots = [package]
        if patched != files:
            roots.insert(0, folder)
            for name, text in patched.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(text)
        flags = [f"-I{root / path}" for root in roots for path in self.source["include"]]
        flags += self.source["flags"]
        return benchlib.build_once(folder / "bin", [cgfuzz, "build", self.harness, "--", *flags])

    def patched(self, file: str, text: bytes, fixed: Collection[str]) -> bytes:
        """Every patch counts the lines of the original, so any set of them can be applied."""
        lines = text.splitlines(keepends=True)
        added = [b""] * len(lines)
        replaced: set[int] = set()
        for bug in sorted(bug for bug in fixed if self.fixes[bug].file == file):
            path = self.patches / f"{bug}.ed"
            script = path.read_bytes()
            if not script or EDIT.sub(b"", script):
                sys.exit(f"{path} must consist of `LINEa` and `LINEc` commands, each ended by a dot")
            for number, command, new in EDIT.findall(script):
                index = int(number) - 1
                if command == b"a":
                    added[index] += new
                elif index in replaced:
                    sys.exit(f"{path} replaces line {int(number)}, and so does another patch")
                else:
                    replaced.add(index)
                    lines[index] = new
        return b"".join(line + more for line, more in zip(lines, added, strict=True))


def unpacked_debian_package(name: str, version: str, packages: Path) -> Path:
    folder = packages / f"{name}-{version}"
    if not folder.exists():
        packages.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=packages) as scratch:
            download = Path(scratch)
            benchlib.run(["apt-get", "download", f"{name}={version}"], cwd=download)
            benchlib.run(["dpkg-deb", "--extract", next(download.glob("*.deb")), download / "files"])
            (download / "files").rename(folder)
    return folder
