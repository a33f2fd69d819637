"""Recovery on the line.

Problems have uniform locations on [0, 1], Dirichlet(1) weights, and uniform noise on every moment but the mass: 1e-6
where the solver's name has "noise". Every call goes through `jm.recover`, with `support=(0, 1)`. The baselines, in
`benchmarks/line_baselines.py`, are the adaptive Wheeler algorithm in Numba on all cores, and Fan and Li's Algorithm 1
on batched LAPACK, of which only lines 1 to 6 are timed. Neither checks its input or its result.
"""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxmoments as jm
from jaxmoments._core.compiling import cores

from . import line_baselines as baselines
from .harness import Options, Row, in_new_process, once, peak_growth, race
from .survey import WAYS, Subject, survey

SIZE = 2**18
NOISE = 1e-6
# A name, the method, and the noise that is added and declared.
SOLVERS = (("auto", "auto", None), ("auto, noise", "auto", NOISE), ("prony, noise", "prony", NOISE))


def speed(options: Options) -> Iterator[Row]:
    """The time for each of 2¹⁸ problems in a direct call on NumPy input, which uses all cores.

    The speed-up is over Wheeler without noise (target 2) and over LAPACK with it (target 10). A caller's `jit(vmap)`
    runs on one core, and is compared with the direct call (target 1.5).
    """
    cells = {}
    for k in options.k or range(2, 9):
        data = {noise: _problems(options, k, noise)[2] for noise in (None, NOISE)}
        for name, method, noise in SOLVERS:
            solve = _solver(method, noise)
            ways = {"direct": partial(solve, data[noise])}
            ways["vmap"] = partial(jax.jit(jax.vmap(solve)), jnp.asarray(data[noise]))
            cells[name, k, noise] = data[noise].astype(float, copy=False), ways
    _compile(way for _, ways in reversed(cells.values()) for way in ways.values())

    lapack = {}
    for (name, k, noise), (moments, ways) in cells.items():
        if noise:
            lapack[k] = lapack.get(k) or once(partial(baselines.signed_prony, moments, noise))
            seconds = race(ways, 1, 3 if k < 6 else 1) | {"baseline": lapack[k]}
        else:
            seconds = race(ways | {"baseline": partial(baselines.wheeler, moments)}, 2, 4)
        figures = {f"{way} ns": 1e9 * seconds[way] / len(moments) for way in ("direct", "baseline")}
        targets = {}
        for label, slow, fast, target in (
            ("speed-up", "baseline", "direct", (">=", 10 if noise else 2)),
            ("jit(vmap) / direct", "vmap", "direct", ("<=", 1.5)),
        ):
            figures[label], targets[label] = seconds[slow] / seconds[fast], target
        yield Row({"solver": name, "k": k} | figures, targets)


def measure_gradient(options: Options) -> Iterator[Row]:
    """The value and gradient of a loss under `jit`, on 2¹³ problems, beside the value under `jit(vmap)` (target 3)."""
    for k, (name, method, noise) in itertools.product(options.k or (2, 8), SOLVERS):
        solve, moments = _solver(method, noise), jnp.asarray(_problems(options, k, noise, 2**13)[2])
        ways = {"value": partial(jax.jit(jax.vmap(solve)), moments), "gradient": partial(_gradient(solve), moments)}
        figures = {"solver": name, "k": k, "first call s": once(ways["gradient"])}
        seconds = race(ways, 1, 3)
        figures["gradient ns"] = 1e9 * seconds["gradient"] / len(moments)
        figures["gradient / value"] = seconds["gradient"] / seconds["value"]
        yield Row(figures, {"gradient / value": ("<=", 3)})


def first_call(options: Options) -> Iterator[Row]:
    """The first call on 2,048 problems in a new process, then a warm call on those, which uses one core, and on one.

    Up to k = 8, where both are slowest, the targets are 3 s for the first call and 100 µs for one problem. At k = 32
    the first call may take 10 s.
    """
    for k in options.k or (8, 32):
        for name, method, noise in SOLVERS:
            figures = in_new_process(_cold_and_warm, options, k, method, noise)
            small = {"first call s": ("<=", 3), "one problem µs": ("<=", 100)}
            yield Row({"solver": name, "k": k} | figures, small if k <= 8 else {"first call s": ("<=", 10)})


