"""Finds the words of a program's input language in its constants and regular expressions."""

import ast
import re
from collections.abc import Iterable, Iterator
from types import ModuleType

from . import patterns
from .values import WATCHED_METHODS

LONGEST = 64


def encode(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeError:
        return text.encode("utf-8", "surrogatepass")


def in_source(tree: ast.AST) -> Iterator[str | bytes]:
    """Constants in the places where a parser keeps its keywords, which leaves out most messages."""
    for node in ast.walk(tree):
        holders: Iterable[ast.expr | None] = ()
        match node:
            case ast.Compare():
                holders = [node.left, *node.comparators]
            case ast.Tuple() | ast.List() | ast.Set():
                holders = node.elts
            case ast.Dict():
                holders = node.keys
            case ast.MatchValue() | ast.Assign() | ast.AnnAssign():
                holders = [node.value]
            case ast.Call(func=ast.Attribute(value=ast.Name(id="re")), args=[ast.Constant() as source, *_]):
                yield from patterns.examples(source.value)
            case ast.Call(func=ast.Attribute() as method) if method.attr in WATCHED_METHODS:
                holders = node.args[:1]
        for holder in holders:
            value = holder.value if isinstance(holder, ast.Constant) else None
            if isinstance(value, str | bytes) and 0 < len(value) <= LONGEST:
                yield value


def in_module(module: ModuleType) -> Iterator[str | bytes]:
    """Examples of the patterns that a module or its classes have compiled, however they were put together."""
    values = list(vars(module).values())
    values += [value for owner in values if type(owner) is type for value in vars(owner).values()]
    for value in values:
        if type(value) is re.Pattern:
            yield from patterns.examples(value)
