"""What the target's file is, told from its syntax tree without running it."""

import ast
from collections.abc import Callable, Iterator
from itertools import takewhile

ENTRY_NAMES = ("TestOneInput", "fuzz", "target")
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def imported_packages(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def calls_atheris(tree: ast.Module, function: str = "Fuzz") -> bool:
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    names = {getattr(part, "attr", None) or getattr(part, "id", None) for part in called}
    return function in names and "atheris" in imported_packages(tree)


def _called(node: ast.stmt) -> list[str]:
    called = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    return [function.id for function in called if isinstance(function, ast.Name)]


def entry_name(tree: ast.Module) -> str | None:
    """The first of the usual names that the file gives to something that could take one input."""
    names = set(_callables(tree.body))
    return next((name for name in ENTRY_NAMES if name in names), None)


def _callables(body: list[ast.stmt]) -> Iterator[str]:
    for node in body:
        match node:
            case ast.FunctionDef(args=takes) | ast.AsyncFunctionDef(args=takes):
                positional = len(takes.posonlyargs) + len(takes.args)
                if positional - len(takes.defaults) <= 1 and (positional or takes.vararg):
                    yield node.name
            case ast.ImportFrom():
                yield from (alias.asname or alias.name for alias in node.names)
            case ast.Assign(targets=[ast.Name(id=name)]) if name != "target" or isinstance(
                node.value, ast.Lambda
            ):
                yield name  # in a script, `target` is as likely to be a plain variable
            case ast.With() | ast.Try() | ast.If() if not _is_main_guard(node):
                yield from _callables(node.body)


def only_defines(tree: ast.Module) -> bool:
    statements = (node for node in tree.body if not isinstance(node, DEFINITIONS))
    return not any(
        isinstance(part, ast.Call | ast.Raise | ast.Attribute)
        for node in statements
        for part in ast.walk(node)
    )


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in [
        getattr(part, "value", 0) for part in ast.walk(node.test)
    ]


def preamble(tree: ast.Module) -> list[ast.stmt]:
    """Returns a script's statements up to its last unconditional import, also one that begins its `main`."""
    flat: list[ast.stmt] = []
    for outer in tree.body:
        for node in outer.body if isinstance(outer, ast.If) and _is_main_guard(outer) else [outer]:
            if isinstance(node, ast.Expr | ast.Assign | ast.Raise):
                flat += [found for name in _called(node) for found in first_imports(tree, name)]
            flat.append(node)
    return _up_to_last(flat, imports)


def first_imports(tree: ast.Module, function: str) -> list[ast.stmt]:
    """The imports with which a function of the file begins."""
    for node in reversed(tree.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function:
            return list(takewhile(imports, node.body[ast.get_docstring(node) is not None :]))
    return []


def imports(node: ast.stmt) -> bool:
    if isinstance(node, ast.Try):
        leaves = any(isinstance(part, ast.Return | ast.Yield | ast.Await) for part in ast.walk(node))
        return all(map(imports, node.body)) and not leaves
    return isinstance(node, ast.Import | ast.ImportFrom)


def path_setting(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Returns the statements that may change where imports look, and the assignments before them."""
    early = _up_to_last(statements, _may_set_path)
    return [node for node in early if isinstance(node, ast.Assign | ast.AnnAssign) or _may_set_path(node)]


def _up_to_last(statements: list[ast.stmt], test: Callable[[ast.stmt], bool]) -> list[ast.stmt]:
    return statements[: max((at + 1 for at, node in enumerate(statements) if test(node)), default=0)]


def _may_set_path(node: ast.stmt) -> bool:
    words = {getattr(part, "attr", None) or getattr(part, "id", None) for part in ast.walk(node)}
    return not isinstance(node, DEFINITIONS) and bool(words & {"path", "environ", "addsitedir", "modules"})
