"""What the target's file is, told from its syntax tree without running it."""

import ast
from collections.abc import Iterator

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


def calls_atheris(tree: ast.Module) -> bool:
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    names = {getattr(function, "attr", None) or getattr(function, "id", None) for function in called}
    return "Fuzz" in names and "atheris" in imported_packages(tree)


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
    """A script's imports, and the statements among them that may change where imports look."""
    flat: list[ast.stmt] = []
    for node in tree.body:
        flat += node.body if isinstance(node, ast.If) and _is_main_guard(node) else [node]
    importing = [at for at, node in enumerate(flat) if _imports(node)]
    early = flat[: importing[-1] + 1] if importing else []
    return [node for node in early if _imports(node) or _may_set_path(node)]


def _imports(node: ast.stmt) -> bool:
    if isinstance(node, ast.Try):
        return all(map(_imports, node.body))
    return isinstance(node, ast.Import | ast.ImportFrom)


def _may_set_path(node: ast.stmt) -> bool:
    words = {getattr(part, "attr", None) or getattr(part, "id", None) for part in ast.walk(node)}
    return not isinstance(node, DEFINITIONS) and (
        isinstance(node, ast.Assign) or bool(words & {"path", "environ", "addsitedir", "modules"})
    )
