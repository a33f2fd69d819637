"""The element of a signal's orbit that lies nearest to another signal, and its distance."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from .._core.batching import map_problems
from .._core.groups import Group, act, faces, group_size
from .._core.nearest import compute_norm, find_nearest_element, standardize_signals
from .._core.rows import chunk_rows
from .fourier import correlate_each

Signals = Float[Array, "... L"]


def align_signals(signal: Signals, reference: Signals, *, group: Group) -> Signals:
    """Return the orbit element of each signal nearest to its reference. Both have as many axes, which broadcast."""
    length, pair = signal.shape[-1], lax.stop_gradient((signal, reference))
    size, index = chunk_rows(4 * group_size(length, group)), jax.ShapeDtypeStruct((), jnp.int32)
    (elements,) = map_problems(lambda a, b: [_find_elements(a.T, b.T, group)], pair, (), (index,), group=size)
    return jnp.vectorize(act, signature="(),(l)->(l)")(elements, signal)


def compute_orbit_distance(
    a: Signals, b: Signals, *, group: Group, normalized: bool, squared: bool
) -> Float[Array, "..."]:
    """Return `distance` for checked arguments."""
    residual = align_signals(a, b, group=group) - b
    divisor = a.shape[-1] if normalized else 1
    return (residual**2).sum(-1) / divisor if squared else compute_norm(residual) / math.sqrt(divisor)


def _find_elements(signals: Signals, references: Signals, group: Group) -> Int[Array, " rows"]:
    correlations = correlate_each(faces(standardize_signals(signals), group), standardize_signals(references))
    return find_nearest_element(faces(signals, group), references, correlations)
