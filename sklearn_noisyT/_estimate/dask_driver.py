"""The refined estimate of a Dask array. No row of X comes to the client.

This only sends the work of ``RefinedModel`` to where the rows are.
"""

import time
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Self, cast

import numpy as np

from .._features.duplicates import hash_rows
from .._features.order import SampleOrder
from .._features.projection import Projection, half_points
from .._features.space import Rows
from .._inputs.features import refuse_non_finite
from .._inputs.parameters import draw_seed
from .._model.posterior import ClassPosterior
from .._scores.reference import select_reference_rows
from .._utils.execution import ExecutionContext, current_context
from .._utils.memory import OVERRIDE_ADVICE, available_memory, describe_size, stated_memory
from .._utils.typing import FloatArray, IntArray
from .estimate import Estimate
from .memory import refined_memory, result_memory
from .refined import RefinedModel, ScoreSettings

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from distributed import Client, Event

_MEMORY_SHARE = 0.2  # of a worker's limit, for the fit on the reference set
_MIN_REFERENCE_SIZE = 1000
_SECONDS_BETWEEN_CHECKS = 0.5
if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from dask.delayed import Delayed


def current_client() -> "Client | None":
    from distributed import get_client

    with suppress(ValueError):
        return get_client()
    return None


class CancellationFlag:
    """Tells running tasks that their fit is over, as Dask itself cancels only waiting ones."""

    def __init__(self) -> None:
        self.is_over = False
        self.last_check = 0.0
        self.name = f"noisyt-{uuid.uuid4().hex}" if current_client() else None

    def _running(self) -> "Event":
        from distributed import Event

        return Event(self.name)

    def __enter__(self) -> Self:
        if self.name:
            self._running().set()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_over = True
        if self.name:
            self._running().clear()

    def is_set(self) -> bool:
        is_due = time.time() > self.last_check + _SECONDS_BETWEEN_CHECKS
        if self.name and not self.is_over and is_due:
            self.is_over = not self._running().is_set()
            self.last_check = time.time()
        return self.is_over


def _smallest_worker_memory() -> float:
    client = current_client()
    if client is None or stated_memory():
        return available_memory()
    workers = client.scheduler_info()["workers"].values()
    return min((worker["memory_limit"] or np.inf for worker in workers), default=np.inf)


def _reference_memory(X: "DaskArray", n_classes: int, n_rows: int) -> int:
    gathered = 2 * n_rows * X.shape[1] * X.dtype.itemsize
    work = refined_memory(n_rows, X.shape[1], n_classes, n_rows)
    return gathered + work + result_memory(n_rows, n_classes)


def affordable_reference_size(X: "DaskArray", n_classes: int, size: int) -> int:
    """Shrink the reference set until the smallest worker can fit it with ease."""
    # What does not depend on the rows is no reason to do with fewer.
    room = _MEMORY_SHARE * _smallest_worker_memory() + _reference_memory(X, n_classes, 0)
    while size > _MIN_REFERENCE_SIZE and _reference_memory(X, n_classes, size) > room:
        size = size * 4 // 5
    return size


def require_worker_memory(X: "DaskArray", n_classes: int, reference_size: int) -> None:
    """Dask would kill one worker after another, and then name neither the size nor the cause."""
    n_rows, limit = min(reference_size, X.shape[0]), _smallest_worker_memory()
    largest_chunk = max(X.chunks[0]) * X.shape[1] * X.dtype.itemsize
    for what, needed, advice in (
        ("X's largest block of rows", largest_chunk, "Make X with smaller chunks"),
        (
            f"Learning {n_classes:,} classes from {n_rows:,} rows",
            _reference_memory(X, n_classes, n_rows),
            "Lower sample_size, use fewer classes",
        ),
    ):
        if needed > limit:
            raise MemoryError(
                f"{what} needs about {describe_size(needed)}, but a worker has "
                f"{describe_size(limit)}. {advice}, or give the workers more memory. "
                f"{OVERRIDE_ADVICE}"
            )


class _Chunk(NamedTuple):
    rows: "Delayed"
    start: int
    stop: int


def _chunks(X: "DaskArray") -> list[_Chunk]:
    """Return each non-empty block of whole rows."""
    X = X.rechunk({1: -1})
    stops = np.cumsum(X.chunks[0]).tolist()
    chunks = map(_Chunk, X.to_delayed().ravel(), [0, *stops], stops)
    return [chunk for chunk in chunks if chunk.stop > chunk.start]


def _check_and_hash(rows: np.ndarray, first_row: int) -> IntArray:
    refuse_non_finite(rows, first_row)
    return hash_rows(rows)


