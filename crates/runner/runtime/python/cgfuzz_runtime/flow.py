"""A module's control flow, statement by statement, from which `cgfuzz cov` finds its blockers.

fuzzer/src/coverage/blockers/python.rs reads it. Calls are known only by name, since nothing here runs.
"""

import ast
from collections.abc import Iterator
from typing import NamedTuple

CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
FIXED_NAMES = frozenset({"__name__", "TYPE_CHECKING", "version_info", "platform"})


class Step(NamedTuple):
    """A statement without its nested blocks, a way out of one, a function's entry or exit, or a variable."""

    kind: str
    line: int
    last_line: int
    way: int  # for the kind "way", which of its decision's ways it is
    next: list[int]
    calls: list[str]
    uses: list[str]


class Exits(NamedTuple):
    """Where `return`, `break` and `continue` lead."""

    function: list[int]
    after_loop: list[int]
    loop: list[int]


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _own_parts(statement: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement's own expressions."""
    for child in ast.iter_child_nodes(statement):
        if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from ast.walk(child)


class Flow:
    def __init__(self, module: ast.Module) -> None:
        self.steps: list[Step] = []
        self.names: list[tuple[str, int]] = []  # each function's entry, and the step of each global or class
        self.exits: list[tuple[int, int]] = []  # each function's entry and exit
        self._classes: list[str] = []
        self._is_global = True
        self._block(module.body, [], Exits([], [], []))

    def _add(self, kind: str, line: int, following: list[int], way: int = 0) -> int:
        self.steps.append(Step(kind, line, line, way, list(following), [], []))
        return len(self.steps) - 1

    def _block(self, body: list[ast.stmt], after: list[int], exits: Exits) -> list[int]:
        """Adds the statements from the last to the first, and returns where they begin."""
        for node in reversed(body):
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if not is_text and not isinstance(node, ast.Global | ast.Nonlocal):
                after = [self._statement(node, after, exits)]
        return after

    def _statement(self, node: ast.stmt, after: list[int], exits: Exits) -> int:
        parts = list(_own_parts(node))
        calls = {_name(part.func) for part in parts if isinstance(part, ast.Call)}
        loads = {_name(part) for part in parts if isinstance(getattr(part, "ctx", None), ast.Load)}
        last_line = max([node.lineno, *(getattr(part, "end_lineno", 0) for part in parts)])
        called, used = sorted(filter(None, calls)), sorted(filter(None, loads - calls))
        own = len(self.steps)
        self.steps.append(Step("statement", node.lineno, last_line, 0, [], called, used))
        self.steps[own].next.extend(self._following(node, own, after, exits))
        if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts):
            self.steps[own].next.extend(exits.function)
        if self._is_global and isinstance(node, ast.Assign | ast.AnnAssign):
            variable = self._add("variable", node.lineno, [])
            self.steps[variable].uses.extend(called + used)
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            self.names += [(name, variable) for name in map(_name, targets) if name]
        return own

    def _ways(self, node: ast.stmt, starts: list[list[int]]) -> list[int]:
        """In the order in which instrument.py numbers them."""
        return [self._add("way", node.lineno, start, way) for way, start in enumerate(starts)]

    def _following(self, node: ast.stmt, own: int, after: list[int], exits: Exits) -> list[int]:
        match node:
            case ast.If() | ast.While() | ast.For() | ast.AsyncFor():
                if isinstance(node, ast.If):
                    body = self._block(node.body, after, exits)
                else:
                    body = self._block(node.body, [own], Exits(exits.function, after, [own]))
                otherwise = self._block(node.orelse, after, exits)
                test = getattr(node, "test", None)
                if isinstance(test, ast.Constant):
                    return body if test.value else otherwise
                # No input decides `if __name__ == "__main__"`, so it is no blocker.
                is_fixed = not FIXED_NAMES.isdisjoint(self.steps[own].uses) and self._is_global
                return [] if is_fixed else self._ways(node, [body, otherwise])
            case ast.Match():
                return self._ways(
                    node, [*(self._block(case.body, after, exits) for case in node.cases), after]
                )
            case ast.With() | ast.AsyncWith():
                return self._block(node.body, after, exits)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._function(node)
            case ast.ClassDef():
                self._classes.append(node.name)
                after = self._block(node.body, after, exits)
                self._classes.pop()
            case ast.Return():
                return exits.function
            case ast.Break():
                return exits.after_loop
            case ast.Continue():
                return exits.loop
            case ast.Raise():
                return []
            case _ if hasattr(node, "finalbody"):  # `try`, also with `except*`
                fields = vars(node)
                after = self._block(fields["finalbody"], after, exits)
                for handler in fields["handlers"]:
                    self._block(handler.body, after, exits)
                return self._block(fields["body"] + fields["orelse"], after, exits)
        return after

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        was_global, self._is_global = self._is_global, False
        end = [self._add("exit", node.lineno, [])]
        entry = self._add("entry", node.lineno, self._block(node.body, end, Exits(end, [], [])))
        self._is_global = was_global
        self.exits.append((entry, end[0]))
        self.names.append((node.name, entry))
        if node.name in CONSTRUCTORS and self._classes:
            self.names.append((self._classes[-1], entry))

    def encode(self, sites: list[tuple[int, int]]) -> str:
        """As JSON, with the site and the line of each comparison.

        The `json` module may be the target's, and then must not be imported before it can get probes.
        Names need no escapes, so Python's own notation for lists differs only in its quotes.
        """
        tables = [[list(row) for row in table] for table in (self.steps, self.names, self.exits, sites)]
        return repr(tables).replace("'", '"')
