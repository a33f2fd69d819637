"""Canonical moments: coordinates in which the mixtures of k atoms on a bounded interval fill the unit cube.

Canonical moment p[t] is the position of moment t within the range that the lower moments leave it. With p[0] = 0 and
ζ[t] = (high - low) (1 - p[t - 1]) p[t], the Jacobi matrix has alpha[j] = low + ζ[2j] + ζ[2j + 1] and
beta[j] = ζ[2j - 1] ζ[2j]. An array holds the k even orders, and then the k odd ones.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..._core.storing import store
from ..._core.unrolled import get_neighbors, nonzero, row_index, total
from ...linalg.gauss import Jacobi
from .problem import Interval

Canonical = Float[Array, "2*k batch"]


def convert_to_canonical(jacobi: Jacobi, interval: Interval) -> Canonical:
    """Return the canonical moments of `jacobi`, moved strictly inside (0, 1) so that each can change."""
    low, high = interval
    eps = float(jnp.finfo(low.dtype).eps)

    def convert_pair(previous: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        (even, odd), (alpha, beta, is_first) = previous, row
        even = jnp.where(is_first, 0, jnp.clip(beta / nonzero((1 - even) * odd * (1 - odd)), eps**2, 1 - eps))
        odd = jnp.clip((alpha - (1 - odd) * even) / (1 - even), eps, 1 - eps)
        # Where the recurrence has ended, alpha is arbitrary.
        pair = jnp.stack([even, jnp.where(is_first | (beta > 0), odd, 0.5)])
        return pair, pair

    rows = (jacobi.alpha - low) / (high - low), jacobi.beta / (high - low) ** 2, row_index(jacobi.alpha) == 0
    return lax.scan(convert_pair, jnp.zeros((2, *low.shape), low.dtype), rows)[1].swapaxes(0, 1).reshape(-1, *low.shape)


def convert_to_jacobi(canonical: Canonical, interval: Interval) -> Jacobi:
    """Return the Jacobi matrix with these canonical moments."""
    even, odd = _compute_zetas(canonical, interval)
    return store(Jacobi(interval[0] + even + odd, even * get_neighbors(odd)[0]))


def compute_moments(jacobi: Jacobi, order: int) -> Float[Array, "order batch"]:
    """Return the first `order` moments of the Gauss rule of `jacobi`, for unit mass."""
    next_beta = get_neighbors(jacobi.beta)[1]

    def advance(power: Array, _: None) -> tuple[Array, Array]:
        previous, following = get_neighbors(power)
        return previous + jacobi.alpha * power + next_beta * following, power[0]

    return lax.scan(advance, (row_index(next_beta) == 0).astype(next_beta.dtype), length=order)[1]


def compute_jacobian(
    canonical: Canonical, interval: Interval, moments: Float[Array, "order batch"], weights: Float[Array, "order batch"]
) -> Float[Array, "order-1 2*k batch"]:
    """Return the derivatives of `(weights * moments)[1:]` in log(p / (1 - p)). `moments` are those of `canonical`.

    As power series in the order, the derivatives in alpha and in log beta are products of two functions of the second
    kind, and so obey the recurrence below. It takes a fraction of the operations of forward mode.
    """
    (alpha, beta), (even_zeta, odd_zeta) = convert_to_jacobi(canonical, interval), _compute_zetas(canonical, interval)
    index, (even, odd) = row_index(alpha), jnp.split(canonical, 2)
    next_beta, next_zeta = get_neighbors(beta)[1], get_neighbors(even_zeta)[1]

    def advance(state: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (by_alpha, by_beta), (moment, weight) = state, inputs
        (by_previous_alpha, by_next_alpha), by_next_beta = get_neighbors(by_alpha), get_neighbors(by_beta)[1]
        by_even, by_odd = even_zeta * by_alpha + by_beta, odd_zeta * by_alpha + by_next_beta
        row = (
            (1 - even) * by_even - even * by_odd,
            (1 - odd) * by_odd - odd * (next_zeta * by_next_alpha + by_next_beta),
        )
        terms = store(alpha * (by_beta - by_next_beta) + beta * by_previous_alpha - next_beta * by_next_alpha)
        by_alpha = alpha * by_alpha + by_beta + by_next_beta + jnp.where(index == 0, moment, 0)
        by_beta = total(jnp.where((index > 0) & (index <= j), term, 0) for j, term in enumerate(jnp.unstack(terms)))
        return (by_alpha, by_beta), jnp.concatenate(store([weight * part for part in row]))

    first = jnp.where(index == 0, moments[0], 0), jnp.zeros_like(alpha)
    return lax.scan(advance, first, (moments[1:], weights[1:]))[1]


def _compute_zetas(canonical: Canonical, interval: Interval) -> tuple[Array, Array]:
    """Return ζ at the even and at the odd orders."""
    (even, odd), width = jnp.split(canonical, 2), interval[1] - interval[0]
    return store((width * (1 - get_neighbors(odd)[0]) * even, width * (1 - even) * odd))
