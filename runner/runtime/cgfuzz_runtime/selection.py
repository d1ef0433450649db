"""Chooses the modules to instrument."""

import os
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# A target imports these to do its work, not to test them.
PLUMBING_NAMES = """
    __future__ abc argparse asyncio collections concurrent contextlib copy ctypes dataclasses enum functools
    importlib inspect logging multiprocessing os pathlib random re shutil signal subprocess tempfile
    threading traceback types typing unittest warnings
"""
PLUMBING = frozenset(PLUMBING_NAMES.split())


def matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern that names a package stands for its modules too."""
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ".*") for pattern in patterns)


class Selection:
    """By default all but the standard library, and of that the packages which the target's file imports."""

    def __init__(self, only: list[str], never: list[str]) -> None:
        self.only = only
        self.never = never
        self.also: list[str] = []
        self.named_by_target: set[str] = set()

    def excludes(self, name: str) -> bool:
        return matches(name, self.never)

    def wants(self, name: str, path: str) -> bool:
        package = name.partition(".")[0]
        if package == __package__ or self.excludes(name):
            return False
        if self.only:
            return matches(name, self.only)
        is_standard = path.startswith(STANDARD_LIBRARY) and package in sys.stdlib_module_names
        return not is_standard or matches(name, self.also) or package in self.named_by_target - PLUMBING

    def forget_loaded(self) -> None:
        """Lets the target import anew the chosen modules that were loaded before it, by `site` or by us."""
        for name, module in list(sys.modules.items()):
            path = getattr(module, "__file__", None) or ""
            is_named = bool(self.only) or name.partition(".")[0] in self.named_by_target
            is_shared = name.partition(".")[0] in PLUMBING | {"io", "sys", "site", "encodings", "codecs"}
            is_source = path.endswith(".py") and getattr(module.__spec__, "origin", None) != "frozen"
            if is_named and is_source and not is_shared and self.wants(name, path):
                del sys.modules[name]
