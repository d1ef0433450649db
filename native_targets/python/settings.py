"""A parser of `key=value` lines, with five planted bugs behind comparisons of different kinds."""

import re

VERSION = re.compile(r"v(\d+)\.(\d+)-(alpha|beta)$")
UNITS = {"ms": 1, "s": 1000}


class SettingsError(ValueError):
    """The input is not a valid settings file."""


def duration(value: str) -> int:
    if value.endswith("hours"):
        return UNITS["h"]  # KeyError
    return 0


def version(value: str) -> int:
    found = VERSION.match(value)
    return int(found[1]) // (found[3] == "alpha") if found else 0  # ZeroDivisionError


def colour(value: str) -> int:
    if value.startswith("rgb("):
        return len(value.split(",")[2])  # IndexError
    return 0


def include(value: str) -> int:
    return include(value) if value in {"self", "this file"} else 0  # RecursionError


def parse(text: str) -> None:
    for line in text.splitlines():
        key, equals, value = line.partition("=")
        if not equals:
            raise SettingsError(f"no value for {key}")
        match key:
            case "duration":
                duration(value)
            case "version":
                version(value)
            case "colour":
                colour(value)
            case "include":
                include(value)
            case "mode":
                assert value != "legacy"  # AssertionError


def fuzz(data: bytes) -> None:
    parse(data.decode("latin-1"))
