"""Records what instrumented code compares, while `probes.log_values` is on.

It looks only at built-in types, through their own methods, so it never runs the program's code.
"""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from . import patterns

T = TypeVar("T")
Value = int | str | bytes

SEARCHES = frozenset({"find", "rfind", "index", "partition", "rpartition", "split", "rsplit"})
PREFIXES = frozenset({"startswith", "removeprefix"})
SUFFIXES = frozenset({"endswith", "removesuffix"})
MATCHES = frozenset({"match", "fullmatch", "search"})
WATCHED_METHODS = SEARCHES | PREFIXES | SUFFIXES | MATCHES | {"get"}

LONGEST = 64
PER_SITE = 16  # the most different values kept for one comparison in the source, which may be in a loop
LOOKS_PER_SITE = 128
MEMBERS = 48
LATER_MEMBERS = 4  # after a site's first value, each is paired with only this many members of a container
CAPACITY = 4096
COLLECTIONS = (tuple, list, set, frozenset, dict)


class Compared(NamedTuple):
    site: int
    found: Value
    wanted: Value
    is_constant: bool  # `wanted` is a constant of the program; otherwise either side may come from the input


def plain(value: Any) -> Value | None:
    kind = type(value)
    if kind is str or kind is int:
        simple: Value = value if kind is int else value[:LONGEST]
        return simple
    if issubclass(kind, str):
        return str.__getitem__(value, slice(LONGEST))
    if kind is bytes or kind is bytearray:
        return bytes(value[:LONGEST])
    if issubclass(kind, int) and kind is not bool:
        return int.__add__(value, 0)
    return None


def members(container: Any) -> Iterable[Any]:
    kind = type(container)
    if kind is range:
        return (container.start, container.stop - container.step)
    for base in COLLECTIONS:
        if issubclass(kind, base):
            try:
                return list(islice(base.__iter__(container), MEMBERS))
            except RuntimeError:  # another thread changed it
                break
    return ()


class Recorder:
    """Instrumented code passes each operand through one of these methods, which returns it unchanged."""

    def __init__(self) -> None:
        self._compared: dict[tuple[int, Value, Value, bool], None] = {}
        self._lefts: dict[int, Any] = {}
        self._looks: dict[int, int] = {}
        self._found: dict[int, set[Value]] = {}
        self._searched: set[tuple[int, Value, int]] = set()

    def take(self) -> list[Compared]:
        """What was compared since the last call, in order, without repeats."""
        compared = self._compared
        self._compared, self._lefts, self._looks, self._found = {}, {}, {}, {}
        self._searched = set()
        return list(map(Compared._make, compared))

    def left(self, site: int, value: T) -> T:
        looks = self._looks[site] = self._looks.get(site, 0) + 1
        if looks <= LOOKS_PER_SITE:
            self._lefts[site] = value
        return value

    def right(self, site: int, left_is_literal: bool, is_literal: bool, value: T) -> T:
        if site in self._lefts:
            left = self._lefts.get(site)
            self._lefts[site] = plain(value)  # for the next link of `a < b < c`
            found, wanted = (value, left) if left_is_literal else (left, value)
            if type(found) in (tuple, list) and type(wanted) is type(found):
                for one, other in zip(members(found), members(wanted), strict=False):
                    self._add(site, one, [other], False)
            else:
                self._add(site, found, [wanted], left_is_literal or is_literal)
            if self._looks.get(site, 0) >= LOOKS_PER_SITE:
                self._lefts.pop(site, None)
        return value

    def container(self, site: int, left_is_literal: bool, is_literal: bool, value: T) -> T:
        if site not in self._lefts:
            return value
        item, text = plain(self._lefts.pop(site, None)), plain(value)
        if item is None or isinstance(text, int):
            return value
        if text is None or not left_is_literal and (isinstance(item, int) or len(item) == 1):
            self._add_members(site, item, value if text is None else text)
        elif is_literal:
            self._add(site, item, [text], True)
        else:
            self._add(site, text[:1], [item], True)
        return value

    def subject(self, site: int, literals: tuple[Any, ...], value: T) -> T:
        for part in [value, *members(value)]:
            self._add(site, part, literals, True)
        return value

    def arguments(self, site: int, method: str, *arguments: Any) -> tuple[Any, ...]:
        owner = self._lefts.pop(site, None)
        if owner is None or not arguments:
            return arguments
        first, *rest = arguments
        if method == "get":
            self._add_members(site, plain(first), owner)
        elif method in MATCHES and owner is re and rest:
            self._add_pattern(site, first, rest[0], 0)
        elif method in MATCHES and type(owner) is re.Pattern:
            self._add_pattern(site, owner, first, rest[0] if rest else 0)
        elif type(owner) in (str, bytes, bytearray):
            start = rest[0] if rest and type(rest[0]) is int and method != "split" else 0
            for wanted in map(plain, members(first) or [first]):
                if isinstance(wanted, str | bytes):
                    at = max(len(owner) - len(wanted), 0) if method in SUFFIXES else start
                    self._add(site, owner[at : at + len(wanted)], [wanted], True)
        return arguments

    def _add_members(self, site: int, item: Value | None, container: Any) -> None:
        earlier = len(self._found.get(site, ()))
        if item is None or earlier >= PER_SITE or (site, item, id(container)) in self._searched:
            return
        self._searched.add((site, item, id(container)))
        candidates = list(container if type(container) in (str, bytes) else members(container))
        if earlier:
            step = -(-len(candidates) // LATER_MEMBERS) or 1
            candidates = candidates[len(self._searched) % step :: step]
        self._add(site, item, candidates, True)

    def _add_pattern(self, site: int, pattern: Any, text: Any, start: Any) -> None:
        if type(text) in (str, bytes, bytearray) and type(start) is int:
            self._add(site, text[start : start + LONGEST], patterns.examples(pattern), True)

    def _add(self, site: int, operand: Any, candidates: Iterable[Any], is_constant: bool) -> None:
        found, earlier = plain(operand), self._found.setdefault(site, set())
        if found is None or len(self._compared) >= CAPACITY:
            return
        if found not in earlier and len(earlier) >= PER_SITE:
            return
        earlier.add(found)
        for wanted in map(plain, candidates):
            if wanted is not None and type(wanted) is type(found) and wanted != found:
                self._compared[site, found, wanted, is_constant] = None
