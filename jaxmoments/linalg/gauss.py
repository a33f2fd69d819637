"""The Gauss rule of a Jacobi matrix, with the problems on the last axis."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._core.storing import store
from .._core.unrolled import largest, nonzero, reciprocal, row_index, sort, total
from .aberth import aberth, divide, implicit
from .starts import starts

# Two formulas for a weight that differ by at most this many roundings are both right.
AGREEMENT = 16


class Jacobi(NamedTuple):
    """The recurrence P[j + 1] = (x - alpha[j]) P[j] - beta[j] P[j - 1] of monic orthogonal polynomials.

    `beta[0]` is zero. A later zero ends the recurrence: the rule then has fewer nodes, and all further beta are zero.
    """

    alpha: Float[Array, "k batch"]
    beta: Float[Array, "k batch"]


def gauss_rule(jacobi: Jacobi) -> tuple[Float[Array, "k batch"], Float[Array, "k batch"], Bool[Array, " batch"]]:
    """Sorted nodes, weights that sum to one, and whether the search converged.

    Spare nodes repeat the last one and have no weight.
    """
    alpha, beta = jacobi
    k, index = len(alpha), row_index(alpha)
    if k == 1:
        return alpha, jnp.ones_like(alpha), jnp.ones(alpha.shape[1:], bool)
    used = (beta > 0) | (index == 0)
    centre = lax.stop_gradient(alpha[0])
    offsets = jnp.where(used, alpha - centre, 0)
    # The Frobenius norm bounds the spectrum, so spare nodes can wait, apart from it and each other, beyond 1.
    square = lax.stop_gradient(total(a * a + 2 * b for a, b in zip(offsets, beta, strict=True)))
    norm = nonzero(jnp.sqrt(square))
    inverse = 1 / norm
    unit = store(
        Jacobi(jnp.where(used, offsets * inverse, 1.5 + index.astype(alpha.dtype) / k), beta * inverse * inverse)
    )

    roots, converged = _eigenvalues(lax.stop_gradient(unit))
    # A single node has no norm for the iteration's rounding to be relative to, and is known exactly.
    roots = implicit(_evaluate, unit, jnp.where(used & (square == 0), 0, roots))
    weights = store(jnp.where(used, _weights(unit, roots), 0))
    last = store(largest(jnp.where(used, roots, -2)))
    # The weights sum to one by themselves, unless nodes are too close to be told apart.
    converged &= abs(total(weights) - 1) < jnp.finfo(alpha.dtype).eps ** (1 / 4)
    return store((centre + norm * jnp.where(used, roots, last), weights * store(reciprocal(total(weights))), converged))


def _evaluate(jacobi: Jacobi, x: Array) -> tuple[Array, Array]:
    """P[k] and its derivative at x."""
    alpha, beta = map(jnp.unstack, jacobi)
    value, previous, slope, previous_slope = x - alpha[0], 1, 1, 0
    for j in range(1, len(alpha)):
        shifted = x - alpha[j]
        slope, previous_slope = shifted * slope + (value - beta[j] * previous_slope if j > 1 else value), slope
        value, previous = shifted * value - beta[j] * previous, value
    return value, jnp.asarray(slope)


def _eigenvalues(jacobi: Jacobi) -> tuple[Array, Array]:
    """The sorted zeros of P[k], by Aberth's iteration on the real line."""
    alpha, beta = jacobi
    k = len(alpha)
    if k == 2:
        middle = (alpha[0] + alpha[1]) / 2
        far = middle + jnp.copysign(jnp.sqrt(((alpha[0] - alpha[1]) / 2) ** 2 + beta[1]), middle)
        near = (alpha[0] * alpha[1] - beta[1]) / far
        roots = jnp.where(row_index(alpha) == 0, jnp.minimum(far, near), jnp.maximum(far, near))
        return store(roots), jnp.isfinite(far)

    def newton(x: Array) -> Array:
        return divide(*_evaluate(jacobi, x))

    def pull(x: Array) -> Array:
        # With Q the polynomial whose zeros are the iterates, this is Q''(x) / 2Q'(x), which takes only one division.
        product, first, second = x - x[0], jnp.ones_like(x), 0
        for other in x[1:]:
            gap = x - other
            product, first, second = product * gap, first * gap + product, second * gap + first
        return divide(second, first)

    (roots,), converged = aberth(newton, pull, (starts(alpha, beta),))
    return sort(roots), converged


def _weights(jacobi: Jacobi, roots: Array) -> Array:
    """The squared first component of each eigenvector."""
    alpha, beta = map(jnp.unstack, jacobi)
    k, index = len(alpha), row_index(roots)
    # As residues of the resolvent's corner, the weights are accurate beside the largest, whatever the matrix.
    minor, previous, slope = roots - alpha[-1], 1, 1
    for j in range(k - 2, 0, -1):
        minor, previous = (roots - alpha[j]) * minor - beta[j + 1] * previous, minor
    for j, other in enumerate(jnp.unstack(roots)):
        slope *= jnp.where(index == j, 1, roots - other)
    residues = store(minor) * store(reciprocal(nonzero(jnp.asarray(slope))))

    # Christoffel's sum keeps the digits of a tiny weight too, but fails where an eigenvector decays fast.
    (alpha, beta), x, fixed = lax.stop_gradient((jacobi, roots, residues))
    value, previous, squares, inverse_norm = 1, 0, 1, 1
    reciprocals = jnp.where(beta > 0, 1 / beta, 0)
    for j in range(k - 1):
        value, previous = (x - alpha[j]) * value - beta[j] * previous, value
        inverse_norm *= reciprocals[j + 1]
        squares += value * value * inverse_norm
    christoffel = 1 / squares
    agree = abs(christoffel - fixed) <= AGREEMENT * jnp.finfo(x.dtype).eps
    return jnp.where(agree, christoffel, jnp.maximum(fixed, 0)) + (residues - fixed)
