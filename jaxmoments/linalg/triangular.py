"""Symmetric and triangular systems, with the problems on the last axes."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Inexact

from .._core.storing import store
from .._core.unrolled import nonzero, row_index, stages, total

# Gives `matrix[start:stop, start:]` of a symmetric matrix, so that the rest is never computed.
Block = Callable[[int, int], Array]


def substitute(row: Callable[[Array], Array], rhs: Inexact[Array, "n *batch"], lower: bool) -> Array:
    """Solve (I + T) x = rhs, where `row(j)` is row j of a strictly lower or strictly upper triangular T."""
    size = len(rhs)
    others = slice(0, size - 1) if lower else slice(1, size)

    def eliminate(step: Array, solution: Array) -> Array:
        j = step if lower else size - 1 - step
        value = solution[j] - total(row(j)[others] * solution[others])
        return lax.dynamic_update_index_in_dim(solution, store(value), j, 0)

    return lax.fori_loop(1, size, eliminate, rhs) if size > 1 else rhs


def add_diagonal(block: Float[Array, "rows n *batch"], diagonal: Float[Array, "n *batch"]) -> Array:
    """`block` with `diagonal` added to its entries [j, j]."""
    return block + jnp.where(row_index(block) == row_index(diagonal), diagonal, 0)


def ldl(block: Block, size: int) -> tuple[Float[Array, "n n *batch"], Float[Array, "n *batch"]]:
    """The columns of a strictly lower triangular T and the pivots D with matrix = (I + T) D (I + T)ᵀ."""
    blocks = {start: block(start, stop) for start, stop in stages(size)}
    pivots = jnp.zeros_like(blocks[0][0])
    factors = jnp.broadcast_to(pivots, (size, *pivots.shape)), pivots
    for start, part in blocks.items():
        factors = _ldl_stage(part, start, factors)
    return factors


def _ldl_stage(block: Array, start: int, factors: tuple[Array, Array]) -> tuple[Array, Array]:
    def eliminate(offset: Array, factors: tuple[Array, Array]) -> tuple[Array, Array]:
        columns, pivots = factors
        j, column, earlier = start + offset, block[offset], start + len(block) - 1
        if earlier:
            multipliers = store(columns[:earlier, j] * pivots[:earlier])
            column = store(column - total(columns[:earlier, start:] * multipliers[:, None]))
        pivot = column[offset]
        below = jnp.where(row_index(column) > offset, column * (1 / nonzero(pivot)), 0)
        columns = lax.dynamic_update_slice(columns, below[None], (j, start) + (0,) * pivot.ndim)
        return columns, lax.dynamic_update_index_in_dim(pivots, pivot, j, 0)

    return lax.fori_loop(0, len(block), eliminate, factors)


def factor_definite(block: Block, product: Callable[[Array], Array], size: int) -> Callable[[Array], Array]:
    """Return the solver of a positive definite system. Derivatives come from `product`, which applies the matrix."""
    columns, pivots = ldl(lambda start, stop: lax.stop_gradient(block(start, stop)), size)

    def solve(_: Callable[[Array], Array], rhs: Array) -> Array:
        halfway = substitute(lambda j: columns[:, j], rhs, lower=True) / nonzero(pivots)
        return substitute(lambda j: columns[j], halfway, lower=False)

    return lambda rhs: lax.custom_linear_solve(product, rhs, solve, symmetric=True)


def solve_damped(
    matrix: Float[Array, "n n *batch"], damping: Float[Array, "n *batch"], free: Bool[Array, "n *batch"], rhs: Array
) -> Array:
    """Solve normal equations with `damping` on their diagonal, for the unknowns that are `free`. The rest are zero."""
    # Rounding can leave the matrix short of definite by about this much.
    rounding = len(matrix) * jnp.finfo(matrix.dtype).eps * jnp.stack([matrix[j, j] for j in range(len(matrix))])
    damping = store(jnp.where(free, damping + lax.stop_gradient(rounding), 1))
    matrix = store(add_diagonal(jnp.where(free[:, None] & free, matrix, 0), damping))
    solve = factor_definite(
        lambda start, stop: matrix[start:stop, start:], lambda x: total(matrix * x[:, None]), len(rhs)
    )
    return solve(jnp.where(free, rhs, 0))
