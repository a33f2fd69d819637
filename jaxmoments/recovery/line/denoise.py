"""Correct every moment by what the others say about it.

Wheeler's recurrence reads each coefficient from one moment and those below it. But once the spikes are roughly known,
the higher moments constrain the lower ones too. With the orthogonal polynomials P_j of a first estimate, E[P_j²] and
E[P_j P_(j+1)] are linear in the moments, and that estimate predicts each within a known variance. One weighted
least-squares step reconciles the predictions with the measurements.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..._core.storing import store
from ..._core.unrolled import combine_rows, get_neighbors, row_index, total
from ...linalg.gauss import Jacobi
from ...linalg.triangular import add_diagonal, factor_definite
from .problem import Problem

# No prediction counts as better than this fraction of its measurement's error. That bounds the harm of a poor first
# estimate, and the condition number of the step.
FLOOR = 1e-3


def likely_errors(problem: Problem, jacobi: Jacobi, variances: Jacobi) -> Float[Array, "order batch"]:
    """The errors of the moments. The mass is taken as exact, and moments past 2k are predicted exactly."""
    moments, order = problem.moments, len(problem.moments)
    tests, predictions = store(_products(jacobi, moments))
    columns = jnp.unstack(tests, axis=1)
    beyond = jnp.zeros((order - 2 * len(jacobi.alpha), *moments.shape[1:]), moments.dtype)
    variance = jnp.concatenate([_interleave(variances.beta, variances.alpha), beyond])

    squares = store(jnp.where(row_index(moments) == 0, 0, problem.errors**2))
    floor = max(FLOOR**2, order * float(jnp.finfo(moments.dtype).eps))
    slack = store(floor * squares + replace(problem, noise=None).errors ** 2)
    variance = store(variance + total(column * column * part for column, part in zip(columns, slack, strict=True)))

    def correction(multipliers: Array) -> Array:
        return store(squares * combine_rows(tests, multipliers))

    def measure(moments: Array) -> Array:
        return store(combine_rows(columns, moments))

    def covariance(start: int, stop: int) -> Array:
        # Polynomial n has degree n, so higher powers add nothing.
        weighted = store(tests[start:stop, :stop] * squares[:stop])
        terms = (weighted[:, t, None] * tests[start:, t] for t in range(stop))
        return add_diagonal(total(terms), variance[start:])

    surprise = measure(moments) - predictions
    return correction(factor_definite(covariance, lambda y: measure(correction(y)) + variance * y, order)(surprise))


def _products(jacobi: Jacobi, moments: Array) -> tuple[Float[Array, "order order batch"], Float[Array, "order batch"]]:
    """The coefficients of P_0², P_0 P_1, P_1², ..., then of xᵗ P_k², and the integral of each."""
    order = len(moments)
    steps = (order + 1) // 2
    alpha, beta = (jnp.pad(rows, ((0, steps + 1 - len(rows)), (0, 0))) for rows in jacobi)

    def step(state: tuple[Array, ...], coefficients: tuple[Array, ...]) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        square, cross, previous_square, integral = state
        alpha, beta, next_beta = coefficients

        def times_factor(polynomial: Array) -> Array:
            return get_neighbors(polynomial)[0] - alpha * polynomial

        next_cross = store(times_factor(square) - beta * cross)
        next_square = times_factor(next_cross - beta * cross) + beta * beta * previous_square
        return (next_square, next_cross, square, integral * next_beta), (square, next_cross, integral)

    zero = jnp.zeros_like(moments)
    state = jnp.where(row_index(zero) == 0, 1, zero), zero, zero, moments[0]
    _, (squares, crosses, integrals) = lax.scan(
        jax.checkpoint(step, prevent_cse=False), state, (alpha[:-1], beta[:-1], beta[1:])
    )
    return _interleave(squares, crosses)[:order], _interleave(integrals, jnp.zeros_like(integrals))[:order]


def _interleave(even: Array, odd: Array) -> Array:
    return jnp.stack([even, odd], 1).reshape(-1, *even.shape[1:])
