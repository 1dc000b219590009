"""The map from X to the space in which rows are compared."""

from typing import NotRequired, TypedDict

import numpy as np
from array_api_compat import array_namespace
from sklearn.utils.extmath import randomized_svd, svd_flip

from .._inputs.parameters import draw_seed
from .._utils.algebra import unit_rows
from .._utils.arrays import (
    cast,
    device_of,
    exact_floats,
    is_sparse,
    place_like,
    to_dense,
    to_device,
    to_exact_device,
    to_half,
    to_host,
)
from .._utils.blocks import device_blocks, map_blocks, row_blocks
from .._utils.execution import current_context, on_host
from .._utils.typing import Array, FloatArray, HostMatrix, IntArray, Matrix
from .exact import rough_neighbors

# The geometry is chosen on this many rows, of which this many look for so many neighbours. A bound
# on cost.
GEOMETRY_ROWS = 3000
GEOMETRY_QUERIES = 1000
GEOMETRY_NEIGHBORS = 10
# How much more often neighbours must share a label for another geometry to displace plain cosine.
# By judgement: about the sampling error of that share.
GEOMETRY_MIN_GAIN = 0.01
# The principal components that the class scores read. A bound on cost.
MAX_COMPONENTS = 512
_MAX_COVARIANCE_WIDTH = 2048  # beyond this many features, nothing of shape (d, d) is made
_SAMPLE_SIZE = 2**22  # the elements of X on which a projection is fitted
_GEOMETRIES = (("cosine", False), ("euclidean", False), ("cosine", True), ("euclidean", True))


class Projection(TypedDict):
    """The steps that ``project`` takes, in order. It is stored in pickles, so its keys stay."""

    magnitude: float  # divide by this power of 2, so that squares neither overflow nor underflow
    unit_input: bool  # scale each row to length 1
    mean: FloatArray | None  # (d,): subtract this
    scale: FloatArray | None  # (d,): divide by this
    columns: NotRequired[IntArray]  # of wide sparse rows, keep these, which are then the d below
    components: FloatArray | None  # (d, n_components): multiply by this
    offset: NotRequired[FloatArray]  # (n_components,): subtract this
    metric: str  # the distance between the results: "cosine" or "euclidean"


def is_wide(X: Matrix) -> bool:
    return X.shape[1] > _MAX_COVARIANCE_WIDTH


def is_wide_sparse(X: Matrix) -> bool:
    return is_sparse(X) and is_wide(X)


def _read_rows(X: Matrix, rows: IntArray) -> Matrix:
    """Read rows as floats. Only wide sparse ones stay sparse."""
    return exact_floats(X[rows] if is_wide_sparse(X) else to_dense(X[rows]))


