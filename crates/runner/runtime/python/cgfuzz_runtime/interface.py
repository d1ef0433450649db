"""Describes a module's public functions and classes, for `cgfuzz harness`. It calls none of them."""

import ast
import builtins
import inspect
import json
import keyword
import pkgutil
import re
import signal
import sys
import time
import typing
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

# Importing one of these may run a program, and none is a part of the library's interface.
SKIPPED_MODULE = re.compile(
    r"_.*|tests?|testing|test_.*|.*_tests?|conftest|setup|main|cli|cmdline|bin|scripts?|tools?|demos?"
    r"|examples?|docs?|bench(marks?)?|fuzz.*|vendor(ed)?"
)
EXCEPTION_NAME = re.compile(r"\b(?:\w+\.)*\w*(?:[Ee]rror|Exception|StopIteration)\b")
DEPRECATED = re.compile(r"\A\W*deprecated|^\.\. deprecated::", re.IGNORECASE | re.MULTILINE)
SPECIAL_METHODS = ("__str__", "__repr__", "__iter__", "__bytes__")
FEEDING_METHODS = ("feed", "close")  # these count even if they are inherited from another package
MOST_MODULES = 200
MOST_FUNCTIONS = 20_000
SECONDS_FOR_MODULES = 8
SECONDS_FOR_ONE_MODULE = 3

Record = dict[str, Any]


def describe(name: str, output: str) -> None:
    """Writes the JSON that draft/python/interface.rs reads."""
    module = import_module(name)
    library = Library(name.partition(".")[0])
    for public in [module, *_submodules(module, time.monotonic() + SECONDS_FOR_MODULES)][:MOST_MODULES]:
        library.add_module(public, is_named=public is module)
    library.add_private_classes()
    top = sys.modules[library.package]
    description = {
        "file": getattr(module, "__file__", None),
        "roots": list(getattr(top, "__path__", None) or filter(None, [getattr(top, "__file__", None)])),
        "functions": library.functions,
        "classes": library.classes,
        "exceptions": library.exceptions(),
        **library.read_sources(),
    }
    with open(output, "w", encoding="utf-8") as file:
        json.dump(description, file)


