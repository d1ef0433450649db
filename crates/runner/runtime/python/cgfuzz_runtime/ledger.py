"""A file that all processes of one target share with cgfuzz (target/python/ledger.rs).

It assigns counters to modules: one that an input imports late must get the same counters in every process.
Each line is a kind and its fields, divided by tabs; a path comes last, in hexadecimal.
"""

import fcntl
import os
from collections.abc import Callable

from .channel import Channel
from .importer import Importer, InstrumentedFile
from .protocol import AT_EDGES, MAX_EDGES


class Ledger:
    def __init__(self, path: str) -> None:
        self._path = path

    def tell(self, kind: str, *fields: object) -> None:
        with open(self._path, "ab", buffering=0) as file:
            file.write(_line(kind, *fields))

    def add_library(self, path: str) -> bool:
        """Records an instrumented C library, and returns whether it was not recorded yet."""
        entry = _line("library", os.fsencode(path).hex())
        with open(self._path, "r+b", buffering=0) as file:
            return entry not in file.read() and bool(file.write(entry))

    def has_library(self, path: str) -> bool:
        with open(self._path, "rb") as file:
            return _line("library", os.fsencode(path).hex()) in file.read()

    def tell_unmeasured(self, path: str) -> None:
        self.tell("unmeasured", os.fsencode(path).hex())

    def allocate(self, measured: InstrumentedFile) -> int:
        count, path = len(measured.lines), os.fsencode(measured.path).hex()
        with open(self._path, "a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            end = 0
            for kind, *fields in (line.split("\t") for line in file.read().decode().splitlines()):
                if kind == "file" and fields[1:] == [str(count), path]:
                    return int(fields[0])
                if kind == "file":
                    end = int(fields[0]) + int(fields[1])
            if end + count > MAX_EDGES // 2:
                raise ImportError(
                    f"over {MAX_EDGES // 2} branches to count; choose modules with --instrument"
                )
            entries = [_line("file", end, count, path), _line("lines", *measured.lines)]
            entries += [_line("function", *function) for function in measured.functions]
            file.write(b"".join(entries))
            return end


def _line(*fields: object) -> bytes:
    return ("\t".join(map(str, fields)) + "\n").encode()


class SharedImporter(Importer):
    def __init__(
        self, wants: Callable[[str, str], bool], by_line: bool, ledger: Ledger, channel: Channel
    ) -> None:
        super().__init__(wants, by_line)
        self._ledger = ledger
        self._words = channel.words

    def pass_over(self, path: str) -> None:
        self._ledger.tell_unmeasured(path)

    def allocate(self, file: InstrumentedFile) -> int:
        first = self._ledger.allocate(file)
        self._words[AT_EDGES] = max(self._words[AT_EDGES], first + len(file.lines))
        return first
