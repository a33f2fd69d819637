"""The spikes of a mixture."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._core.precision import as_real
from ..models.columns import select_columns
from .canvas import DATA, INK, axes, label, one_mixture

# The area, in square points, of a spike that holds all the weight.
_AREA = 900
# More observations than this would only slow the drawing and bloat the file.
_MOST_POINTS = 5000


def spikes(mixture: Any, *, reference: Any = None, data: Any = None, ax: Axes | None = None) -> Axes:
    """Stems on the line, or discs in the plane with areas in proportion to the weights.

    Beyond two dimensions the first two are shown: choose another view with `Mixture.project`.

    Args:
        mixture: a `Mixture`, or the result of a recovery or a fit.
        reference: another, such as the truth, which is drawn in outline.
        data: observations to show behind the spikes. Up to 5,000 are drawn.
        ax: where to draw.

    >>> import jaxmoments as jm
    >>> jm.plot.spikes(jm.Mixture([[0.1, 0.2], [0.7, 0.5]], [0.4, 0.6])).get_ylabel()
    'coordinate 1'
    """
    locations, weights = one_mixture(mixture, "mixture")
    layers = [(locations, weights, {"label": "estimate", "facecolor": "C0", "edgecolor": "white", "alpha": 0.85})]
    if reference is not None:
        layers.append(
            (*one_mixture(reference, "reference"), {"label": "reference", "facecolor": "none", "edgecolor": INK})
        )
    dim = locations[0].size
    if any(layer[0][0].size != dim for layer in layers):
        raise ValueError(f"`reference` must have the dimension of `mixture`, which is {dim}.")
    column_names = getattr(mixture, "column_names", None)
    points = None if data is None else _some_rows(select_columns(data, column_names), dim)
    ax = axes(ax)
    if dim == 1:
        _on_line(ax, layers, points)
        return label(ax, "location", "weight")
    _in_plane(ax, layers, points)
    return label(ax, "coordinate 0", "coordinate 1")


def _on_line(ax: Axes, layers: list[Any], points: np.ndarray | None) -> None:
    ax.axhline(0, color=DATA, linewidth=1, zorder=0)
    if points is not None:
        ax.plot(points, np.zeros(len(points)), "|", color=DATA, markersize=10, label="data", zorder=0)
    stems: list[Any] = [("C0", "-"), (INK, ":")]
    for (locations, weights, style), stem, size in zip(layers, stems, [60, 130], strict=False):
        ax.vlines(locations.ravel(), 0, weights, *stem)
        ax.scatter(locations.ravel(), weights, size, zorder=3, **style)
    ax.margins(0.1)


def _in_plane(ax: Axes, layers: list[Any], points: np.ndarray | None) -> None:
    if points is not None:
        ax.scatter(points[:, 0], points[:, 1], 6, color=DATA, linewidths=0, label="data")
    mass = max(abs(weights).sum() for _, weights, _ in layers) or 1
    for locations, weights, style in layers:
        ax.scatter(locations[:, 0], locations[:, 1], _AREA * abs(weights) / mass, **(style | {"label": None}))
        # A legend would copy the size of a disc, and overflow.
        ax.scatter([], [], 60, **style)
    ax.margins(0.15 if points is None else 0.03)


def _some_rows(data: Any, dim: int) -> np.ndarray:
    rows = as_real(data, "data")
    if rows.shape[1:] not in ({(), (1,)} if dim == 1 else {(dim,)}) or not rows.ndim:
        raise ValueError(f"`data` must have shape (n, {dim}), not {rows.shape}.")
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), _MOST_POINTS), replace=False)
    return np.asarray(rows[np.sort(chosen)])
