"""Adds probes to a module's syntax tree.

Every operation of the program stays in its own frame, at its own line and column, and is evaluated
once and in order. So behaviour and tracebacks are those of the plain source.
"""

import ast
from collections.abc import Iterable
from enum import Enum, auto
from itertools import islice
from types import CodeType
from typing import Any, TypeVar

from . import probes
from .values import WATCHED_METHODS

Node = TypeVar("Node", bound=ast.AST)

# These fields get no probes: a program may read its annotations as text, and `case` patterns allow no calls.
UNTOUCHED_FIELDS = frozenset({"annotation", "returns", "type_params", "pattern", "ctx", "op", "ops"})
# Each watched comparison holds two copies of its operands, so nesting them doubles the code.
MAX_NESTING = 3
LOAD = ast.Load()
JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)
# Until `with_counters` gives it its mark, probe n holds this plus n. No program has such a number by chance.
FIRST_PLACEHOLDER = 0xC6F0_22A1_7B3D_94E5_58D2_0F6B_0000_0000


class Probes(Enum):
    """Where probes go."""

    BRANCHES = auto()
    LINES = auto()
    LINES_AND_DECISIONS = auto()  # each statement, and each way out of each decision


def placed(node: Node, at: Any) -> Node:
    """Gives a new node the source position of `at`."""
    vars(node).update(
        lineno=at.lineno, col_offset=at.col_offset, end_lineno=at.end_lineno, end_col_offset=at.end_col_offset
    )
    return node


def call(owner: str, method: str, arguments: list[ast.expr], at: ast.AST) -> ast.expr:
    function = placed(ast.Attribute(placed(ast.Name(owner, LOAD), at), method, LOAD), at)
    # Python puts a method call on the line where the name ends. With the span of a whole `if`, that is wrong.
    function.end_lineno, function.end_col_offset = function.lineno, function.col_offset
    return placed(ast.Call(function, arguments, []), at)


def is_docstring(node: ast.stmt) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def preamble_size(body: list[ast.stmt]) -> int:
    """How many statements must stay first: a docstring, and imports from `__future__`."""
    size = int(bool(body) and is_docstring(body[0]))
    while size < len(body) and getattr(body[size], "module", None) == "__future__":
        size += 1
    return size


def branches_before_any_call(statements: Iterable[ast.stmt]) -> bool:
    """Whether a branch comes before any call. If so, its probes show that these statements ran."""
    for node in statements:
        if isinstance(node, ast.If | ast.While | ast.For | ast.AsyncFor):
            return not isinstance(node, ast.If) or not isinstance(node.test, ast.Constant)
        is_simple = isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)
        if not is_simple or any(
            isinstance(part, ast.Call | ast.Await | ast.Yield) for part in ast.walk(node)
        ):
            break
    return False


def always_matches(pattern: ast.pattern | None) -> bool:
    if isinstance(pattern, ast.MatchOr):
        return any(map(always_matches, pattern.patterns))
    return pattern is None or isinstance(pattern, ast.MatchAs) and always_matches(pattern.pattern)


def with_counters(code: CodeType, first: int, count: int) -> CodeType:
    """Gives the `count` probes of a module their counters, which differ from one target to the next."""
    placeholders = range(FIRST_PLACEHOLDER, FIRST_PLACEHOLDER + count)
    constants = list(code.co_consts)
    for at, constant in enumerate(constants):
        if type(constant) is CodeType:
            constants[at] = with_counters(constant, first, count)
        elif type(constant) is int and constant in placeholders:
            constants[at] = probes.mark_of(first + constant - FIRST_PLACEHOLDER)
    return code.replace(co_consts=tuple(constants))


