"""Observations whose means say nothing about the noise: each row was centered, or has a baseline of its own.

The likelihood has one factor for the rows' means and one for the rest. A fit to such rows gives them all the same mean,
and estimates σ from the other L - 1 dimensions.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.rows import Rows, chunk_rows, sum_rows


class Baselines(eqx.Module):
    """The rows' means.

    Attributes:
        are_removed: whether each row's mean is replaced by `mean`.
        mean: of all entries, in the caller's units.
        variance: of the rows' means if `are_removed`, and otherwise 0. It is in the standard units of the fit.
    """

    are_removed: Bool[Array, ""]
    mean: Float[Array, ""]
    variance: Float[Array, ""]


class BaselineFreeRows(Rows):
    """Rows from which `baselines` are removed as they are read."""

    baselines: Baselines = eqx.field(kw_only=True)

    def standardized(self, offset: Any, scale: Any = 1) -> Rows:
        return _attach_baselines(super().standardized(offset, scale), self.baselines)

    def convert(self, raw: Array) -> Array:
        if raw.ndim == 2:  # A vector is a signal, which keeps its mean.
            raw = raw - jnp.where(self.baselines.are_removed, raw.mean(1, keepdims=True) - self.baselines.mean, 0)
        return super().convert(raw)


def remove_baselines(rows: Rows, has_baselines: Bool[Array, ""]) -> BaselineFreeRows:
    """Return `rows` with equal means if `has_baselines`, and otherwise with their values unchanged."""

    def sum_mean_powers(_: None, chunk: Array, weights: Array) -> tuple[Array, Array]:
        means = chunk.mean(1)
        return (weights * means).sum(), (weights * means**2).sum()

    row_count, length = rows.shape
    first, second = (total / row_count for total in sum_rows(sum_mean_powers, None, rows, chunk_rows(length), 1))
    variance = jnp.where(has_baselines, second - first**2, 0)
    return _attach_baselines(rows, Baselines(has_baselines, rows.offset + rows.scale * first, variance))


def _attach_baselines(rows: Rows, baselines: Baselines) -> BaselineFreeRows:
    fields = {field.name: getattr(rows, field.name) for field in dataclasses.fields(Rows)}
    return BaselineFreeRows(**fields, baselines=baselines)
