import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxmoments as jm
from jaxmoments._core import deadlocks
from jaxmoments._core.compiling import Compiled
from jaxmoments._core.precision import public

# Under the suite's own timeout, which would leave the process running.
TIMEOUT_SECONDS = 280
CAN_DEADLOCK = jax.__version_info__ < (0, 12)
MATRICES = np.random.default_rng(0).normal(size=(3, 14, 24, 24))
DEFINITE = MATRICES @ MATRICES.mT + np.eye(24)


def test_public_calls_finish_in_concurrent_threads(monkeypatch):
    # OpenBLAS's own threads busy-wait, which takes minutes on a loaded machine.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    command = [sys.executable, "-m", "tests.core.in_threads"]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS, cwd=Path(__file__).parents[2])


def test_unrelated_program_lowers_identically_after_a_public_call():
    command = [sys.executable, "-m", "tests.core.unrelated_program"]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS, cwd=Path(__file__).parents[2])


def solve_and_transform(matrix):
    return abs(jnp.fft.fft(jnp.linalg.solve(matrix, matrix**2))).sum()


def count_loops(function):
    text = jax.jit(function).lower(np.tile(DEFINITE[0], (6, 1, 1))).as_text()
    return text.count("stablehlo.while")


@pytest.mark.parametrize(
    "transform", [lambda f: f, jax.vmap, lambda f: jax.vmap(jax.grad(f))], ids=["jit", "vmap", "grad"]
)
def test_only_operations_inside_a_public_call_become_loops(transform):
    # Both calls go through the caches of one jitted function.
    shared = jax.jit(solve_and_transform)
    guarded_count = count_loops(transform(public(shared)))
    assert (guarded_count > count_loops(transform(shared))) == CAN_DEADLOCK


@pytest.fixture
def split_batches(monkeypatch):
    """The batch shapes that the guard is asked to split."""
    batches, create_loop = [], deadlocks._create_loop

    def record_batch(function, batch, max_count):
        batches.append(batch)
        return create_loop(function, batch, max_count)

    monkeypatch.setattr(deadlocks, "_create_loop", record_batch)
    return batches


def test_backward_pass_of_eager_gradient_is_guarded(split_batches):
    _, pull_back = jax.vjp(public(solve_and_transform), DEFINITE[0, :5])
    split_batches.clear()
    pull_back(1.0)
    assert bool(split_batches) == CAN_DEADLOCK


def test_worker_threads_are_guarded(split_batches):
    batch = np.tile(DEFINITE[0], (40, 1, 1))
    public(Compiled(jax.vmap(solve_and_transform), ()).in_blocks)(batch.shape[:1], batch)
    assert bool(split_batches) == CAN_DEADLOCK


@pytest.mark.parametrize("host", [False, True])
def test_trial_of_a_study_is_guarded(split_batches, host):
    jm.study.run(lambda key: {"total": solve_and_transform(jnp.asarray(DEFINITE[0, :3]))}, {}, 1, host=host)
    assert bool(split_batches) == CAN_DEADLOCK


@pytest.mark.parametrize(
    "compute",
    [
        lambda xp, a: xp.linalg.cholesky(a),
        lambda xp, a: xp.linalg.solve(a, a[..., :5] ** 2),
        lambda xp, a: xp.linalg.eigvalsh(a + 0j),
        lambda xp, a: xp.sort(xp.linalg.eigvals(a).real),
        lambda xp, a: xp.linalg.svd(a[..., :20], compute_uv=False),
        lambda xp, a: abs(xp.linalg.qr(a[..., :20])[0]),
    ],
    ids=["cholesky", "solve", "eigh", "eig", "svd", "qr"],
)
def test_large_lapack_batch_matches_numpy(compute):
    batch = np.concatenate([DEFINITE, 2 * DEFINITE])
    np.testing.assert_allclose(jax.jit(public(lambda a: compute(jnp, a)))(batch), compute(np, batch), atol=1e-9)


def test_gradient_of_large_lapack_batch_matches_closed_form():
    gradient = jax.jit(jax.grad(public(lambda a: jnp.linalg.slogdet(a)[1].sum())))(DEFINITE)
    np.testing.assert_allclose(gradient, scipy.linalg.inv(DEFINITE).mT, atol=1e-12)


@pytest.mark.parametrize("name", ["fft", "irfft", "rfft2", "irfft2", "fftn", "ifftn"])
def test_large_fft_matches_numpy(name):
    array = np.random.default_rng(0).normal(size=(7, 90, 61))
    np.testing.assert_allclose(public(getattr(jnp.fft, name))(array), getattr(np.fft, name)(array), atol=1e-10)


def test_symbolic_batch_can_be_exported():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 24, 24"), float)
    exported = jax.export.export(jax.jit(public(jnp.linalg.cholesky)))(shape)
    np.testing.assert_allclose(exported.call(DEFINITE[0]), np.linalg.cholesky(DEFINITE[0]), atol=1e-12)