class Instrumenter:
    """Rewrites one module in place."""

    def __init__(self, kind: Probes, first_site: int) -> None:
        self.by_line = kind is not Probes.BRANCHES
        self._marks_decisions = kind is Probes.LINES_AND_DECISIONS
        self.lines: list[int] = []  # the source line of each probe, or 0 if it is on a way out of a decision
        self.decisions: list[tuple[int, int, int]] = []  # line, first probe, number of ways
        self.functions: list[tuple[str, int, int]] = []  # name, first line, last line
        self.sites: list[tuple[int, int]] = []  # each watched comparison's site in the log, and its line
        self._guards: set[ast.AST] = set()
        self._site = first_site
        self._nesting = 0

    def visit(self, node: Any) -> Any:
        kind = type(node)
        if kind is ast.Name or kind is ast.Constant or kind.__name__ == "TypeAlias":
            return node
        outer, self._nesting = self._nesting, 0
        for field in node._fields:
            child = None if field in UNTOUCHED_FIELDS else getattr(node, field, None)
            if isinstance(child, ast.AST):
                setattr(node, field, self.visit(child))
            elif isinstance(child, list) and child:
                if isinstance(child[0], ast.stmt) and not self.by_line:
                    self._note_guards(child)
                child[:] = [self.visit(item) if isinstance(item, ast.AST) else item for item in child]
                if self.by_line and isinstance(child[0], ast.stmt):
                    self._probe_lines(node, child)
        if kind is ast.FunctionDef or kind is ast.AsyncFunctionDef:
            self.functions.append((node.name, node.lineno, node.end_lineno))
        if not self.by_line:
            self._probe_branches(node)
        elif self._marks_decisions:
            self._probe_decision(node)
        node = self._watch(node)
        self._nesting = max(outer, self._nesting)
        return node

    def _probe(self, at: Any) -> ast.expr:
        mark = placed(ast.Constant(FIRST_PLACEHOLDER + len(self.lines)), at)
        self.lines.append(at.lineno)
        return call(probes.HITS, "append", [mark], at)

    def _statement(self, at: ast.AST) -> ast.stmt:
        return placed(ast.Expr(self._probe(at)), at)

    def _before(self, value: ast.expr) -> ast.expr:
        return placed(ast.BoolOp(ast.Or(), [self._probe(value), value]), value)

    def _probe_lines(self, parent: ast.AST, body: list[ast.stmt]) -> None:
        start = preamble_size(body)
        probed = []
        if isinstance(parent, ast.ExceptHandler):
            probed.append(self._statement(parent))
        elif isinstance(parent, ast.match_case):
            probed.append(self._statement(parent.pattern))
        for statement in body[start:]:
            if not isinstance(statement, ast.Global | ast.Nonlocal):
                probed.append(self._statement(statement))
            probed.append(statement)
        body[start:] = probed

    def _ways(self, at: Any, count: int) -> list[ast.expr]:
        """The probes of a decision that can go `count` ways."""
        first = len(self.lines)
        self.decisions.append((at.lineno, first, count))
        ways = [self._probe(at) for _ in range(count)]
        self.lines[first:] = [0] * count
        return ways

    def _probe_decision(self, node: ast.AST) -> None:
        match node:
            case ast.If(test=ast.Constant()) | ast.While(test=ast.Constant()):
                pass
            case ast.If() | ast.While() | ast.For() | ast.AsyncFor():
                self._probe_blocks([node.body, node.orelse], node)
            case ast.Match():
                if node.cases[-1].guard or not always_matches(node.cases[-1].pattern):
                    node.cases.append(ast.match_case(placed(ast.MatchAs(None, None), node), None, []))
                if len(node.cases) > 1:
                    self._probe_blocks([case.body for case in node.cases], node)
            case ast.IfExp():
                node.test = self._probed_condition(node.test)
            case ast.comprehension():
                node.ifs = [self._probed_condition(condition) for condition in node.ifs]

    def _probe_blocks(self, blocks: list[list[ast.stmt]], at: ast.AST) -> None:
        for block, way in zip(blocks, self._ways(at, len(blocks)), strict=True):
            block.insert(0, placed(ast.Expr(way), at))

    def _probed_condition(self, test: ast.expr) -> ast.expr:
        """Makes `not PROBE if test else PROBE`, which is as true as `test`, since a probe gives None."""
        if_true, if_false = self._ways(test, 2)
        return placed(ast.IfExp(test, placed(ast.UnaryOp(ast.Not(), if_true), test), if_false), test)

    def _note_guards(self, body: list[ast.stmt]) -> None:
        """Notes each `if ...: return` that needs no `else` probe, because another branch soon follows."""
        for at, node in enumerate(body, 1):
            if (
                isinstance(node, ast.If)
                and isinstance(node.body[-1], JUMPS)
                and branches_before_any_call(islice(body, at, None))
            ):
                self._guards.add(node)

    def _probe_branches(self, node: ast.AST) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ExceptHandler() | ast.match_case():
                self.enter(node.body)
            case ast.If() | ast.While() | ast.For() | ast.AsyncFor():
                self.enter(node.body)
                if node.orelse:
                    self.enter(node.orelse)
                elif node not in self._guards and not isinstance(getattr(node, "test", None), ast.Constant):
                    node.orelse.append(self._statement(node))
            case ast.Try() if node.handlers and not isinstance(node.body[-1], JUMPS):
                node.body.append(self._statement(node.body[-1]))
            case ast.IfExp():
                node.body, node.orelse = self._before(node.body), self._before(node.orelse)
            case ast.BoolOp():
                node.values[1:] = map(self._before, node.values[1:])
            case ast.Lambda():
                node.body = self._before(node.body)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() if type(node.elt) is not ast.Starred:
                node.elt = self._before(node.elt)
            case ast.DictComp():
                node.key = self._before(node.key)

    def enter(self, body: list[ast.stmt]) -> None:
        start = preamble_size(body)
        if not branches_before_any_call(body[start:]):
            body.insert(start, self._statement(body[min(start, len(body) - 1)]))

    def _watch(self, node: Any) -> Any:
        """Turns a comparison into `WATCHED if logging else PLAIN`, which costs one test while off."""
        if self._nesting >= MAX_NESTING:
            return node
        match node:
            case ast.Compare() if not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
                return self._either(self._watched_comparison(node), node)
            case ast.Call(func=ast.Attribute() as method, args=[_, *_]) if method.attr in WATCHED_METHODS:
                return self._either(self._watched_call(node, method), node)
            case ast.Match():
                node.subject = self._either(self._watched_subject(node), node.subject)
        return node

    def _either(self, watched: ast.expr, plain: ast.expr) -> ast.expr:
        self._nesting += 1
        self.sites.append((self._site & 0xFFFFFFFF, plain.lineno))
        self._site += 1
        return placed(ast.IfExp(placed(ast.Name(probes.LOGGING, LOAD), plain), watched, plain), plain)

    def _record(self, method: str, facts: list[Any], values: list[ast.expr]) -> ast.expr:
        constants: list[ast.expr] = [placed(ast.Constant(fact), values[0]) for fact in [self._site, *facts]]
        return call(probes.VALUES, method, constants + values, values[0])

    def _watched_comparison(self, node: ast.Compare) -> ast.expr:
        operands = []
        lefts = [node.left, *node.comparators[:-1]]
        for left, operator, right in zip(lefts, node.ops, node.comparators, strict=True):
            literals = [isinstance(left, ast.Constant), isinstance(right, ast.Constant)]
            method = "container" if isinstance(operator, ast.In | ast.NotIn) else "right"
            operands.append(self._record(method, literals, [right]))
        return placed(ast.Compare(self._record("left", [], [node.left]), node.ops, operands), node)

    def _watched_call(self, node: ast.Call, method: ast.Attribute) -> ast.expr:
        function = placed(ast.Attribute(self._record("left", [], [method.value]), method.attr, LOAD), method)
        arguments = placed(ast.Starred(self._record("arguments", [method.attr], node.args), LOAD), node)
        return placed(ast.Call(function, [arguments], node.keywords), node)

    def _watched_subject(self, node: ast.Match) -> ast.expr:
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        literals = tuple(part.value for part in patterns if isinstance(part, ast.Constant))
        return self._record("subject", [literals], [node.subject])
