"""Run a trial at every point of a grid."""

import json
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jaxlib
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import PRNGKeyArray

from .. import __version__
from .._core.arguments import one_of, whole_number
from .._core.deadlocks import prevent_deadlocks
from .._core.precision import has_float64, is_direct
from .checkpoint import create_error
from .grid import Grid, study_seed
from .hosting import HostTrial
from .ledger import Ledger
from .precision import precision
from .processes import Team
from .resuming import Evidence, find_trial_change, get_environment
from .source import digest_source
from .table import Table
from .tracing import Limits, TracedTrial

if TYPE_CHECKING:
    import xarray as xr

_VERSIONS = {"jaxmoments_version": __version__} | {f"{m.__name__}_version": m.__version__ for m in (jax, jaxlib, np)}


def run(
    trial: Callable[..., Mapping[str, Any]],
    grid: Mapping[str, Any],
    replicates: int,
    *,
    key: PRNGKeyArray | None = None,
    paired: Collection[str] | str = (),
    static: Collection[str] | str = (),
    checkpoint: str | os.PathLike[str] | None = None,
    host: bool = False,
    dtype: DTypeLike | None = None,
    memory: int = 2**30,
    chunk_size: int | None = None,
    devices: Sequence[Any] | None = None,
) -> "xr.Dataset":
    """The outputs of `trial(key, **point)` for every point of a grid and every replicate.

    Real-valued axes are batched in one compiled program. The others, such as integers and strings, compile once for
    each value. A trial's key depends only on `key`, the values at its point and the number of its replicate. This
    function runs on the host, so it cannot be transformed.

    Args:
        trial: returns a dict of arrays. Where their shapes differ they are padded with NaN.
        grid: the values of each axis, by name: numbers, strings, None, or tuples of them.
        replicates: trials at each point. A study has fewer than 2³² in all.
        key: the study's key. None means one fixed key.
        paired: axes to leave out of the key, so that trials along them see the same data.
        static: real-valued axes that the trial needs as Python numbers.
        checkpoint: a directory that keeps finished trials. A rerun checks a few of them against `trial`, resumes, and
            may ask for more replicates.
        host: call the trial with concrete values and trace nothing. A call that raises counts as a failed trial.
        dtype: `"float64"` or `"float32"`, whatever JAX's 64-bit mode. None means float64, or float32 on a TPU.
        memory: the bytes that work in progress may take on each device.
        chunk_size: the most trials that run at once on a core or device, in place of what `memory` allows.
        devices: by default all, including those of other processes under `jax.distributed`.

    Returns:
        An `xarray.Dataset` with one variable for each output, and the dimensions of `grid` and then `"replicate"`.

    Raises:
        ValueError: if an argument is invalid, the study is past a limit, or `checkpoint` holds another study.

    >>> import jax
    >>> def trial(key, sigma, n):
    ...     return {"error": abs(sigma * jax.random.normal(key, (n,)).mean())}
    >>> run(trial, {"sigma": [0.5, 1.0, 2.0], "n": [10, 100]}, 50)["error"].sizes
    Frozen({'sigma': 3, 'n': 2, 'replicate': 50})
    """
    if not is_direct():
        raise ValueError("`study.run` runs on the host. Call it outside `jit`, `vmap` and `grad`.")
    if not callable(trial):
        raise ValueError(f"`trial` must be a function of a key and the grid's names, not {trial!r}.")
    axes, team = Grid(grid, paired, static), Team(devices)
    platform = team.local[0].platform
    study = _Study(trial, study_seed(key), _resolve_dtype(dtype, platform), team, checkpoint)
    table = Table(axes, whole_number(replicates, "replicates", least=1))
    chunk_size = None if chunk_size is None else whole_number(chunk_size, "chunk_size", least=1)
    limits = Limits(whole_number(memory, "memory", least=1), chunk_size, saving=checkpoint is not None)

    with precision(study.dtype, trial, platform), prevent_deadlocks():
        error = _fill(table, HostTrial(trial, axes) if host else TracedTrial(trial, axes, study.dtype, limits), study)
    _report_errors(table.done, error)
    return table.to_dataset(_provenance(axes, study))


