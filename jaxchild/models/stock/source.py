"""A checksum of a model's code, which comments, docstrings and the rest of its file do not change."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from jaxchild.errors import is_library_file
from jaxchild.files import json_checksum

_CONSTANTS = (bool, int, float, str)


@cache
def source_checksum(module: type) -> str:
    """Cover the class's methods, and the user's functions, classes and constants that they name."""
    return json_checksum(list(_parts(module, set())))


def _parts(thing: Any, seen: set[int]) -> Iterator[str]:
    thing = inspect.unwrap(getattr(thing, "fget", getattr(thing, "__func__", thing)))
    if isinstance(thing, _CONSTANTS):
        yield repr(thing)
    elif id(thing) not in seen:
        seen.add(id(thing))
        for named in _named_by(thing):
            yield from _parts(named, seen)
        if _is_users(thing):
            yield _normal_source(thing)


def _named_by(thing: Any) -> list[Any]:
    if isinstance(thing, tuple):
        return list(thing)
    if inspect.isclass(thing):
        own = (vars(base) for base in thing.__mro__ if any(map(_is_users, vars(base).values())))
        members = (member for each in own for member in sorted(each.items()))
        return [value for name, value in members if _is_users(value) or not name.startswith("_")]
    if not _is_users(thing):
        return []
    names = sorted(set(_names(thing.__code__)))
    found = [thing.__globals__[name] for name in names if name in thing.__globals__]
    # `helpers.layer(...)` names a module, and then one of its members.
    inside = [vars(each).get(name) for each in filter(inspect.ismodule, found) for name in names]
    closed_over = inspect.getclosurevars(thing).nonlocals
    return [*found, *(each for each in inside if callable(each)), *closed_over.values()]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_users(thing: Any) -> bool:
    return isinstance(thing, FunctionType) and not is_library_file(thing.__code__.co_filename)


def _normal_source(function: FunctionType) -> str:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # typed at a prompt, or a lambda amid other code
        constants = [each for each in function.__code__.co_consts if isinstance(each, _CONSTANTS)]
        return repr((sorted(set(_names(function.__code__))), constants))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree)
