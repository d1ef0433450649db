"""A shift roster importer, with planted bugs."""

import json
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

RATES = {"day": 10, "night": 14}


class RosterError(Exception):
    """A record cannot be imported."""


def field(record: dict[str, Any], name: str) -> Any:
    return record[name]


def load_record(text: str) -> Any:
    return json.loads(text)


def shift_start(text: str) -> datetime:
    return datetime.strptime(text, "%Y-%m-%d")


def import_week(text: str) -> object:
    return [shift_start(day) for day in text.split(",")]


def pay(text: str) -> int:
    record = load_record(text)
    rate = RATES[record.get("kind", "day")]
    if record.get("unpaid"):
        return 0
    hours = record["hours"]
    return int(rate * hours)


def badge(text: str) -> object:
    """Visitors have no badge."""
    return field(load_record(text), "badge")


def site(text: str) -> object:
    """Remote staff have no site."""
    return field(load_record(text), "site")


def chain_of_command(bosses: dict[str, str], name: str) -> list[str]:
    if name not in bosses:
        return [name]
    return [name, *chain_of_command(bosses, bosses[name])]


def grade(text: str) -> int:
    try:
        return int(text)
    except ValueError as error:
        raise RosterError(f"grade {text!r} is not a number") from error


COMMANDS: dict[str, Callable[[str], object]] = {
    "load": load_record, "start": shift_start, "week": import_week, "pay": pay, "badge": badge,
    "site": site, "grade": grade, "chain": lambda text: chain_of_command(load_record(text), "ann"),
}


def main() -> None:
    for line in Path(sys.argv[1]).read_text().splitlines():
        verb, _, arg = line.partition(" ")
        print(COMMANDS[verb](arg))


if __name__ == "__main__":
    main()
