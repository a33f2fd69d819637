"""Spikes blurred by normal noise: Fan and Li (2023), appendix G."""

from numbers import Real
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..._core.arguments import whole_number
from ..._core.ascent import matmul
from ..._core.mixture import Mixture
from ..._core.precision import as_real, cast, is_direct, working_dtype
from ...recovery.plane.entry import MAX_SPIKES
from ..estimate import Estimate, in_dtype
from ..family import Family
from ..summary import Summary
from ..table import Table, finite_faults, read_counts, refuse, tally_if_short
from . import density, moments, refinement

# The share of its largest entry by which a covariance may differ from its transpose.
_ASYMMETRY = 1e-6
# A fit holds several d × d matrices, and its optimiser forty more.
MAX_COLUMNS = 2048


class Gaussian(Family):
    """Normal observations, on the line or in d dimensions. The locations are means, and all share one covariance.

    With neither argument, `fit` estimates `sigma` on the line, and a full `covariance` in d dimensions.

    Args:
        sigma: the known standard deviation along every axis.
        covariance: the known covariance, of shape `(d, d)`.

    >>> import jaxmoments as jm
    >>> jm.summarize([0.0, 4.0], Gaussian(sigma=1.0), 2).moments.round(6).tolist()
    [1.0, 2.0, 7.0, 26.0]
    """

    sigma: Any
    covariance: Any

    def __init__(self, sigma: Any = None, covariance: Any = None) -> None:
        if sigma is not None and covariance is not None:
            raise ValueError("Give `sigma` or `covariance`, not both.")
        self.sigma = None if sigma is None else _check_sigma(sigma)
        self.covariance = None if covariance is None else _check_covariance(covariance)

    @property
    def estimates_sigma(self) -> bool:
        return self.sigma is None and self.covariance is None

    def centred_features(self, x: Array, order: int, centre: Array, scale: Array) -> list[Array]:
        """Hermite's polynomials, or plain powers while sigma is unknown."""
        variance = 0 if self.estimates_sigma else (self._deviation() / scale) ** 2
        features, z = [jnp.zeros_like(x), jnp.ones_like(x)], (x - centre) / scale
        for t in range(order):
            features.append(z * features[-1] - t * variance * features[-2])
        return features[1:]

    def log_density(self, x: Array, location: Array) -> Array:
        sigma = self._deviation()
        return -(((x - location) * (1 / sigma)) ** 2) / 2 - jnp.log(sigma)

    def log_constant(self, x: Array) -> Array:
        return jnp.full_like(x, -np.log(2 * np.pi) / 2)

    def faults(self, x: Any) -> dict[str, Any]:
        # Only a traced sigma can have escaped the constructor's check.
        return (
            {"has no valid sigma": ~(self._deviation() >= 0)}
            if isinstance(x, jax.core.Tracer) and not self.estimates_sigma
            else {}
        )

    def sample(self, key: PRNGKeyArray, locations: Array) -> Array:
        noise, family = jax.random.normal(key, locations.shape, locations.dtype), in_dtype(self, locations.dtype)
        if locations.ndim == 1 or self.covariance is None:
            return locations + family._deviation() * noise
        return locations + matmul(noise, family.factor(locations.shape[1]).T)

    def read(self, data: Any, counts: Any) -> Table:
        if np.ndim(values := data if isinstance(data, np.memmap) else as_real(data, "data")) < 2 or values.shape[1] < 2:
            self._check_dimension(1)
            return super().read(values, counts)
        if values.ndim > 2:
            raise ValueError(f"`data` must have shape (n,) or (n, d), not {values.shape}. For a batch, use `jax.vmap`.")
        if not len(values):
            raise ValueError("There is no data: `data` is empty.")
        if values.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"`data` must have at most {MAX_COLUMNS} columns, not {values.shape[1]}. A row is one observation."
            )
        self._check_dimension(values.shape[1])
        if is_direct():
            refuse("data", values, lambda x, _: finite_faults(x))
        dtype = working_dtype(values)
        return Table(cast(values, dtype), read_counts(counts, len(values), dtype), checked=is_direct())

    def summarize(self, table: Table, k: int) -> Summary:
        if not table.on_line:
            raise ValueError(
                "In d dimensions `Gaussian` needs two passes, the first to find the span of the means. Call `fit`."
            )
        return super().summarize(table, k)

    def moment_estimate(self, table: Table, k: int, method: str, key: PRNGKeyArray) -> Estimate:
        if table.on_line:
            return super().moment_estimate(table, k, method, key)
        whole_number(k, "k", least=1, most=MAX_SPIKES)
        found = moments.moment_estimate(in_dtype(self, table.dtype), tally_if_short(table).adoptable(), k, method, key)
        return refinement.as_estimate(self, *found)

    def maximum_likelihood(
        self, table: Table, k: int, method: str, init: Mixture | None, key: PRNGKeyArray
    ) -> Estimate:
        if table.on_line:
            return super().maximum_likelihood(table, k, method, init, key)
        guess = self.moment_estimate(table, k, method, key).mixture if init is None and method == "prony" else init
        family, table = in_dtype(self, table.dtype), tally_if_short(table).adoptable()
        return refinement.as_estimate(self, *refinement.maximum_likelihood(family, table, k, guess, init is None, key))

    def parameter_count(self, mixture: Mixture) -> int:
        dim = mixture.locations.size // mixture.weights.size
        return (dim + 1) * mixture.weights.size - 1 + self.estimates_sigma * dim * (dim + 1) // 2

    def log_densities(self, table: Table, locations: Array) -> Float[Array, "n k"]:
        if not table.on_line:
            if locations.shape[1:] != table.values.shape[1:]:
                raise ValueError(
                    f"`data` has {table.values.shape[1]} columns, but the means have {locations.shape[1]}."
                )
            return density.log_densities(
                table.values, locations, in_dtype(self, table.dtype).factor(locations.shape[1])
            )
        densities = super().log_densities(table, locations).T
        exact = density.noiseless(abs(jnp.asarray(table.values, table.dtype)[None] - locations[:, None]), locations)
        return jnp.where(self._deviation() == 0, exact, densities).T

    def estimate_locations(self, table: Table) -> Float[Array, "n ..."]:
        return cast(table.values, table.dtype)

    def factor(self, dim: int) -> Float[Array, "d d"]:
        """The Cholesky factor of the covariance."""
        if self.covariance is None:
            return self._deviation() * jnp.eye(dim, dtype=jnp.result_type(self.sigma))
        self._check_dimension(dim)
        return density.factor_of(self.covariance)

    def _deviation(self) -> Array:
        if self.estimates_sigma:
            raise ValueError("This needs a known `sigma` or `covariance`. Give one, or use a fit's `.family`.")
        if self.sigma is not None:
            return jnp.asarray(self.sigma)
        self._check_dimension(1)
        return jnp.sqrt(self.covariance[0, 0])

    def _check_dimension(self, dim: int) -> None:
        if self.covariance is not None and self.covariance.shape != (dim, dim):
            raise ValueError(f"`covariance` must have shape ({dim}, {dim}) here, not {self.covariance.shape}.")


def _check_sigma(sigma: Any) -> Any:
    array = as_real(sigma, "sigma")
    if array.ndim:
        raise ValueError(f"`sigma` must be a scalar, not shape {array.shape}. Give a diagonal `covariance`.")
    if not isinstance(array, jax.core.Tracer) and not 0 < float(array) < np.inf:
        raise ValueError(f"`sigma` must be positive and finite, not {sigma}.")
    return float(sigma) if isinstance(sigma, Real) else array


def _check_covariance(covariance: Any) -> Any:
    array = as_real(covariance, "covariance")
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
        raise ValueError(f"`covariance` must have shape (d, d), not {array.shape}. For one number, give `sigma`.")
    if isinstance(array, jax.core.Tracer):
        return array
    matrix = np.asarray(array, float)
    if not np.isfinite(matrix).all() or abs(matrix - matrix.T).max() > _ASYMMETRY * abs(matrix).max():
        raise ValueError("`covariance` must be finite, symmetric and positive definite.")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError("`covariance` is not positive definite.") from None
    return array
