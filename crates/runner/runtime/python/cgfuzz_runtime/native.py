"""C extensions built by `cgfuzz cc`: finding them, and counting their edges beside Python's."""

import mmap
import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from . import protocol as p
from .channel import Channel
from .coverage import Judge
from .probes import counter_of

# Symbols that only the preloaded runtime or a sanitizer's library provides.
SIGNS = (b"\0__sanitizer_cov_", b"\0__asan_init\0", b"\0__ubsan_handle_")
SYMBOLS_WITHIN = 16 << 20  # the dynamic symbols come early in a library


def on_instrumented_library(notify: Callable[[str], None]) -> None:
    """Calls `notify` before such a library is loaded, which would fail without what it needs."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        path = arguments[1] if event == "import" else arguments[0] if event == "ctypes.dlopen" else None
        if isinstance(path, str | bytes | os.PathLike) and _is_instrumented(os.fsdecode(path)):
            notify(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(audit)


def _is_instrumented(path: str) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return any(content.find(sign, 0, SYMBOLS_WITHIN) >= 0 for sign in SIGNS)
    except (OSError, ValueError):
        return False


class NativeJudge(Judge):
    """Hands Python's hit counts to the C runtime (guest.c), as one more module's counters."""

    def __init__(self, channel: Channel, hits: list[int], counters: Callable[[], int]) -> None:
        import ctypes

        super().__init__(channel, hits)
        self._runtime = ctypes.PyDLL(None)
        self._counters = counters
        self._map = mmap.mmap(-1, p.MAX_EDGES, flags=mmap.MAP_PRIVATE)
        self._address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(self._map)))
        self._announced = 0
        self._runtime.cgfuzz_guest_start()
        self._announce()

    def _announce(self) -> None:
        wanted = -(-self._counters() // p.BLOCK) * p.BLOCK
        if wanted > self._announced:
            self._runtime.cgfuzz_guest_add_counters(self._address, self._announced, wanted)
            self._announced = wanted

    def begin_batch(self) -> None:
        self._runtime.cgfuzz_guest_begin()

    def start_comparisons(self) -> None:
        self._runtime.cgfuzz_guest_log()

    def discard(self) -> None:
        self._runtime.cgfuzz_guest_discard()

    def judge(self, size: int) -> int:
        self._announce()
        for mark, count in Counter(self._hits).items():
            self._map[counter_of(mark)] = min(count, 255)
        outcome: int = self._runtime.cgfuzz_guest_judge(min(size, p.SIZE))
        return outcome & ~p.TRACED

    def write_failure_trace(self) -> None:
        self.judge(p.SIZE)

    def write_trace(self) -> None:
        """The C runtime has written the trace."""
