"""A file that all processes of one target share with cgfuzz (target/python/ledger.rs).

It assigns counters to modules: one that an input imports late must get the same counters in every process.
Each line is a kind and its fields, divided by tabs; a path comes last, in hexadecimal.
"""

import fcntl
import os
from collections.abc import Callable

from .channel import Channel
from .code_cache import CodeCache
from .importer import Importer, Instrumented, InstrumentedFile
from .instrument import Probes
from .protocol import AT_CHILD, AT_EDGES, AT_IS_STARTING, MAX_EDGES

# A value for `is_starting`, which stops the running input's clock. fork_server.py uses 1.
INSTRUMENTING = 2


class Ledger:
    def __init__(self, path: str) -> None:
        self._path = path
        # The first counter of each file by its count and path, and the end of them all, as far as read.
        self._firsts: dict[tuple[int, str], int] = {}
        self._end = 0
        self._bytes_read = 0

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
            file.seek(self._bytes_read)
            self._catch_up(file.read())
            if (count, path) in self._firsts:
                return self._firsts[count, path]
            end = self._end
            if end + count > MAX_EDGES // 2:
                raise ImportError(
                    f"over {MAX_EDGES // 2} branches to count; choose modules with --instrument"
                )
            entries = [_line("file", end, count, path), _line("lines", *measured.lines)]
            entries += [_line("function", *function) for function in measured.functions]
            entries += [_line("decision", *decision) for decision in measured.decisions]
            entries += [_line("flow", measured.flow)] if measured.flow else []
            file.write(b"".join(entries))
            return end

    def _catch_up(self, news: bytes) -> None:
        whole_lines = news[: news.rfind(b"\n") + 1]
        self._bytes_read += len(whole_lines)
        for line in whole_lines.splitlines():
            if line.startswith(b"file\t"):
                _, first, count, path = line.decode().split("\t")
                self._firsts[int(count), path] = int(first)
                self._end = int(first) + int(count)


def _line(*fields: object) -> bytes:
    return ("\t".join(map(str, fields)) + "\n").encode()


class SharedImporter(Importer):
    def __init__(
        self, wants: Callable[[str, str], bool], kind: Probes, ledger: Ledger, channel: Channel
    ) -> None:
        super().__init__(wants, kind, CodeCache())
        self._ledger = ledger
        self._words = channel.words

    def instrument(self, source: bytes, name: str, path: str, is_target: bool) -> Instrumented:
        """If an input has imported the module, the time that this takes is not the input's."""
        words = self._words
        stops_clock = words[AT_CHILD] == os.getpid() and not words[AT_IS_STARTING]
        if stops_clock:
            words[AT_IS_STARTING] = INSTRUMENTING
        try:
            return super().instrument(source, name, path, is_target)
        finally:
            if stops_clock:
                words[AT_IS_STARTING] = 0

    def pass_over(self, path: str) -> None:
        self._ledger.tell_unmeasured(path)

    def allocate(self, file: InstrumentedFile) -> int:
        first = self._ledger.allocate(file)
        self._words[AT_EDGES] = max(self._words[AT_EDGES], first + len(file.lines))
        return first
