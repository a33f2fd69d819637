"""The model: observations of a signal under a random group element, and distances between orbits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.arguments import random_key, whole_number, with_rank
from .._core.compiling import Compiled
from .._core.groups import Group, act, check_group, group_size
from .._core.precision import public
from .arguments import as_rows, as_shaped, as_sigma, as_signals
from .fourier import correlate, element_axis, soften, template
from .nearest import align_signals, compute_orbit_distance

# The most values in a sample, which fill 32 GiB.
_MOST_VALUES = 2**32


@public
def sample(key: PRNGKeyArray, signal: Any, sigma: Any, n: int, *, group: Group = "cyclic") -> Float[ArrayLike, "n L"]:
    """`n` images of `signal` under uniformly random elements, plus Gaussian noise: Ghosh and Rigollet, (1.1).

    >>> sample(jax.random.key(0), [3.0, 0.0, 0.0], 0.0, 2).sum(1).tolist()
    [3.0, 3.0]
    """
    check_group(group)
    signal = as_shaped(signal, "signal", "(L,)", 1)
    n = whole_number(n, "n", least=0, most=_MOST_VALUES // len(signal))
    (signal,) = as_signals(signal=signal)
    return _sample(random_key(key), signal, as_sigma(sigma, signal.dtype, allow_zero=True), n, group)


@public
def align(signal: Any, reference: Any, *, group: Group = "cyclic") -> Float[ArrayLike, "... L"]:
    """The image of `signal` that is nearest to `reference`. Leading axes broadcast.

    >>> align([0.0, 1.0, 2.0], [2.1, 0.0, 0.9]).tolist()
    [2.0, 0.0, 1.0]
    """
    check_group(group)
    return _align.in_blocks(*_as_batch(signal=signal, reference=reference), group=group)


@public
def distance(
    a: Any, b: Any, *, normalized: bool = False, squared: bool = False, group: Group = "cyclic"
) -> Float[ArrayLike, "..."]:
    """The distance between two orbits: Ghosh and Rigollet, (1.3).

    Args:
        a: signals of shape `(..., L)`.
        b: signals of the same length. Leading axes broadcast.
        normalized: divide the distance by √L, as in (1.2).
        squared: return its square, which is smooth at 0. Use this in a loss or for a Hessian.
        group: `"cyclic"` or `"dihedral"`.

    Returns:
        The least Euclidean distance between `b` and an element of the orbit of `a`.

    Raises:
        ValueError: if the lengths differ, or the leading axes do not broadcast.

    >>> float(distance([0.0, 1.0, 2.0], [2.0, 0.5, 1.0]))
    0.5
    """
    check_group(group)
    return _distance.in_blocks(*_as_batch(a=a, b=b), group=group, normalized=bool(normalized), squared=bool(squared))


@public
def posterior(signal: Any, observations: Any, sigma: Any, *, group: Group = "cyclic") -> Float[ArrayLike, "n elements"]:
    """The probability that each observation came from each image of `signal`.

    Column s < L stands for `roll(signal, -s)`. In the dihedral group, column L + s is that shift of `signal[-k]`.

    >>> posterior([1.0, 0.0, 0.0], [[0.0, 0.0, 1.0]], 0.5).round(2).tolist()
    [[0.02, 0.96, 0.02]]
    """
    check_group(group)
    rows, signal = as_rows(observations, signal)
    table = rows.array if rows.file is None else rows.file.table.astype(signal.dtype)
    return _posterior.in_blocks((len(table),), signal[None], table, as_sigma(sigma, signal.dtype), group=group)


def _as_batch(**signals: Any) -> tuple[Any, ...]:
    """The batch shape, and then the signals, each with as many batch axes."""
    arrays = as_signals(**signals, batched=True)
    batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    return batch, *(with_rank(array, len(batch) + 1) for array in arrays)


@jax.jit(static_argnums=(3, 4))
def _sample(key: PRNGKeyArray, signal: Array, sigma: Array, n: int, group: Group) -> Array:
    element_key, noise_key = jax.random.split(key)
    elements = jax.random.randint(element_key, (n,), 0, group_size(len(signal), group), jnp.int32)
    return act(elements, signal) + sigma * jax.random.normal(noise_key, (n, len(signal)), signal.dtype)


def _posterior_of(signals: Float[Array, "1 L"], table: Array, sigma: Array, *, group: Group) -> Array:
    (signal,) = signals
    axis, offset = element_axis(len(signal)), signal.mean()
    scores = correlate(template((signal - offset) / sigma, group), (table - offset) / sigma)
    return jnp.moveaxis(soften(scores, axis)[1], axis, 1)


_align = Compiled(align_signals, ("group",))
_distance = Compiled(compute_orbit_distance, ("group", "normalized", "squared"))
_posterior = Compiled(_posterior_of, ("group",))
