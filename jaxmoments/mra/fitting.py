"""The maximum-likelihood estimate of a signal."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._core.arguments import key_or_default, one_of, whole_number
from .._core.ascent import Ascent, Optimizer, QuasiNewton
from .._core.compiling import Compiled
from .._core.display import Readable, Table, index_columns
from .._core.groups import Group, check_group
from .._core.maximize import Maximum, follow, implicit, in_turn, maximize
from .._core.precision import cast, is_direct, public
from .._core.rows import Rows, first_bad_row
from .._core.status import Status, status_of
from .arguments import as_rows, as_sigma, check_length
from .expectation import as_optimizer, settle
from .locating import locate
from .priors import read_prior
from .problem import Problem
from .restrictions import Restriction, check_restriction, project
from .search import Starts, favoured_by_prior, first_look, highest, propose
from .sparse import Sparse

# Nats from a maximum at which a climb stops. Minibatches never settle, and stop within one standard error.
_TOLERANCE, _MINIBATCH_TOLERANCE = 1e-6, 0.5
# Steps in a climb. First-order methods need many more than L-BFGS.
_MAX_STEPS, _MAX_OPTIMIZER_STEPS = 1000, 10_000
_MAX_STARTS = 12
# The most that a caller may ask for. Steps are counted in 32 bits, and every start and minibatch is held in memory.
_STEPS_LIMIT, _STARTS_LIMIT, _BATCH_VALUES_LIMIT = 2**30, 10_000, 2**28


class Fit(Readable):
    """The result of `fit`.

    Attributes:
        signal: the estimate, which is defined up to a group element.
        sigma: the noise level, as given or as estimated.
        log_likelihood: (1.5) at the estimate, without the prior.
        status: `OK` at a local maximum, as shown by the gradient and the Hessian. With `Sparse`, the search for the
            support must have settled too.
        steps: the gradients evaluated, over all starts.
        starts: the climbs made.
        standard_errors: of each entry of `signal`, from the observed information. They have no derivative.
        sigma_standard_error: 0 if `sigma` was given.
        covariance: of `signal`, shape `(L, L)`.
    """

    signal: Float[Array, " L"]
    sigma: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    steps: Int[Array, ""]
    starts: Int[Array, ""]
    standard_errors: Float[Array, " L"]
    sigma_standard_error: Float[Array, ""]
    covariance: Float[Array, "L L"]

    def table(self) -> Table:
        """A row for each entry of the signal, with its standard error."""
        entries = {"signal": self.signal, "standard_error": self.standard_errors}
        return Table.of(index_columns("index", self.signal.shape) | entries)


class _Settings(NamedTuple):
    """How to climb. The limits are arrays, so that a change in them compiles nothing."""

    optimizer: Any
    method: str
    batch_size: int | None
    orient: bool  # Whether a start may be replaced by the image of it that the prior prefers.
    tolerance: Float[Array, ""]
    max_steps: Int[Array, ""]
    max_starts: Int[Array, ""]


@public
def fit(
    observations: Any,
    sigma: Any = None,
    *,
    restrict: Restriction | Sparse | None = None,
    init: Any = None,
    log_prior: Callable[[Array], Any] | None = None,
    optimizer: Any = None,
    key: PRNGKeyArray | None = None,
    group: Group = "cyclic",
    method: Literal["auto", "em"] = "auto",
    batch_size: int | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    max_starts: int | None = None,
) -> Fit:
    """The signal that maximises the likelihood (1.5) of Ghosh and Rigollet, or the posterior if there is a prior.

    It starts from the invariants, climbs by preconditioned L-BFGS, and restarts until the best maximum is confirmed.
    It runs under `jit` and `vmap`. Its derivatives in the observations, `sigma` and the prior are implicit.

    Args:
        observations: shape `(n, L)`. A NumPy memmap is read in blocks.
        sigma: the standard deviation of the noise, or None to estimate it. If each row was centered or has its own
            baseline, the rows' means are left out of that estimate.
        restrict: `Support(mask)`, `Symmetric()`, or `Sparse(s)` for a support that is not known.
        init: the one signal to start from.
        log_prior: a twice differentiable function of the signal.
        optimizer: an optax optimiser to climb with. It minimises -(log-likelihood + log-prior) / n over the signal, or
            over the pair (signal, log σ) if `sigma` is None.
        key: for the starts and the minibatches.
        group: `"cyclic"` or `"dihedral"`.
        method: `"em"` climbs by plain expectation-maximisation.
        batch_size: random rows for each step of `optimizer`. By default it sees them all.
        tolerance: nats from a maximum at which to stop: 1e-6, or 0.5 with minibatches.
        max_steps: in a climb: 1,000, or 10,000 for EM or an optimiser.
        max_starts: the most climbs: 12, or 1 for EM or an optimiser.

    >>> from jaxmoments import mra
    >>> signal = [2.0, 1.0, 0.0, -1.0, 0.0]
    >>> result = fit(mra.sample(jax.random.key(0), signal, 1.0, 2000))
    >>> float(mra.distance(result.signal, signal)) < 0.2, round(float(result.sigma), 1)
    (True, 1.0)
    """
    check_group(group)
    _check_method(optimizer, method, log_prior, batch_size)
    default = optimizer is None and method == "auto"
    tolerance, max_steps, max_starts = _limits(default, batch_size is not None, tolerance, max_steps, max_starts)
    check_length(observations, "observations", axis=1)
    rows, init = as_rows(observations, init, "init")
    length, dtype = rows.shape[1], rows.scale.dtype
    sigma = None if sigma is None else as_sigma(sigma, dtype)
    if batch_size is not None:
        batch_size = whole_number(batch_size, "batch_size", least=1, most=_BATCH_VALUES_LIMIT // length)
    log_prior = None if log_prior is None else read_prior(log_prior, jax.ShapeDtypeStruct((length,), dtype))
    seed, found = key_or_default(key), None
    if not isinstance(restrict, Sparse):
        check_restriction(restrict, length)

    rows = rows.on_device()
    if isinstance(restrict, Sparse):
        found = locate(rows, sigma, restrict, log_prior, init, seed, group)
        restrict, init = restrict.on(found.mask), found.signal
    beginning, has_baselines = _begin(rows, sigma, restrict, init, seed, group, max(max_starts, _MAX_STARTS))
    # Only a traced fit must carry the removal of baselines whether or not there are any.
    has_baselines = None if is_direct() and not has_baselines else has_baselines
    counts = (cast(np.asarray(count), np.dtype(np.int32)) for count in (max_steps, max_starts if init is None else 1))
    orient = init is None and log_prior is not None
    settings = _Settings(optimizer, method, batch_size, orient, cast(np.asarray(tolerance), dtype), *counts)
    result = _fit(rows, sigma, restrict, log_prior, beginning, has_baselines, seed, group, settings)
    if found is not None:
        status = jnp.where(found.settled, result.status, jnp.maximum(result.status, Status.NOT_CONVERGED.value))
        result = dataclasses.replace(result, status=status, steps=found.steps + result.steps, starts=found.starts)
    if is_direct() and result.status == Status.INVALID_INPUT:
        row = first_bad_row(rows.array if rows.file is None else rows.file.table)
        if row is not None:
            raise ValueError(f"Row {row} of `observations` holds NaN or infinity. Drop it.")
        raise ValueError("The likelihood or `log_prior` is not finite at the start. Pass an `init` where both are.")
    return result


@Compiled
def _begin(
    rows: Rows,
    known_sigma: Array | None,
    restrict: Restriction | None,
    init: Array | None,
    key: PRNGKeyArray,
    group: Group,
    count: int,
) -> tuple[tuple[Starts, Array], Array | None]:
    """Starts and a noise level in standard units, and whether the rows have baselines. Every method shares this."""

    def begin(problem: Problem, init: Array | None, key: PRNGKeyArray) -> tuple[tuple[Starts, Array], Array | None]:
        summary, sigma, has_baselines = first_look(problem)
        if init is None:
            return (propose(problem, summary, sigma, key, count), sigma), has_baselines
        signals = jnp.broadcast_to(problem.rows.convert(init), (count, problem.length))
        return (Starts(signals, jnp.int32(1), jnp.array(True)), sigma), has_baselines

    return in_turn(begin, Problem.of(rows, known_sigma, restrict, None, group), init, key)


@Compiled
def _fit(
    rows: Rows,
    known_sigma: Array | None,
    restrict: Restriction | None,
    log_prior: Any,
    beginning: tuple[Starts, Array],
    has_baselines: Array | None,
    key: PRNGKeyArray,
    group: Group,
    settings: _Settings,
) -> Fit:
    # XLA would work on a table that the caller's `jit` closes over while it compiles, and many times more slowly.
    problem = Problem.of(lax.optimization_barrier(rows), known_sigma, restrict, log_prior, group)
    problem = problem.remove_baselines(has_baselines)
    best, starts = in_turn(_search, problem, *beginning, key, settings)
    valid = jnp.isfinite(best.value)
    estimates = _estimates(problem, best.position, best.value - problem.extra(best.position))
    estimates = _unless_invalid(valid, estimates, jnp.nan)
    signal, sigma, value = implicit(estimates, _moving_estimates, problem, (best.position, valid))

    scale, length = problem.rows.scale, problem.length
    covariance = project(restrict, project(restrict, best.covariance[:length, :length]).T)
    covariance = _add_baseline_covariance(problem, covariance, problem.split(best.position)[1])
    errors = scale * jnp.sqrt(abs(jnp.diag(covariance)))
    sigma_error = lax.stop_gradient(sigma) * jnp.sqrt(best.covariance[length:, length:].sum())
    uncertainty = _unless_invalid(valid, (errors, sigma_error, scale**2 * covariance), jnp.nan)
    return Fit(signal, sigma, value, status_of(valid, best.converged), best.steps, starts, *uncertainty)


def _search(
    problem: Problem, starts: Starts, sigma: Array, key: PRNGKeyArray, settings: _Settings
) -> tuple[Maximum, Array]:
    """The highest maximum that the starts lead to, and the number of climbs."""
    optimizer = as_optimizer(problem) if settings.method == "em" else settings.optimizer
    batch_key = jax.random.fold_in(key, 1)
    ascent: Ascent = QuasiNewton() if optimizer is None else Optimizer(optimizer, batch_key, settings.batch_size)

    def climb(signal: Array) -> Maximum:
        position = problem.join(favoured_by_prior(problem, signal, sigma) if settings.orient else signal, sigma)
        if problem.known_sigma is None:
            position = settle(problem, position)
        return maximize(problem, position, tolerance=settings.tolerance, max_steps=settings.max_steps, ascent=ascent)

    position = problem.join(starts.signals[0], sigma)
    blank = Maximum(position, jnp.full_like(sigma, -jnp.inf), jnp.diag(position), jnp.array(False), jnp.int32(0))
    return highest(problem, starts, settings.max_starts, climb, blank)


def _estimates(problem: Problem, position: Array, log_likelihood: Array) -> tuple[Array, Array, Array]:
    sigma = problem.rows.scale * problem.split(position)[1] if problem.known_sigma is None else problem.known_sigma
    if problem.baselines is not None:  # The reported value is that of the rows as they were given.
        log_likelihood -= (
            problem.count / 2 * problem.length * problem.baselines.variance / problem.split(position)[1] ** 2
        )
    return problem.signal(position), sigma, log_likelihood


def _add_baseline_covariance(problem: Problem, covariance: Float[Array, "L L"], sigma: Array) -> Float[Array, "L L"]:
    """Return `covariance` plus the error that baselines add to the mean of the data, all in standard units."""
    if problem.baselines is None:
        return covariance
    excess_variance = jnp.maximum(problem.baselines.variance - sigma**2 / problem.length, 0) / problem.count
    sensitivity = covariance.sum(1) * (problem.count / sigma**2)
    return covariance + lax.stop_gradient(excess_variance * jnp.outer(sensitivity, sensitivity))


def _moving_estimates(problem: Problem, solution: tuple[Array, Array]) -> tuple[Array, Array, Array]:
    position, valid = solution
    # An invalid problem's NaN must not reach the gradient of an input that it shares with a valid one.
    problem, position = _unless_invalid(valid, (problem, position), 1)
    position = follow(problem, position)
    return _estimates(problem, position, problem.log_likelihood(position))


def _unless_invalid(valid: Array, tree: Any, filler: float) -> Any:
    return jax.tree.map(lambda leaf: jnp.where(valid, leaf, filler) if eqx.is_inexact_array(leaf) else leaf, tree)


def _check_method(optimizer: Any, method: str, log_prior: Any, batch_size: Any) -> None:
    one_of(method, "method", ("auto", "em"))
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"`optimizer` must be an optax optimiser, such as `optax.adam(0.1)`, not {optimizer!r}.")
    if method == "em" and (optimizer is not None or log_prior is not None):
        raise ValueError('`method="em"` takes neither `optimizer` nor `log_prior`.')
    if batch_size is not None and optimizer is None:
        raise ValueError("`batch_size` needs an `optimizer`, such as `optax.adam` with a decaying rate.")


def _limits(
    default: bool, minibatches: bool, tolerance: Any, max_steps: Any, max_starts: Any
) -> tuple[float, int, int]:
    """The checked limits, or those that suit the `default` method or another."""
    if tolerance is None:
        tolerance = _MINIBATCH_TOLERANCE if minibatches else _TOLERANCE
    if not (isinstance(tolerance, (int, float)) and tolerance >= 0):
        raise ValueError(f"`tolerance` must be a Python number of nats, at least 0, not {tolerance!r}.")
    steps, starts = (_MAX_STEPS, _MAX_STARTS) if default else (_MAX_OPTIMIZER_STEPS, 1)
    return (
        float(tolerance),
        whole_number(steps if max_steps is None else max_steps, "max_steps", least=1, most=_STEPS_LIMIT),
        whole_number(starts if max_starts is None else max_starts, "max_starts", least=1, most=_STARTS_LIMIT),
    )
