"""A plain script that reads stdin, and fails on one word."""

import sys


def main() -> None:
    text = sys.stdin.read()
    if "CRASH" in text:
        raise RuntimeError("the word was found")


if __name__ == "__main__":
    main()
