"""Decide whether a trial is the one that wrote a checkpoint."""

import json
import warnings
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .hosting import HostTrial
from .processes import Team
from .replay import Findings, Replay
from .sampling import select_trials
from .table import Table
from .tracing import TracedTrial

# This package, and those whose code it traces or whose results become constants of its programs.
_LIBRARIES = ("equinox", "jax", "jaxlib", "jaxmoments", "numpy", "optax", "scipy")


class Evidence(NamedTuple):
    """What a record says about the trial that wrote it.

    Attributes:
        source: from `digest_source`.
        program: a digest of a traced trial's programs, and None for a host trial.
        environment: from `get_environment`.
    """

    source: str
    program: str | None
    environment: dict[str, str]


def get_environment(device: Any) -> dict[str, str]:
    """Return the versions and the platform, on which an unchanged trial's program and rounding depend."""
    return {name: import_module(name).__version__ for name in _LIBRARIES} | {"platform": device.platform}


def find_trial_change(
    trials: HostTrial | TracedTrial,
    table: Table,
    current: Evidence,
    history: list[Evidence],
    *,
    seed: np.ndarray,
    dtype: np.dtype,
    team: Team,
) -> str:
    """Return a description of how `trials` differs from the trial that filled `table`, or "" if it does not.

    Every process of `team` must call this, and gets the same result.

    Args:
        current: the evidence of `trials`.
        history: that of the checkpoint's records. It is empty if they are of version 1 or are all damaged.
    """
    comparable = [evidence for evidence in history if evidence.environment == current.environment]
    programs = {evidence.program for evidence in comparable} - {None}
    if programs and current.program:
        if current.program not in programs:
            return "its JAX program has changed, under the same library versions"
        if trials.is_pure:
            return ""
    is_same_source = any(evidence.source == current.source for evidence in history)
    if not table.done.any():
        is_new = not history and not table.output_names
        return (
            "" if is_new or is_same_source else f"none of its first {table.replicates} replicates is stored to replay"
        )
    indices = select_trials(table, is_thorough=not is_same_source, is_batched=current.program is not None)
    is_upgrade = is_same_source and any(evidence.environment != current.environment for evidence in history)
    replay = Replay(trials, table, seed, Team(team.local), dtype=dtype, is_upgrade=is_upgrade)
    start, stop = (len(indices) * rank // team.size for rank in (team.rank, team.rank + 1))
    findings = _merge_findings(replay.compare_trials(indices[start:stop]), team)
    if findings.difference or is_same_source:
        return findings.difference
    if findings.nondeterministic:
        reason = f"the outputs {findings.nondeterministic} differ between runs, so a replay cannot check them"
        if history:
            return f"its source has changed, and {reason}"
        if not findings.compared:
            return f"no source is on record, and {reason}"
        warnings.warn(f"The checkpoint has no record of the trial's source, and {reason}.", stacklevel=4)
    return ""


def _merge_findings(own: Findings, team: Team) -> Findings:
    shared = [Findings(*json.loads(message)) for message in team.share(json.dumps(own).encode())]
    nondeterministic = {name for findings in shared for name in findings.nondeterministic}
    compared = {name for findings in shared for name in findings.compared} - nondeterministic
    difference = next((findings.difference for findings in shared if findings.difference), "")
    return Findings(difference, sorted(nondeterministic), sorted(compared))
