"""Differences between the moment tensors of two signals, and the KL divergence that they imply at high noise.

No tensor is formed, because ⟨E[(g a)^⊗m], E[(g b)^⊗m]⟩ is the mean over g of ⟨g a, b⟩^m. Every norm is expanded in
the difference between the aligned signals, so that its rounding error shrinks with their distance.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._core.arguments import whole_number
from .._core.groups import Group, act, check_group, cross_correlation
from .._core.nearest import compute_norm
from .._core.precision import public
from .arguments import as_sigma, as_signals

# A sum below this many epsilons of its terms is rounding error.
_ROUNDING = 16
# 171! overflows float64.
_MAX_KL_ORDER = 170
# Each order is one step of a recurrence.
_MAX_MOMENT_ORDER = 2**16


@public
def moment_distance(
    a: Any, b: Any, order: int, *, squared: bool = False, group: Group = "cyclic"
) -> Float[ArrayLike, ""]:
    """The Frobenius norm of Δ_m = E[(g a)^⊗m] - E[(g b)^⊗m]: Ghosh and Rigollet, section 2.1.

    Args:
        a: a signal of shape `(L,)`.
        b: a signal of the same shape.
        order: m, at most 65,536.
        squared: return the squared norm, which is smooth at 0. Use this in a loss or for a Hessian.
        group: `"cyclic"` or `"dihedral"`.

    Returns:
        The norm, or 0 if it is within its rounding error. That is about ε `distance(a, b)` ‖a‖^(m - 1) for m = 2, with
        √ε in place of ε for m > 2.

    Raises:
        ValueError: if the shapes differ, or `order` is out of range.

    >>> [round(float(moment_distance([3.0, 1.0, 0.0], [3.0, 0.0, 1.0], m)), 3) for m in (1, 2, 3)]
    [0.0, 0.0, 8.485]
    """
    check_group(group)
    order = whole_number(order, "order", least=1, most=_MAX_MOMENT_ORDER)
    return _compute_moment_distance(*as_signals(a=a, b=b), order, group, bool(squared))


@public
def kl_leading_term(
    a: Any, b: Any, sigma: Any, *, max_order: int = 12, group: Group = "cyclic"
) -> Float[ArrayLike, ""]:
    """‖Δ_m‖² / (2 m! σ^(2m)) at the first m where Δ_m ≠ 0: the limit at high noise of the series in Theorem 16.

    Args:
        a: a signal of shape `(L,)`.
        b: a signal of the same shape.
        sigma: the standard deviation of the noise.
        max_order: the highest m to try, at most 170.
        group: `"cyclic"` or `"dihedral"`.

    Returns:
        The term, or 0 if the moments agree up to `max_order` within the rounding of `a` and `b`.

    Raises:
        ValueError: if the shapes differ, `sigma` is not positive, or `max_order` is out of range.

    >>> round(float(kl_leading_term([3.0, 1.0, 0.0], [3.0, 0.0, 1.0], 10.0)), 12)
    6e-06
    """
    check_group(group)
    max_order = whole_number(max_order, "max_order", least=1, most=_MAX_KL_ORDER)
    a, b = as_signals(a=a, b=b)
    return _compute_leading_term(a, b, as_sigma(sigma, a.dtype), max_order, group)


@jax.jit(static_argnums=(2, 3, 4))
def _compute_moment_distance(a: Array, b: Array, order: int, group: Group, squared: bool) -> Array:
    if order == 1:
        first = (a - b).sum() / math.sqrt(len(a))
        return first**2 if squared else abs(first)
    scale = _compute_scale(a, b)
    difference = _compute_aligned_difference(a, b, scale, group)
    value = _compute_squared_norms(a / scale, difference / scale, order, group)[-1]
    # The factor stays finite, so that a norm of 0 stays 0.
    factor = jnp.minimum(scale**order, jnp.finfo(a.dtype).max)
    if squared:
        return factor * (factor * value)
    return jnp.where(value == 0, 0, scale**order * jnp.sqrt(jnp.where(value == 0, 1, value)))


@jax.jit(static_argnums=(3, 4))
def _compute_leading_term(a: Array, b: Array, sigma: Array, max_order: int, group: Group) -> Array:
    input_scale = _compute_scale(a, b)
    difference = _compute_aligned_difference(a, b, input_scale, group)
    # Once the means agree, removing them changes no first difference (Lemma 15), and saves its digits.
    centered, centered_difference = a - a.mean(), difference - difference.mean()
    scale = _compute_scale(centered, centered + centered_difference)
    first = (difference.sum() / scale) ** 2 / len(a)
    higher = _compute_squared_norms(centered / scale, centered_difference / scale, max_order, group)
    squares, orders = jnp.append(first, higher)[:max_order], jnp.arange(1, max_order + 1, dtype=a.dtype)
    input_error = _ROUNDING * jnp.finfo(a.dtype).eps * input_scale / scale
    squares = jnp.where(squares <= (orders * input_error) ** 2, 0, squares)
    index = (squares != 0).argmax()
    return squares[index] / 2 * jnp.exp(2 * orders[index] * jnp.log(scale / sigma) - lax.lgamma(orders[index] + 1))


def _compute_scale(a: Array, b: Array) -> Float[Array, ""]:
    """Return the larger norm, or 1 if both are 0. It has no derivative."""
    norm = compute_norm(lax.stop_gradient(jnp.stack([a, b]))).max()
    return jnp.where(norm == 0, 1, norm)


def _compute_aligned_difference(a: Array, b: Array, scale: Array, group: Group) -> Float[Array, " L"]:
    """Return g b - a for the g with the highest correlation. Any g gives the same moments, so ties need no search."""
    correlations = cross_correlation((b - b.mean()) / scale, (a - a.mean()) / scale, group)
    return act(correlations.argmax(), b) - a


def _compute_squared_norms(signal: Array, difference: Array, max_order: int, group: Group) -> Float[Array, " orders"]:
    """Return ‖Δ_m‖² between `signal` and `signal + difference`, of norm at most 1, for m = 2, 3, ..., `max_order`."""
    relative_error = _ROUNDING * jnp.finfo(signal.dtype).eps
    # The second moment is circulant, so its eigenvalues are the power spectrum over L.
    change = (jnp.fft.fft(difference) * jnp.fft.fft(2 * signal + difference).conj()).real
    squares, errors = (change**2).mean()[None] / len(signal), jnp.full(1, relative_error, signal.dtype)
    if max_order > 2:
        higher, term_sizes = _expand_correlation_powers(signal, difference, max_order, group)
        squares, errors = jnp.append(squares, higher), jnp.append(errors, term_sizes)
    is_rounding_error = squares <= relative_error * errors * (difference**2).sum()
    # Only the value is set to 0. The derivatives stay those of the polynomial.
    return squares - lax.stop_gradient(jnp.where(is_rounding_error, squares, 0))


def _expand_correlation_powers(signal: Array, difference: Array, max_order: int, group: Group) -> tuple[Array, Array]:
    """Return ‖Δ_m‖² for m = 3, ..., `max_order`, and the size of the terms of each over ‖`difference`‖².

    With x = `signal` and d = `difference`, let p = ⟨g x, x⟩, u = ⟨g x, d⟩, v = ⟨g d, x⟩ and w = ⟨g d, d⟩. Then ‖Δ_m‖²
    is the mean over g of the second difference (p + u + v + w)^m - (p + u)^m - (p + v)^m + p^m. A recurrence in m
    gives it from terms of order ‖d‖², with no subtraction.
    """
    pair = jnp.stack([signal, difference])
    (p, u), (v, w) = jax.vmap(lambda x: jax.vmap(lambda y: cross_correlation(x, y, group))(pair))(pair)
    largest = lax.stop_gradient(abs(jnp.stack([p, p + u, p + v, p + u + v + w])).max(0))

    def increment_order(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
        power, u_difference, v_difference, second_difference, size = state
        second_difference = (p + u + v + w) * second_difference + (v + w) * u_difference + (u + w) * v_difference
        second_difference += w * power
        u_difference, v_difference = (p + u) * u_difference + u * power, (p + v) * v_difference + v * power
        state = p * power, u_difference, v_difference, second_difference, largest * size
        return state, (second_difference.mean(), size.mean())

    _, (squares, sizes) = lax.scan(increment_order, (p, u, v, w, jnp.ones_like(p)), length=max_order - 1)
    return squares[1:], sizes[1:] * jnp.arange(3, max_order + 1, dtype=signal.dtype)
