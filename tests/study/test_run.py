import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxmoments as jm

run = jm.study.run


def draw(key, sigma=1.0, **_):
    return {"u": jax.random.uniform(key), "scaled": sigma * jax.random.uniform(key)}


def test_results_are_labelled_and_each_static_value_is_traced_once():
    traces = []

    def trial(key, sigma, k, shift, method):
        traces.append((k, method))
        return {"value": sigma * k + shift + len(method)}

    grid = {"sigma": [0.5, 0.25, 2], "k": np.array([3, 1]), "shift": jnp.array([0.0, 10.0]), "method": ["ab"]}
    results = run(trial, grid, 2, key=jax.random.key(7))
    assert traces == [(3, "ab"), (1, "ab")]
    assert results.value.dims == ("sigma", "k", "shift", "method", "replicate")
    assert results.sigma.values.tolist() == [0.5, 0.25, 2]
    assert (results.value == results.sigma * results.k + results["shift"] + 2).all()
    versions = {"jax_version": jax.__version__, "jaxmoments_version": jm.__version__}
    assert results.attrs | versions | {"key": "[0, 7]", "device": "cpu"} == results.attrs


def test_keys_are_distinct_and_uniform():
    u = run(draw, {"sigma": np.arange(30.0), "other": np.arange(30.0)}, 20).u.values.ravel()
    assert len(set(u)) == len(u)
    assert stats.kstest(u, "uniform").pvalue > 1e-3


def test_a_key_depends_on_the_values_at_its_point_and_nothing_else():
    whole = run(draw, {"sigma": [0.5, 1.0, 2.0], "n": [4]}, 7)
    for grid, options in [
        ({"n": [4.0, 4.5], "sigma": [2, 0.5]}, {}),
        ({"sigma": [2.0, 0.5], "n": [4]}, {"chunk_size": 3}),
        ({"sigma": [2.0], "n": [4]}, {"static": "sigma", "key": jax.random.PRNGKey(0)}),
        ({"sigma": [2.0, 0.5], "n": [4]}, {"host": True}),
    ]:
        part = run(draw, grid, 5, **options).sel(n=4, drop=True)
        xr.testing.assert_equal(part, whole.sel(n=4, drop=True).sel(sigma=part.sigma, replicate=range(5)))
    assert (run(draw, {"sigma": [0.5, 1.0, 2.0], "n": [4]}, 7, key=jax.random.key(1)).u != whole.u).all()


def test_paired_axes_see_the_same_data():
    u = run(draw, {"sigma": [0.5, 1.0], "method": ["a", "b"], "n": [1.0, 2.0]}, 3, paired=("sigma", "method")).u
    assert (u == u.isel(sigma=0, method=0, drop=True)).all()
    assert len(np.unique(u)) == 6


@pytest.mark.parametrize("host", [False, True])
def test_outputs_are_padded_and_otherwise_keep_their_dtype(host):
    def trial(key, k):
        outputs = {"index": jnp.arange(k), "mask": jnp.ones((k, 2), bool), "count": k, "flag": k > 2}
        return outputs | ({"extra": jnp.bfloat16(5)} if k == 3 else {})

    results = run(trial, {"k": [2, 3]}, 2, host=host).isel(replicate=1)
    np.testing.assert_array_equal(results["index"], [[0, 1, np.nan], [0, 1, 2]])
    np.testing.assert_array_equal(results["mask"][0, :, 0], [1, 1, np.nan])
    np.testing.assert_array_equal(results["extra"], [np.nan, 5])
    assert results["mask"].dims == ("k", "mask_dim_0", "mask_dim_1")
    assert (results["count"].dtype.kind, results["flag"].dtype.kind) == ("i", "b")


def test_a_host_trial_may_vary_in_size_and_return_text():
    def trial(key):
        size = int(jax.random.randint(key, (), 0, 4))
        return {"size": size, "ones": [1] * size, "word": "a" * size}

    results = run(trial, {}, 12, host=True)
    np.testing.assert_array_equal(results["ones"].count("ones_dim_0"), results["size"])
    np.testing.assert_array_equal(results["word"].str.len(), results["size"])


