"""The source files of a library: its harness, and for a large library the files of a crate."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchlib import Library, digest, unpacked_crate

PLANTED = "planted.txt"


@dataclass(frozen=True)
class Sources:
    files: list[Path]
    flags: list[str]
    # Changes whenever one of the files or their headers does.
    version: str


@dataclass(frozen=True)
class PlantedBug:
    """One line of code that is added to a library. It ends the process when its condition holds."""

    name: str
    file: str
    after_line: int
    condition: str


def planted_bugs(library: Library) -> list[PlantedBug]:
    """Each line of planted.txt is `NAME FILE:LINE CONDITION`."""
    path = library.folder / PLANTED
    bugs = []
    for line in path.read_text().splitlines() if path.exists() else []:
        name, place, condition = line.split(maxsplit=2)
        file, number = place.split(":")
        bugs.append(PlantedBug(name, file, int(number), condition))
    return bugs


def plant(bugs: list[PlantedBug], original: Path, copy: Path) -> None:
    """Each bug goes on the end of its line, so that all the numbers stay those of the original."""
    partial = copy.with_suffix(".partial")
    shutil.copytree(original, partial, dirs_exist_ok=True)
    for bug in bugs:
        lines = (partial / bug.file).read_bytes().split(b"\n")
        code = f" if ({bug.condition}) __builtin_trap();"
        lines[bug.after_line - 1] = lines[bug.after_line - 1].rstrip() + code.encode()
        (partial / bug.file).write_bytes(b"\n".join(lines))
    partial.rename(copy)


def sources_of(library: Library, planted_in: Path | None = None) -> Sources:
    """With `planted_in`, the crate is copied to that folder, and the copy gets the planted bugs."""
    own = sorted(path for path in library.folder.iterdir() if path.is_file() and path.name != PLANTED)
    version = digest(*(path.read_bytes() for path in own))
    if not library.is_large:
        return Sources([library.source], library.flags, version)
    crate = json.loads((library.folder / "crate.json").read_text())
    root = unpacked_crate(crate["package"], crate["version"]) / crate["root"]
    if planted_in:
        bugs = planted_bugs(library)
        version = digest(version.encode(), repr(bugs).encode())
        original, root = root, planted_in / f"{library.name}-{version}"
        if not root.exists():
            plant(bugs, original, root)

    def matching(patterns: list[str]) -> set[Path]:
        return {path for pattern in patterns for path in root.glob(pattern)}

    files = sorted(matching(crate["sources"]) - matching(crate.get("except", [])))
    folders = [library.folder, *(root / folder for folder in crate["include"])]
    return Sources([library.source, *files], [*(f"-I{path}" for path in folders), *library.flags], version)
