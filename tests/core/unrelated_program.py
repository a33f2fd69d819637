"""Lower a program before and after the first import of jaxmoments. `test_deadlocks.py` runs this in a new process."""

import sys

import jax
import jax.numpy as jnp
import numpy as np


def solve_and_decompose(matrices):
    solution = jnp.linalg.solve(matrices, matrices**2)
    factors = jnp.linalg.cholesky(solution), jnp.linalg.eigh(solution), jnp.linalg.qr(solution)
    return factors, jnp.linalg.svd(solution), jnp.fft.fft2(solution)


def lower_program():
    jax.clear_caches()
    return jax.jit(solve_and_decompose).lower(jax.ShapeDtypeStruct((512, 24, 24), np.float32)).as_text()


if __name__ == "__main__":
    expected = lower_program()
    assert "jaxmoments" not in sys.modules
    import jaxmoments as jm

    jm.Mixture(np.array([0.2, 0.7]), np.array([0.5, 0.5])).moments(2)
    assert lower_program() == expected
