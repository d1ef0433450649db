"""Loads the target and serves it. session/launch/python.rs sets the CGFUZZ_PYTHON_ variables."""

import ast
import inspect
import io
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import CodeType, CoroutineType, ModuleType
from typing import NoReturn, cast

from . import coverage, failures, native, probes, processes, project, signals, source, tokens
from . import protocol as p
from .atheris import FOR_CHILDREN, Atheris, Harness
from .channel import Channel, exit_now
from .expected import Expected
from .fork_server import ForkServer
from .importer import ignore_bytecode
from .instrument import Probes
from .ledger import Ledger, SharedImporter
from .mutation import Mutators
from .scratch import Snapshot
from .script import Script, load_imports, new_main
from .selection import Selection, forget_shadowed
from .server import Program, Server
from .unmeasured import ModuleSurvey, watch_executed_files
from .values import Recorder

SETUP_STATUS = 2
MOST_TOKENS = 4096
NAME_IT = "name the function to call, as FILE.py:FUNCTION, or give --input if the file is a script"


def setting(name: str) -> str:
    """Reads a setting and removes it from the environment, so the target's children do not inherit it."""
    return os.environ.pop(f"CGFUZZ_PYTHON_{name}", "")


def refuse(problem: str) -> NoReturn:
    failures.write(problem + "\n")
    exit_now(SETUP_STATUS)


