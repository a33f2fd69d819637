import shutil
import time

import jax
import numpy as np
import pytest
import xarray as xr

import jaxmoments as jm
from tests.study import version_1

run, load = jm.study.run, jm.study.load
GRID = {"sigma": [0.5, 2.0], "k": [1, 2]}


def trial(key, sigma, k):
    return {"x": sigma * np.asarray(jax.random.uniform(key, (k,)))}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def truncate_records(directory):
    for path in directory.glob("study-*.json"):
        path.write_bytes(path.read_bytes()[:30])


def copy_version_1(name, directory):
    return shutil.copytree(version_1.DIRECTORY / name, directory / name)


def test_load_restores_labels_of_every_kind(tmp_path):
    grid = {"mixed": [None, 1.0, (0, np.inf)], "x": [np.inf, 1], "flag": [True], "fixed": [2.0], "big": [2**70]}
    expected = run(lambda key, **_: {"y": 1}, grid, 2, static="fixed", paired="x", checkpoint=tmp_path, host=True)
    actual = load(tmp_path)
    xr.testing.assert_identical(actual, expected)
    assert actual.coords.dtypes == expected.coords.dtypes


def test_load_gives_nan_for_unfinished_trials(tmp_path):
    def interrupt(key, sigma, k):
        if (sigma, k) == (2.0, 2):
            raise KeyboardInterrupt
        return {"y": k}

    with pytest.raises(KeyboardInterrupt):
        run(interrupt, GRID, 2, checkpoint=tmp_path, host=True)
    np.testing.assert_array_equal(load(tmp_path).y, [[[1, 1], [2, 2]], [[1, 1], [np.nan, np.nan]]])


def test_load_rejects_directory_without_trials(tmp_path):
    with pytest.raises(FileNotFoundError, match="`directory`"):
        load(tmp_path / "missing")
    with pytest.raises(ValueError, match="no sound chunk"):
        load(tmp_path)


def test_studies_that_share_directory_are_not_mixed(tmp_path):
    trials = {"one": lambda key: {"y": 1}, "two": lambda key: {"y": 2}}
    for name, function in trials.items():
        run(function, {}, 2, checkpoint=tmp_path / name, host=True)
        shutil.copytree(tmp_path / name, tmp_path / "both", dirs_exist_ok=True)
    for value, (name, function) in enumerate(trials.items(), 1):
        assert (run(function, {}, 3, checkpoint=tmp_path / "both", host=True).y == value).all()
        study_name = next((tmp_path / name).glob("chunk-*")).name.split("-")[1]
        assert load(tmp_path / "both", name=study_name).y.values.tolist() == [value] * 3
    with pytest.warns(UserWarning, match="Pass `name`"):
        load(tmp_path / "both")
    with pytest.raises(ValueError, match="`name` must be one of"):
        load(tmp_path / "both", name="three")


@pytest.mark.filterwarnings("ignore:.*is damaged")
@pytest.mark.parametrize("damage", ["truncate", "edit", "delete"])
def test_damaged_record_is_recovered_from_chunks(tmp_path, damage):
    stored = run(trial, GRID, 3, checkpoint=tmp_path, host=True)
    (record,) = tmp_path.glob("study-*.json")
    text = record.read_text()
    record.unlink()
    if damage != "delete":
        record.write_text(text[:30] if damage == "truncate" else text.replace("0.5", "0.7"))
    files = read_files(tmp_path)
    xr.testing.assert_identical(load(tmp_path), stored)
    with pytest.raises(ValueError, match="different `key`"):
        run(trial, GRID, 3, checkpoint=tmp_path, host=True, key=jax.random.key(1))
    xr.testing.assert_identical(run(trial, GRID, 4, checkpoint=tmp_path, host=True), run(trial, GRID, 4, host=True))
    assert files.items() < read_files(tmp_path).items()


@pytest.mark.parametrize("name", ["traced", "host"])
def test_version_1_loads_whole_and_resumes(tmp_path, name):
    directory, expected = copy_version_1(name, tmp_path), version_1.run_study(name, None, 4)
    files, stored = read_files(directory), load(directory)
    xr.testing.assert_allclose(stored, expected.isel(replicate=slice(3)), rtol=1e-14, atol=0)
    assert stored.dtypes == expected.dtypes
    assert stored.attrs == {"key": "[0, 5]", "paired": '["method"]', "dtype": "float64"}

    def edited(key, σ, k, method):
        return version_1.TRIALS[name](key, 1.001 * σ, k, method)

    with pytest.raises(ValueError, match="different `trial`: the output"):
        version_1.run_study(name, directory, trial=edited)
    resumed = version_1.run_study(name, directory, 4)
    xr.testing.assert_allclose(resumed, expected, rtol=1e-14, atol=0)
    xr.testing.assert_equal(load(directory), resumed)
    assert files.items() < read_files(directory).items()


def test_version_1_with_timing_resumes_on_its_other_outputs(tmp_path):
    directory = copy_version_1("timed", tmp_path)
    stored = load(directory)

    def randomize(key, **_):
        return {"u": time.perf_counter(), "label": str(time.perf_counter()), "seconds": time.perf_counter()}

    with pytest.raises(ValueError, match="no source is on record"):
        version_1.run_study("timed", directory, trial=randomize)
    with pytest.warns(UserWarning, match=r"\['seconds'\] differ between runs"):
        resumed = version_1.run_study("timed", directory, 4)
    xr.testing.assert_equal(resumed.isel(replicate=slice(3)), stored)


@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_chunks_without_any_record_load_by_index_and_resume(tmp_path):
    directory = copy_version_1("host", tmp_path)
    stored = load(directory)
    truncate_records(directory)
    with pytest.warns(UserWarning, match="labeled by index"):
        unlabeled = load(directory).u
    assert unlabeled.dims == ("static_index", "batched_index", "replicate")
    np.testing.assert_array_equal(unlabeled, stored.u.transpose("k", "method", ...).values.reshape(4, 2, 3))
    with pytest.raises(ValueError, match="different `grid`"):
        run(trial, GRID, 3, checkpoint=directory, host=True)
    with pytest.raises(ValueError, match="different `trial`"):
        run(version_1.compute_on_host, version_1.GRID, 3, checkpoint=directory, host=True)
    xr.testing.assert_equal(version_1.run_study("host", directory, 4).isel(replicate=slice(3)), stored)
    assert load(directory).u.dims == stored.u.dims
