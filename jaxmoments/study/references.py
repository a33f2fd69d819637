"""Find the objects that a trial refers to, without entering the code of installed libraries."""

import gc
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

_LIBRARY_PREFIXES = (f"{sysconfig.get_path('stdlib')}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}", "<frozen")
_SCALAR_TYPES = (int, float, complex, str, bytes, np.generic)


def find_references(root: Any) -> list[Any]:
    """Return `root` and every non-scalar object that it refers to, directly or indirectly.

    Of a module's variables, only those count whose names occur in a user's function that has been found.
    """
    found: dict[int, Any] = {}
    pending, names, modules = [root], set(), []
    while pending:
        value = pending.pop()
        if not isinstance(value, _SCALAR_TYPES) and id(value) not in found:
            found[id(value)] = value
            pending += _get_referents(value)
            if isinstance(value, FunctionType) and is_user_code(value):
                names |= get_names(value.__code__)
            elif isinstance(value, ModuleType) and is_user_code(value):
                modules.append(value)
        if not pending:
            members = (vars(module)[name] for module in modules for name in names & vars(module).keys())
            pending = [
                member for member in members if not isinstance(member, _SCALAR_TYPES) and id(member) not in found
            ]
    return list(found.values())


def is_user_code(value: FunctionType | ModuleType | type) -> bool:
    """Return whether `value` is defined outside the standard library, installed packages and this package."""
    if isinstance(value, FunctionType):
        return not _is_library_path(value.__code__.co_filename)
    name = str(getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__", ""))
    # A submodule of an extension has no file of its own.
    package = name.partition(".")[0]
    paths = (getattr(sys.modules.get(module), "__file__", None) or "" for module in (name, package))
    return package not in sys.builtin_module_names and not any(map(_is_library_path, paths))


def get_names(code: CodeType) -> set[str]:
    """Return the global and attribute names in `code` and in the functions that it defines."""
    return {name for nested in iterate_code(code) for name in nested.co_names}


def iterate_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code objects nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code(constant)


def _get_referents(value: Any) -> Iterable[Any]:
    if isinstance(value, (np.ndarray, jax.Array, ModuleType, FrameType)):
        return ()
    if isinstance(value, FunctionType):
        names = get_names(value.__code__) if is_user_code(value) else ()
        return value.__closure__, value.__defaults__, value.__kwdefaults__, *map(value.__globals__.get, names)
    if isinstance(value, type):
        return (*value.__bases__, *vars(value).values()) if is_user_code(value) else ()
    # The wrappers of `jax.jit` and `functools.cache` also refer to their caches.
    if callable(value) and not is_user_code(type(value)) and "__wrapped__" in getattr(value, "__dict__", ()):
        return [vars(value)["__wrapped__"]]
    return gc.get_referents(value)


@cache
def _is_library_path(path: str) -> bool:
    return path.startswith(_LIBRARY_PREFIXES) or not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
