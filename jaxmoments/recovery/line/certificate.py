"""What the moments prove: a least number of atoms, and that no k atoms on the support lie within the errors.

If q ≥ 0 on the support, the Hankel matrix of the moments of q dμ is positive semidefinite. The errors can lower it by
at most a diagonal matrix, so a negative pivot after adding that diagonal is a proof. Likewise, each positive pivot
after subtracting it proves one atom.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from ..._core.storing import store
from ..._core.unrolled import largest, row_index, total
from ...linalg.least_squares import hankel
from ...linalg.triangular import add_diagonal, ldl
from .problem import Problem

# Roundings allowed for each moment given: for the powers and sums that made the input, and for the factorisation.
ROUNDINGS = 4


def count_resolved_atoms(problem: Problem) -> Int[Array, " batch"]:
    """Return a lower bound on the number of atoms, from the inertia of the Hankel matrix of all the moments."""
    moments, errors = problem.moments[:, None], _compute_errors(problem)[:, None]
    if len(moments) % 2 == 0:
        # The last moment enters the Hankel matrix of x dμ, or of -x dμ, which counts the atoms on one side of zero.
        moments = jnp.concatenate([moments[:-1], jnp.where(moments[-1] < 0, -moments[1:], moments[1:])], 1)
        errors = jnp.concatenate([errors[:-1], errors[1:]], 1)
    return largest(total((_pivots(*store((moments, errors)), sign=-1) > 0).astype(jnp.int32)))


def inconsistent(problem: Problem, k: int) -> Bool[Array, " batch"]:
    """Whether the moments are provably those of no mixture of k spikes."""
    moments, errors = problem.moments, _compute_errors(problem)
    low, high = _ends(problem)

    def times_gap(end: Array, sign: Array | int, moments: Array, errors: Array) -> tuple[Array, Array]:
        return store((sign * (moments[1:] - end * moments[:-1]), errors[1:] + abs(end) * errors[:-1]))

    if len(moments) % 2:
        sequences = [(moments, errors), times_gap(high, -1, *times_gap(low, 1, moments, errors))]
    else:
        signs = jnp.array([[1], [-1]], moments.dtype)
        sequences = [times_gap(jnp.stack([low, high]), signs, moments[:, None], errors[:, None])]
    negative = [largest(_pivots(*sequence, sign=1) < 0).reshape(-1, len(low)) for sequence in sequences]
    proofs = [largest(rows) for rows in negative]
    if len(moments) > 2 * k:
        proofs.append(count_resolved_atoms(problem) > k)
    return largest(proofs)


def _compute_errors(problem: Problem) -> Array:
    return store(problem.errors_at(ROUNDINGS * len(problem.moments) * problem.rounding, 1))


def _ends(problem: Problem) -> tuple[Array, Array]:
    """The support, made finite.

    A vanishing weight far enough away explains any top moment. So an infinite end becomes one 1 / √eps times as far as
    the highest even moments suggest.
    """
    limits, sizes = jnp.finfo(problem.moments.dtype), (abs(problem.moments) + problem.errors)[::2]
    horizon = float(limits.eps) ** -0.5 * jnp.sqrt(jnp.maximum(sizes[-1] / sizes[max(len(sizes) - 2, 0)], 1))
    low, high = problem.support or (-horizon, horizon)
    # Farther ends could overflow, and count as infinite.
    far = float(limits.max) ** 0.5
    return (
        jnp.where(low > -far, low, jnp.minimum(-horizon, high)),
        jnp.where(high < far, high, jnp.maximum(horizon, low)),
    )


def _pivots(sequence: Array, errors: Array, sign: int) -> Array:
    """The pivots of the Hankel matrix, with the most that the errors can change it added or subtracted."""
    size = (len(sequence) + 1) // 2
    # For any positive u, |cᵀEc| ≤ Σ c_s² Σ_t |E_st| u_s / u_t. This u is nearly the best, even with an exact mass.
    scales = jnp.sqrt(errors[::2])
    if size > 1:
        scales = jnp.where(row_index(scales) == 0, jnp.maximum(scales[0], errors[1] / scales[1]), scales)
    shift = store(scales * total(errors[t : t + size] * inverse for t, inverse in enumerate(store(1 / scales))))

    def block(start: int, stop: int) -> Array:
        return add_diagonal(hankel(sequence[2 * start :], stop - start, size - start), sign * shift[start:])

    return ldl(block, size)[1]
