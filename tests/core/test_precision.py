import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmoments as jm
from tests.helpers import assert_close, moments_of

LOCATIONS = np.array([0.1, 0.45, 0.9])
MOMENTS = moments_of(LOCATIONS, [0.2, 0.3, 0.5], 6)


@pytest.mark.parametrize("modes", [(False, True, False), (True, False, True)])
def test_both_modes_in_one_process(modes):
    for wide in modes:
        with jax.enable_x64(wide):
            for moments in (MOMENTS, MOMENTS.tolist()):
                locations = jm.recover(moments).mixture.locations
                assert isinstance(locations, jax.Array if wide else np.ndarray)
                assert locations.dtype == np.float64
                assert_close(np.asarray(locations), LOCATIONS, 1e-13)
            captured = jax.jit(lambda: jm.recover(MOMENTS).mixture.locations)()
            assert captured.dtype == (np.float64 if wide else np.float32)
            assert_close(np.asarray(captured), LOCATIONS, 1e-4)
            assert jax.enable_x64.value == wide


def test_jax_arrays_and_gradients_stay_in_float32():
    with jax.enable_x64(False):
        moments = jnp.asarray(MOMENTS)
        assert isinstance(jm.recover(moments, support=(0, 1)).residual, jax.Array)
        gradient = jax.grad(lambda m: jm.recover(m).mixture.moments(3)[3])(moments)
    assert gradient.dtype == np.float32
    assert_close(np.asarray(gradient), np.eye(6)[3], 1e-3)


def test_the_rounding_of_float32_counts_as_noise_in_float64():
    moments = moments_of([0.3, 0.7], [0.4, 0.6], 8).astype(np.float32)
    with jax.enable_x64(False):
        result = jm.recover(moments)
    assert (result.residual.dtype, result.rank, result.status) == (np.float64, 2, jm.Status.OK)


def test_results_chain_in_float64():
    with jax.enable_x64(False):
        mixture = jm.recover(MOMENTS).mixture
        assert_close(mixture.moments(5), MOMENTS, 1e-14)
        assert jm.transport_distance(mixture, jm.Mixture(LOCATIONS, [0.2, 0.3, 0.5])) < 1e-13


@pytest.mark.parametrize("is_x64", [False, True])
def test_tpu_computes_in_float32_and_counts_its_rounding(monkeypatch, is_x64):
    monkeypatch.setattr("jaxmoments._core.precision.default_platform", lambda: "tpu")
    with jax.enable_x64(is_x64):
        result = jm.recover(moments_of([0.3, 0.7], [0.4, 0.6], 6))
    assert (result.mixture.locations.dtype, result.rank, result.status) == (np.float32, 2, jm.Status.OK)
    assert_close(np.asarray(result.mixture.moments(3)), moments_of([0.3, 0.7], [0.4, 0.6], 4), 1e-5)


def test_strict_promotion_is_respected():
    with jax.numpy_dtype_promotion("strict"):
        mixture = jm.recover(MOMENTS[:2].astype(np.float32), noise=1e-6, support=(0, 1)).mixture
        assert jm.transport_distance(mixture, mixture) == 0


def test_importing_changes_no_setting():
    script = (
        "import sys, jaxmoments as jm; assert 'jax' not in sys.modules; import jax; before = dict(jax.config.values); "
        "[getattr(jm, name) for name in dir(jm)]; assert before.items() <= jax.config.values.items()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
