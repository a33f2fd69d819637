"""Monte Carlo estimates of the Fisher information, the KL divergence and the error that they allow.

Both are invariant under the group, so the draws are the signal plus noise, with no random element.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.arguments import random_key, whole_number
from .._core.display import Readable
from .._core.groups import Group, check_group, faces, group_size
from .._core.precision import public
from .._core.rows import chunk_rows
from .arguments import as_sigma, as_signals, check_length
from .fourier import correlate, correlate_each, element_axis, matmul, soften, template
from .restrictions import Restriction, check_restriction, project
from .sparse import Sparse

DRAWS, _MOST_DRAWS = 100_000, 10**9
# Scores that are below this many epsilons in some direction, relative to a known element's, are rounding.
_ROUNDING = 16
# At low noise rounding grows with the signal, but only where elements tie. This bounds what it may be blamed for.
_MOST_ROUNDING = 1e-2
# `asymptotic_error` takes at least this many draws beyond L. With fewer, the inverse information has heavy tails.
_MIN_SURPLUS_DRAWS = 32


class Estimate(Readable):
    """A Monte Carlo estimate."""

    value: Float[Array, ""]
    standard_error: Float[Array, ""]


@public
def fisher_information(
    key: PRNGKeyArray, signal: Any, sigma: Any, *, draws: int = DRAWS, group: Group = "cyclic"
) -> Float[ArrayLike, "L L"]:
    """The Fisher information of one observation: Ghosh and Rigollet, (2.3).

    It is the mean outer product of scores, which is accurate in every direction. The mean Hessian is not.

    >>> fisher_information(jax.random.key(0), [9.0, 0.0], 1.0).diagonal().round(1).tolist()
    [1.0, 1.0]
    """
    signal, sigma, draws = _check(signal, sigma, draws, group)
    return _fisher_information(random_key(key), signal, sigma, draws, group)


@public
def asymptotic_error(
    key: PRNGKeyArray,
    signal: Any,
    sigma: Any,
    *,
    restrict: Restriction | Sparse | None = None,
    normalized: bool = False,
    draws: int = DRAWS,
    group: Group = "cyclic",
) -> Float[ArrayLike, ""]:
    """The limit of √n times the MLE's root-mean-square `distance`: √tr(I⁻¹), from Ghosh and Rigollet, (2.4).

    Args:
        key: a JAX random key.
        signal: shape `(L,)`.
        sigma: the standard deviation of the noise.
        restrict: the space on which the information I is taken. `Sparse` stands for the signal's own support.
        normalized: divide the error by √L.
        draws: at least L, and rounded up to L + 32. The bias of inverting an estimated I is removed.
        group: `"cyclic"` or `"dihedral"`.

    Returns:
        The error, which is infinite where I is singular to rounding.

    Raises:
        ValueError: if `signal` is longer than 4,096, `sigma` is not positive, or `draws` is out of range.

    >>> [round(float(asymptotic_error(jax.random.key(0), x, 1.0)), 1) for x in ([9.0, 0.0], [1.0, 1.0])]
    [1.4, inf]
    """
    signal, sigma, draws = _check(signal, sigma, draws, group)
    if isinstance(restrict, Sparse):
        restrict = restrict.on(restrict.project(signal) != 0)
    check_restriction(restrict, len(signal))
    draws = max(whole_number(draws, "draws", least=len(signal)), len(signal) + _MIN_SURPLUS_DRAWS)
    return _asymptotic_error(random_key(key), signal, sigma, restrict, draws, group, bool(normalized))


@public
def kl_divergence(
    key: PRNGKeyArray, a: Any, b: Any, sigma: Any, *, draws: int = DRAWS, group: Group = "cyclic"
) -> Estimate:
    """KL(p_a ‖ p_b) for one observation: Ghosh and Rigollet, (2.2).

    With d = log p_a - log p_b, the divergence is the mean under p_a of d + expm1(-d), which is of order d² and so is
    accurate at high noise. Drawing from both densities, with importance weights, removes its heavy tail at low noise.

    >>> round(float(kl_divergence(jax.random.key(0), [1.0, 1.0], [0.0, 0.0], 1.0).value), 9)
    1.0
    """
    check_group(group)
    a, b = as_signals(a=a, b=b)
    draws = whole_number(draws, "draws", least=2, most=_MOST_DRAWS)
    return _kl_divergence(random_key(key), a, b, as_sigma(sigma, a.dtype), draws, group)


def _check(signal: Any, sigma: Any, draws: Any, group: Group) -> tuple[Any, Any, int]:
    check_group(group)
    check_length(signal, "signal", axis=0)
    (signal,) = as_signals(signal=signal)
    return signal, as_sigma(sigma, signal.dtype), whole_number(draws, "draws", least=1, most=_MOST_DRAWS)


def _fold_noise(
    update: Callable[[Any, Array], Any], total: Any, key: PRNGKeyArray, like: Array, draws: int, size: int
) -> tuple[Any, int]:
    """Fold equal chunks of standard normal rows into `total`. Also returns their number, `draws` rounded up."""
    steps, row_count = _split_draws(draws, size)
    shape = (row_count, len(like))

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def step(total: Any, key: PRNGKeyArray) -> tuple[Any, None]:
        # Drawn in float32, which is three times as fast, and gives both precisions the same draws.
        return update(total, jax.random.normal(key, shape, jnp.float32).astype(like.dtype)), None

    return lax.scan(step, total, jax.random.split(key, steps))[0], steps * row_count


def _split_draws(draws: int, max_row_count: int) -> tuple[int, int]:
    """Return the number of equal chunks that hold at least `draws` rows, and the rows in each."""
    chunk_count = -(-draws // max_row_count)
    return chunk_count, -(-draws // chunk_count)


def _scores(signal: Float[Array, " L"], noise: Float[Array, "rows L"], group: Group) -> Float[Array, "rows L"]:
    """The gradient of log p at each row of `signal + noise`, for a centred signal and σ = 1."""

    def log_densities(copies: Float[Array, "rows L"]) -> Array:
        scores = correlate_each(faces(copies, group), signal[None] + noise)
        return soften(scores, 1)[0].sum() - (copies**2).sum() / 2

    # Each row has its own copy of the signal, so one backward pass gives every row's gradient.
    return jax.grad(log_densities)(jnp.broadcast_to(signal, noise.shape))


def _chunk(length: int, group: Group) -> int:
    """Rows in a chunk of scores: enough that updating an L × L total is the smaller part of the work."""
    return max(2 * length, chunk_rows(group_size(length, group)))


@jax.jit(static_argnums=(3, 4))
def _fisher_information(key: PRNGKeyArray, signal: Array, sigma: Array, draws: int, group: Group) -> Array:
    signal, length = (signal - signal.mean()) / sigma, len(signal)

    def add(total: Array, noise: Array) -> Array:
        scores = _scores(signal, noise, group)
        return total + matmul(scores.T, scores)

    total, draws = _fold_noise(
        add, jnp.zeros((length, length), signal.dtype), key, signal, draws, _chunk(length, group)
    )
    return total / draws / sigma**2


@jax.jit(static_argnums=(4, 5, 6))
def _asymptotic_error(
    key: PRNGKeyArray, signal: Array, sigma: Array, restrict: Any, draws: int, group: Group, normalized: bool
) -> Array:
    epsilon, length = jnp.finfo(signal.dtype).eps, len(signal)
    centred = (signal - signal.mean()) / sigma
    identity = jnp.eye(length, dtype=signal.dtype)
    projector = project(restrict, identity)

    def absorb(state: tuple[Array, Array], noise: Array) -> tuple[Array, Array]:
        scores = project(restrict, _scores(centred, noise, group))
        # A QR factor of the scores keeps the digits that their outer product would square away.
        return jnp.linalg.qr(jnp.concatenate([state[0], scores]), mode="r"), scores

    # Directions outside the restriction are given information, so that only those inside can be singular.
    outside = math.sqrt(draws) * (identity - projector)
    chunk_size = _chunk(length, group)
    last_scores = jnp.zeros((_split_draws(draws, chunk_size)[1], length), signal.dtype)
    (factor, last_scores), draws = _fold_noise(absorb, (outside, last_scores), key, centred, draws, chunk_size)
    solved = solve_triangular(factor, jnp.concatenate([projector, last_scores]).T, trans="T")
    variances, leverages = jnp.split((solved**2).sum(0), [length])
    error = jnp.sqrt(draws * variances.sum())
    rounding = jnp.minimum(_ROUNDING * epsilon * (1 + matmul(centred, centred)), _MOST_ROUNDING / math.sqrt(length))
    corrected = error / jnp.sqrt(_estimate_inverse_bias(leverages, draws, jnp.trace(projector)))
    error = jnp.where((error * rounding < 1) | ~jnp.isfinite(centred).all(), corrected, jnp.inf)
    return jnp.where(sigma > 0, sigma * error / math.sqrt(length if normalized else 1), jnp.nan)


def _estimate_inverse_bias(leverages: Float[Array, " rows"], draws: int, rank: Array) -> Float[Array, ""]:
    """Return the factor by which the inverse of an information matrix estimated from `draws` scores is too large.

    A score s with leverage h has sᵀ S⁻¹ s = h / (1 - h), where S sums the outer products of the other scores. With
    the true information these terms would add up to `rank`. For normal scores the factor's mean is Wishart's,
    draws / (draws - rank - 1), and it grows with heavier tails. All the leverages sum to `rank`, so only the excess
    h² / (1 - h) is averaged over the given ones.
    """
    return 1 + draws * (leverages**2 / (1 - leverages)).mean() / jnp.maximum(rank, 1)


@jax.jit(static_argnums=(4, 5))
def _kl_divergence(key: PRNGKeyArray, a: Array, b: Array, sigma: Array, draws: int, group: Group) -> Estimate:
    # Lemma 15: the means contribute a known term, and the centred signals the rest.
    from_means = len(a) * ((a - b).mean() / sigma) ** 2 / 2
    a, b = (a - a.mean()) / sigma, (b - b.mean()) / sigma
    axis, templates = element_axis(len(a)), (template(a, group), template(b, group))

    def term(rows: Array) -> Array:
        at_a, at_b = (soften(correlate(signal, rows), axis)[0].ravel() for signal in templates)
        ratio = at_a - at_b - matmul(a - b, a + b) / 2
        # (d + expm1(-d)) p_a / (p_a + p_b), written so that nothing overflows.
        return ratio * jax.nn.sigmoid(ratio) - jnp.tanh(ratio / 2)

    def add(sums: tuple[Array, Array, Array], noise: Array) -> tuple[Array, Array, Array]:
        count, mean, spread = sums
        terms = term(a[None] + noise) + term(b[None] + noise)
        change, share = terms.mean() - mean, len(terms) / (count + len(terms))
        return count + len(terms), mean + share * change, spread + len(terms) * terms.var() + count * share * change**2

    zero = jnp.zeros_like(sigma)
    (_, mean, spread), draws = _fold_noise(add, (zero,) * 3, key, a, draws, chunk_rows(group_size(len(a), group)))
    # The guard keeps the gradient finite between equal signals.
    error = jnp.where(spread == 0, 0, jnp.sqrt(jnp.where(spread == 0, 1, spread) / draws / (draws - 1)))
    return Estimate(jnp.where(sigma > 0, from_means + mean, jnp.nan), error)
