"""Trace one trial, and compile it for blocks of trials on a process's devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._core.compiling import COMPILER_OPTIONS
from .fingerprint import Fingerprint, compute_fingerprint
from .grid import GENERATOR, Grid, trial_key
from .table import as_outputs

# Programs that stay compiled for later studies.
_PROGRAMS_KEPT = 64
_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


@dataclasses.dataclass(frozen=True)
class Program:
    """A trial at one setting of the static axes. Programs that compute the same are equal.

    Attributes:
        jaxpr: takes a key and the values of the batched axes to the outputs.
        ranks: the name of each output, and its number of axes.
        fingerprint: of the computation, its constants and the names.
    """

    jaxpr: Any = dataclasses.field(compare=False)
    ranks: dict[str, int] = dataclasses.field(compare=False)
    fingerprint: Fingerprint

    @staticmethod
    def trace(trial: Callable[..., Any], grid: Grid, group: int, dtype: np.dtype) -> "Program":
        """Trace afresh, since a global that the trial reads may have changed."""
        names, settings, ranks = [axis.name for axis in grid.batched], grid.settings(group), {}

        def flat(key: jax.Array, *values: jax.Array) -> list[jax.Array]:
            outputs = as_outputs(trial(key, **settings, **dict(zip(names, values, strict=True))), jnp.asarray)
            ranks.update({name: array.ndim for name, array in outputs.items()})
            return list(outputs.values())

        key = jax.eval_shape(lambda: jax.random.key(0, impl=GENERATOR))
        try:
            jaxpr = jax.make_jaxpr(flat)(key, *[jax.ShapeDtypeStruct((), dtype)] * len(names))
        except Exception as error:
            error.add_note(f"In the trial at {settings}, with {['key', *names]} traced.")
            if isinstance(error, _UNTRACEABLE):
                error.add_note("Name an axis in `static` for a concrete value, or pass `host=True` to trace nothing.")
            raise
        # JAX remembers the precision of a NumPy array for as long as a program holds it, so this one holds copies.
        constants = [c if isinstance(c, jax.Array) else jnp.array(c, copy=True) for c in jaxpr.consts]
        jaxpr = jaxpr.replace(consts=constants)
        return Program(jaxpr, ranks, compute_fingerprint((jaxpr, list(ranks), jax.threefry_partitionable.value)))

    @property
    def output_bytes(self) -> int:
        """The bytes that a trial returns."""
        return sum(map(_bytes, self.jaxpr.out_avals))

    @property
    def largest_array(self) -> int:
        """The bytes of the largest array that a trial does not share with the others."""
        own, largest = set(self.jaxpr.jaxpr.invars), 1
        for equation in self.jaxpr.eqns:
            if any(not isinstance(variable, core.Literal) and variable in own for variable in equation.invars):
                own.update(equation.outvars)
                avals = [variable.aval for inner in _nested([equation]) for variable in inner.outvars]
                largest = max([largest, *map(_bytes, avals)])
        return largest

    def over_blocks(self, devices: tuple[Any, ...], points: int, replicates: int) -> jax.stages.Traced:
        """The program for one block a device. It takes the seed, and each block's replicates, digests and values."""
        # Programs with equal fingerprints may hold different callbacks.
        reusable = self.fingerprint.is_complete
        count, spec = len(devices), jax.ShapeDtypeStruct
        words = spec((2,), np.uint32), spec((count, replicates), np.uint32), spec((count, points, 2), np.uint32)
        values = [spec((count, points), aval.dtype) for aval in self.jaxpr.in_avals[1:]]
        return (_over_blocks if reusable else _over_blocks.__wrapped__)(self, devices).trace(*words, values)


@functools.lru_cache(_PROGRAMS_KEPT)
def _over_blocks(program: Program, devices: tuple[Any, ...]) -> Any:
    def trial(seed: jax.Array, replicate: jax.Array, digest: jax.Array, values: list[jax.Array]) -> Any:
        return core.jaxpr_as_fun(program.jaxpr)(trial_key(seed, digest, replicate), *values)

    def block(seed: jax.Array, *inputs: Any) -> Any:
        # What depends on the point alone is computed once for all its replicates.
        trials = jax.vmap(jax.vmap(trial, (None, 0, None, None)), (None, None, 0, 0))
        return [out[None] for out in trials(seed, *jax.tree.map(lambda array: array[0], inputs))]

    mesh, apart = Mesh(np.array(devices), ("blocks",)), PartitionSpec("blocks")
    specs = (PartitionSpec(), apart, apart, apart)
    blocks = jax.shard_map(block, mesh=mesh, in_specs=specs, out_specs=apart, check_vma=False) if devices[1:] else block
    shardings = tuple(NamedSharding(mesh, spec) for spec in specs)
    return jax.jit(blocks, in_shardings=shardings, compiler_options=COMPILER_OPTIONS)


def forget_programs() -> None:
    """Drop the programs of earlier studies."""
    _over_blocks.cache_clear()


def _bytes(aval: Any) -> int:
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0


def _nested(equations: Any) -> Iterator[Any]:
    """The equations, and those of the programs inside them. A program that is called twice is visited once."""
    pending, seen = list(equations), set()
    while pending:
        yield (equation := pending.pop())
        for inner in set(core.jaxprs_in_params(equation.params)) - seen:
            seen.add(inner)
            pending += inner.eqns