def memory(options: Options) -> Iterator[Row]:
    """The peak memory of a call on 10⁷ problems, beyond its input and output.

    The targets are 300 MB, and 1,000 MB for the value and gradient of a loss.
    """
    for k in options.k or (4,):
        for (name, method, noise), call in itertools.product(SOLVERS[:2], ("direct", "gradient")):
            figures = in_new_process(_peak, options, k, method, noise, call)
            limit = 300 if call == "direct" else 1000
            yield Row({"solver": name, "k": k, "call": call} | figures, {"extra MB": ("<=", limit)})


def accuracy(options: Options) -> Iterator[Row]:
    """The mean transport error of `auto` over that of the better baseline, at five levels of noise.

    Each cell has 2¹³ problems that were not used for tuning. Clusters have width 0.02. The targets are 1.1 for uniform
    spikes, or 0.75 where k ≥ 8 and the noise is at least 1e-3, and 1.25 for clusters. The last two columns give the
    worst ratio of `prony` to the whole of Algorithm 1 as printed (target 1.1) and to Wheeler (target 1.5).
    """
    counts, methods = options.k or (2, 3, 5, 8, 12), ("auto", "prony")
    _compile(partial(_solver(m, NOISE), _problems(options, k, NOISE, 2**13)[2]) for k in counts for m in methods)
    for clusters, spikes in enumerate(("uniform", "one cluster", "two clusters")):
        for k in counts:
            figures, targets, ratios = {"spikes": spikes, "k": k}, {}, []
            for noise in (1e-2, 1e-3, 1e-6, 1e-10, 1e-14):
                *truth, moments = _problems(options, k, noise, 2**13, clusters)
                with np.errstate(all="ignore"):
                    printed = _error(truth, jm.Mixture(*baselines.prony(moments.astype(float), noise)))
                wheeler = _error(truth, jm.Mixture(*baselines.wheeler(moments.astype(float))))
                auto, prony = (_error(truth, _solver(method, noise)(moments).mixture) for method in methods)
                label = f"noise 1e{np.log10(noise):.0f}"
                figures[label] = auto / min(printed, wheeler)
                targets[label] = "<=", 1.25 if clusters else 0.75 if k >= 8 and noise >= 1e-3 else 1.1
                ratios.append([prony / printed, prony / wheeler])
            if not clusters:
                bounds = {"prony / Algorithm 1": ("<=", 1.1), "prony / Wheeler": ("<=", 1.5)}
                figures |= dict(zip(bounds, np.max(ratios, 0).tolist(), strict=True))
                targets |= bounds
            yield Row(figures, targets)


def measure_ok_fraction(options: Options) -> Iterator[Row]:
    """The fraction of 2¹³ consistent problems whose status is `OK`, so that each moment is within 10 times its bound.

    The targets are 0.99 on [0, 1] up to k = 8, and 0.95 for k = 12 and for locations scaled to [0, 10].
    """
    warnings.simplefilter("ignore", jm.StatusWarning)
    cases = [(k, 1, (0.0, 1.0)) for k in options.k or (3, 5, 8, 12)]
    cases += [(4, 10, support) for support in ((0.0, 10.0), None) if not options.k]
    for k, scale, support in cases:
        figures, targets = {"k": k, "locations": f"[0, {scale}]", "support given": support is not None}, {}
        exact = _problems(options, k, None, 2**13)[2]
        for noise in (1e-2, 1e-3, 1e-6, 1e-10, 1e-14):
            errors = _problems(options, k, noise, 2**13)[2] - exact
            moments = (exact * float(scale) ** np.arange(2 * k) + errors).astype(options.dtype)
            label = f"noise 1e{np.log10(noise):.0f}"
            figures[label] = float(np.mean(jm.recover(moments, noise=noise, support=support).status == jm.Status.OK))
            targets[label] = ">=", 0.99 if scale == 1 and k <= 8 else 0.95
        yield Row(figures, targets)


def line_survey(options: Options) -> Iterator[Row]:
    """`recover` and `linalg`. The baselines of `linalg` are NumPy's batched QR and eigenvalues."""
    return survey(subjects, options)


