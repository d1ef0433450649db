"""Instruments modules as they are imported. Nothing is read from a .pyc file or written to one."""

import ast
import sys
from _thread import RLock
from binascii import crc32
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, NamedTuple
from zipimport import zipimporter

from . import tokens
from .instrument import Instrumenter
from .selection import STANDARD_LIBRARY

# The instrumenter recurses through each `elif`, and starts from within nested imports.
EXTRA_DEPTH = 5000


class InstrumentedFile(NamedTuple):
    """One instrumented file. The counter `first + n` is on the line `lines[n]`."""

    name: str
    path: str
    first: int
    lines: list[int]
    functions: list[tuple[str, int, int]]  # name, first line, last line


class Importer:
    """After `probes.connect` and `install`, instruments each module whose name and path `wants` accepts."""

    def __init__(self, wants: Callable[[str, str], bool], by_line: bool) -> None:
        self.files: list[InstrumentedFile] = []
        self.tokens: dict[str | bytes, None] = {}
        self.counters = 0
        self._wants = wants
        self._by_line = by_line
        self._lock = RLock()

    def install(self) -> None:
        """Changes the loaders themselves, since `spec_from_file_location` and its like ask no finder."""
        _compile_with(SourceFileLoader, self._wants, self.compile)
        if not self._by_line:  # a report of lines needs files that it can read
            _compile_with(zipimporter, self._wants, self.compile)

    def pass_over(self, path: str) -> None:
        """Called for a file that is nested too deeply to be instrumented."""

    def allocate(self, file: InstrumentedFile) -> int:
        """Chooses a file's first counter. Processes that must agree on them override this."""
        return self.counters

    def compile(self, source: bytes, name: str, path: str, is_target: bool = False) -> CodeType:
        tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        with self._lock:
            limit = sys.getrecursionlimit()
            sys.setrecursionlimit(limit + EXTRA_DEPTH)
            try:
                return self._instrument(tree, name, path, is_target)
            except RecursionError:
                self.pass_over(path)
                return compile(source, path, "exec", dont_inherit=True)
            finally:
                sys.setrecursionlimit(limit)

    def _instrument(self, tree: ast.AST, name: str, path: str, is_target: bool) -> CodeType:
        self.tokens.update(dict.fromkeys(tokens.in_source(tree)))
        instrumenter = Instrumenter(self._by_line, first_site=crc32(tokens.encode(name)))
        module: ast.Module = instrumenter.visit(tree)
        if is_target and not self._by_line and module.body:
            instrumenter.enter(module.body)  # with no probe at all, a script would keep none of its seeds
        file = InstrumentedFile(name, path, 0, instrumenter.lines, instrumenter.functions)
        file = file._replace(first=self.allocate(file))
        instrumenter.number_from(file.first)
        self.counters = max(self.counters, file.first + len(file.lines))
        self.files.append(file)
        return compile(module, path, "exec", dont_inherit=True)


def ignore_bytecode() -> None:
    """Compiles the user's modules anew: a .pyc file hides a same-size edit made within the same second."""

    def may_be_edited(_name: str, path: str) -> bool:
        return not path.startswith(STANDARD_LIBRARY) and "-packages/" not in path

    def plainly(source: bytes, _name: str, path: str) -> CodeType:
        return compile(source, path, "exec", dont_inherit=True)

    _compile_with(SourceFileLoader, may_be_edited, plainly)


def source_of(loader: object, name: str) -> bytes | None:
    """A module's source, unless there is none or its loader compiles it in a way of its own."""
    if isinstance(loader, SourceFileLoader):
        methods = ("get_code", "source_to_code")
        is_plain = all(getattr(type(loader), name) is getattr(SourceFileLoader, name) for name in methods)
        return loader.get_data(loader.path) if is_plain else None
    text = loader.get_source(name) if isinstance(loader, zipimporter) else None
    return None if text is None else text.encode()


def _compile_with(
    loaders: Any, wants: Callable[[str, str], bool], compiler: Callable[[bytes, str, str], CodeType]
) -> None:
    as_before = loaders.get_code

    def get_code(loader: SourceFileLoader | zipimporter, fullname: str) -> Any:
        path = loader.get_filename(fullname)
        source = source_of(loader, fullname) if wants(fullname or "", path) else None
        return as_before(loader, fullname) if source is None else compiler(source, fullname, path)

    loaders.get_code = get_code
