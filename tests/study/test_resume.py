import itertools
import time

import jax
import numpy as np
import pytest
import xarray as xr

import jaxmoments as jm
from tests.study.projects import EDITS, REPLICATES, UNCHANGED, Project, run_project

run = jm.study.run


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(autouse=True)
def restore_globals(monkeypatch):
    """Undo what the projects assign."""
    monkeypatch.setenv("GAIN", "")
    monkeypatch.setattr(time, "study_scale", None, raising=False)


@pytest.mark.parametrize("name", EDITS)
def test_edited_trial_is_rejected_and_checkpoint_is_untouched(tmp_path, name):
    stored = run_project(EDITS[name], tmp_path, is_edited=False)
    files = read_files(tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="different `trial`"):
        run_project(EDITS[name], tmp_path, is_edited=True, replicates=REPLICATES + 1)
    assert read_files(tmp_path / "checkpoint") == files
    xr.testing.assert_identical(jm.study.load(tmp_path / "checkpoint"), stored)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", UNCHANGED)
def test_unchanged_trial_resumes_and_keeps_stored_values(tmp_path, name):
    stored = run_project(UNCHANGED[name], tmp_path, is_edited=False)
    files = read_files(tmp_path / "checkpoint")
    resumed = run_project(UNCHANGED[name], tmp_path, is_edited=True, replicates=REPLICATES + 1)
    xr.testing.assert_identical(resumed.isel(replicate=slice(REPLICATES)), stored)
    assert files.items() < read_files(tmp_path / "checkpoint").items()


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("library", ["jax", "jaxmoments"])
def test_upgrade_resumes_unless_values_change(tmp_path, monkeypatch, host, library):
    # The data file stands for a library, whose source is not part of the trial's.
    project = Project("eval(open('data.txt').read())", data="[u / 3 * 7, u / 3 * 3 - u]", host=host)
    project = project._replace(value=f"jax.numpy.array({project.value})")
    stored = run_project(project, tmp_path, is_edited=False)
    monkeypatch.setattr(f"{library}.__version__", "99.0.0")
    with pytest.raises(ValueError, match=r"output 'y' of replicate \d at {'k': 1, 'sigma': 0.5}"):
        run_project(project._replace(data="[u / 3 * 7.00001, 0]"), tmp_path, is_edited=False)
    upgraded = project._replace(data="[7 * u / 3, u / 7 * 7 - u + 1e-16]")
    resumed = run_project(upgraded, tmp_path, is_edited=False, replicates=REPLICATES + 1)
    xr.testing.assert_identical(resumed.isel(replicate=slice(REPLICATES)), stored)


@pytest.mark.parametrize(("side", "replicates", "max_calls"), [(2, 100, 4 + 2), (20, 1, 32 + 2)])
def test_replay_is_small_and_covers_every_axis_value(tmp_path, side, replicates, max_calls):
    calls = []

    def trial(key, a, b):
        calls.append((a, b))
        return {"u": float(jax.random.uniform(key))}

    grid = {"a": range(side), "b": np.arange(side) / 2}
    run(trial, grid, replicates, checkpoint=tmp_path, host=True)
    calls.clear()
    run(trial, grid, replicates, checkpoint=tmp_path, host=True)
    assert len(calls) <= max_calls
    assert [len(set(values)) for values in zip(*calls, strict=True)] == [side, side]


def test_changed_source_is_replayed_at_every_point(tmp_path):
    grid = {"a": range(10), "b": range(10)}
    run(lambda key, a, b: {"y": 0}, grid, 1, checkpoint=tmp_path, host=True)
    for point in [(0, 0), (3, 7), (9, 8)]:
        with pytest.raises(ValueError, match=f"'a': {point[0]}, 'b': {point[1]}}} is 1, but is stored as 0"):
            run(lambda key, a, b, p=point: {"y": int((a, b) == p)}, grid, 1, checkpoint=tmp_path, host=True)


@pytest.mark.filterwarnings("error")
def test_intermittent_exception_in_replay_is_retried(tmp_path):
    failures = []

    def trial(key):
        if failures:
            raise failures.pop()
        return {"u": float(jax.random.uniform(key))}

    stored = run(trial, {}, 1, checkpoint=tmp_path, host=True)
    failures += [TimeoutError(), TimeoutError()]
    xr.testing.assert_identical(run(trial, {}, 1, checkpoint=tmp_path, host=True), stored)
    assert not failures


def test_output_that_rarely_varies_is_recognized_as_nondeterministic(tmp_path):
    counter = itertools.count()

    def trial(key):
        return {"is_slow": next(counter) % 6 == 0}

    for _ in range(2):
        assert run(trial, {}, 1, checkpoint=tmp_path, host=True).is_slow.item()


def test_repaired_trial_fills_in_failed_trials(tmp_path):
    with pytest.warns(RuntimeWarning, match="2 of 4"):
        run(lambda key, n: {"y": 1 / n}, {"n": [0, 2]}, 2, checkpoint=tmp_path, host=True)
    results = run(lambda key, n: {"y": 1 / n if n else 7.0}, {"n": [0, 2]}, 2, checkpoint=tmp_path, host=True)
    assert results.y.values.tolist() == [[7, 7], [0.5, 0.5]]


def test_changed_source_is_rejected_if_nothing_can_be_replayed(tmp_path):
    counter = itertools.count()
    with pytest.warns(RuntimeWarning, match="1 of 2"):
        run(lambda key: {"y": 1 / next(counter)}, {}, 2, checkpoint=tmp_path, host=True)
    with pytest.raises(ValueError, match="none of its first 1 replicates"):
        run(lambda key: {"y": 5.0}, {}, 1, checkpoint=tmp_path, host=True)
