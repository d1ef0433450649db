"""Finds the exception that made a service reply with HTTP status 500.

A framework makes its error reply, or logs, while it is still handling the exception. So the hooks
only look at what is being handled when one of those calls is made, and change nothing.
"""

import functools
import os
import sys
import time
import traceback
from contextlib import suppress
from typing import Any

# For each module, the class and the method to wrap, which run when a reply or a log entry is made.
HOOKS = {
    "aiohttp.web_response": ("StreamResponse", "__init__"),
    "django.http.response": ("HttpResponseBase", "__init__"),
    "http.server": ("BaseHTTPRequestHandler", "send_response_only"),
    "logging": ("LogRecord", "__init__"),
    "starlette.responses": ("Response", "__init__"),
    "tornado.web": ("RequestHandler", "set_status"),
    "traceback": ("TracebackException", "__init__"),
    "werkzeug.sansio.response": ("Response", "__init__"),
}
SEEN = "__cgfuzz_seen__"
OWN_FRAME = f'  File "{os.path.dirname(__file__)}'


class Tracebacks:
    def __init__(self) -> None:
        self._unhooked = dict(HOOKS)
        self._latest: tuple[float, BaseException] | None = None

    def begin(self) -> None:
        """Lets go of the last exception, with all that its frames hold, and hooks what has been imported."""
        self._latest = None
        for module in self._unhooked.keys() & sys.modules.keys():
            name, method = self._unhooked[module]
            with suppress(AttributeError):  # it is still being imported, or is another version
                owner = getattr(sys.modules[module], name)
                setattr(owner, method, self._hooked(getattr(owner, method)))
                del self._unhooked[module]

    def _hooked(self, method: Any) -> Any:
        @functools.wraps(method)
        def hooked(*arguments: Any, **options: Any) -> Any:
            error = sys.exc_info()[1]
            # A server may log an exception once more after its reply, when the next request has begun.
            if error is not None and SEEN not in vars(error):
                vars(error)[SEEN] = True
                self._latest = (time.monotonic(), error)
            return method(*arguments, **options)

        return hooked

    def latest(self) -> str:
        """Returns the latest exception's age in microseconds, a line break, and its traceback."""
        if not (latest := self._latest):
            return ""
        moment, error = latest
        age = round((time.monotonic() - moment) * 1e6)
        parts = traceback.format_exception(error)
        return f"{age}\n" + "".join(part for part in parts if not part.startswith(OWN_FRAME))
