"""The interface between a kind of data and `fit`."""

import abc
from collections.abc import Sequence
from math import inf
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.display import Readable
from .._core.mixture import Mixture
from .._core.precision import cast, is_direct, working_dtype
from .estimate import Estimate, in_dtype
from .line import moments, refinement
from .summary import Summary, change_of_basis
from .table import Table, as_column, finite_faults, read_counts, refuse


class Family(Readable):
    """The distribution of an observation, given the location of the spike that produced it.

    A family on the line defines `support`, `features`, `log_density` and `sample`, and gets the rest. Those methods
    work entry by entry, and the location should be near the mean of the first feature. Numeric fields are traced.
    A family whose locations are vectors defines `sample` and overrides the methods that take a whole table.

    Attributes:
        support: the interval in which locations lie.
        per_row: the names of fields that may have an entry for each observation.

    >>> import math
    >>> import jaxmoments as jm
    >>> class Exponential(jm.Family):
    ...     support = (0, math.inf)
    ...     def features(self, x, order):
    ...         return [x**t / math.factorial(t) for t in range(order + 1)]
    ...     def log_density(self, x, mean):
    ...         return -x / mean - jnp.log(mean)
    ...     def sample(self, key, means):
    ...         return means * jax.random.exponential(key, means.shape)
    >>> jm.summarize([1.0, 2.0, 6.0], Exponential(), 1).moments.tolist()
    [1.0, 3.0]
    """

    support: ClassVar[tuple[float, float]] = (-inf, inf)
    per_row: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, locations: Array) -> Any:
        """One observation for each of n locations."""

    # One observation on the line.

    def features(self, x: Array, order: int) -> Sequence[Any]:
        """Unbiased estimates of location ** t, for t from 0 to `order`."""
        raise NotImplementedError(f"{type(self).__name__} must define `features`.")

    def log_density(self, x: Array, location: Array) -> Array:
        """The log-density, smooth in the location. Terms free of it may be left to `log_constant`."""
        raise NotImplementedError(f"{type(self).__name__} must define `log_density`.")

    def log_constant(self, x: Array) -> Array:
        """What `log_density` leaves out."""
        return jnp.zeros_like(x)

    def faults(self, x: Any) -> dict[str, Any]:
        """For each thing that can be wrong with a finite observation, such as "is negative", where it is."""
        return {}

    def centred_features(self, x: Array, order: int, centre: Array, scale: Array) -> Sequence[Any]:
        """Unbiased estimates of ((location - centre) / scale) ** t. A recurrence keeps more digits than this does."""
        raw = jnp.stack([jnp.broadcast_to(feature, x.shape) for feature in self.features(x, order)])
        return list(jnp.matmul(change_of_basis(order, centre, scale), raw.astype(x.dtype), precision="highest"))

    def highest_moment(self) -> Any:
        """The highest moment that each observation estimates, or None if there is no limit."""
        return None

    @property
    def estimates_sigma(self) -> bool:
        """Whether the data carry normal noise of a size to be estimated, which belongs in the field `sigma`."""
        return False

    # A whole table.

    def read(self, data: Any, counts: Any) -> Table:
        """The data in their own order. A direct call raises `ValueError` for the first bad row."""
        values = as_column(data, "data")
        dtype = working_dtype(values)
        columns = {name: getattr(self, name) for name in self.per_row if np.ndim(getattr(self, name))}
        for name, column in columns.items():
            if column.shape != values.shape:
                raise ValueError(f"`{name}` has {len(column)} entries, but `data` has {len(values)} rows.")
        if is_direct():
            whole = Table(values, None, columns=columns)
            refuse("data", values, lambda x, rows: finite_faults(x) | whole.take(rows).bind(self).faults(x))
        counts = None if counts is None else read_counts(counts, len(values), dtype)
        values = values if isinstance(values, np.memmap) and counts is None else cast(values, dtype)
        return Table(values, counts, columns=in_dtype(columns, dtype), checked=is_direct())

    def log_densities(self, table: Table, locations: Array) -> Float[Array, "n k"]:
        """The log-density of each observation at each location, with its constants."""
        family, x = table.bind(in_dtype(self, table.dtype), (1, -1)), jnp.asarray(table.values, table.dtype)[None]
        return (family.log_density(x, locations[:, None]) + family.log_constant(x)).T

    def posteriors(self, table: Table, mixture: Mixture) -> Float[Array, "n k"]:
        """The probability that each observation came from each component, or the nearest if none can produce it."""
        log_densities = self.log_densities(table, mixture.locations)
        return _compute_posteriors(log_densities, self.estimate_locations(table), mixture)

    def estimate_locations(self, table: Table) -> Float[Array, "n ..."] | None:
        """Return each observation's own unbiased estimate of its location, or None if the family has none."""
        if not table.on_line:
            return None
        family, x = table.bind(in_dtype(self, table.dtype)), jnp.asarray(table.values, table.dtype)
        return family.centred_features(x, 1, jnp.zeros((), x.dtype), jnp.ones((), x.dtype))[1]

    def summarize(self, table: Table, k: int) -> Summary:
        """The moments that k spikes need."""
        return Summary.of(self, table, k)

    def moment_estimate(self, table: Table, k: int, method: str, key: PRNGKeyArray) -> Estimate:
        """The k spikes that the moments point to."""
        return moments.from_table(self, table, k, method)

    def maximum_likelihood(
        self, table: Table, k: int, method: str, init: Mixture | None, key: PRNGKeyArray
    ) -> Estimate:
        """The most likely k spikes, or the maximum that `init` leads to."""
        return refinement.maximum_likelihood(self, table, k, method, init)

    def parameter_count(self, mixture: Mixture) -> int:
        """The number of free parameters, for BIC."""
        return mixture.locations.size + mixture.weights.size - 1 + self.estimates_sigma

    def most_spikes(self, table: Table) -> float:
        """The largest k that concrete data identify."""
        highest = table.bind(self).highest_moment()
        if highest is None:
            return inf
        counted = True if table.counts is None or not table.columns else np.asarray(table.counts) > 0
        return (int(np.where(counted, highest, 0).max()) + 1) // 2


@jax.jit
def _compute_posteriors(log_densities: Float[Array, "n k"], estimates: Array | None, mixture: Mixture) -> Array:
    """Apply Bayes' rule. Where every density is 0, take its limit as the components' spread goes to 0."""
    # A component with no spread has infinite density.
    terms = jnp.minimum(log_densities, jnp.finfo(log_densities.dtype).max)
    is_active = mixture.weights[None] > 0
    is_impossible = ((terms == -inf) | ~is_active).all(1, keepdims=True)

    def select_nearest() -> Array:
        if estimates is None:
            return jnp.where(is_impossible, 0, terms)
        points, locations = (array.reshape(len(array), -1) for array in (estimates, mixture.locations))
        distances = jnp.where(is_active, lax.map(lambda mean: ((points - mean[None]) ** 2).sum(1), locations).T, inf)
        return jnp.where(is_impossible, jnp.where(distances == distances.min(1, keepdims=True), 0, -inf), terms)

    terms = lax.cond(is_impossible.any(), select_nearest, lambda: terms)
    return jax.nn.softmax(terms + jnp.log(mixture.weights)[None], 1)
