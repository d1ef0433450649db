"""The coverage agent of a service: LCOV over TCP, as WuppieFuzz speaks it, and some commands of our own.

It runs on a thread of its own. Each probe adds its mark (see probes.py) to one set, which is safe from any
thread or task. Once the search has seen a line, the line's mark is "settled": it stays in the set and is no
longer reported. So the size of the set alone shows whether anything new was hit.
"""

import json
import socket
import sys
from _thread import start_new_thread
from contextlib import suppress

from . import probes
from .agent_access import Access
from .importer import Importer
from .tracebacks import Tracebacks
from .values import Recorder

HEADER = b"\x01\xc0\xc0\x10\x07"
BLOCK, END = b"\x11", b"\x20"
DUMP, HITS, TRACEBACK, LOG_COMPARISONS, COMPARISONS, SETTLE, UNSETTLE, UNLOCK = range(0x40, 0x48)
NAME = "TN:cgfuzz_agent_1\n"
LOCKED_NAME = "TN:cgfuzz_agent_locked\n"
LOOPBACK = "127.0.0.1"


def as_text(value: int | str | bytes) -> str:
    if isinstance(value, int):
        return str(value) if value.bit_length() <= 64 else ""
    return value.decode("latin-1") if isinstance(value, bytes) else value


class Agent:
    def __init__(self, importer: Importer, hits: set[int], recorder: Recorder) -> None:
        self._importer = importer
        self._hits = hits
        self._settled: set[int] = set()
        self._last_sent: set[int] = set()
        self._is_logging = False
        self._recorder = recorder
        self._tracebacks = Tracebacks()
        self._connection: socket.socket | None = None
        self._access = Access()
        self._trusted: set[socket.socket] = set()
        # For each counter, its file's path and the LCOV line that reports it as hit.
        self._places: dict[int, tuple[str, str]] = {}
        self._files_sent = 0

    def listen(self, port: int) -> None:
        try:
            server = socket.create_server((LOOPBACK, port))
        except OSError as error:
            print(f"cgfuzz: this process has no agent, since port {port}: {error}", file=sys.stderr)
            return
        start_new_thread(self._accept, (server,))

    def connect(self, port: int) -> None:
        if self._connection:
            self._connection.close()  # after a fork, this is the parent's connection
        with suppress(OSError):
            self._connection = socket.create_connection((LOOPBACK, port))
            self._connection.sendall(self._access.greeting())
            start_new_thread(self._serve, (self._connection,))

    def _accept(self, server: socket.socket) -> None:
        server.settimeout(None)
        while True:
            with suppress(ConnectionError):
                start_new_thread(self._serve, (server.accept()[0],))

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError), connection:
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if connection is not self._connection and self._access.is_own_user(connection):
                self._trusted.add(connection)
            while len(request := connection.recv(8, socket.MSG_WAITALL)) == 8 and request.startswith(HEADER):
                text = self._reply_to(connection, request[5], request[7] != 0).encode(errors="replace")
                connection.sendall(BLOCK + len(text).to_bytes(4, "little") + text + END if text else END)
        self._trusted.discard(connection)

    def _reply_to(self, connection: socket.socket, command: int, resets: bool) -> str:
        if command == UNLOCK:
            if self._access.reads_token(connection):
                self._trusted.add(connection)
            return ""
        if connection in self._trusted:
            return self._answer(command, resets)
        if command != DUMP:
            return ""
        # An untrusted client may dump line coverage, but not while a search could lose hits to its reset.
        if self._trusted or self._connection:
            return LOCKED_NAME
        return LOCKED_NAME + self._answer(DUMP, resets).removeprefix(NAME)

    def _answer(self, command: int, resets: bool) -> str:
        if command == HITS and self._has_no_news():
            self._tracebacks.begin()
            self._last_sent.clear()
            return NAME
        if command in (DUMP, UNSETTLE):
            self._hits -= self._settled
            self._settled.clear()
            self._log(False)
        if command == SETTLE:
            self._settled |= self._last_sent
            self._hits |= self._last_sent
        if command in (DUMP, HITS):
            self._tracebacks.begin()
            return self._dump(0 if command == DUMP else self._files_sent, resets)
        if command == TRACEBACK:
            return self._tracebacks.latest()
        if command in (LOG_COMPARISONS, COMPARISONS):
            self._log(command == LOG_COMPARISONS)
            pairs = [
                (as_text(one.found), as_text(one.wanted), one.is_constant) for one in self._recorder.take()
            ]
            mirrored = [(wanted, found) for found, wanted, is_constant in pairs if not is_constant]
            return json.dumps(
                list(dict.fromkeys([pair[:2] for pair in pairs] + mirrored)), ensure_ascii=False
            )
        return ""

    def _log(self, is_on: bool) -> None:
        """While comparisons are logged, settled lines are reported too."""
        self._is_logging = is_on
        probes.log_values(is_on)
        if is_on:
            self._hits -= self._settled
        else:
            self._hits |= self._settled

    def _has_no_news(self) -> bool:
        has_new_marks = self._is_logging or len(self._hits) > len(self._settled)
        return not has_new_marks and self._files_sent == len(self._importer.files)

    def _dump(self, first_file: int, resets: bool) -> str:
        """Returns LCOV with every line of the files from `first_file` on, and earlier files' hit lines."""
        marks = self._last_sent = self._hits.copy() if self._is_logging else self._hits - self._settled
        if resets:
            self._hits.difference_update(marks)
        counters = set(map(probes.counter_of, marks))
        files = self._importer.files[first_file:]
        self._files_sent = first_file + len(files)
        records = [NAME]
        for file in files:
            numbered = list(enumerate(file.lines, file.first))
            self._places.update((counter, (file.path, f"DA:{line},1\n")) for counter, line in numbered)
            lines, hit = sorted(set(file.lines)), {line for counter, line in numbered if counter in counters}
            counters.difference_update(counter for counter, _ in numbered)
            records += [f"SF:{file.path}\n", *(f"DA:{line},{int(line in hit)}\n" for line in lines)]
            records.append(f"LF:{len(lines)}\nLH:{len(hit)}\nend_of_record\n")
        current = None
        for path, record in map(self._places.__getitem__, sorted(counters)):
            if path != current:
                records.append(f"SF:{path}\n")
                current = path
            records.append(record)
        return "".join(records)