class Loader:
    def __init__(self) -> None:
        self.path = sys.argv[0]
        self.package = ""
        self.tree = ast.Module([], [])
        self.function = setting("FUNCTION")
        # `inspect` finds out what the target is; `plain` replays it; `branches` and `lines` measure it.
        self.mode = setting("MODE")
        self.sanitizers = setting("SANITIZERS")  # empty unless the C runtime is preloaded
        self.channel = Channel()
        self.ledger = Ledger(setting("LEDGER"))
        self.expected = Expected(setting("EXPECT").split(), self.channel)
        self.selection = Selection(setting("INSTRUMENT").split(), setting("NO_INSTRUMENT").split())
        kind = Probes.LINES_AND_DECISIONS if self.mode == "lines" else Probes.BRANCHES
        self.importer = SharedImporter(self.selection.wants, kind, self.ledger, self.channel)
        self.is_measured = self.mode in ("branches", "lines")
        self.survey = ModuleSurvey(self.selection, self.ledger) if self.mode == "inspect" else None
        self.hits: list[int] = []
        self.values = Recorder()
        self.atheris = Atheris(self.selection, self._serve_atheris)
        self.forks = ForkServer(self.channel, self.expected)
        self.server: Server | None = None
        self.own_mappings = processes.shared_mappings()

    def start(self) -> NoReturn:
        self._set_path()
        text = _read(self.path)
        # Not `ast.parse`, whose frame would head the message of a syntax error.
        tree = self.tree = cast(ast.Module, compile(text, self.path, "exec", ast.PyCF_ONLY_AST))
        if setting("FORKS_EARLY"):
            self.forks.fork_early()
        self._prepare(tree)
        stem = os.path.splitext(os.path.basename(self.path))[0]
        name = f"{self.package}.{stem}".lstrip(".").removesuffix(".__init__")
        if self.is_measured and not self.selection.excludes(name):
            code = self.importer.compile(text, name, self.path, is_target=True)
        else:
            code = compile(text, self.path, "exec", dont_inherit=True)

        is_script = setting("IS_SCRIPT") and not self.function
        if not is_script and not self.function and source.calls_atheris(tree):
            self._run_atheris(code)
        function = None if is_script else self.function or source.entry_name(tree)
        if function:
            self._serve_function(self._find(function, self._import(code, name)), Mutators(), function)
        if source.only_defines(tree):
            names = ", ".join(source.ENTRY_NAMES)
            refuse(f"it runs nothing, and has none of the functions {names}; name one, as FILE.py:FUNCTION")
        load_imports(source.preamble(tree), vars(new_main(self.path, self.package)), self.path)
        helpers = (path for path in self.atheris.users() if path != self.path)
        if not is_script and any(source.calls_atheris(ast.parse(_read(path))) for path in helpers):
            self._run_atheris(code)
        snapshot = self._finish_loading("")
        script = Script(code, self.package, self.channel, snapshot)
        self._serve(Program(script.run, self.expected, Mutators(), script), snapshot)

    def _run_atheris(self, code: CodeType) -> NoReturn:
        exec(code, vars(new_main(self.path, self.package)))
        refuse(f"the file ended without calling atheris.Fuzz(); {NAME_IT}")

    def _set_path(self) -> None:
        """Starts `sys.path` with the package's root or the file's folder. The user's folder comes last."""
        root = os.path.dirname(self.path)
        sys.path.insert(0, root)
        while os.path.isfile(os.path.join(root, "__init__.py")) and os.path.basename(root).isidentifier():
            root, part = os.path.split(root)
            self.package = f"{part}.{self.package}".rstrip(".")
        if self.package:
            sys.path[0] = root
        forget_shadowed(root)
        sys.path.insert(1, FOR_CHILDREN)  # ahead of an Atheris that is installed
        sys.path += [
            folder for folder in (os.path.dirname(self.path), setting("FOLDER")) if folder not in sys.path
        ]
        if folders := setting("PROJECT"):
            project.put_first(folders.split("\n"))

    def _prepare(self, tree: ast.Module) -> None:
        sys.dont_write_bytecode = True
        ignore_bytecode()
        if "CGFUZZ_READS_STDOUT" in os.environ and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # keeps its lines in order with those of stderr
        failures.watch(has_sanitizer="address" in self.sanitizers)
        signals.stand_in()
        processes.Seeding.watch()
        self._watch_exits()
        self.atheris.install()
        if self.mode == "inspect":
            native.on_instrumented_library(self._on_library)
        if self.is_measured:
            probes.connect(self.hits, self.values)
            probes.reserve_probe_frames()
            coverage.keep_bounded(self.hits)
            self.selection.named_by_target = source.imported_packages(tree)
            self.selection.instruments_standard_library = source.calls_atheris(tree, "instrument_all")
            self.selection.forget_loaded()
            self.importer.install()
        if self.mode == "lines":
            watch_executed_files(self.selection, self.importer)

    def _watch_exits(self) -> None:
        """Replaces `os._exit` before the target can import it by name."""

        def _exit(status: int) -> NoReturn:
            if self.server:
                self.server.on_exit(status)
            exit_now(status)

        _exit.__module__, _exit.__qualname__ = "os", "_exit"  # `pickle` finds a function by these
        vars(os)["_exit"] = _exit

    def _on_library(self, path: str) -> None:
        """Exits at a new instrumented C library, so that cgfuzz can restart with the runtime it needs."""
        if self.ledger.add_library(path):
            exit_now(SETUP_STATUS)

    def _import(self, code: CodeType, name: str) -> ModuleType:
        spec = spec_from_file_location(name, self.path, loader=SourceFileLoader(name, self.path))
        module = module_from_spec(cast(ModuleSpec, spec))
        module.__package__ = self.package
        sys.modules.setdefault(name, module)
        exec(code, vars(module))
        return module

    def _find(self, function: str, module: ModuleType) -> Harness:
        found: object = module
        for part in function.split("."):
            found = getattr(found, part)
        if not callable(found):
            refuse(f"{function} is not a function; {NAME_IT}")
        return found

    def _serve_atheris(self, harness: Harness, mutators: Mutators) -> NoReturn:
        self._serve_function(harness, mutators, getattr(harness, "__name__", "a function"))

    def _serve_function(self, run: Harness, mutators: Mutators, entry: str) -> NoReturn:
        if inspect.isfunction(run) and run.__code__.co_filename == self.path:
            load_imports(source.first_imports(self.tree, run.__qualname__), dict(run.__globals__), self.path)
        if self.mode == "inspect":
            _check_signature(run, entry)
        snapshot = self._finish_loading(entry)
        if inspect.iscoroutinefunction(run):
            run = _awaited(run)
        self._serve(Program(run, self.expected, mutators, script=None), snapshot)

    def _finish_loading(self, entry: str) -> Snapshot:
        """Tells cgfuzz what it has to know of the target, and notes the files that the target has made."""
        signals.stop_ticks()
        self.forks.unmute()
        if not self.forks.forks_early and (obstacle := processes.obstacle_to_fork(self.own_mappings)):
            self.ledger.tell("obstacle", obstacle)
            if self.mode != "inspect":
                self.channel.words[p.AT_ABILITIES] = p.CANNOT_FORK
                exit_now(SETUP_STATUS)  # cgfuzz ends all that is left, and starts the target again
        if self.survey:
            self._report_inspection(self.survey, entry)
        if not self.forks.is_reloading:
            if self.mode == "lines":
                self.ledger.tell("startup", *set(map(probes.counter_of, self.hits)))
            self._save_tokens()
        # A module that an input writes there is data, and no part of the target.
        scratch = os.environ["CGFUZZ_SCRATCH"]
        self.selection.ignored_folders = (scratch + os.sep, os.path.realpath(scratch) + os.sep)
        return Snapshot()

    def _report_inspection(self, survey: ModuleSurvey, entry: str) -> None:
        for name in self.selection.unknown():
            refuse(f"--instrument names {name}, and this Python has no such module")
        self.ledger.tell("entry", entry)
        survey.report(self.tree, self.path)
        self.selection.instruments_standard_library = source.calls_atheris(self.tree, "instrument_all")
        for path in self.selection.standard_files():
            self.ledger.tell("standard", os.fsencode(path).hex())

    def _serve(self, program: Program, snapshot: Snapshot) -> NoReturn:
        judge = coverage.Judge(self.channel, self.hits)
        if self.sanitizers and self.mode != "lines":
            judge = native.NativeJudge(self.channel, self.hits, lambda: self.importer.counters)
        failures.watch(has_sanitizer="address" in self.sanitizers)  # C code may have set its own handlers
        failures.watch_ending_signals()
        # cgfuzz keeps other targets on one processor, which would hide the races of threads.
        runs_in_parallel = processes.has_threads() or "t" in sys.abiflags
        threads = p.USED_THREADS if runs_in_parallel else 0
        self.channel.words[p.AT_ABILITIES] = program.mutators.abilities() | threads
        if not self.forks.forks_early:
            self.forks.fork_late(snapshot)
        self.server = Server(self.channel, program, judge, self.hits, self.values)
        self.server.always_traces_failures = self.mode == "lines"
        if self.is_measured:
            coverage.keep_bounded(self.hits)
        self.forks.finish_start()
        self.server.serve()

    def _save_tokens(self) -> None:
        modules = (sys.modules.get(file.name) for file in self.importer.files)
        found = [token for module in modules if module for token in tokens.in_module(module)]
        words = dict.fromkeys(tokens.encode(token)[:255] for token in [*found, *self.importer.tokens])
        with open(os.path.join(os.environ["CGFUZZ_SCRATCH"], "dictionary"), "wb") as file:
            file.writelines(bytes([len(word)]) + word for word in list(words)[:MOST_TOKENS])


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _check_signature(function: Harness, name: str) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(b"")
    except TypeError as error:
        refuse(f"{name} must take the input as its one argument: {error}")
    except ValueError:  # a built-in function may have no signature to check
        pass


def _awaited(function: Callable[[bytes], object]) -> Harness:
    import asyncio

    def run(data: bytes) -> object:
        coroutine = function(data)
        return asyncio.run(coroutine) if isinstance(coroutine, CoroutineType) else coroutine

    return run


def main() -> NoReturn:
    report = failures.report
    try:
        loader = Loader()
        report = loader.forks.report_failed_start
        loader.start()
    except BaseException as error:
        report(error)
    finally:
        exit_now(SETUP_STATUS)
