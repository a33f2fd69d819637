"""Operations along the short first axis of a kernel's arrays.

They are written out row by row, because XLA then fuses them into loops across the problems. Its own reductions and
sorts work along the short axis instead.
"""

import functools
import itertools
import operator
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array, lax

from .storing import store

# A factorisation runs as up to this many loops, each on the part of the matrix that is left, and a new loop starts
# after no fewer steps than this. More loops do less arithmetic and take longer to compile.
STAGES, STAGE_LENGTH = 3, 4


def _each(rows: Iterable[Array]) -> Iterable[Array]:
    # In reverse mode this becomes one stack, where slices would become a sum of padded arrays.
    return jnp.unstack(rows) if isinstance(rows, Array) else rows


def total(rows: Iterable[Array]) -> Array:
    """The sum of the rows."""
    return functools.reduce(operator.add, _each(rows))


def largest(rows: Iterable[Array]) -> Array:
    """The largest of the rows; for booleans, whether any holds."""
    return functools.reduce(jnp.maximum, _each(rows))


def row_index(array: Array) -> Array:
    """The row number of every entry."""
    return lax.broadcasted_iota(jnp.int32, array.shape, 0)


def get_neighbors(rows: Array) -> tuple[Array, Array]:
    """Return, for each row, the one before it and the one after it, with zeros past the ends."""
    # A `pad`, which is also what XLA makes of a concatenation with constants, stops its readers from being vectorized.
    zeros = store(jnp.zeros_like(rows[:1]))
    padded = store(jnp.concatenate([zeros, rows, zeros]))
    return padded[:-2], padded[2:]


def combine_rows(rows: Iterable[Array], coefficients: Array) -> Array:
    """Return the sum of `rows[j] * coefficients[j]`."""
    return total(row * coefficient for row, coefficient in zip(_each(rows), _each(coefficients), strict=True))


def positions(rows: Array) -> Array:
    """Where each entry would stand if the rows were sorted, with ties in their present order."""
    index = row_index(rows)
    return store(
        total(jnp.where(jnp.where(j < index, row <= rows, row < rows), 1, 0 * index) for j, row in enumerate(rows))
    )


def place(rows: Array, positions: Array) -> Array:
    """The entries of `rows`, moved to their `positions`."""
    index, placed = row_index(rows), rows
    for row, position in zip(_each(rows), positions, strict=True):
        placed = jnp.where(index == position, row, placed)
    return placed


def sort(rows: Array) -> Array:
    """The rows in ascending order."""
    return store(place(rows, positions(rows)))


def stages(count: int) -> list[tuple[int, int]]:
    """`range(count)` cut into at most `STAGES` runs, each as its start and stop."""
    runs = min(STAGES, -(-count // STAGE_LENGTH))
    return list(itertools.pairwise(-(-count * run // runs) for run in range(runs + 1)))


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1 / x, whose derivative takes no further division."""
    return 1 / x


reciprocal.defjvps(lambda change, inverse, _: -(change * inverse) * inverse)


def nonzero(divisor: Array) -> Array:
    """`divisor` with ones for zeros. Guarding the input of a division, not its output, keeps gradients finite."""
    return jnp.where(divisor == 0, 1, divisor)
