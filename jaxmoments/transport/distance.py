"""The transport distance between two mixtures."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Inexact

from .._core.compiling import Compiled
from .._core.mixture import Mixture
from .._core.precision import limits, public
from .._core.unrolled import nonzero
from .line import line_cost
from .pairs import Pair, read_pair
from .space import MOST_SPIKES, space_cost

# Masses agree if they differ by at most this many roundings of the weights, and √n more for a sum of n.
MASS_ROUNDINGS = 8


@public
def transport_distance(a: Mixture, b: Mixture) -> Float[ArrayLike, "*batch"]:
    """The exact transport (Wasserstein-1) distance with the L1 ground metric, Fan and Li (2023), section 3.

    It is infinite between masses that differ beyond float32 rounding, and NaN, with zero derivative, for mixtures that
    are not finite.

    Args:
        a: mixtures on the line or in d dimensions. Weights may be signed, or complex as in the paper's equation (5).
        b: mixtures in the same space, with any number of spikes. The batch axes broadcast. In two or more dimensions,
            `a` and `b` may have 4,096 spikes together.

    >>> float(transport_distance(Mixture([0.0, 1.0], [0.5, 0.5]), Mixture([0.25], [1.0])))
    0.5
    >>> float(transport_distance(Mixture([[0, 0], [4, 0]], [0.5, 0.5]), Mixture([[4, 1], [0, 2]], [0.5, 0.5])))
    1.5
    """
    pair = read_pair(a, b)
    spikes = pair.u.shape[-1] + pair.v.shape[-1]
    if pair.x.shape[-1] > 1 and spikes > MOST_SPIKES:
        raise ValueError(f"`a` and `b` may have {MOST_SPIKES} spikes together, not {spikes}. Merge or subsample them.")
    # Weights are often normalized in float32 and then promoted, which their dtype does not show.
    coarsest = max(limits(mixture.weights, np.dtype(np.float32)).eps for mixture in (a, b))
    return _compiled.in_blocks(pair.batch, *pair, rounding=coarsest)


def _distance(*arrays: Array, rounding: float) -> Array:
    pair, finite = Pair(*arrays).screened()
    balanced = abs(_compute_relative_imbalance(pair)) <= _get_mass_tolerance(pair, rounding)
    if pair.u.dtype.kind == "c":
        u, v = (jnp.stack([weights.real, weights.imag]) for weights in (pair.u, pair.v))
        cost = _cost(Pair(pair.x[None], u, pair.y[None], v)).sum(0)
    else:
        cost = _cost(pair)
    return jnp.where(finite, jnp.where(balanced, cost, jnp.inf), jnp.nan)


def _cost(pair: Pair) -> Float[Array, "*batch"]:
    pair = _balance_masses(pair)
    return line_cost(pair.points()[..., 0], pair.masses()) if pair.x.shape[-1] == 1 else space_cost(pair)


def _compute_relative_imbalance(pair: Pair) -> Inexact[Array, "*batch"]:
    """Return the difference between the two masses, over the sum of all absolute weights."""
    masses = pair.masses()
    return masses.sum(-1) / nonzero(abs(masses).sum(-1))


def _get_mass_tolerance(pair: Pair, epsilon: float) -> float:
    """Return the relative imbalance that rounding by `epsilon` explains."""
    return (MASS_ROUNDINGS + (pair.u.shape[-1] + pair.v.shape[-1]) ** 0.5) * epsilon


def _balance_masses(pair: Pair) -> Pair:
    """Return `pair` with equal masses, by changing every real weight in proportion to its size.

    Otherwise the surplus would be carried to one atom, which may be distant and have no weight. An imbalance that the
    sums cannot resolve is left, so that equal mixtures keep equal weights.
    """
    imbalance = lax.stop_gradient(_compute_relative_imbalance(pair))[..., None]
    resolution = _get_mass_tolerance(pair, float(jnp.finfo(imbalance.dtype).eps))
    imbalance = jnp.where(abs(imbalance) > resolution, imbalance, 0)
    return pair._replace(u=pair.u - imbalance * abs(pair.u), v=pair.v + imbalance * abs(pair.v))


_compiled = Compiled(_distance, ("rounding",))