def _read_sample(X: Matrix, shuffled_rows: IntArray) -> HostMatrix:
    n_rows = 50_000 if is_wide_sparse(X) else max(_SAMPLE_SIZE // X.shape[1], 2000)
    return to_host(_read_rows(X, shuffled_rows[:n_rows]))


def _rescale(values: Matrix, projection: Projection) -> Matrix:
    """Take the projection's steps before the components."""
    values = values / float(projection["magnitude"])
    if projection["unit_input"]:
        values = unit_rows(values)
    if projection["mean"] is not None and projection["scale"] is not None:
        values -= to_device(projection["mean"], device_of(values))
        values /= to_device(projection["scale"], device_of(values))
    return cast(values, "float32")


def _fit_rescaling(
    sample: HostMatrix, metric: str, *, center: bool, standardize: bool = False
) -> Projection:
    """Return a projection without components.

    ``standardize`` gives each column a variance of 1. Otherwise the columns share one scale.
    """
    largest = float(abs(sample).max())
    projection = Projection(
        metric=metric,
        magnitude=2.0 ** np.floor(np.log2(largest or 1)),
        unit_input=metric == "cosine" and not standardize,
        mean=None,
        scale=None,
        components=None,
    )
    if not center or sample.shape[1] > _MAX_COVARIANCE_WIDTH:
        return projection
    values = sample / np.asarray(projection["magnitude"], dtype=sample.dtype)
    if projection["unit_input"]:
        values = unit_rows(values)
    mean = values.mean(axis=0, dtype=float)
    values -= mean.astype(values.dtype)
    std = np.sqrt(np.square(values, out=values).mean(axis=0, dtype=float))
    shared_scale = np.sqrt(np.mean(std**2)) or 1.0
    varies = std > 10 * np.finfo(values.dtype).eps * np.abs(mean)
    projection["mean"] = mean.astype(values.dtype)
    projection["scale"] = np.where(varies & standardize, std, shared_scale).astype(values.dtype)
    return projection


def _label_agreement(points: FloatArray, labels: IntArray, metric: str) -> float:
    """Return the share of neighbours that have their query's label."""
    n_queries = min(len(labels), GEOMETRY_QUERIES)
    k = min(GEOMETRY_NEIGHBORS, max(1, len(labels) // 4))
    neighbors = rough_neighbors(points, points[:n_queries], k + 1, metric)
    is_other = neighbors != np.arange(n_queries)[:, None]
    agrees = labels[neighbors] == labels[:n_queries, None]
    return float(agrees[is_other].mean())


def _choose_rescaling(sample: FloatArray, labels: IntArray) -> Projection:
    """Pick the geometry in which neighbours most often share a label."""
    sample = sample[:GEOMETRY_ROWS]
    labels = labels[: len(sample)]

    def evaluate(geometry: tuple[str, bool]) -> tuple[float, Projection]:
        metric, standardize = geometry
        projection = _fit_rescaling(sample, metric, center=True, standardize=standardize)
        points = search_points(_rescale(sample[: len(labels)], projection), metric)
        return _label_agreement(to_host(points), labels, metric), projection

    with on_host():
        agreements, projections = zip(*map_blocks(evaluate, _GEOMETRIES), strict=True)
    required_gain = GEOMETRY_MIN_GAIN * (np.arange(len(_GEOMETRIES)) > 0)
    return projections[int(np.argmax(agreements - required_gain))]


def fit_raw_projection(X: Matrix, shuffled_rows: IntArray, metric: str) -> Projection:
    """Keep the features' own geometry, as the published method does."""
    metric = "cosine" if metric == "auto" else metric
    return _fit_rescaling(_read_sample(X, shuffled_rows), metric, center=metric == "euclidean")


def fit_principal_projection(
    X: Matrix, shuffled_rows: IntArray, labels: IntArray, metric: str, rng: np.random.Generator
) -> Projection:
    """Rescale, and rotate to the leading principal components.

    ``labels`` belongs to the first of ``shuffled_rows``.
    """
    sample = _read_sample(X, shuffled_rows)
    if metric == "auto" and not is_wide(X):
        projection = _choose_rescaling(sample, labels)
    else:
        projection = _fit_rescaling(sample, "cosine" if metric == "auto" else metric, center=True)

    if is_wide(X):
        points = _drop_empty_columns(to_host(_rescale(sample, projection)), projection)
        mean = np.asarray(points.mean(axis=0)).ravel()
        n_components = min(MAX_COMPONENTS // 2, *points.shape)
        axes = randomized_svd(points, n_components, n_iter=2, random_state=draw_seed(rng))[2].T
    else:
        mean, axes = _principal_axes(sample, projection)
    components = np.ascontiguousarray(axes, dtype=np.float32)
    projection["components"] = components
    projection["offset"] = mean @ components
    return projection


def _principal_axes(sample: FloatArray, projection: Projection) -> tuple[FloatArray, FloatArray]:
    """Return the (d,) mean of the rescaled rows, and their (d, n_components) leading axes.

    scikit-learn's PCA gives the same, but on one thread.
    """

    def moments(block: slice) -> tuple[FloatArray, FloatArray]:
        points = to_host(_rescale(sample[block], projection))
        return points.sum(axis=0), points.T @ points

    n_rows, n_features = sample.shape
    blocks = row_blocks(n_rows, n_features, max(2**19, n_features**2))
    with on_host():
        sums, products = zip(*map_blocks(moments, blocks), strict=True)
    mean = np.sum(sums, axis=0) / n_rows
    covariance = sum(products) / n_rows - np.outer(mean, mean)
    axes = np.linalg.eigh(covariance)[1][:, ::-1][:, : min(MAX_COMPONENTS, n_rows)]
    return mean, svd_flip(axes, None)[0]


def fit_random_projection(
    X: Matrix, rows: IntArray, n_components: int, rng: np.random.Generator
) -> Projection:
    """Standardise, and keep distances roughly as they are in few components. That is quick."""
    sample = _read_sample(X, rows)
    metric = "cosine" if is_wide(X) else "euclidean"
    projection = _fit_rescaling(sample, metric, center=True, standardize=not is_wide(X))
    width = _drop_empty_columns(sample, projection).shape[1]
    if width > n_components or is_wide(X):
        projection["components"] = rng.standard_normal((width, n_components), dtype=np.float32)
        projection["offset"] = np.zeros(n_components, dtype=np.float32)
    return projection


def _drop_empty_columns(sample: HostMatrix, projection: Projection) -> HostMatrix:
    """Note the columns that sparse rows use, as after hashing those are few. Return only them."""
    if not is_sparse(sample):
        return sample
    projection["columns"] = np.union1d(sample.indices, [0])
    return sample[:, projection["columns"]]


def leading_components(projection: Projection, n_components: int) -> Projection:
    """Return the projection onto the first components alone."""
    assert projection["components"] is not None
    leading = projection.copy()
    leading["components"] = projection["components"][:, :n_components].copy()
    leading["offset"] = projection["offset"][:n_components].copy()
    return leading


def project(
    X: Matrix, projection: Projection, rows: IntArray | None = None, title: str | None = None
) -> Matrix:
    """Return ``X[rows]`` in the projection's space, as float32 on the context's device.

    X is read in blocks, from its first row to its last. Wide sparse rows stay sparse, and on the
    host, if the projection has no components.
    """
    rows = np.arange(X.shape[0]) if rows is None else rows
    components, stays_sparse = projection["components"], is_wide_sparse(X)
    if components is None and stays_sparse:
        return _rescale(_read_rows(X, rows), projection)

    device = current_context().device
    width = X.shape[1] if components is None else components.shape[1]
    template = to_device(np.empty(0, dtype=np.float32), device)
    points: Array = array_namespace(template).empty(
        (len(rows), width), dtype=template.dtype, device=device
    )
    product_device = None if stays_sparse else device
    if components is not None:
        axes = to_device(components, product_device)
        offset = to_device(projection["offset"], product_device)
    in_file_order = np.argsort(rows)

    def fill(block: slice) -> None:
        positions = in_file_order[block]
        values = to_exact_device(_read_rows(X, rows[positions]), product_device)
        values = to_device(_rescale(values, projection), product_device)
        if "columns" in projection:
            values = values[:, projection["columns"]]
        if components is not None:
            values = values @ axes - offset
        points[place_like(positions, points)] = to_device(values, device)

    row_size = width if stays_sparse else X.shape[1]
    map_blocks(fill, device_blocks(len(rows), row_size, 2**19), title)
    return points


def search_points(points: Matrix, metric: str) -> Matrix:
    """Return a copy of the points in the form that the neighbour search takes."""
    return unit_rows(points) if metric == "cosine" else points * 1


def half_points(X: Matrix, projection: Projection) -> FloatArray:
    """Return the search points of all rows, as float16 on the host."""

    def convert(block: slice) -> FloatArray:
        features = project(X, projection, np.arange(block.start, block.stop))
        return to_half(search_points(features, projection["metric"]))

    blocks = device_blocks(X.shape[0], len(projection["offset"]), 2**18)
    return np.vstack(map_blocks(convert, blocks))
