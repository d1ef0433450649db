"""The services of bench_api.py, and the judge that watches them from within.

    python -m judged_service serve NAME PORT [VERDICT]   on SIGTERM, writes the judge's JSON to VERDICT
    python -m judged_service schemathesis ARGUMENT...

Neither can look up or reach anything but 127.0.0.1.
"""

import json
import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
MEASURED = {"fastapi": ["shop", "fastapi_app"], "flask": ["shop", "flask_app"], "kinto": ["kinto"]}
# Kinto calls out only from plugins, from monitoring, and for the `$ref`s of a collection's schema.
KINTO_SETTINGS = {
    "kinto.includes": "",
    "kinto.experimental_collection_schema_validation": "false",
    "kinto.userid_hmac_secret": "benchmark",
    "multiauth.policies": "basicauth",
}


def stay_on_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if host != LOOPBACK:
        raise PermissionError(f"the benchmark stays on {LOOPBACK}, so not {host!r}")


class Judge:
    """Counts requests and lines, and groups the 5xx by exception type and innermost line of the service."""

    def __init__(self, modules: list[str]) -> None:
        self.coverage = import_module("coverage").Coverage(data_file=None, source=modules, config_file=False)
        self.coverage.start()
        specs = [spec for spec in map(find_spec, modules) if spec]
        self.sources = tuple((spec.submodule_search_locations or [str(spec.origin)])[0] for spec in specs)
        self.moments: list[float] = []
        self.errors: set[str] = set()
        self.logged: BaseException | None = None

    def note(self, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        frame = ([frame for frame in frames if frame.filename.startswith(self.sources)] or frames)[-1]
        self.errors.add(f"{type(error).__name__} in {frame.name}, {Path(frame.filename).name}:{frame.lineno}")

    def around_wsgi(self, app: Any) -> Callable[..., Any]:
        """Flask and Kinto catch an exception, and log it before they answer."""
        make_record = logging.getLogRecordFactory()

        def watch(*arguments: Any, **options: Any) -> logging.LogRecord:
            record = make_record(*arguments, **options)
            if record.exc_info and record.exc_info[2]:
                self.logged = record.exc_info[1]
            return record

        def judged(environment: Any, start_response: Any) -> Any:
            def start(status: str, *rest: Any) -> Any:
                if status.startswith("5") and self.logged:
                    self.note(self.logged)
                elif status.startswith("5"):
                    self.errors.add(f"{status} without an exception")
                return start_response(status, *rest)

            self.moments.append(time.monotonic())
            self.logged = None
            try:
                return app(environment, start)
            except Exception as error:
                self.note(error)
                raise

        logging.setLogRecordFactory(watch)
        return judged

    def around_asgi(self, app: Any) -> Callable[..., Any]:
        async def judged(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] == "http":
                self.moments.append(time.monotonic())
            try:
                await app(scope, receive, send)
            except Exception as error:
                self.note(error)
                raise

        return judged

    def conclude(self, path: Path) -> None:
        self.coverage.stop()
        self.coverage.json_report(outfile=str(path))
        verdict = {
            "lines": json.loads(path.read_text())["totals"]["covered_lines"],
            "errors": sorted(self.errors),
            "requests": len(self.moments),
            "seconds": self.moments[-1] - self.moments[0] if self.moments else 0,
        }
        path.write_text(json.dumps(verdict))
        os._exit(0)


def serve(name: str, port: str, verdict: str | None = None) -> None:
    judge = Judge(MEASURED[name]) if verdict else None
    if judge and verdict:
        signal.signal(signal.SIGTERM, lambda *_: judge.conclude(Path(verdict)))
    if name == "fastapi":
        app = import_module("fastapi_app").app
        app = judge.around_asgi(app) if judge else app
        import_module("uvicorn").run(app, host=LOOPBACK, port=int(port), access_log=False)
    elif name == "flask":
        app = import_module("flask_app").app
        app.wsgi_app = judge.around_wsgi(app.wsgi_app) if judge else app.wsgi_app
        app.run(host=LOOPBACK, port=int(port))
    else:
        app = import_module("kinto").main({}, **KINTO_SETTINGS)
        import_module("waitress").serve(judge.around_wsgi(app) if judge else app, host=LOOPBACK, port=port)


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    if sys.argv[1] == "serve":
        serve(*sys.argv[2:])
    else:
        import_module("schemathesis.cli").schemathesis(sys.argv[2:])