def subjects() -> Iterator[Subject]:
    wheeler = "Wheeler", baselines.wheeler
    for k, size, ways in ((7, 100_003, WAYS), (20, 30_011, WAYS[:1]), (3, 1, WAYS[:1])):
        yield Subject(f"recover, k = {k}, {size:,}", _solver("auto", None), partial(_draw, k), size, wheeler, ways)
    lapack = "Algorithm 1", partial(baselines.signed_prony, noise=NOISE)
    yield Subject("recover, noise, k = 7, 10,007", _solver("auto", NOISE), partial(_draw, 7), 10_007, lapack, WAYS[:1])
    for k, size in ((7, 10_007), (3, 1)):
        for name, call, rival, length in (
            (
                "hankel_ridge",
                partial(jm.linalg.hankel_ridge, noise=NOISE),
                partial(baselines.hankel, noise=NOISE),
                2 * k,
            ),
            ("companion_roots", jm.linalg.companion_roots, baselines.roots, k),
            (
                "vandermonde_lstsq",
                partial(_split, jm.linalg.vandermonde_lstsq),
                partial(_split, baselines.vandermonde),
                3 * k,
            ),
        ):
            draw = partial(jax.random.uniform, shape=(length,))
            yield Subject(f"{name}, k = {k}, {size:,}", call, draw, size, ("NumPy", rival), WAYS[:1])


def _draw(k: int, key: jax.Array) -> jax.Array:
    locations, chances = jax.random.uniform(key, (2, k))
    return (jnp.log(chances) / jnp.log(chances).sum()) @ jnp.vander(locations, 2 * k, increasing=True)


def _split(function: Callable[[Any, Any], Any], rows: np.ndarray) -> Any:
    return function(*np.split(rows, [rows.shape[1] // 3], 1))


def _problems(options: Options, k: int, noise: float | None, size: int = SIZE, clusters: int = 0) -> list[np.ndarray]:
    *truth, moments = baselines.random_problems(100 + k, options.size or size, k, noise or 0, clusters)
    return [*truth, moments.astype(options.dtype, copy=False)]


def _solver(method: Any, noise: float | None) -> Callable[[Any], jm.Recovery]:
    warnings.simplefilter("ignore", jm.StatusWarning)
    return partial(jm.recover, noise=noise, support=(0, 1), method=method)


def _gradient(solve: Callable[[Any], jm.Recovery]) -> Any:
    def loss(moments: jax.Array) -> jax.Array:
        mixture = solve(moments).mixture
        return (mixture.weights * (mixture.locations - 0.5) ** 4).sum()

    return jax.jit(jax.value_and_grad(loss))


def _compile(calls: Iterable[Callable[[], Any]]) -> None:
    """Make the first calls on all cores, before anything is timed."""
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(once, calls))


def _error(truth: list[np.ndarray], estimate: jm.Mixture) -> float:
    """The mean distance. Problems on which a baseline breaks down do not count against it."""
    distances = np.asarray(jm.transport_distance(jm.Mixture(*truth), estimate))
    return float(distances[np.isfinite(distances)].mean())


def _cold_and_warm(options: Options, k: int, method: str, noise: float | None) -> dict[str, float]:
    moments, solve = _problems(options, k, noise, 2**11)[2], _solver(method, noise)
    growth, first = peak_growth(partial(once, partial(solve, moments)))
    warm = race({"batch": partial(solve, moments)}, 1, 2)["batch"]
    figures = {"first call s": first, "peak MB": growth / 1e6, "warm ns a problem": 1e9 * warm / len(moments)}
    if k <= 8:
        figures["one problem µs"] = 1e6 * race({"one": lambda: solve(moments[0]).status}, 1, 1000)["one"]
    return figures


def _peak(options: Options, k: int, method: str, noise: float | None, call: str) -> dict[str, float]:
    size, solve = options.size or 10**7, _solver(method, noise)
    moments = np.resize(_problems(options, k, noise)[2], (size, 2 * k))
    if call == "direct":
        solve(moments[: size // 100])
    else:
        moments = jax.block_until_ready(jnp.asarray(moments))
        solve = _gradient(solve).lower(moments).compile()
    results = []
    growth, seconds = peak_growth(lambda: once(lambda: results.append(solve(moments)) or results))
    return {"seconds": seconds, "extra MB": (growth - sum(leaf.nbytes for leaf in jax.tree.leaves(results))) / 1e6}


CASES = {
    "line-speed": speed,
    "line-gradient": measure_gradient,
    "line-first-call": first_call,
    "line-memory": memory,
    "line-accuracy": accuracy,
    "line-status": measure_ok_fraction,
    "line-survey": line_survey,
}
