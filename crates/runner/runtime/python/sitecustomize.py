"""Starts cgfuzz's agent, if that is switched on. Python runs this when its folder is on PYTHONPATH."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec("sitecustomize", [path for path in sys.path if os.path.abspath(path) != here])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


_run_the_one_that_this_hides()
if sys.version_info >= (3, 10) and {"CGFUZZ_AGENT_PORT", "CGFUZZ_AGENT_CONNECT"} & set(os.environ):  # noqa: UP036
    from cgfuzz_runtime.agent_start import at_startup

    at_startup()