def _give_up(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _submodules(package: ModuleType, deadline: float) -> Iterator[ModuleType]:
    """Those that can be imported, the outermost first."""
    packages = [package]
    for parent in packages:
        for found in pkgutil.iter_modules(getattr(parent, "__path__", [])):
            if time.monotonic() > deadline or len(packages) > MOST_MODULES:
                return
            if SKIPPED_MODULE.fullmatch(found.name) or not _is_public(found.name):
                continue
            handler = signal.signal(signal.SIGALRM, _give_up)
            signal.alarm(SECONDS_FOR_ONE_MODULE)
            known = len(packages)
            with suppress(BaseException):  # it may need an optional dependency, or exit
                packages.append(import_module(f"{parent.__name__}.{found.name}"))
            signal.alarm(0)
            signal.signal(signal.SIGALRM, handler)
            yield from packages[known:]


def _is_public(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and name[0] != "_" and not keyword.iskeyword(name)


def _name(module: str, attribute: str, value: object) -> Record | None:
    """What to import and what to write for the value. A function may hide the submodule that it is from."""
    path = attribute if module == "builtins" else f"{module}.{attribute}"
    first, *rest = path.split(".")
    with suppress(Exception):
        found = getattr(builtins, first) if module == "builtins" else sys.modules[first]
        for part in rest:
            found = getattr(found, part)
        if found is value and all(part.isidentifier() for part in (first, *rest)):
            return {"module": None if module == "builtins" else module, "path": path}
    return None


def _subclasses(root: type) -> list[type]:
    found = {id(root): root}
    pending = [root]
    while pending:
        children: list[type] = type.__subclasses__(pending.pop())
        new = {id(kind): kind for kind in children if id(kind) not in found}
        found.update(new)
        pending += new.values()
    return list(found.values())


class Library:
    def __init__(self, package: str) -> None:
        self.package = package
        self.functions: list[Record] = []
        self.classes: list[Record] = []
        self._names: dict[int, Record] = {}  # the first public name of each object, by its id

    def owns(self, value: object) -> bool:
        module = getattr(value, "__module__", None)
        return isinstance(module, str) and module.partition(".")[0].lstrip("_") == self.package.lstrip("_")

    def name_of(self, kind: type) -> Record | None:
        return self._names.get(id(kind)) or _name(kind.__module__, kind.__qualname__, kind)

    def _modules(self) -> list[ModuleType]:
        loaded = sorted(sys.modules.copy().items(), key=lambda item: item[0])
        return [module for name, module in loaded if name.partition(".")[0] == self.package]

    def add_module(self, module: ModuleType, is_named: bool) -> None:
        listed = list(getattr(module, "__all__", None) or ())
        # A package's `__all__` may list only its submodules, and none of the functions that it defines.
        attributes = [*listed, *vars(module)] if is_named or not listed else listed
        offers_imports = not listed and (is_named or hasattr(module, "__path__"))
        for attribute in filter(_is_public, attributes):
            with suppress(Exception):  # a lazy attribute or a proxy may raise anything
                value = getattr(module, attribute)
                is_own = callable(value) and self.owns(value) and id(value) not in self._names
                if not offers_imports and attribute not in listed:
                    is_own = is_own and value.__module__ == module.__name__
                if not is_own or not (name := _name(module.__name__, attribute, value)):
                    continue
                self._names[id(value)] = name
                facts = {"name": name, "is_exported": is_named or bool(listed)}
                if inspect.isclass(value):
                    self._add_class(value, facts, is_public=True)
                else:
                    self._add_function(value, {**facts, "kind": "function"})

    def add_private_classes(self) -> None:
        """A public function may return an object of one."""
        for module in self._modules():
            for value in list(getattr(module, "__dict__", {}).values()):
                with suppress(Exception):
                    is_new = inspect.isclass(value) and self.owns(value) and id(value) not in self._names
                    if is_new and (name := self.name_of(value)):
                        self._names[id(value)] = name
                        self._add_class(value, {"name": name, "is_exported": False}, is_public=False)

    def _add_class(self, kind: type, facts: Record, is_public: bool) -> None:
        if issubclass(kind, BaseException):
            return
        bases = [base for base in kind.__mro__ if self.owns(base)]
        attributes = dict.fromkeys(name for base in bases for name in vars(base))
        parameters = _parameters(kind)
        can_be_made = is_public and not inspect.isabstract(kind) and not _is_deprecated(kind)
        needs_nothing = parameters is not None and not any(one["is_required"] for one in parameters)
        facts = {**facts, "class": len(self.classes)}
        self.classes.append(
            {
                "id": f"{kind.__module__}.{kind.__qualname__}",
                "name": facts["name"],
                "is_public": is_public,
                "can_be_made_empty": can_be_made and needs_nothing,
                "special_methods": [name for name in SPECIAL_METHODS if name in attributes],
            }
        )
        if can_be_made and (maker := next((n for n in ("__init__", "__new__") if n in attributes), None)):
            self._add_function(getattr(kind, maker), {**facts, "kind": "constructor"}, made=kind)
        for member in filter(_is_public, {**attributes, **dict.fromkeys(FEEDING_METHODS)}):
            with suppress(Exception):
                self._add_member(kind, member, {**facts, "member": member})

    def _add_member(self, kind: type, member: str, facts: Record) -> None:
        value = inspect.getattr_static(kind, member)
        if isinstance(value, classmethod | staticmethod):
            self._add_function(getattr(kind, member), {**facts, "kind": "static"})
        elif isinstance(value, property):
            self._add_function(value.fget, {**facts, "kind": "property"})
        elif type(value).__name__ == "cached_property":
            self._add_function(value.func, {**facts, "kind": "property"})
        elif inspect.isroutine(value):
            self._add_function(value, {**facts, "kind": "method"})

    def _add_function(self, function: Any, facts: Record, made: type | None = None) -> None:
        inner = inspect.unwrap(function)
        is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
        if is_async or _is_deprecated(function) or len(self.functions) >= MOST_FUNCTIONS:
            return
        code = getattr(inner, "__code__", None)
        hints: dict[str, object] = {}
        with suppress(Exception):  # a name may be imported only for type checkers
            hints = typing.get_type_hints(inner)
        parameters = _parameters(made or function, hints)
        if parameters is not None and facts["kind"] in ("method", "property"):
            parameters = parameters[1:]
        doc = "\n".join(filter(None, (inspect.getdoc(one) for one in (function, made) if one)))
        self.functions.append(
            {
                **facts,
                "parameters": parameters,
                "returns": _alternatives(hints["return"]) if "return" in hints else [],
                "place": f"{code.co_filename}:{code.co_name}" if code else None,
                "line": code.co_firstlineno if code else 0,
                "is_generator": inspect.isgeneratorfunction(inner),
                "has_docstring": bool(doc),
                "documented": self._documented(doc, getattr(inner, "__globals__", {})),
            }
        )

    def _documented(self, doc: str, scope: dict[str, Any]) -> list[Record]:
        """The exceptions of other packages, and the built-in ones, that a docstring names."""
        names = []
        for path in dict.fromkeys(EXCEPTION_NAME.findall(doc)):
            first, *rest = path.split(".")
            found = scope.get(first) or getattr(builtins, first, None) or sys.modules.get(first)
            for part in rest:
                found = getattr(found, part, None)
            is_exception = inspect.isclass(found) and issubclass(found, Exception)
            if isinstance(found, type) and is_exception and not self.owns(found):
                names.append(None if issubclass(found, ValueError) else self.name_of(found))
        return list(filter(None, names))

    def exceptions(self) -> list[Record]:
        """The library's own, each with the one of its bases that catches most of the others."""
        own = [kind for kind in _subclasses(Exception) if self.owns(kind) and self.name_of(kind)]
        return [
            {
                "class": kind.__name__,
                "base": self.name_of(next(base for base in reversed(kind.__mro__) if base in own)),
                "is_value_error": issubclass(kind, ValueError),
                "is_warning": issubclass(kind, Warning),
            }
            for kind in own
            if not issubclass(kind, AssertionError)
        ]

    def read_sources(self) -> Record:
        """What each function raises, by FILE:NAME, and the methods that classes call on themselves."""
        raises: dict[str, set[str]] = {}
        own_calls = set()
        for module in self._modules()[: 2 * MOST_MODULES]:
            with suppress(Exception), open(str(module.__file__), "rb") as file:
                for node in ast.walk(ast.parse(file.read())):
                    match node:
                        case ast.FunctionDef() if names := set(_raised(node)):
                            raises.setdefault(f"{module.__file__}:{node.name}", set()).update(names)
                        case ast.Attribute(value=ast.Name(id="self")):
                            own_calls.add(node.attr)
        return {
            "raises": {place: sorted(names) for place, names in raises.items()},
            "used_on_self": sorted(own_calls),
        }


def _raised(function: ast.FunctionDef) -> Iterator[str]:
    for node in ast.walk(function):
        if isinstance(node, ast.Raise) and node.exc:
            raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
            if name := getattr(raised, "id", None) or getattr(raised, "attr", None):
                yield name


def _is_deprecated(value: object) -> bool:
    return hasattr(value, "__deprecated__") or bool(DEPRECATED.search(inspect.getdoc(value) or ""))


def _parameters(function: Any, hints: dict[str, object] | None = None) -> list[Record] | None:
    """`None` for a compiled function without a signature."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError, NameError):
        return None
    return [
        {
            "name": one.name,
            "types": _alternatives((hints or {}).get(one.name, one.annotation)),
            "is_required": one.default is one.empty,
            "is_keyword_only": one.kind is one.KEYWORD_ONLY,
        }
        for one in parameters
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]


def _alternatives(annotation: object) -> list[str]:
    """The members of a union without their modules, as in `["str", "IO[bytes]"]`."""
    if annotation is inspect.Parameter.empty:
        return []
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    try:
        pending = [ast.parse(re.sub(r"\w+\.|[~'\"]", "", text), mode="eval").body]
    except SyntaxError:
        return []
    members = []
    for node in pending:
        match node:
            case ast.BinOp(left=left, right=right):
                pending += [left, right]
            case ast.Tuple(elts=parts):
                pending += parts
            case ast.Subscript(value=ast.Name(id="Union"), slice=inner):
                pending.append(inner)
            case ast.Subscript(value=ast.Name(id="Optional"), slice=inner):
                pending += [inner, ast.Constant(None)]
            case _:
                members.append(ast.unparse(node))
    return members
