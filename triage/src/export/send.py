"""Sends the messages of an input to a server on this machine, and prints its replies.

Usage: python3 send.py INPUT LISTENER, where LISTENER is as tcp4:21, udp6:53 or unix:/run/a.sock.
"""

import re
import socket
import sys
import time

PAUSE = 0.3
START_SECONDS = 10
LONGEST_DATAGRAM = 65507
MOST_REPLY_BYTES = 32 << 20


def connect(listener: str) -> socket.socket:
    kind, _, place = listener.partition(":")
    if kind == "unix":
        path = re.sub("^@", "\0", place)
        for shape in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET, socket.SOCK_DGRAM):
            client = socket.socket(socket.AF_UNIX, shape)
            client.bind("")
            if client.connect_ex(path) == 0:
                return client
        raise ConnectionRefusedError
    family, host = (socket.AF_INET6, "::1") if kind.endswith("6") else (socket.AF_INET, "127.0.0.1")
    client = socket.socket(family, socket.SOCK_DGRAM if kind.startswith("udp") else socket.SOCK_STREAM)
    client.connect((host, int(place)))
    return client


def show_replies(client: socket.socket) -> None:
    """Reads until the server is silent, so that it also takes each message by itself."""
    received = 0
    try:
        while received < MOST_REPLY_BYTES and (reply := client.recv(1 << 16)):
            print("server:", reply[:1000])
            received += len(reply)
    except TimeoutError:
        pass


def talk(listener: str, messages: list[bytes]) -> None:
    with connect(listener) as client:
        is_stream = client.type == socket.SOCK_STREAM
        client.settimeout(PAUSE)
        show_replies(client)
        for message in messages:
            print("client:", message[:1000])
            client.sendall(message if is_stream else message[:LONGEST_DATAGRAM])
            show_replies(client)
        if is_stream:
            client.shutdown(socket.SHUT_WR)
            show_replies(client)


def main() -> None:
    if len(sys.argv) != 3 or not re.fullmatch(r"(tcp|udp)[46]?:\d+|unix:.+", sys.argv[2]):
        sys.exit(__doc__)
    with open(sys.argv[1], "rb") as file:
        messages = re.split(rb"~~next~~\r?\n", file.read())
    if len(messages) > 1 and not messages[-1]:
        messages.pop()
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return talk(sys.argv[2], messages)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                sys.exit(f"nothing listens on {sys.argv[2]}; start the server first")
            time.sleep(PAUSE)
        except OSError as error:
            return print("the connection has ended:", error)


if __name__ == "__main__":
    main()