def hash_dask_rows(X: "DaskArray") -> IntArray:
    """Check that X is finite, and hash its rows, in one pass."""
    import dask

    tasks = [dask.delayed(_check_and_hash)(chunk.rows, chunk.start) for chunk in _chunks(X)]
    return np.concatenate(dask.compute(*tasks))


def dask_half_points(X: "DaskArray", projection: Projection) -> FloatArray:
    """Return ``half_points``, each chunk's computed where it is."""
    import dask

    shared = _opaque(projection)
    tasks = [dask.delayed(half_points)(chunk.rows, shared) for chunk in _chunks(X)]
    return np.vstack(dask.compute(*tasks))


def _fit_model(
    parts: list[np.ndarray],
    class_probas: tuple[FloatArray, ...],
    order: SampleOrder,
    settings: ScoreSettings,
    seed: int,
    context: ExecutionContext,
) -> RefinedModel:
    """The first two hold just the rows of ``order``, sorted by their index in X."""
    order = replace(order, indices=np.argsort(np.argsort(order.indices)))
    with context.activate():
        rows = Rows(np.vstack(parts), class_probas)
        return RefinedModel.fit(rows, order, settings, np.random.default_rng(seed))


def _summarize(model: RefinedModel) -> Estimate:
    return replace(model.estimate, points=None, neighbors=None)


def _predict_chunk(
    rows: np.ndarray,
    class_probas: tuple[FloatArray, ...],
    order: SampleOrder,
    model: RefinedModel,
    seed: int,
    context: ExecutionContext,
) -> ClassPosterior:
    with context.activate():
        return model.predict_posterior(Rows(rows, class_probas), order, np.random.default_rng(seed))


def _opaque(value: object) -> "Delayed":
    """Keep Dask from taking a dataclass apart, and hashing each of its arrays."""
    import dask

    return dask.delayed(value, traverse=False)


def _gather_rows(X: "DaskArray", indices: IntArray) -> list["Delayed"]:
    import dask

    indices = np.sort(indices)
    parts = []
    for rows, start, stop in _chunks(X):
        first, last = np.searchsorted(indices, [start, stop])
        parts.append(dask.delayed(np.take)(rows, indices[first:last] - start, axis=0))
    return parts


def _prediction_tasks(
    X: "DaskArray",
    class_probas: tuple[FloatArray, ...],
    order: SampleOrder,
    n_reference: int,
    model: "Delayed",
    rng: np.random.Generator,
    context: "Delayed",
) -> tuple[list["Delayed"], list[IntArray]]:
    """Return a task for each chunk's rows outside the reference set, and those rows' positions."""
    import dask

    all_positions = order.positions()
    tasks, positions_by_task = [], []
    for rows, start, stop in _chunks(X):
        positions = all_positions[start:stop]
        positions = positions[positions >= n_reference]
        if len(positions):
            others = order.select(positions, n_reference)
            in_chunk = _opaque(replace(others, indices=others.indices - start))
            probas = _opaque(tuple(proba[start:stop] for proba in class_probas))
            tasks.append(
                dask.delayed(_predict_chunk)(rows, probas, in_chunk, model, draw_seed(rng), context)
            )
            positions_by_task.append(positions)
    return tasks, positions_by_task


def estimate_on_cluster(
    rows: Rows,
    order: SampleOrder,
    settings: ScoreSettings,
    rng: np.random.Generator,
    reference_size: int,
) -> Estimate:
    """Fit on one worker to a uniform sample of all chunks, and then predict each chunk in place."""
    import dask

    X, class_probas = cast("DaskArray", rows.X), rows.class_probas
    selected = select_reference_rows(order, reference_size)
    n_reference = selected.n_representatives
    # Labels travel in the graph on purpose: scattered data would be lost with a worker that dies.
    quietly = dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
    with quietly, CancellationFlag() as flag:
        context = _opaque(ExecutionContext(current_context().device, is_cancelled=flag.is_set))
        parts = _gather_rows(X, selected.indices)
        probas = _opaque(tuple(proba[np.sort(selected.indices)] for proba in class_probas))
        fitting = dask.delayed(_fit_model)(
            parts, probas, _opaque(selected), _opaque(settings), draw_seed(rng), context
        )
        # Finished first: in one graph with the second pass, every chunk would wait for it.
        model = fitting.persist()
        try:
            estimate = dask.delayed(_summarize)(model).compute()
            tasks, positions = _prediction_tasks(
                X, class_probas, order, n_reference, model, rng, context
            )
            posterior = ClassPosterior.concatenate([estimate.posterior, *dask.compute(*tasks)])
        finally:
            if client := current_client():
                client.cancel(model)  # and all that waits for it
    in_sample_order = np.argsort(np.concatenate([np.arange(n_reference), *positions]))
    return replace(estimate, order=order, posterior=posterior[in_sample_order])
