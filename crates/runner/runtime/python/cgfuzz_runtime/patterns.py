"""Texts that a regular expression is likely to match. The matching itself is in C, and shows no coverage."""

import re
import sys
import warnings
from functools import lru_cache
from typing import Any

# `re` has imported its parser, whose name changed in 3.11.
PARSER: Any = sys.modules.get("re._parser") or sys.modules["sre_parse"]
WALKS = 12
LONGEST = 255
CATEGORIES = {
    "DIGIT": "0195",
    "NOT_DIGIT": "a",
    "SPACE": " \t",
    "NOT_SPACE": "a",
    "WORD": "aZ_1",
    "NOT_WORD": "-",
}
FILLERS = "aZ0 -_!"


def examples(pattern: Any, flags: int = 0) -> tuple[str | bytes, ...]:
    if type(pattern) is re.Pattern:
        pattern, flags = pattern.pattern, pattern.flags
    return _examples(pattern, flags) if type(pattern) in (str, bytes) else ()


@lru_cache(maxsize=1024)
def _examples(source: str | bytes, flags: int) -> tuple[str | bytes, ...]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = PARSER.parse(source, flags & ~re.DEBUG)
        texts = dict.fromkeys(Walk(number).text(tree) for number in range(WALKS))
    except (re.error, RecursionError, OverflowError, ValueError):
        return ()
    return tuple(text if isinstance(source, str) else text.encode("latin-1") for text in texts if text)


class Walk:
    """Makes one text from a parsed pattern, seeded by `number`. Walk 0 takes optional parts once."""

    def __init__(self, number: int) -> None:
        self._number = self._state = number
        self._groups: dict[int, str] = {}

    def _below(self, bound: int) -> int:
        self._state = (self._state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self._state >> 33) % bound

    def text(self, tree: Any) -> str:
        return "".join(self._part(str(operator), argument) for operator, argument in tree)[:LONGEST]

    def _part(self, operator: str, argument: Any) -> str:
        match operator:
            case "LITERAL":
                return chr(argument)
            case "ANY" | "NOT_LITERAL":
                return "b" if argument == ord("a") else "a"
            case "RANGE":
                return chr(argument[0] + self._below(min(argument[1] - argument[0] + 1, 64)))
            case "CATEGORY":
                choices = CATEGORIES.get(str(argument).removeprefix("CATEGORY_"), "a")
                return choices[self._below(len(choices))]
            case "IN" if str(argument[0][0]) == "NEGATE":
                return FILLERS[self._below(len(FILLERS))]
            case "IN":
                return self.text([argument[self._below(len(argument))]])
            case "BRANCH":
                return self.text(argument[1][self._below(len(argument[1]))])
            case "SUBPATTERN":
                text = self._groups[argument[0]] = self.text(argument[3])
                return text
            case "ATOMIC_GROUP":
                return self.text(argument)
            case "GROUPREF":
                return self._groups.get(argument, "")
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, item = argument
                count = min(max(least, self._below(3) if self._number else 1), most, LONGEST)
                return (self.text(item) * count)[:LONGEST]
        return ""
