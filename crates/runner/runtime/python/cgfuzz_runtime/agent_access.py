"""Decides who may read the agent's compared values and tracebacks, which can hold anything."""

import os
import socket
import sys
from contextlib import suppress
from hmac import compare_digest

GREETING_BYTES = 32
LONGEST_TOKEN = 1024
ESTABLISHED = "01"
# The prefix of an IPv4-mapped address, as /proc/net/tcp6 writes it.
MAPPED = "0" * 16 + f"{int.from_bytes(bytes([0, 0, 255, 255]), sys.byteorder):08X}"


def _listed(address: tuple[str, int]) -> str:
    host, port = address
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"


def user_behind(connection: socket.socket) -> int | None:
    """The owner of the other end of a loopback connection, if the kernel tells."""
    theirs, ours = _listed(connection.getpeername()), _listed(connection.getsockname())
    for table, prefix in (("tcp", ""), ("tcp6", MAPPED)):
        with suppress(OSError), open(f"/proc/net/{table}", encoding="ascii") as rows:
            for fields in map(str.split, rows):
                # Only an established socket counts, since one that is closing is listed as root's.
                if fields[1:4] == [prefix + theirs, prefix + ours, ESTABLISHED]:
                    return int(fields[7])
    return None


class Access:
    def __init__(self) -> None:
        self._token = os.environb.get(b"CGFUZZ_AGENT_TOKEN", b"").strip()
        self._user = os.geteuid()

    def greeting(self) -> bytes:
        """Shows cgfuzz that this is its agent. It is half of the token, so it unlocks nothing."""
        return self._token[:GREETING_BYTES]

    def is_own_user(self, connection: socket.socket) -> bool:
        return user_behind(connection) == self._user

    def reads_token(self, connection: socket.socket) -> bool:
        size = int.from_bytes(connection.recv(4, socket.MSG_WAITALL), "little")
        if not 0 < size <= LONGEST_TOKEN:
            return False
        return compare_digest(connection.recv(size, socket.MSG_WAITALL), self._token)
