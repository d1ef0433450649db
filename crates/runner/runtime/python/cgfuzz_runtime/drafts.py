"""Watches a draft of `cgfuzz harness` on trial: notes its results, and stops its effects on the outside."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

EFFECTS = (
    *("subprocess.", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.kill", "pty."),
    *("socket.bind", "socket.connect", "socket.getaddrinfo", "socket.gethostby", "socket.send"),
    *("urllib.", "webbrowser.", "syslog.", "builtins.input", "builtins.breakpoint"),
)
FILE_CHANGES = (
    *("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.link", "os.symlink", "os.truncate"),
    *("os.chmod", "os.chown", "os.utime", "shutil.", "sqlite3.connect"),
)
FILE_READS = ("open", "os.listdir", "os.scandir", "os.chdir", "glob.glob", "ctypes.dlopen")
WATCHED = EFFECTS + FILE_CHANGES + FILE_READS
MOST_KINDS = 32


class OutsideEffect(BaseException):
    """draft/python/judging.rs knows this name."""


class Watcher:
    """This keeps an honest library from doing harm by mistake. It is no sandbox."""

    def __init__(self, draft: Callable[[bytes], None], notes: str) -> None:
        self._draft = draft
        self._notes = notes
        self._kinds: set[str] = set()
        self._input: bytes | None = None
        self._effect: str | None = None
        sys.addaudithook(self._audit)

    def run(self, data: bytes) -> None:
        self._input, self._effect = data, None
        try:
            self._draft(data)
        finally:
            self._input = None
            if self._effect:  # the library may have caught the first one
                raise OutsideEffect(self._effect)

    def observe(self, result: object) -> None:
        """Makes a file named after the result's class, and drains an iterator."""
        is_iterator = isinstance(result, Iterator)
        kind = (
            f"{'iterator' if is_iterator else 'value'} {type(result).__module__}.{type(result).__qualname__}"
        )
        if kind not in self._kinds and len(self._kinds) < MOST_KINDS:
            self._kinds.add(kind)
            data, self._input = self._input, None
            with open(os.path.join(self._notes, kind.replace("/", "")[:200]), "wb"):
                self._input = data
        if isinstance(result, Iterator):
            for _ in result:
                pass

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        data = self._input
        if data is None or not event.startswith(WATCHED):
            return
        self._input = None  # the checks raise events of their own
        try:
            is_allowed = _is_harmless(event, arguments, data) or _is_importing(sys._getframe())
        finally:
            self._input = data
        if not is_allowed:
            self._effect = event
            raise OutsideEffect(event)


def _is_harmless(event: str, arguments: tuple[Any, ...], data: bytes) -> bool:
    if event.startswith(EFFECTS):
        return False
    if not arguments or not isinstance(arguments[0], str | bytes | os.PathLike):
        return True  # a descriptor that is open already
    path = os.fsdecode(arguments[0])
    texts = (data.decode("utf-8", "replace"), os.fsdecode(data))
    if any(path == text or text and path.endswith(os.sep + text) for text in texts):
        return False
    writes = event.startswith(FILE_CHANGES) or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    temporary = tempfile.gettempdir() + os.sep
    return not writes or path == os.devnull or (os.path.normpath(path) + os.sep).startswith(temporary)


def _is_importing(frame: FrameType | None) -> bool:
    """An import inside a function reads files, and cgfuzz writes to its cache."""
    while frame and frame.f_code is not Watcher.run.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False
