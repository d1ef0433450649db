#!/usr/bin/env python3
"""Fuzz two of Debian's servers over a socket, unchanged, and find a bug that is planted behind a login.

lighttpd takes TCP and dnsmasq takes UDP. Each runs on one core as Debian's own binary, and built from
Debian's source with and without sanitizers. The peer is what a fuzzer that uses the network has to do for
each input: start the server, send the seed to its port on loopback, read the answer, and kill it. The exit
status is 1 if coverage does not grow, or if the planted bug is not found, minimized and replayed.

It needs a deb-src line among apt's sources, and the Debian packages dpkg-dev, cmake, lighttpd and
dnsmasq-base.
"""

import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import benchlib

PLANTED = benchlib.REPOSITORY / "fuzzer/tests/servers/styles.c"
SEPARATOR = b"~~next~~\n"
BUILDS = {"none": "from source", "address,undefined": "from source, ASan and UBSan"}
PEER_SECONDS = 5
PLANTED_TRIALS = 4


@dataclass(frozen=True)
class Server:
    name: str
    kind: socket.SocketKind
    # A shell command for the source's folder, and the program that it makes there.
    build: str
    built: str
    # `{port}` and `{folder}` are filled in.
    configuration: str
    arguments: str
    seeds: list[bytes]


def query(name: bytes, kind: int) -> bytes:
    labels = b"".join(bytes([len(label)]) + label for label in name.split(b"."))
    return b"\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00" + labels + bytes([0, 0, kind, 0, 1])


