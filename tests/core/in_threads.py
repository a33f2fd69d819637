"""Public calls in concurrent threads. `test_deadlocks.py` runs this in a process that it can kill."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import jaxmoments as jm
from tests.quick import compile_quickly

THREAD_COUNT, CALL_COUNT = 4, 8
RNG = np.random.default_rng(1)
DATA = RNG.normal(0, 4, (2, 24))[RNG.integers(2, size=500)] + RNG.normal(size=(500, 24))
OBSERVATIONS = RNG.normal(size=(600, 256))
MIXTURE = jm.Mixture(np.array([[0.1, 0.2, 0.3], [0.5, -0.4, 0.1]]), np.array([0.4, 0.6]))
MOMENTS = np.tile([1.0, 0.5, 0.34, 0.26], (80_000, 1))


def map_in_threads(function, count=CALL_COUNT):
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(lambda _: np.asarray(function()), range(count)))


def fit_and_classify():
    return jm.fit(DATA, jm.Gaussian(), 2).posterior(DATA)


@jax.jit
def compute_score(locations):
    def compute_log_likelihood(scale):
        family = jm.Gaussian(covariance=scale * jnp.eye(24))
        return jm.log_likelihood(jm.Mixture(locations, jnp.full(2, 0.5)), family, DATA[:50])

    return jax.vmap(jax.grad(compute_log_likelihood))(jnp.linspace(1, 2, 64))


def query_in_threads(plane):
    return map_in_threads(lambda: MIXTURE.project(plane).moments(3), 2)[0]


def run_host_trial(key):
    return {"score": map_in_threads(lambda: compute_score(DATA[:2]), 2)[0]}


def run_traced_trial(key):
    return {"score": compute_score(jax.random.normal(key, (2, 24)))}


CALLS = {
    "fit and a method of its result": fit_and_classify,
    "the caller's jit, vmap and grad": lambda: compute_score(DATA[:2]),
    "FFTs": lambda: jm.mra.log_likelihood(OBSERVATIONS[0], OBSERVATIONS, 3.0),
    "a batch in blocks": lambda: jm.recover(MOMENTS).mixture.locations,
    "an oracle with threads": lambda: jm.recover_projected(query_in_threads, 2, 3).mixture.locations,
    "a host study with threads": lambda: jm.study.run(run_host_trial, {}, 1, host=True).score,
    "a traced study": lambda: jm.study.run(run_traced_trial, {}, 2).score,
}

if __name__ == "__main__":
    # XLA's pool has a thread for each core, and a deadlock needs as many concurrent calls.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    jax.config.update("jax_enable_x64", True)
    compile_quickly()
    for name, call in CALLS.items():
        print(name, file=sys.stderr, flush=True)
        expected = np.asarray(call())
        for actual in map_in_threads(call):
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, err_msg=name)
