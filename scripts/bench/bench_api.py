#!/usr/bin/env python3
"""HTTP services beside Schemathesis, on loopback and on one core. The first run installs Schemathesis and
the services into a virtual environment below --work.

Search: each tool gets a new process of the service, the same description and the same time, in which it
also minimizes. Within the service, coverage.py counts the lines, and server errors are grouped by
exception type and the service's innermost line.
The agent's cost: cgfuzz sends the corpus of its search over and over, to the service with the agent and
to the service without it, in turns. coverage.py is off.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchlib import REPOSITORY, TARGETS, Word, cores, parser, pinned, run, table
from judged_service import LOOPBACK, MEASURED

PACKAGES = ["schemathesis", "coverage", "fastapi", "uvicorn", "flask", "kinto"]
SERVICES = TARGETS / "services"
LOGIN = "bench:password"
ENVIRONMENT = {
    "PYTHONPATH": f"{SERVICES}:{REPOSITORY / 'scripts/bench'}",
    "NO_PROXY": "*",
    "no_proxy": "*",
    "LOGIN": LOGIN,
}
START_SECONDS = 120
COST_TURNS = 5
# More than any of the services answers.
SEQUENCES_A_SECOND = 4000


def install(folder: Path) -> Path:
    python, done = folder / "bin/python", folder / "installed"
    if not done.exists():
        run([sys.executable, "-m", "venv", folder])
        run([python, "-m", "pip", "install", *PACKAGES])
        done.touch()
    return python


def free_ports() -> tuple[int, int]:
    with socket.create_server((LOOPBACK, 0)) as one, socket.create_server((LOOPBACK, 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Bench:
    def __init__(self, cgfuzz: Path, python: Path, name: str, folder: Path) -> None:
        self.cgfuzz, self.python, self.name, self.folder = cgfuzz, python, name, folder
        self.core = cores()[-1:]
        self.spec, self.base = SERVICES / "openapi.yaml", ""
        self.corpus = folder / "corpus"
        self.verdict = folder / "verdict.json"
        if name == "kinto":
            self.spec, self.base = folder / "kinto.json", "/v1"
            self._fetch_description()

    def _fetch_description(self) -> None:
        with self._service(has_agent=False, is_judged=False) as (port, _):
            connection = HTTPConnection(LOOPBACK, port)
            login = {"Authorization": f"Basic {b64encode(LOGIN.encode()).decode()}"}
            connection.request("GET", f"{self.base}/__api__", headers=login)
            self.spec.write_bytes(connection.getresponse().read())

    def _scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    @contextmanager
    def _service(self, has_agent: bool, is_judged: bool) -> Iterator[tuple[int, list[Word]]]:
        """Yields its port, and the options with which cgfuzz reaches its agent."""
        port, agent_port = free_ports()
        command: list[Word] = [self.python, "-B", "-m", "judged_service", "serve", self.name, port]
        if is_judged:
            self.verdict.unlink(missing_ok=True)
            command.append(self.verdict)
        if has_agent:
            measured = ",".join(MEASURED[self.name])
            command = [self.cgfuzz, "agent", "--port", agent_port, "--instrument", measured, "--", *command]
        log = self._scratch() / "log"
        with log.open("wb") as output:
            service = subprocess.Popen(
                pinned(command, self.core),
                cwd=log.parent,
                env={**os.environ, **ENVIRONMENT},
                stdout=output,
                stderr=output,
            )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_listening(port):
                if service.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{self.name} did not start:\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.05)
            yield port, ["--coverage-host", f"{LOOPBACK}:{agent_port}"] if has_agent else []
        finally:
            service.terminate()
            service.wait()

    def _judged(self) -> dict[str, Any]:
        verdict: dict[str, Any] = json.loads(self.verdict.read_text())
        return verdict

    def _api(self, port: int, options: list[Word]) -> dict[str, Any]:
        command: list[Word] = [self.cgfuzz, "api", "--spec", self.spec, "--basic-env", "LOGIN", "--json"]
        command += ["--url", f"http://{LOOPBACK}:{port}{self.base}", "--fail-on", "never", "--triage-time", 0]
        done = run(pinned([*command, *options], self.core), cwd=self._scratch(), env=ENVIRONMENT)
        result: dict[str, Any] = json.loads(done.stdout)
        return result

    def ours(self, seconds: float, seed: int) -> dict[str, Any]:
        self.corpus = self._scratch()
        with self._service(has_agent=True, is_judged=True) as (port, agent):
            self._api(port, [*agent, "--corpus", self.corpus, "--time", seconds, "--rng-seed", seed])
        return self._judged()

    def schemathesis(self, seconds: float, seed: int) -> dict[str, Any]:
        """With every phase, and only the check that cgfuzz makes, so that no other failure ends a phase."""
        with self._service(has_agent=False, is_judged=True) as (port, _):
            command: list[Word] = [
                self.python,
                "-B",
                "-m",
                "judged_service",
                "schemathesis",
                "run",
                self.spec,
            ]
            command += ["--url", f"http://{LOOPBACK}:{port}{self.base}", "--auth", LOGIN, "--seed", seed]
            command += ["--max-time", max(1, round(seconds)), "--checks", "not_a_server_error"]
            command += ["--continue-on-failure", "--suppress-health-check", "all"]
            done = run(pinned(command, self.core), cwd=self._scratch(), env=ENVIRONMENT, check=False)
        verdict = self._judged()
        if done.status not in (0, 1) or not verdict["requests"]:
            sys.exit(f"Schemathesis exited with {done.status}:\n{(done.stdout + done.stderr)[-3000:]}")
        return verdict

    def speeds(self, seconds: float) -> tuple[float, float]:
        """Requests a second without the agent and with it. Short turns spread the machine's noise evenly."""
        turn = seconds / COST_TURNS / 2
        rounds = 1 + int(turn * SEQUENCES_A_SECOND / len(list(self.corpus.iterdir())))
        seeds: list[Word] = [word for _ in range(rounds) for word in ("--seeds", str(self.corpus))]
        rates: tuple[list[float], list[float]] = ([], [])
        with self._service(False, is_judged=False) as plain, self._service(True, is_judged=False) as measured:
            for _ in range(COST_TURNS):
                for (port, agent), samples in zip((plain, measured), rates, strict=True):
                    result = self._api(
                        port, [*agent, *seeds, "--iterations", 0, "--time", turn, "--rng-seed", 1]
                    )
                    samples.append(result["requests"] / result["seconds"])
        return statistics.median(rates[0]), statistics.median(rates[1])


