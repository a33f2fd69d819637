"""From moments to a Jacobi matrix by Wheeler's recurrence, one coefficient for each moment.

Given the coefficients before it, each is an affine function of one more moment, and the support confines it to an
interval. A rule decides where in that interval it lies: here the nearest point, in `shrinkage` a cautious estimate.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from ..._core.domains import confine
from ..._core.storing import store
from ..._core.unrolled import nonzero, total
from ...linalg.gauss import Jacobi
from .certificate import count_resolved_atoms
from .problem import Problem

# Up to this k the recurrence is written out entry by entry, which runs twice as fast but compiles in time k³.
# Solvers that have much else to compile stop sooner.
UNROLLED, BRIEFLY_UNROLLED = 8, 3


class Table(NamedTuple):
    """Step j of the recurrence. Rows are arrays in a loop, and lists of their entries when written out."""

    row: Any  # E[P_j xᵗ] from t = j on
    previous_row: Any
    trace: Array  # alpha[0] + ... + alpha[j - 1]
    beta: Array
    norm: Array  # Its square bounds the error of E[P_j²].
    previous_norm: Array

    def advance(self, alpha: Array, growth: Array) -> "Table":
        """Step j + 1, whose `beta` is still to be set. The errors grow by `growth` from one moment to the next."""
        terms = self.row[2:], self.row[1:-1], self.previous_row[2 : len(self.row)]
        row = jax.tree.map(lambda ahead, here, behind: ahead - alpha * here - self.beta * behind, *terms)
        row = (row or [jnp.zeros_like(alpha)]) if isinstance(row, list) else store(jnp.pad(row, ((0, 2), (0, 0))))
        norm = (growth + abs(alpha)) * self.norm + self.beta * self.previous_norm
        return Table(row, self.row, self.trace + alpha, self.beta, store(norm), self.norm)


Rule = Callable[[Table, Any, tuple[Array, Array]], tuple[Table, Any, Any]]


def run(rule: Rule, state: Any, problem: Problem, k: int, unrolled: bool) -> Any:
    """Take k steps of `rule(table, state, growths) -> (table, state, result)` and stack the results.

    `growths` is how the errors grow from moment 2j to 2j + 1, and on average from there to 2j + 2.
    """
    moments, errors = problem.moments[: 2 * k], problem.errors[: 2 * k]
    zero = jnp.zeros_like(moments[0])
    row, blank = (list(moments), [zero] * len(moments)) if unrolled else (moments, jnp.zeros_like(moments))
    table = Table(row, blank, zero, zero, jnp.sqrt(errors[0]), zero)

    def step(carry: tuple[Table, Any], errors: Any) -> tuple[tuple[Table, Any], Any]:
        here, odd, even = errors
        table, state, result = rule(*carry, (odd / here, jnp.sqrt(even / here)))
        return (table, state), result

    if not unrolled:
        errors = store(errors)
        # Recomputing a step in reverse mode is faster than keeping its many intermediate values.
        return lax.scan(
            jax.checkpoint(step, prevent_cse=False),
            (table, state),
            (errors[::2], errors[1::2], jnp.roll(errors[::2], -1, 0)),
        )[1]
    carry, results = (table, state), []
    for j in range(k):
        carry, result = step(carry, (errors[2 * j], errors[2 * j + 1], errors[(2 * j + 2) % (2 * k)]))
        results.append(store(result))
    return jax.tree.map(lambda *rows: store(jnp.stack(rows)), *results)


class Resolved(NamedTuple):
    """The spikes that stand out from the errors, and about the largest error of each coefficient."""

    jacobi: Jacobi
    errors: Jacobi

    @property
    def rank(self) -> Int[Array, " batch"]:
        """How many spikes there are."""
        return 1 + total((self.jacobi.beta > 0).astype(jnp.int32))


def count_rank(problem: Problem, seen: Resolved) -> Int[Array, " batch"]:
    """Return how many atoms, up to k, stand out in all the moments. The recurrence reads only the lowest ones.

    The rank of a Gauss rule, which has exactly 2k moments and no noise, is that of its recurrence.
    """
    k, problem = len(seen.jacobi.alpha), lax.stop_gradient(problem)
    if problem.noise is None and len(problem.moments) == 2 * k:
        return seen.rank
    return lax.cond(
        (seen.rank < k).any(), lambda: jnp.clip(count_resolved_atoms(problem), seen.rank, k), lambda: seen.rank
    )


def resolved(problem: Problem, k: int, unrolled_to: int = UNROLLED) -> Resolved:
    """The Jacobi matrix of as many spikes as stand out from the errors.

    A coefficient that would put a node outside the support puts it on the boundary instead, and ends the recurrence.
    The earlier moments then stay as they are, which moving the node itself would not achieve.
    """

    def rule(table: Table, state: Any, growths: tuple[Array, Array]) -> tuple[Table, Any, Any]:
        alive, room, previous_height = state
        height = jnp.where(alive, table.row[0], 1)
        alpha = store(jnp.where(alive, confine(table.row[1] / height - table.trace, room), 0))
        following = table.advance(alpha, growths[1])
        alive &= following.row[0] > following.norm**2
        beta = following.row[0] / height
        if problem.support is not None:
            low, high = problem.support
            below, above = alpha - room[0], room[1] - alpha
            alive &= (below > 0) & (above > 0)
            below, above = 1 / nonzero(below), 1 / nonzero(above)
            excess = beta * (below + above) / (high - low)
            beta /= jnp.where(excess > 1, excess, 1)
            room = low + beta * below, high - beta * above
        beta = store(jnp.where(alive, beta, 0))
        doubt = table.norm**2 / height
        errors = lax.stop_gradient(Jacobi(doubt * (growths[0] + abs(alpha)), table.norm**2 / previous_height))
        result = Resolved(Jacobi(alpha, table.beta), errors)
        return following._replace(beta=beta), (beta > 0, room, height), result

    alive = jnp.ones(problem.moments.shape[1:], bool)
    return run(rule, (alive, problem.support, problem.moments[0]), problem, k, k <= unrolled_to)
