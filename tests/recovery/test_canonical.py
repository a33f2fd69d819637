import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmoments.recovery.line.canonical import (
    compute_jacobian,
    compute_moments,
    convert_to_canonical,
    convert_to_jacobi,
)
from tests.helpers import assert_close

INTERVAL = jnp.array([-0.5]), jnp.array([2.0])
pytestmark = pytest.mark.usefixtures("allow_rank_promotion")
# The uniform distribution has p = j / (2j + 1) at order 2j, and 1 / 2 at every odd order.
UNIFORM = jnp.array([0, 1 / 3, 2 / 5, 3 / 7, 0.5, 0.5, 0.5, 0.5])[:, None]


@pytest.fixture
def allow_rank_promotion():
    """Kernels rely on it, and `map_problems` allows it for them."""
    with jax.numpy_rank_promotion("allow"):
        yield


@jax.jit(static_argnums=1)
def convert_to_moments(canonical, order):
    return compute_moments(convert_to_jacobi(canonical, INTERVAL), order)


def test_canonical_moments_of_uniform_distribution():
    powers = np.arange(1, 9)
    assert_close(convert_to_moments(UNIFORM, 8)[:, 0], (2.0**powers - (-0.5) ** powers) / (2.5 * powers), 1e-15)
    assert_close(convert_to_canonical(convert_to_jacobi(UNIFORM, INTERVAL), INTERVAL), UNIFORM, 1e-15)


def test_jacobian_agrees_with_autodiff():
    canonical = jnp.asarray(np.random.default_rng(0).random((8, 1))).at[0].set(0)
    weights = jnp.linspace(1, 2, 11)[:, None]
    expected = jax.jacfwd(lambda p: weights * convert_to_moments(p, 11))(canonical)[1:, 0]
    actual = compute_jacobian(canonical, INTERVAL, convert_to_moments(canonical, 11), weights)
    assert_close(actual, expected * (canonical * (1 - canonical))[None], 1e-14)