def row(service: str, tool: str, verdicts: list[dict[str, Any]]) -> list[object]:
    for error in sorted({error for verdict in verdicts for error in verdict["errors"]}):
        print(f"{service}, {tool}: {error}", file=sys.stderr)
    counts = [(one["seconds"], one["requests"], one["lines"], len(one["errors"])) for one in verdicts]
    return [service, tool, *(f"{statistics.median(column):,.0f}" for column in zip(*counts, strict=True))]


def main() -> None:
    options = parser(__doc__, seconds=20)
    options.add_argument("--trials", type=int, default=1, help="searches by each tool; medians are printed")
    options.add_argument("--services", nargs="+", choices=list(MEASURED), default=list(MEASURED))
    args = options.parse_args()
    python = install(args.work / "api-venv")
    searches, costs = [], []
    for name in args.services:
        with tempfile.TemporaryDirectory() as folder:
            bench, seeds = Bench(args.cgfuzz, python, name, Path(folder)), range(1, max(1, args.trials) + 1)
            searches.append(row(name, "cgfuzz", [bench.ours(args.seconds, seed) for seed in seeds]))
            searches.append(
                row(name, "Schemathesis", [bench.schemathesis(args.seconds, seed) for seed in seeds])
            )
            plain, measured = bench.speeds(args.seconds)
            costs.append([name, f"{plain:,.0f}", f"{measured:,.0f}", f"{1 - measured / plain:.0%}"])
    print(
        table(["Service", "Tool", "Seconds", "Requests", "Lines", "Distinct server errors"], searches), "\n"
    )
    print(table(["Service", "Requests/s without the agent", "With it", "Cost"], costs), "\n")
    installed = run([python, "-m", "pip", "freeze"]).stdout.lower().split()
    print(", ".join(line.replace("==", " ") for line in installed if line.partition("==")[0] in PACKAGES))


if __name__ == "__main__":
    main()
