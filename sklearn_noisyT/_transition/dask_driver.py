"""The refined estimate of a Dask array. No row of X comes to the client.

This only sends the work of ``RefinedModel`` to where the rows are.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from .._class_scores.reference import select_reference_rows
from .._neighbors.duplicates import hash_rows
from .._neighbors.order import SampleOrder
from .._neighbors.projection import Projection, half_points
from .._neighbors.space import Rows
from .._noise_model.posterior import ClassPosterior
from .._utils.execution import ExecutionContext, current_context
from .._utils.typing import FloatArray, IntArray
from .._utils.validation.features import refuse_non_finite
from .._utils.validation.parameters import draw_seed
from .dask_workers import CancellationFlag, current_client
from .estimate import Estimate
from .refined import RefinedModel, ScoreSettings

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from dask.delayed import Delayed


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
    return replace(estimate, posterior=posterior[in_sample_order])
