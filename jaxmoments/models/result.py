"""What `fit` returns."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._core import display
from .._core.arguments import random_key, whole_number
from .._core.mixture import Mixture
from .._core.precision import is_direct, public
from .bootstrap import refit_resamples
from .columns import ColumnNames, select_columns
from .estimate import Estimate
from .family import Family
from .line.likelihood import log_mixture
from .model import matched
from .verification import check_same_data


class Fit(display.Readable):
    """A mixture fitted to data.

    Attributes:
        mixture: k spikes, sorted on the line. Those that would add nothing are weightless.
        family: the family, with what was estimated of it, such as `sigma`.
        log_likelihood: of all the data, with its constants. NaN for a fit to a `Summary`.
        status: a `Status`.
        bic: the Bayesian information criterion. Lower is better.
        n: the number of observations.
        standard_errors: of each location and weight, from the observed information or, for a moment estimate, the
            noise of the moments. They are asymptotic and have no derivative. A location on the boundary has 0, and
            that of a weightless spike has infinity.
        family_errors: the standard errors of what was estimated of the family, by name.
        steps: the evaluations of the likelihood while climbing.
        bics: with `k="auto"`, the criterion for k = 1, 2 and so on.
        given: the family as it was given.
        method: as given.
        refined: whether this is the maximum-likelihood estimate.
        column_names: those of the data, if they were a data frame. The methods match another frame's columns to them.
    """

    mixture: Mixture
    family: Family
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    bic: Float[Array, ""]
    n: Float[Array, ""]
    standard_errors: Mixture
    family_errors: dict[str, Array] = eqx.field(repr=False)
    steps: Int[Array, ""] = eqx.field(repr=False)
    bics: Float[Array, " sizes"] | None = eqx.field(repr=False)
    given: Family = eqx.field(repr=False)
    method: str = eqx.field(static=True, repr=False)
    refined: bool = eqx.field(static=True, repr=False)
    column_names: ColumnNames | None = eqx.field(static=True, repr=False, default=None)

    @staticmethod
    def of(estimate: Estimate, given: Family, n: Any, parameters: int, method: str, refined: bool) -> "Fit":
        """The fit that reports `estimate`."""
        mixture, family, value, status, errors, family_errors, steps = estimate
        bic = parameters * jnp.log(n) - 2 * value
        return Fit(mixture, family, value, status, bic, n, errors, family_errors, steps, None, given, method, refined)

    @property
    def k(self) -> int:
        """The number of spikes."""
        return self.mixture.weights.shape[-1]

    @public
    def posterior(self, data: Any) -> Float[Array, "n k"]:
        """The probability that each row of `data` came from each component.

        A row that no component can produce, as when the fitted sigma is 0, goes to the nearest one.
        """
        table = self.family.read(select_columns(data, self.column_names), None)
        return self.family.posteriors(table, matched(self.mixture, table.on_line, table.dtype, "the fit"))

    @public
    def log_density(self, data: Any) -> Float[Array, " n"]:
        """The fitted log-density of each row of `data`."""
        table = self.family.read(select_columns(data, self.column_names), None)
        mixture = matched(self.mixture, table.on_line, table.dtype, "the fit")
        return log_mixture(self.family.log_densities(table, mixture.locations).T, mixture.weights)

    @public
    def bootstrap(self, key: PRNGKeyArray, data: Any, resamples: int = 200, *, counts: Any = None) -> "Fit":
        """The same fit to resamples of the data, as one `Fit` with a leading axis. They are drawn on the host.

        On the line each is fitted afresh and sorted. In more dimensions its components keep this fit's order.

        Args:
            key: a JAX random key.
            data: the data of this fit, in any order.
            resamples: how many to draw.
            counts: as given to `fit`.

        Returns:
            A `Fit` whose arrays have a leading axis of length `resamples`.

        Raises:
            ValueError: if `data` and `counts` are not the observations that were fitted, or under a JAX transform.
        """
        if not is_direct():
            raise ValueError(
                "`bootstrap` runs on the host. Under a transform, `jax.vmap` `fit` over resampled `counts`."
            )
        key, resamples = random_key(key), whole_number(resamples, "resamples", least=1)
        table = self.given.read(select_columns(data, self.column_names), counts)
        mixture = matched(self.mixture, table.on_line, table.dtype, "the fit")
        fitted = Estimate(mixture, self.family, self.log_likelihood, self.status, self.standard_errors)
        check_same_data(table, fitted, self.n, self.given, self.method)
        estimates = refit_resamples(key, self.given, table, mixture, self.method, self.refined, resamples)
        n = np.full(resamples, table.n, table.dtype)
        fits = Fit.of(estimates, self.given, n, self.given.parameter_count(mixture), self.method, self.refined)
        fits = dataclasses.replace(fits, column_names=self.column_names)
        return fits if self.mixture.on_line == table.on_line else fits.in_column()

    def in_column(self) -> "Fit":
        """A fit on the line, with locations of shape `(k, 1)`."""
        mixture, errors = (Mixture(m.locations[..., None], m.weights) for m in (self.mixture, self.standard_errors))
        return dataclasses.replace(self, mixture=mixture, standard_errors=errors)

    def table(self) -> display.Table:
        """A row for each spike, with its standard errors."""
        spikes = self.mixture.table(log_likelihood=self.log_likelihood, status=display.status_names(self.status))
        errors = {f"{name}_error": column for name, column in self.standard_errors.table().items()}
        shared = {name: spikes.pop(name) for name in ("log_likelihood", "status")}
        return display.Table(spikes | {name: errors[name] for name in errors if "problem" not in name} | shared)
