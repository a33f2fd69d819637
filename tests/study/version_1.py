"""The studies in `checkpoints/version_1`, which jaxmoments 0.1.0 wrote by running this file."""

import time
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxmoments as jm

DIRECTORY = Path(__file__).parent / "checkpoints" / "version_1"
GRID = {"σ": [0.5, 2.0], "k": [1, 2], "method": [None, "fast"]}
REPLICATES = 3


def compute_traced(key, σ, k, method):
    x = σ * jax.random.normal(key, (k,))
    return {"x": x, "z": jnp.exp(1j * x[0]), "count": 2**60 + k}


def compute_on_host(key, σ, k, method):
    return {"u": σ * float(jax.random.uniform(key)), "label": f"{method}-{k}"}


def compute_with_timing(key, σ, k, method):
    return compute_on_host(key, σ, k, method) | {"seconds": time.perf_counter() % 1}


TRIALS = {"traced": compute_traced, "host": compute_on_host, "timed": compute_with_timing}


def run_study(name, checkpoint, replicates=REPLICATES, trial=None):
    options = {"key": jax.random.key(5), "paired": "method", "host": name != "traced", "checkpoint": checkpoint}
    return jm.study.run(trial or TRIALS[name], GRID, replicates, **options)


if __name__ == "__main__":
    for name in TRIALS:
        run_study(name, DIRECTORY / name)
