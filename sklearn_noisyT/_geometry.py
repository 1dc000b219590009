"""The space in which rows are compared. A projection is a plain dict, so that it can be stored."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from ._algebra import unit_rows
from ._backend import cast, device_of, empty, like, to_device, to_host
from ._checks.parameters import draw_seed
from ._neighbors import rough_neighbors
from ._parallel import Workers

Projection = dict[str, Any]

MAX_COMPONENTS = 512
_WIDE = 2048  # beyond this many features, nothing of size features x features is made
_SAMPLE_SIZE = 2**22
_PROBE_ROWS = 3000
_MIN_AGREEMENT_GAIN = 0.01


def is_wide_sparse(X: Any) -> bool:
    return sp.issparse(X) and X.shape[1] > _WIDE


def _as_floats(X: Any, rows: Any) -> Any:
    """Read rows in a float type that holds them exactly enough to be centred."""
    block = X[rows]
    if sp.issparse(block) and not is_wide_sparse(block):
        block = block.toarray()
    return cast(block, "float64" if block.dtype.itemsize > 4 else "float32")


def _view(block: Any, projection: Projection) -> Any:
    # Scaled first, so that squaring neither overflows nor underflows.
    block = block / float(projection["magnitude"])
    if projection["unit_input"]:
        block = unit_rows(block)
    if projection["mean"] is not None:
        device = device_of(block)
        block -= to_device(projection["mean"], device)
        block /= to_device(projection["scale"], device)
    return cast(block, "float32")


def _fit_view(sample: Any, metric: str, *, centre: bool, standardise: bool = False) -> Projection:
    largest = float(abs(sample).max())
    projection: Projection = {
        "metric": metric,
        "magnitude": 2.0 ** np.floor(np.log2(largest or 1)),
        "unit_input": metric == "cosine" and not standardise,
        "mean": None,
        "scale": None,
        "components": None,
    }
    if centre and sample.shape[1] <= _WIDE:
        values = sample / np.asarray(projection["magnitude"], dtype=sample.dtype)
        values = unit_rows(values) if projection["unit_input"] else values
        mean, spread = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        typical = np.sqrt(np.mean(spread**2)) or 1.0
        varies = spread > 10 * np.finfo(values.dtype).eps * np.abs(mean)
        scale = np.where(varies & standardise, spread, typical)
        projection.update(mean=mean.astype(values.dtype), scale=scale.astype(values.dtype))
    return projection


def _sample(X: Any, rows: np.ndarray) -> Any:
    size = 50_000 if is_wide_sparse(X) else max(_SAMPLE_SIZE // X.shape[1], 2000)
    return to_host(_as_floats(X, rows[:size]))


def raw_projection(X: Any, rows: np.ndarray, metric: str) -> Projection:
    """Keep the features' own geometry, as the published method does."""
    metric = "cosine" if metric == "auto" else metric
    return _fit_view(_sample(X, rows), metric, centre=metric == "euclidean")


def _choose_view(sample: Any, labels: np.ndarray, workers: Workers) -> Projection:
    """Pick the geometry in which neighbours most often share a label."""
    labels = labels[: min(_PROBE_ROWS, sample.shape[0])]
    n_queries, k = min(len(labels), 1000), min(10, max(1, len(labels) // 4))

    def trial(option: tuple[str, bool]) -> tuple[float, Projection]:
        metric, standardise = option
        view = _fit_view(sample[:_PROBE_ROWS], metric, centre=True, standardise=standardise)
        points = search_points(_view(sample[: len(labels)], view), metric)
        found = rough_neighbors(points, points[:n_queries], k + 1, metric)
        others = found != np.arange(n_queries)[:, None]
        return float((labels[found] == labels[:n_queries, None])[others].mean()), view

    options = [("cosine", False), ("euclidean", False), ("cosine", True), ("euclidean", True)]
    agreements, views = zip(*workers.map(trial, options), strict=True)
    handicap = np.array([0, 1, 1, 1]) * _MIN_AGREEMENT_GAIN
    return views[int(np.argmax(agreements - handicap))]


def principal_projection(
    X: Any,
    rows: np.ndarray,
    labels: np.ndarray,
    metric: str,
    rng: np.random.Generator,
    workers: Workers,
) -> Projection:
    """Centre, and rotate to the leading principal axes.

    ``rows`` is in random order, and starts with those that ``labels`` belongs to.
    """
    sample = _sample(X, rows)
    wide = X.shape[1] > _WIDE
    if metric == "auto" and not wide:
        projection = _choose_view(sample, labels, workers)
    else:
        projection = _fit_view(sample, "cosine" if metric == "auto" else metric, centre=True)
    points = _view(sample, projection)
    if wide:
        n_axes = min(MAX_COMPONENTS // 2, *points.shape)
        axes = randomized_svd(points, n_axes, n_iter=2, random_state=draw_seed(rng))[2].T
    else:
        axes = np.linalg.eigh((points.T @ points).astype(float))[1][:, ::-1][:, :MAX_COMPONENTS]
    projection["components"] = np.ascontiguousarray(axes, dtype=np.float32)
    projection["offset"] = np.asarray(points.mean(axis=0)).ravel() @ projection["components"]
    return projection


def leading(projection: Projection, n_axes: int) -> Projection:
    """Return the projection onto the first axes alone."""
    return {
        **projection,
        "components": projection["components"][:, :n_axes].copy(),
        "offset": projection["offset"][:n_axes].copy(),
    }


def project(
    X: Any, projection: Projection, workers: Workers, rows: Any = None, device: Any = None
) -> Any:
    """Return ``X[rows]`` in the projection's space as float32, reading X in blocks."""
    components, sparse = projection["components"], is_wide_sparse(X)
    rows = np.arange(X.shape[0]) if rows is None else rows
    if components is None and sparse:
        return _view(_as_floats(X, rows), projection)
    width = X.shape[1] if components is None else components.shape[1]
    points = empty((len(rows), width), to_device(np.empty(0, dtype=np.float32), device))
    in_file_order = np.argsort(rows)
    if components is not None:
        components, offset = (
            part if sparse else like(part, points) for part in (components, projection["offset"])
        )

    def fill(block: slice) -> None:
        positions = in_file_order[block]
        values = _as_floats(X, rows[positions])
        values = _view(values if sparse else to_device(values, device), projection)
        if components is not None:
            values = values @ components - offset
        points[like(positions, points)] = to_device(values, device)

    blocks = workers.reading(X).blocks(len(rows), width if sparse else X.shape[1], 2**19)
    workers.map(fill, blocks, "Features")
    return points


def search_points(points: Any, metric: str) -> Any:
    """Return a copy of the points in the form that the neighbour search takes."""
    return unit_rows(points) if metric == "cosine" else points * 1
