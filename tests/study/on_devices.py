"""Checks that need several devices. `test_devices.py` runs each in processes of its own."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import _jax

import jaxmoments as jm
from jaxmoments._core.batching import map_problems
from jaxmoments._core.rows import Rows, first_bad_row, sum_rows
from tests.quick import compile_quickly

SIGNAL = np.array([2.0, 1.0, 0.0, -1.0, 0.0])


def placed(array, mesh, *spec):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, P(*spec)), lambda index: array[index])


def meshes():
    return [jax.make_mesh((4,), ("rows",), (kind,)) for kind in (AxisType.Auto, AxisType.Explicit)]


def observations(count):
    rng = np.random.default_rng(0)
    return SIGNAL[(np.arange(5) + rng.integers(5, size=(count, 1))) % 5] + rng.normal(size=(count, 5))


def assert_near(actual, expected, tolerance=1e-11):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def batches():
    def scaled(vectors, scale):
        outputs = (jax.ShapeDtypeStruct((2,), float),)
        return map_problems(lambda x, scale: [jnp.sin(x * scale)], [vectors], [scale], outputs)[0]

    def with_gradient(function):
        return jax.jit(jax.value_and_grad(lambda *arguments: function(*arguments).sum(), (0, 1)))

    vectors = np.random.default_rng(0).normal(size=(604, 2))
    for mesh in meshes():
        own = jax.shard_map(scaled, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
        for function, count, spec in [
            (scaled, 604, "rows"),
            (own, 604, "rows"),
            (scaled, 603, None),
            (scaled, 3, None),
        ]:
            part = vectors[:count]
            expected = np.sin(2 * part).sum(), (2 * np.cos(2 * part), (part * np.cos(2 * part)).sum())
            assert_near(with_gradient(function)(placed(part, mesh, spec), 2.0), expected)

        stacked = vectors[:24].reshape(3, 8, 2)
        assert_near(jax.jit(scaled)(placed(stacked, mesh, None, "rows"), 2.0), np.sin(2 * stacked))

        moments = placed(np.tile([1, 0.5, 0.34, 0.26], (300, 1)), mesh, "rows")
        program = jax.jit(jax.vmap(jm.recover)).lower(moments).compile()
        assert "all-gather" not in program.as_text()
        assert_near(program(moments).mixture.locations, np.tile([0.2, 0.8], (300, 1)))


def check_sharded_library_calls():
    matrices = np.random.default_rng(0).normal(size=(12, 4, 30, 30))
    matrices = matrices + matrices.mT
    for mesh in meshes():
        for actual, expected in [(jnp.linalg.eigvalsh, np.linalg.eigvalsh), (jnp.fft.rfft2, np.fft.rfft2)]:
            manual = jax.shard_map(actual, mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
            for function, spec in [(actual, ["rows"]), (actual, [None, "rows"]), (manual, ["rows"])]:
                with jax.set_mesh(mesh):
                    assert_near(jax.jit(function)(placed(matrices, mesh, *spec)), expected(matrices))


def sums():
    def total(frequency, table):
        return sum_rows(
            lambda f, chunk, weights: weights @ jnp.sin(f * chunk), frequency, Rows.of(table, table.dtype), 7
        ).sum()

    for mesh in meshes():
        for count, spec in [(100, "rows"), (101, None), (2, None)]:
            table = observations(count)
            found = jax.jit(jax.value_and_grad(total, (0, 1)))(2.0, placed(table, mesh, spec))
            assert_near(found, (np.sin(2 * table).sum(), ((table * np.cos(2 * table)).sum(), 2 * np.cos(2 * table))))
        table = placed(observations(1000), mesh, "rows")
        assert "all-gather" not in jax.jit(jm.mra.summarize).lower(table).compile().as_text()
        assert_near(jm.mra.summarize(table), jm.mra.summarize(observations(1000)), 1e-9)
        check_summary(mesh)


def check_summary(mesh):
    counts = np.random.default_rng(0).poisson(3.0, 1000).astype(float)
    summary = jm.summarize(placed(counts, mesh, "rows"), jm.Poisson(), 2)
    falling = np.cumprod([counts**0, counts, counts - 1, counts - 2], 0)
    assert_near(summary.moments, falling.mean(1))


def trial(key, sigma, k):
    return {"x": sigma * jax.random.normal(key, (k,))}


def studies(folder):
    grid, alone = {"sigma": [0.5, 1.0, 2.0], "k": [1, 2]}, jax.local_devices()[:1]
    expected = jm.study.run(trial, grid, 37, devices=alone)
    for replicates, options in [
        (37, {}),
        (5, {"host": True}),
        (17, {"checkpoint": folder}),
        (37, {"checkpoint": folder}),
    ]:
        results = jm.study.run(trial, grid, replicates, **options)
        assert results.attrs["device_count"] == 4
        assert_near(results.x.values, expected.x.values[:, :, :replicates])
    assert_near(jm.study.run(trial, grid, 37, checkpoint=folder, devices=alone).x.values, expected.x.values)
    with pytest.raises(ValueError, match="different `key`"):
        jm.study.run(trial, grid, 37, checkpoint=folder, key=jax.random.key(1))

    def edited(key, sigma, k):
        return {"x": trial(key, sigma, k)["x"] + ((sigma, k) == (2.0, 2))}

    # The processes share the replay, and only the last one sees the edited point.
    assert_near(jm.study.run(trial, grid, 37, checkpoint=folder, host=True).x.values, expected.x.values)
    with pytest.raises(ValueError, match=r"'x' of replicate \d+ at {'k': 2, 'sigma': 2.0}"):
        jm.study.run(edited, grid, 37, checkpoint=folder, host=True)


def one_process(folder):
    jax.config.update("jax_num_cpu_devices", 4)
    compile_quickly()
    batches()
    check_sharded_library_calls()
    sums()
    studies(folder)


def two_processes(folder, address, rank):
    jax.config.update("jax_num_cpu_devices", 2)
    # Gloo would listen on the address of the machine's name, and JAX has no setting for that.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(
        address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    compile_quickly()
    studies(folder)
    calls = []
    jm.study.run(lambda key: {"calls": calls.append(key) or 1}, {}, 7, host=True)
    assert len(calls) == 4 - int(rank)
    with pytest.raises(ValueError, match="same `key`"):
        jm.study.run(trial, {"sigma": [1.0], "k": [1]}, 2, key=jax.random.key(int(rank)))

    table = observations(1000)
    fit = jm.mra.fit(placed(table, meshes()[1], "rows"), 1.0, init=np.ones(5) + SIGNAL)
    value, gradient = jax.value_and_grad(jm.mra.log_likelihood)(np.asarray(fit.signal), table, 1.0)
    assert_near(fit.log_likelihood, value)
    assert abs(gradient).max() < 0.05
    assert jm.mra.distance(np.asarray(fit.signal), SIGNAL) < 0.3
    check_summary(meshes()[0])
    table[901, 2] = np.nan
    assert first_bad_row(placed(table, meshes()[1], "rows")) == 901


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    globals()[sys.argv[1]](*sys.argv[2:])
