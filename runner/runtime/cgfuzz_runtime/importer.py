"""Instruments modules as they are imported. Nothing is read from a .pyc file or written to one."""

import ast
import sys
from _thread import RLock
from binascii import crc32
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import NamedTuple

from . import tokens
from .instrument import Instrumenter

# The instrumenter recurses through each `elif`, and starts from within nested imports.
EXTRA_DEPTH = 5000


class Measured(NamedTuple):
    """One instrumented file. The counter `first + n` is on the line `lines[n]`."""

    name: str
    path: str
    first: int
    lines: list[int]
    functions: list[tuple[str, int, int]]  # name, first line, last line


class Importer:
    """After `probes.connect` and `install`, instruments each module whose name and path `wants` accepts."""

    def __init__(self, wants: Callable[[str, str], bool], by_line: bool) -> None:
        self.files: list[Measured] = []
        self.tokens: dict[str | bytes, None] = {}
        self.counters = 0
        self._wants = wants
        self._by_line = by_line
        self._lock = RLock()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def allocate(self, file: Measured) -> int:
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
                return compile(source, path, "exec", dont_inherit=True)
            finally:
                sys.setrecursionlimit(limit)

    def _instrument(self, tree: ast.AST, name: str, path: str, is_target: bool) -> CodeType:
        self.tokens.update(dict.fromkeys(tokens.in_source(tree)))
        instrumenter = Instrumenter(self._by_line, first_site=crc32(tokens.encode(name)))
        module: ast.Module = instrumenter.visit(tree)
        if is_target and not self._by_line and module.body:
            instrumenter.enter(module.body)  # or a script without branches would keep none of its seeds
        file = Measured(name, path, 0, instrumenter.lines, instrumenter.functions)
        file = file._replace(first=self.allocate(file))
        instrumenter.number_from(file.first)
        self.counters = max(self.counters, file.first + len(file.lines))
        self.files.append(file)
        return compile(module, path, "exec", dont_inherit=True)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else ():
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if type(spec.loader) is SourceFileLoader and self._wants(name, spec.loader.path):
                spec.loader = Loader(name, spec.loader.path, self)
            return spec
        return None


class Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, importer: Importer) -> None:
        super().__init__(name, path)
        self._importer = importer

    def get_code(self, fullname: str) -> CodeType:
        return self._importer.compile(self.get_data(self.path), self.name, self.path)