SERVERS = [
    Server(
        "lighttpd",
        socket.SOCK_STREAM,
        "cmake -B out -DCMAKE_C_FLAGS=-O2 -DWITH_PCRE2=OFF -DWITH_ZLIB=OFF"
        " && cmake --build out --target lighttpd",
        "out/build/lighttpd",
        'server.document-root = "{folder}/pages"\nserver.bind = "127.0.0.1"\nserver.port = {port}\n'
        'index-file.names = ("index.html")\n',
        "-D -f {folder}/server.conf",
        [b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", b"POST /index.html HTTP/1.0\r\nContent-Length: 2\r\n\r\nab"],
    ),
    Server(
        "dnsmasq",
        socket.SOCK_DGRAM,
        'make CC="$CC"',
        "src/dnsmasq",
        "port={port}\nlisten-address=127.0.0.1\nbind-interfaces\nno-resolv\nno-hosts\npid-file=\n"
        "log-facility=-\naddress=/a.test/127.0.0.1\ntxt-record=b.test,text\nmx-host=b.test,a.test\n",
        "-k -C {folder}/server.conf",
        [query(b"a.test", 1), query(b"b.test", 16)],
    ),
]


def build(cgfuzz: Path, work: Path, server: Server, sanitizers: str) -> Path:
    folder = work / "servers" / f"{server.name}-{benchlib.digest(sanitizers.encode())}"
    program = folder / "src" / server.built
    stamp = folder / "cgfuzz-version"
    # A program holds the runtime of the cgfuzz that has linked it.
    version = benchlib.digest(cgfuzz.read_bytes())
    if not (folder / "src").exists():
        folder.mkdir(parents=True, exist_ok=True)
        benchlib.run(["sh", "-c", f"apt-get source {server.name} && mv ./{server.name}-*/ src"], cwd=folder)
    if not program.exists() or not stamp.exists() or stamp.read_text() != version:
        program.unlink(missing_ok=True)
        path = f"{cgfuzz.parent}{os.pathsep}{os.environ['PATH']}"
        variables = {"PATH": path, "CC": "cgfuzz cc", "CGFUZZ_SANITIZE": sanitizers}
        benchlib.run(["sh", "-c", server.build], cwd=folder / "src", env=variables)
        stamp.write_text(version)
    return program


def packaged(server: Server) -> Path:
    found = shutil.which(server.name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return Path(found) if found else sys.exit(f"Debian's {server.name} is not installed")


def set_up(server: Server, folder: Path) -> tuple[list[str], int]:
    """Writes the server's files, and returns its arguments and a port that is free."""
    with socket.socket(type=server.kind) as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
    folder.chmod(0o755)
    for name in ["pages", "seeds"]:
        (folder / name).mkdir()
    (folder / "pages/index.html").write_text("<p>hello\n")
    (folder / "server.conf").write_text(server.configuration.format(port=port, folder=folder))
    for number, seed in enumerate(server.seeds):
        (folder / "seeds" / str(number)).write_bytes(seed)
    return server.arguments.format(folder=folder).split(), port


def ask(server: Server, port: int) -> bool:
    with socket.socket(type=server.kind) as client:
        client.settimeout(1)
        try:
            client.connect(("127.0.0.1", port))
            client.send(server.seeds[0])
            return bool(client.recv(4096))
        except OSError:
            return False


def restarts_a_second(server: Server, command: list[str], port: int) -> float:
    count, started = 0, time.monotonic()
    while time.monotonic() < started + PEER_SECONDS:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            deadline = time.monotonic() + 10
            while not (has_answered := ask(server, port)) and time.monotonic() < deadline:
                time.sleep(0.0005)
            process.kill()
        if not has_answered:
            sys.exit(f"{' '.join(command)} does not answer")
        count += 1
    return count / (time.monotonic() - started)


def measure(
    cgfuzz: Path, seconds: float, core: int, server: Server, programs: dict[str, Path]
) -> list[list[str]]:
    os.sched_setaffinity(0, [core])
    rows = []
    for description, program in programs.items():
        with tempfile.TemporaryDirectory() as name:
            arguments, port = set_up(server, Path(name))
            peer = restarts_a_second(server, [str(program), *arguments], port)
            options = [
                "--target",
                str(program),
                "--input",
                "socket",
                "--seeds",
                f"{name}/seeds",
                "--rng-seed",
                "1",
            ]
            options += ["--triage-time", "5"]
            limits = ["--iterations=0", f"--time={seconds / 5}", f"--time={seconds}"]
            runs = [benchlib.fuzz(cgfuzz, [*options, limit, "--", *arguments], [core]) for limit in limits]
        edges = [run["coverage"]["covered"] for run in runs]
        speed = runs[-1]["executions"] / runs[-1]["seconds"]
        growth = " → ".join(f"{count:,}" for count in edges) if edges[0] < edges[-1] else "none"
        figures = [f"{speed:,.0f}", f"{speed / peer:.1f}", growth, str(len(runs[-1]["findings"]))]
        rows.append([server.name, description, *figures])
    return rows


def find_planted(cgfuzz: Path, program: Path, core: int, rng_seed: int) -> float:
    """The seconds of a search that knows neither the login nor the command."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = [
            "--seed",
            "HELP\n",
            "--time",
            "60",
            "--stop-on-first",
            "--rng-seed",
            str(rng_seed),
            "--json",
        ]
        command: list[benchlib.Word] = [cgfuzz, "run", "--target", program, *options, "--", "blocking"]
        result = json.loads(benchlib.run(benchlib.pinned(command, [core]), cwd=folder, check=False).stdout)
        if [finding["function"] for finding in result["findings"]] != ["set_name"]:
            sys.exit(
                f"with --rng-seed {rng_seed}, the findings are not the planted bug: {result['findings']}"
            )
        found = result["findings"][0]["id"]
        minimized = (folder / f"crashes/crash_{found}.bin").read_bytes()
        replayed = benchlib.run([cgfuzz, "replay", found], cwd=folder, check=False)
        if minimized != b"LOGIN" + SEPARATOR + b"NAME 00000000":
            sys.exit(f"the planted bug was minimized to {minimized!r}")
        if replayed.status != 1 or not re.search(r"client \| LOGIN\n +server \| welcome", replayed.stdout):
            sys.exit(f"the planted bug does not replay:\n{replayed.stdout}{replayed.stderr}")
        return float(result["seconds"])


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=60)
    parser.add_argument("--prepare", action="store_true", help="only build")
    arguments = parser.parse_args()
    cgfuzz, cores = arguments.cgfuzz, benchlib.cores()
    programs = [
        {"Debian's binary": packaged(server)}
        | {text: build(cgfuzz, arguments.work, server, sanitizers) for sanitizers, text in BUILDS.items()}
        for server in SERVERS
    ]
    planted = arguments.work / "servers/planted"
    benchlib.run([cgfuzz, "build", PLANTED, "-o", planted, "--", "-DONE_BUG", "-pthread"])
    if arguments.prepare:
        return
    with ThreadPoolExecutor(min(len(cores), len(SERVERS))) as pool:
        jobs = [
            pool.submit(
                measure, cgfuzz, arguments.seconds, cores[place % len(cores)], server, programs[place]
            )
            for place, server in enumerate(SERVERS)
        ]
        rows = [row for job in jobs for row in job.result()]
    times = [find_planted(cgfuzz, planted, cores[0], rng_seed) for rng_seed in range(1, PLANTED_TRIALS + 1)]
    growth = f"Edges: seeds → {arguments.seconds / 5:g} s → {arguments.seconds:g} s"
    print(benchlib.table(["Server", "Build", "Inputs a second", "Times the peer", growth, "Findings"], rows))
    print(
        f"\nThe bug behind the login was found, minimized to its two messages and replayed "
        f"in all {len(times)} searches, after a median of {statistics.median(times):.1f} s."
    )
    sys.exit(any(row[4] == "none" for row in rows))


if __name__ == "__main__":
    main()