class _Study(NamedTuple):
    trial: Callable[..., Any]
    seed: np.ndarray
    dtype: np.dtype
    team: Team
    checkpoint: str | os.PathLike[str] | None


def _fill(table: Table, trials: HostTrial | TracedTrial, study: _Study) -> Exception | None:
    """Run the trials that the checkpoint lacks, and return the first exception that one raised."""
    ledger, saving = Ledger(table, study.team), study.checkpoint is not None
    ledger.agree(_identity(table.grid, study) | {"replicates": table.replicates, "checkpoint": saving})
    if study.checkpoint is not None:
        _resume_study(study.checkpoint, ledger, table, trials, study)
    ledger.collect(trials.work(study.seed, table.done, study.team))
    return trials.first_error


def _resume_study(
    directory: str | os.PathLike[str], ledger: Ledger, table: Table, trials: HostTrial | TracedTrial, study: _Study
) -> None:
    """Fill `table` from `directory`, and raise `ValueError` unless `trials` reproduces what is stored."""
    evidence = Evidence(digest_source(study.trial), trials.program_digest, get_environment(study.team.local[0]))
    # Processes that took different branches of the check would wait for each other forever.
    evidence = Evidence(*json.loads(study.team.share(json.dumps(evidence).encode())[0]))
    description = {
        "study": _identity(table.grid, study),
        "evidence": evidence._asdict(),
        "labels": {axis.name: axis.labels.tolist() for axis in table.grid.axes},
        "attributes": _provenance(table.grid, study),
    }
    history = [Evidence(**fields) for fields in ledger.resume(directory, description)]
    change = find_trial_change(trials, table, evidence, history, seed=study.seed, dtype=study.dtype, team=study.team)
    if change:
        raise create_error(directory, f"holds a study with a different `trial`: {change}")


def _resolve_dtype(dtype: DTypeLike | None, platform: str) -> np.dtype:
    if dtype is None:
        return np.dtype(np.float64 if has_float64(platform) else np.float32)
    name = one_of(dtype if isinstance(dtype, str) else np.dtype(dtype).name, "dtype", ("float64", "float32"))
    if name == "float64" and not has_float64(platform):
        raise ValueError(
            f"`dtype` is 'float64', but the platform {platform!r} has no IEEE float64. "
            "Pass `dtype='float32'`, or `devices=jax.devices('cpu')`."
        )
    return np.dtype(name)


def _identity(grid: Grid, study: _Study) -> dict[str, Any]:
    """All that decides the results, apart from the trial."""
    return {
        "grid": [[axis.name, axis.spellings] for axis in grid.axes],
        "static": [axis.name for axis in grid.static],
        "paired": [axis.name for axis in grid.axes if axis.paired],
        "key": study.seed.tolist(),
        "dtype": study.dtype.name,
    }


def _report_errors(done: np.ndarray, first: Exception | None) -> None:
    if not done.any():
        raise first or RuntimeError("Every trial raised an exception in another process.")
    if not done.all():
        example = f" The first was {first!r}. {first.__notes__[-1]}" if first else ""
        message = f"{done.size - np.count_nonzero(done)} of {done.size} trials raised, and their outputs are NaN."
        warnings.warn(message + example, RuntimeWarning, stacklevel=3)


def _provenance(grid: Grid, study: _Study) -> dict[str, Any]:
    """The dataset's attributes, as the text and small numbers that every netCDF format holds."""
    return {
        "key": json.dumps(study.seed.tolist()),
        "paired": json.dumps([axis.name for axis in grid.axes if axis.paired]),
        "dtype": study.dtype.name,
        "device": study.team.devices[0].device_kind,
        "device_count": len(study.team.devices),
    } | _VERSIONS