def test_odd_values_reach_the_trial_and_the_results_save_to_netcdf(tmp_path):
    seen = []

    def trial(key, noise, flag):
        seen.append(noise)
        return {"flag_again": flag, "vector": np.ones(2), "count": 3}

    values = [None, 1e-3, "auto", (0, 1)]
    results = run(trial, {"noise": values, "flag": [True]}, 2, key=jax.random.key(2**40 - 1), paired="flag", host=True)
    assert seen[::2] == values
    assert results.noise.values.tolist() == ["None", "0.001", "auto", "(0, 1)"]
    results.to_netcdf(tmp_path / "results.nc", engine="scipy")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "results.nc", engine="scipy"), results)


def test_complex_outputs_large_integers_and_unicode_names_save_to_netcdf(tmp_path):
    def trial(key, σ, seed, size):
        integers = {"signed": -(2**62) - 1, "unsigned": np.uint64(2**64 - 1)}
        floats = {"z": σ + 2j, "narrow": np.complex64([1j, σ]), "half": np.float16(σ)}
        return integers | floats | {"flag": σ > 1, "λ": "é"}

    results = run(trial, {"σ": [0.5, 2.0], "seed": [2**70, 1], "size": [2**53 + 1]}, 2, host=True)
    assert results.seed.values.tolist() == [str(2**70), "1"]
    results.to_netcdf(tmp_path / "results.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "results.nc", engine="h5netcdf"), results)


def test_study_on_tpu_defaults_to_float32_and_rejects_float64(monkeypatch):
    monkeypatch.setattr("jaxmoments.study.running.has_float64", lambda platform: False)
    results = run(draw, {}, 2)
    assert (results.u.dtype, results.attrs["dtype"]) == (np.float32, "float32")
    with pytest.raises(ValueError, match=r"`dtype` is 'float64'.*IEEE"):
        run(draw, {}, 2, dtype="float64")


def test_a_host_trial_that_raises_counts_as_failed():
    def trial(key, sigma):
        if sigma > 1 and jax.random.uniform(key) < 0.5:
            raise np.linalg.LinAlgError("singular")
        return {"one": 1}

    with pytest.warns(RuntimeWarning, match=r"of 20 trials raised.*singular.*'sigma': 2.0"):
        results = run(trial, {"sigma": [1.0, 2.0]}, 10, host=True)
    unlucky = (run(draw, {"sigma": [2.0]}, 10).u < 0.5).sum()
    assert jm.study.mean(results).failed.values.tolist() == [0, unlucky]
    with pytest.raises(ZeroDivisionError):
        run(lambda key: 1 / 0, {}, 2, host=True)


@pytest.mark.parametrize(("wide", "dtype"), [(False, "float64"), (True, np.float32)])
def test_precision_is_the_studys_own_and_leaves_the_callers_programs_working(wide, dtype):
    table = np.array([0.1, 0.2])
    with jax.enable_x64(wide):
        results = run(lambda key, x: {"y": x * table}, {"x": [1.0]}, 1, dtype=dtype)
        later = jax.jit(lambda x: x * table)(1.0)
    np.testing.assert_array_equal(results.y.values.ravel(), table.astype(dtype), strict=True)
    assert later.dtype == (np.float64 if wide else np.float32)


def test_an_array_that_a_narrower_program_holds_keeps_its_digits():
    table = np.array([0.1, 0.2])
    scale = jax.jit(lambda x: x * table)
    with jax.enable_x64(False):
        scale(1.0)
        assert run(lambda key: {"y": scale(1.0)}, {}, 1).y.values.ravel().tolist() == [0.1, 0.2]
        assert scale(jnp.ones(2)).dtype == np.float32


def test_a_rerun_compiles_nothing_unless_the_trial_has_changed(caplog):
    settings = {"scale": 2.0}

    def compilations():
        caplog.clear()
        with jax.log_compiles():
            assert run(lambda key, x: {"y": settings["scale"] * x}, {"x": [1.0]}, 1).y == settings["scale"]
        return caplog.text.count("Compiling jit(block)")

    assert compilations() == 1
    assert compilations() == 0
    settings["scale"] = 3.0
    assert compilations() == 1


def test_a_key_that_the_trial_closes_over_is_part_of_it():
    for fixed in map(jax.random.key, (1, 2)):
        assert run(lambda key, fixed=fixed: draw(fixed), {}, 1).u == draw(fixed)["u"].item()


def test_blocks_keep_to_the_memory_budget(monkeypatch):
    def trial(key):
        # Many arrays are alive at once, which a first guess from the largest one misses.
        state = jax.lax.fori_loop(0, 2, lambda _, s: [jnp.roll(a, 1) for a in s], [jnp.ones(100) * draw(key)["u"]] * 40)
        return {"total": sum(state).sum()}

    sizes, call = [], jax.stages.Compiled.__call__
    monkeypatch.setattr(jax.stages.Compiled, "__call__", lambda f, *a: sizes.append(f.memory_analysis()) or call(f, *a))
    results = run(trial, {}, 100, memory=400_000)
    assert 0 < max(size.temp_size_in_bytes for size in sizes) <= 400_000
    np.testing.assert_allclose(results.total, 4000 * run(draw, {}, 100).u)


def test_blocks_of_lapack_calls_run_side_by_side():
    def trial(key):
        a, b = jax.random.uniform(key, (2, 4, 4)) + 4 * jnp.eye(4)[None]
        return {"a": a, "b": b, "x": jnp.linalg.solve(a, b), "y": jnp.linalg.solve(b, a)}

    results = run(trial, {}, 70_001)
    np.testing.assert_allclose(results.x, np.linalg.solve(results.a, results.b), atol=1e-14)


def test_the_bar_shows_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    run(draw, {}, 100)
    assert "Running trials" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"sigma": []}}, "no values"),
        ({"grid": {"sigma": 0.1}}, "list of values"),
        ({"grid": {"sigma": "abc"}}, "list of values"),
        ({"grid": {"sigma": [1, 1.0]}}, "more than once"),
        ({"grid": {"sigma": [None, "None"]}}, "more than once"),
        ({"grid": {"sigma": [np.nan]}}, "real numbers"),
        ({"grid": {"sigma": [len]}}, "look the object up"),
        ({"grid": {"replicate": [1]}}, "Rename"),
        ({"grid": [1]}, "must map names"),
        ({"grid": {"u": [1]}}, "'u' would name two things"),
        ({"trial": lambda key: {"a": jnp.ones(2), "a_dim_0": 1}}, "'a_dim_0' would name two things"),
        ({"trial": lambda key, k: {"a": jnp.ones((1,) * k)}, "grid": {"k": [1, 2]}}, "1 axes in one trial and 2"),
        ({"trial": lambda key: 1.0}, "dict of arrays"),
        ({"trial": lambda key: {"a": jm.Mixture([0.0], [1.0])}}, "each field"),
        ({"trial": lambda key: {"a": None}, "host": True}, "each field"),
        ({"paired": "method"}, "`paired` names 'method'"),
        ({"replicates": 0}, "`replicates`"),
        ({"grid": {"sigma": [1.0, 2.0]}, "replicates": 2**31}, "4,294,967,296 trials"),
        ({"grid": {"sigma": range(10**12)}}, "more than 1,000,000 values"),
        ({"grid": dict.fromkeys("abcd", range(100))}, "100,000,000 combinations"),
        ({"grid": dict.fromkeys("ab", range(100))}, "10,000 compilations"),
        ({"trial": lambda key: {"a": jax.random.normal(key, (2**20,))}, "replicates": 2**20}, "8,192 GiB"),
        ({"key": 0}, "`key`"),
        ({"key": jax.random.split(jax.random.key(0))}, "one key"),
        ({"dtype": int}, "`dtype`"),
        ({"devices": []}, "`devices`"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        run(**{"trial": draw, "grid": {}, "replicates": 2} | arguments)


def test_an_untraceable_trial_is_told_what_to_do():
    with pytest.raises(jax.errors.ConcretizationTypeError, match="host=True"):
        run(lambda key, x: {"y": float(x)}, {"x": [0.5]}, 1)
