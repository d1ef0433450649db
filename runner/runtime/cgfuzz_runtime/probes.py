"""The names that instrumented code uses, and the numbers that it reports.

A probe is `__cgfuzz_hits__.append(MARK)`. The names are builtins, so no module's namespace changes.
"""

import builtins
import sys
from typing import Protocol, cast

HITS = "__cgfuzz_hits__"
VALUES = "__cgfuzz_values__"
LOGGING = "__cgfuzz_logging__"

COUNTER_BITS = 24
COUNTER_MASK = (1 << COUNTER_BITS) - 1
PROBE_FRAMES = 16
HIGHEST_LIMIT = 2**31 - 1


class Sink(Protocol):
    def append(self, mark: int, /) -> None: ...


def sink_into(marks: set[int]) -> Sink:
    """A sink that keeps each mark once, for a process that runs for long.

    It is a class, since the interpreter calls a class's attribute far faster than a subclass's method.
    """
    return cast(Sink, type("Reached", (), {"append": marks.add}))


def mark_of(counter: int) -> int:
    """The counter under 22 scrambled bits, so that a sum of marks is a hash of the hit counts."""
    mixed = (counter + 1) * 0x9E3779B97F4A7C15 % 2**64
    mixed = (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 % 2**64
    return mixed >> 42 << COUNTER_BITS | counter


def counter_of(mark: int) -> int:
    return mark & COUNTER_MASK


def connect(hits: Sink, values: object) -> None:
    """Must come before any instrumented code runs. `values` is a `values.Recorder`."""
    vars(builtins).update({HITS: hits, VALUES: values, LOGGING: False})


def make_room() -> None:
    """Keeps the recursion limit above the one that the program sees, so that no probe is what exceeds it."""
    set_limit, limit = sys.setrecursionlimit, sys.getrecursionlimit()

    def setrecursionlimit(wanted: int, /) -> None:
        nonlocal limit
        set_limit(min(wanted + PROBE_FRAMES, HIGHEST_LIMIT) if 0 < wanted <= HIGHEST_LIMIT else wanted)
        limit = wanted

    setrecursionlimit(limit)
    vars(sys).update(setrecursionlimit=setrecursionlimit, getrecursionlimit=lambda: limit)


def log_values(is_on: bool) -> None:
    vars(builtins)[LOGGING] = is_on
