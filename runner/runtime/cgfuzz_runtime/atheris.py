"""The module that a harness gets for `import atheris`, whether or not the real one is installed."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from .mutation import Mutators, mutate
from .provider import ALL_REMAINING, FuzzedDataProvider
from .selection import Selection

T = TypeVar("T")
Harness = Callable[[bytes], object]


class Atheris:
    def __init__(self, selection: Selection, serve: Callable[[Harness, Mutators], NoReturn]) -> None:
        self._selection = selection
        self._serve = serve
        self._setup: tuple[Harness, Mutators] | None = None

    def install(self) -> None:
        module = sys.modules["atheris"] = ModuleType("atheris", __doc__)
        vars(module).update(
            ALL_REMAINING=ALL_REMAINING,
            FuzzedDataProvider=FuzzedDataProvider,
            Setup=self.setup,
            Fuzz=self.fuzz,
            Mutate=mutate,
            instrument_imports=self.instrument_imports,
            # Whatever these would instrument already is.
            instrument_func=_unchanged,
            instrument_all=lambda: None,
            enabled_hooks=set(),
            path=lambda: os.path.dirname(__file__),
        )

    def setup(
        self,
        args: list[str],
        test_one_input: Harness,
        custom_mutator: Callable[[bytes, int, int], bytes] | None = None,
        custom_crossover: Callable[[bytes, bytes, int, int], bytes] | None = None,
        **_: Any,
    ) -> list[str]:
        self._setup = test_one_input, Mutators(custom_mutator, custom_crossover)
        return list(args)

    def fuzz(self) -> NoReturn:
        """Serves from here, so that whatever the harness has set up around this call stays in place."""
        if self._setup is None:
            raise RuntimeError("atheris.Setup() must be called before atheris.Fuzz()")
        self._serve(*self._setup)

    @contextmanager
    def instrument_imports(
        self, include: Iterable[str] | None = None, exclude: Iterable[str] | None = None, **_: Any
    ) -> Iterator[None]:
        self._selection.also += include or ()
        self._selection.never += exclude or ()
        yield


def _unchanged(function: T) -> T:
    return function
