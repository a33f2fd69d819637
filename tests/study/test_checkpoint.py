import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import xarray as xr

import jaxmoments as jm
from jaxmoments.study.checkpoint import compute_digest
from jaxmoments.study.table import Table

run = jm.study.run
GRID = {"sigma": [0.5, 2.0], "k": [1, 2]}


def trial(key, sigma, k):
    return {"x": sigma * jax.random.uniform(key, (k,)), "k_again": k}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def expected():
    return run(trial, GRID, 12)


@pytest.fixture
def computed(monkeypatch):
    """The number of trials in each block that is saved."""
    sizes, pack = [], Table.pack
    monkeypatch.setattr(
        Table, "pack", lambda t, blocks: sizes.extend(np.prod(b.shape) for b in blocks) or pack(t, blocks)
    )
    return sizes


def test_a_study_is_extended_and_read_back_without_repeating_work(tmp_path, expected, computed):
    for replicates, chunk_size, new in [(8, None, 32), (12, 1, 16), (5, None, 0), (12, None, 0)]:
        computed.clear()
        results = run(trial, GRID, replicates, checkpoint=tmp_path / "a" / "b", chunk_size=chunk_size)
        xr.testing.assert_identical(results, expected.isel(replicate=slice(replicates)))
        assert sum(computed) == new
    for path in (tmp_path / "a" / "b").glob("*.npz"):
        with np.load(path, allow_pickle=False) as chunk:
            assert chunk["names"].tolist() == ["x", "k_again"]


def test_damaged_and_half_written_files_are_passed_over_and_kept(tmp_path, expected):
    run(trial, GRID, 12, checkpoint=tmp_path)
    chunk = next(tmp_path.glob("*.npz"))
    chunk.write_bytes(chunk.read_bytes()[:-40])
    (tmp_path / ".other.partial").write_bytes(b"PK")
    with pytest.warns(UserWarning, match="damaged"):
        xr.testing.assert_identical(run(trial, GRID, 12, checkpoint=tmp_path), expected)
    assert (tmp_path / ".other.partial").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"grid": GRID | {"sigma": [0.5, 3.0]}},
        {"key": jax.random.key(1)},
        {"trial": lambda key, sigma, k: trial(key, sigma + 1e-9, k)},
        {"paired": "k"},
        {"static": "sigma"},
        {"dtype": "float32"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_studys_folder_is_refused_by_name_and_untouched(tmp_path, change):
    run(trial, GRID, 8, checkpoint=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"{tmp_path.name} holds a study with a different `{next(iter(change))}`"):
        run(**{"trial": trial, "grid": GRID, "replicates": 8, "checkpoint": tmp_path} | change)
    assert contents(tmp_path) == before


NEWER_RECORD = {"format": "jaxmoments study", "version": 3}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("notes.txt", "mine", "other files"),
        ("study-1.json", "{", "other files"),
        ("study-1.json", json.dumps({"format": "jaxmoments study", "version": 1}), "other files"),
        (f"study-{compute_digest(NEWER_RECORD)}.json", json.dumps(NEWER_RECORD), "version 3"),
    ],
)
def test_foreign_files_are_refused_and_untouched(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    for path, reason in [(tmp_path, message), (tmp_path / name, "is a file")]:
        with pytest.raises(ValueError, match=reason):
            run(trial, GRID, 8, checkpoint=path)
    assert contents(tmp_path) == {name: text.encode()}


def test_concurrent_writers_lose_nothing(tmp_path, expected, computed):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda replicates: run(trial, GRID, replicates, checkpoint=tmp_path), (8, 12, 8)))
    computed.clear()
    xr.testing.assert_identical(run(trial, GRID, 12, checkpoint=tmp_path), expected)
    assert not computed


def test_an_interrupted_host_trial_resumes_though_it_changed_its_own_state(tmp_path, computed):
    calls = []

    def fragile(key):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return {"u": float(jax.random.uniform(key))}

    with pytest.raises(KeyboardInterrupt):
        run(fragile, {}, 6, checkpoint=tmp_path, host=True)
    assert jm.study.load(tmp_path).sizes["replicate"] == 3
    results = run(fragile, {}, 6, checkpoint=tmp_path, host=True)
    assert sum(computed) == 6
    xr.testing.assert_equal(results, run(fragile, {}, 6, host=True))


SCRIPT = """
import os, sys, time, jax, numpy as np, jaxmoments as jm
def pause(u):
    time.sleep(float(os.environ["PAUSE"]))
    return u
def trial(key, sigma):
    u = jax.random.uniform(key, dtype="float32")
    u = jax.pure_callback(pause, u, u, vmap_method="expand_dims")
    return {"x": jm.recover(jax.nn.relu(sigma + u) ** np.arange(2)).mixture.locations}
jax.config.update("jax_num_cpu_devices", int(sys.argv[2]))
results = jm.study.run(trial, {"sigma": [1.0, 2.0, 3.0]}, 23, checkpoint=sys.argv[1])
np.save(sys.argv[1] + ".npy", results.x.values[..., 0])
"""


def test_a_killed_study_resumes_in_a_new_process_on_four_devices(tmp_path, monkeypatch):
    folder = tmp_path / "study"
    monkeypatch.setenv("PAUSE", "0.5")
    with subprocess.Popen([sys.executable, "-c", SCRIPT, folder, "1"]) as process:
        while process.poll() is None and not any(folder.glob("*.npz")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    saved = contents(folder)
    monkeypatch.setenv("PAUSE", "0")
    subprocess.run([sys.executable, "-c", SCRIPT, folder, "4"], check=True)
    assert saved.items() < contents(folder).items()
    plain = run(
        lambda key, sigma: {"x": sigma + jax.random.uniform(key, dtype="float32")}, {"sigma": [1.0, 2.0, 3.0]}, 23
    )
    np.testing.assert_allclose(np.load(tmp_path / "study.npy"), plain.x, rtol=1e-13)
