"""Decides which exceptions and exits are an ordinary end of an input."""

from . import failures
from . import protocol as p
from .channel import Channel


def exit_status(error: SystemExit) -> int:
    return error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)


class Expected:
    def __init__(self, names: list[str], channel: Channel) -> None:
        self._names = names
        self._verdicts: dict[type, bool] = {}
        statuses = channel.words[p.AT_CRASH_STATUSES : p.AT_CRASH_STATUSES + 8]
        self._crash_statuses = int.from_bytes(statuses, "little") or ~1
        self._is_script = channel.words[p.AT_DELIVERY] != p.HARNESS

    def exception(self, error: BaseException) -> bool:
        kind = type(error)
        if kind not in self._verdicts:
            self._verdicts[kind] = any(_is_named(base, name) for base in kind.__mro__ for name in self._names)
        if self._verdicts[kind]:
            return True
        if isinstance(error, SystemExit):
            return not self._crash_statuses >> exit_status(error) & 1
        members = failures.members(error)
        return bool(members) and all(map(self.exception, members))

    def exit(self, status: int) -> bool:
        return self._is_script and self.exception(SystemExit(status))


def _is_named(kind: type, name: str) -> bool:
    """`tomllib.TOMLDecodeError` also names a class that is defined deeper in that package."""
    owner, _, short = name.rpartition(".")
    scopes = f"{kind.__module__}.{kind.__qualname__}".split(".")
    return kind.__name__ == short and all(
        part in scopes or f"_{part}" in scopes for part in owner.split(".") if part
    )
