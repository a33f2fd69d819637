"""A mixture of a family's distributions: its likelihood and its samples."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.arguments import random_key, whole_number
from .._core.mixture import Mixture
from .._core.precision import is_direct, public, working_dtype
from .estimate import in_dtype
from .family import Family
from .line.likelihood import log_mixture, total_log_likelihood
from .summary import streamed, without_columns
from .table import Table


@public
def log_likelihood(mixture: Mixture, family: Family, data: Any, *, counts: Any = None) -> Float[ArrayLike, ""]:
    """The log-likelihood of all the data, with its constants.

    Args:
        mixture: one mixture, with weights that sum to one.
        family: with nothing left to estimate, as in `Fit.family`.
        data: as for `fit`.
        counts: how often each row occurred.

    >>> import jaxmoments as jm
    >>> round(float(log_likelihood(jm.Mixture([0.0, 1.0], [0.5, 0.5]), jm.Binomial(3), [0, 3])), 4)
    -1.3863
    """
    table = check_family(family).read(data, counts)
    return compute_log_likelihood(matched(mixture, table.on_line, table.dtype, "mixture"), family, table)


def compute_log_likelihood(mixture: Mixture, family: Family, table: Table) -> Float[Array, ""]:
    """Return `log_likelihood` for checked arguments."""
    if table.on_line:
        return total_log_likelihood(in_dtype(without_columns(family, table), table.dtype), streamed(table), mixture)
    densities = log_mixture(family.log_densities(table, mixture.locations).T, mixture.weights)
    return jnp.where(table.frequencies == 0, 0, table.frequencies * densities).sum()


@public
def sample(key: PRNGKeyArray, mixture: Mixture, family: Family, n: int) -> Any:
    """n independent observations, each from a spike drawn by weight.

    Args:
        key: a JAX random key.
        mixture: one mixture.
        family: with nothing left to estimate.
        n: the number of observations.

    >>> import jaxmoments as jm
    >>> sample(jax.random.key(0), jm.Mixture([1.0], [1.0]), jm.Binomial(5), 3).tolist()
    [5, 5, 5]
    """
    check_mixture(mixture, "mixture")
    check_support(mixture, check_family(family), "mixture")
    mixture = in_dtype(mixture, working_dtype(mixture.locations, mixture.weights))
    return _sample(random_key(key), mixture, family, whole_number(n, "n", least=0))


@eqx.filter_jit
def _sample(key: PRNGKeyArray, mixture: Mixture, family: Family, n: int) -> Array:
    choosing, drawing = jax.random.split(key)
    spikes = jax.random.choice(choosing, len(mixture.weights), (n,), p=mixture.weights)
    return family.sample(drawing, mixture.locations[spikes])


def check_family(family: Any) -> Family:
    """`family`, if it is one."""
    if not isinstance(family, Family):
        raise ValueError(f"`family` must be an instance of a family, such as `jm.Poisson()`, not {family!r}.")
    return family


def check_mixture(mixture: Any, name: str) -> None:
    """Raise unless this is one mixture."""
    if not isinstance(mixture, Mixture):
        raise ValueError(f"`{name}` must be a `jm.Mixture`, such as a fit's `.mixture`, not {type(mixture).__name__}.")
    if mixture.weights.ndim != 1:
        raise ValueError(f"`{name}` must be one mixture, not a batch of {mixture.weights.shape[:-1]}. Use `jax.vmap`.")


def check_support(mixture: Mixture, family: Family, name: str) -> None:
    """In a direct call, raise unless the family can draw from this mixture."""
    if not is_direct():
        return
    (low, high), locations, weights = family.support, np.asarray(mixture.locations), np.asarray(mixture.weights)
    if not (np.isfinite(locations) & (low <= locations) & (locations <= high)).all():
        raise ValueError(f"The locations of `{name}` must be finite and between {low} and {high}.")
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ValueError(f"The weights of `{name}` must be finite, not negative and not all zero.")


def matched(mixture: Any, on_line: bool, dtype: np.dtype, name: str) -> Mixture:
    """One mixture, in the rank and the dtype of the data."""
    check_mixture(mixture, name)
    if on_line and mixture.locations.shape[1:] == (1,):
        mixture = Mixture(mixture.locations[:, 0], mixture.weights)
    if mixture.on_line != on_line:
        wanted = "(k,)" if on_line else "(k, d)"
        raise ValueError(f"For these data, `{name}` needs locations of shape {wanted}, not {mixture.locations.shape}.")
    return in_dtype(mixture, dtype)
