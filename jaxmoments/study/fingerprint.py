"""Identify a traced program, with its constants, across processes."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend import core

from .references import is_user_code

_PROGRAMS = (core.Jaxpr, core.ClosedJaxpr)
_ADDRESS = re.compile(r"0x[0-9a-f]+")
# Parameters of an operation that only label it.
_LABELS = ("name", "in_tree", "out_tree")


class Fingerprint(NamedTuple):
    """A digest of a program. It `is_complete` unless the program holds a callback or other code of the user's."""

    digest: str
    is_complete: bool


def compute_fingerprint(value: Any) -> Fingerprint:
    """Return the fingerprint of a JAX program, or of a container of programs and data."""
    hasher = _Hasher()
    return Fingerprint(hasher.compute_digest(value), hasher.is_complete)


class _Hasher:
    def __init__(self) -> None:
        self.is_complete = True
        self._program_digests: dict[Any, str] = {}

    def compute_digest(self, value: Any) -> str:
        digest = hashlib.sha256()
        for token in self._tokenize(value):
            if isinstance(token, str):
                digest.update(f"{len(token)}:{token}".encode(errors="backslashreplace"))
            else:
                array = jax.random.key_data(token) if jnp.issubdtype(token.dtype, jax.dtypes.prng_key) else token
                digest.update(f"{token.dtype}{token.shape}".encode())
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def _tokenize(self, root: Any) -> Iterator[str | np.ndarray | jax.Array]:
        """Yield strings and arrays that, in order, describe `root`."""
        # `seen` keeps its objects alive, so that no later object reuses an address.
        pending, seen = [root], {}
        while pending:
            value = pending.pop()
            if value is None or isinstance(value, (int, float, complex, str, bytes, range, np.generic, np.dtype)):
                yield repr(value)
            elif isinstance(value, Tracer):
                yield f"{value.dtype}{value.shape}"
            elif isinstance(value, jax.Array) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
                yield value
            elif isinstance(value, _PROGRAMS):
                yield self._digest_program(value)
            elif isinstance(value, (FunctionType, ModuleType, type)) and is_user_code(value):
                self.is_complete = False
                yield "user code"
            elif id(value) in seen:
                yield f"object {seen[id(value)][0]}"
            else:
                # Whether two equal tuples are one object is up to the interpreter.
                if not isinstance(value, (tuple, frozenset)):
                    seen[id(value)] = len(seen), value
                parts = list(_get_parts(value))
                yield f"{type(value).__name__} of {len(parts)}"
                pending += reversed(parts)

    def _digest_program(self, program: Any) -> str:
        indices: dict[Any, int] = {}

        def describe(variable: Any) -> Any:
            if isinstance(variable, core.Literal):
                return np.asarray(variable.val), str(variable.aval)
            return indices.setdefault(variable, len(indices))

        if program not in self._program_digests:
            jaxpr = getattr(program, "jaxpr", program)
            lines: list[Any] = [(describe(v), str(v.aval)) for v in (*jaxpr.constvars, *jaxpr.invars)]
            for equation in jaxpr.eqns:
                self.is_complete &= "callback" not in equation.params
                # An operation without results, such as a print, cannot change the program's.
                if equation.outvars:
                    names = sorted(equation.params.keys() - {*_LABELS, "callback"})
                    parameters = [(name, self._describe_parameter(equation.params[name])) for name in names]
                    variables = (*map(describe, equation.invars), "to", *map(describe, equation.outvars))
                    lines.append((equation.primitive.name, *parameters, *variables))
            parts = (*getattr(program, "consts", ()), lines, *map(describe, jaxpr.outvars))
            self._program_digests[program] = self.compute_digest(parts)
        return self._program_digests[program]

    def _describe_parameter(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._describe_parameter, value))
        is_internal = type(value).__module__.split(".")[0] in ("jax", "jaxlib")
        if isinstance(value, (*_PROGRAMS, partial, jax.Array)) or not is_internal:
            return value
        # JAX's own objects hold caches, whose contents depend on what has run before. Its rules for transforms do not
        # affect a program that has been traced.
        is_rule = callable(value) or hasattr(value, "call_wrapped")
        return type(value).__name__ if is_rule else _ADDRESS.sub("", repr(value))


def _get_parts(value: Any) -> Iterable[Any]:
    """Return what determines the behavior of an object. A library's code is identified by its name."""
    if isinstance(value, (tuple, list)):
        return value
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=lambda member: _ADDRESS.sub("", repr(member)))
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, FunctionType):
        return *_get_closure_values(value), value.__module__, value.__qualname__
    if isinstance(value, type):
        return value.__module__, value.__qualname__
    if "__wrapped__" in getattr(value, "__dict__", ()) and not is_user_code(type(value)):
        return [value.__wrapped__]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # An open file, a lock or a device has no state to compare, and each raises its own type.
        return []
    return [recipe] if isinstance(recipe, str) else [list(p) if isinstance(p, Iterator) else p for p in recipe]


def _get_closure_values(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is not yet assigned.
            yield cell.cell_contents
