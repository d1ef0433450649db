"""Instruments modules as they are imported. Nothing is read from a .pyc file or written to one."""

import ast
import gc
import os
import runpy
import sys
import warnings
from _thread import RLock
from binascii import crc32
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, NamedTuple, cast
from zipimport import zipimporter

from . import tokens
from .code_cache import CodeCache
from .flow import Flow
from .instrument import Instrumenter, Probes, with_counters
from .selection import STANDARD_LIBRARY

# The instrumenter recurses through each `elif`, and starts from within nested imports.
EXTRA_DEPTH = 5000


class InstrumentedFile(NamedTuple):
    """One instrumented file. Its probe n has the counter `first + n`. `Instrumenter` explains the lists."""

    name: str
    path: str
    first: int
    lines: list[int]
    functions: list[tuple[str, int, int]]
    decisions: list[tuple[int, int, int]]
    flow: str


class Instrumented(NamedTuple):
    """What the cache holds for a module. Its probes have no counters yet."""

    code: CodeType
    lines: list[int]
    functions: list[tuple[str, int, int]]
    decisions: list[tuple[int, int, int]]
    tokens: list[str | bytes]
    flow: str


class Importer:
    """After `probes.connect` and `install`, instruments each module whose name and path `wants` accepts."""

    def __init__(self, wants: Callable[[str, str], bool], kind: Probes, cache: CodeCache | None) -> None:
        self.files: list[InstrumentedFile] = []
        self.tokens: dict[str | bytes, None] = {}
        self.counters = 0
        self._wants = wants
        self._kind = kind
        self._cache = cache
        # The source and the code of each module so far, since a target may load one anew for each input.
        self._compiled: dict[object, tuple[bytes, CodeType]] = {}
        self._lock = RLock()

    def install(self) -> None:
        """Changes the loaders themselves, since `spec_from_file_location` and its like ask no finder."""
        _compile_with(SourceFileLoader, self._wants, self.compile)
        if self._kind is Probes.BRANCHES:  # a report of lines needs files that it can read
            _compile_with(zipimporter, self._wants, self.compile)
        vars(runpy)["compile"] = self._compile_for_runpy

    def _compile_for_runpy(self, source: bytes, file: str | os.PathLike[str], mode: str, **_: Any) -> Any:
        """`runpy.run_path` uses no loader for a file, and calls `compile` itself."""
        path = os.fsdecode(file)
        name = os.path.splitext(os.path.basename(path))[0]
        if self._wants(name, os.path.abspath(path)):
            return self.compile(source, name, path)
        return compile(source, path, mode, dont_inherit=True)

    def pass_over(self, path: str) -> None:
        """Called for a file that cannot be instrumented, as when it is nested too deeply."""

    def allocate(self, file: InstrumentedFile) -> int:
        """Chooses a file's first counter. Processes that must agree on them override this."""
        return self.counters

    def compile(self, source: bytes, name: str, path: str, is_target: bool = False) -> CodeType:
        key = (self._kind.name, name, path, is_target)
        with self._lock:
            if key in self._compiled and self._compiled[key][0] == source:
                return self._compiled[key][1]
            try:
                with _room_to_compile():
                    stored = self._cache.load(key, source) if self._cache else None
                    module = (
                        Instrumented(*stored) if stored else self.instrument(source, name, path, is_target)
                    )
                    if self._cache and not stored:
                        self._cache.store(key, source, tuple(module))
                    code = self._add(module, name, os.path.abspath(path))
            except RecursionError:
                self.pass_over(path)
                code = compile(source, path, "exec", dont_inherit=True)
            self._compiled[key] = source, code
            return code

    def instrument(self, source: bytes, name: str, path: str, is_target: bool) -> Instrumented:
        # The target may have made warnings errors. Alone it gets none from a module that has a .pyc file.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
            words = list(dict.fromkeys(tokens.in_source(tree)))
            flow = Flow(cast(ast.Module, tree)) if self._kind is Probes.LINES_AND_DECISIONS else None
            instrumenter = Instrumenter(self._kind, first_site=crc32(tokens.encode(name)))
            module: ast.Module = instrumenter.visit(tree)
            if is_target and self._kind is Probes.BRANCHES and module.body:
                instrumenter.enter(module.body)  # with no probe at all, a script would keep none of its seeds
            code = compile(module, path, "exec", dont_inherit=True)
        steps = flow.encode(instrumenter.sites) if flow else ""
        return Instrumented(
            code, instrumenter.lines, instrumenter.functions, instrumenter.decisions, words, steps
        )

    def _add(self, module: Instrumented, name: str, path: str) -> CodeType:
        self.tokens.update(dict.fromkeys(module.tokens))
        file = InstrumentedFile(name, path, 0, module.lines, module.functions, module.decisions, module.flow)
        file = file._replace(first=self.allocate(file))
        self.counters = max(self.counters, file.first + len(file.lines))
        self.files.append(file)
        return with_counters(module.code, file.first, len(file.lines))


@contextmanager
def _room_to_compile() -> Iterator[None]:
    """Allows deep recursion, and pauses the collector, which would walk each new tree many times over."""
    limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(limit + EXTRA_DEPTH)
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()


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
