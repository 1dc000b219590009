"""The estimate of ``refine=False``: HOC as published, and the posterior that follows from it."""

import numpy as np
import scipy.sparse as sp

from .._consensus.counts import count_consensus, neighbors_within
from .._consensus.em import proba_from_neighbors
from .._consensus.solver import solve_global
from .._features.duplicates import break_ties
from .._features.order import SampleOrder
from .._features.precomputed import graph_neighbors
from .._features.projection import Projection, fit_raw_projection, project, search_points
from .._features.search import NeighborIndex
from .._labels.candidates import candidates_from_triples
from .._model.bounds import NoiseBounds, plausible_range
from .._model.chance import Proof
from .._model.diagnostics import signal_rows, signal_strength
from .._model.posterior import ClassPosterior
from .._scores.reference import REFERENCE_ROWS
from .._utils.arrays import is_sparse, to_dense, to_half, to_host, values_per_row
from .._utils.typing import FloatArray, IntArray, Matrix
from .estimate import Estimate
from .stored_model import StoredModel, restore_index

_MAX_STORED_VALUES = 2**24


def estimate_published(
    X: Matrix,
    order: SampleOrder,
    metric: str,
    algorithm: str,
    rng: np.random.Generator,
    *,
    n_rounds: int,
    sample_size: int | None,
    max_iter: int,
) -> Estimate:
    """All representatives are reference rows. ``sample_size`` asks for rounds of subsamples."""
    labels, n_classes = order.representative_labels, order.n_classes
    n_reference = len(labels)

    projection = reference_points = None
    if metric == "precomputed":
        neighbors = graph_neighbors(to_host(X), order, 2)
    else:
        projection = fit_raw_projection(X, order.indices, metric)
        metric = projection["metric"]
        points = search_points(project(X, projection, order.indices, "Features"), metric)
        break_ties(points, order.is_tied, metric, rng)
        # An index knows its own points by identity, and finds their neighbours sooner.
        reference_points = points if n_reference == len(order) else points[:n_reference]
        index = NeighborIndex.build(
            reference_points, 2, metric, algorithm, rng, len(order), by_fold=order.by_fold
        )
        neighbors = to_host(index.query(points, order.left_out))
    all_triples = np.column_stack([order.labels, labels[neighbors]])
    triples = counted_triples = all_triples[:n_reference]

    if reference_points is not None and sample_size is not None and sample_size < n_reference:
        rounds = []
        for _ in range(n_rounds):
            subset = order.draw_representatives(sample_size, rng)
            rounds.append(
                labels[
                    neighbors_within(
                        reference_points, subset, metric, algorithm, rng, order.by_fold
                    )
                ]
            )
        counted_triples = np.vstack(rounds)
    transition, prior = solve_global(count_consensus(counted_triples, n_classes), max_iter)

    model = None
    if projection is not None:
        model = _store(reference_points, projection, order, (transition, prior))

    tested = triples[signal_rows(n_classes)]
    votes = (tested[:, 1:, None] == np.arange(n_classes)).mean(axis=1)
    posterior = _posterior(all_triples, transition, prior)
    # Consensus counts all overlap as noise, so it bounds the noise from above only.
    bounds = NoiseBounds(0.0, float(1 - prior @ np.diag(transition)))
    return Estimate(
        order=order,
        posterior=posterior,
        bounds=bounds,
        proof=Proof(plausible_range(bounds, posterior.class_proba[:n_reference], n_classes)),
        triples=triples,
        signal=signal_strength(votes, tested[:, 0]),
        n_iter=max_iter,
        model=model,
        points=reference_points,
        search_projection=projection,
        solution=(transition, prior),
    )


def _posterior(triples: IntArray, transition: FloatArray, prior: FloatArray) -> ClassPosterior:
    candidates = candidates_from_triples(triples, len(prior))
    class_proba = proba_from_neighbors(triples[:, 1:], prior, transition, candidates)
    proba = candidates.posterior(class_proba, transition, triples[:, 0])
    return ClassPosterior(candidates, class_proba, proba)


def _store(
    points: Matrix,
    projection: Projection,
    order: SampleOrder,
    solution: tuple[FloatArray, FloatArray],
) -> StoredModel:
    kept = slice(min(_MAX_STORED_VALUES // values_per_row(points), REFERENCE_ROWS))
    return StoredModel(
        projection=projection,
        points=points[kept].copy() if is_sparse(points) else to_half(points[kept]),
        labels=order.representative_labels[kept].astype(np.int16),
        n_neighbors=2,
        by_fold=order.by_fold,
        solution=solution,
    )


def predict_published(model: StoredModel, X: Matrix, order: SampleOrder) -> ClassPosterior:
    """Return the posterior of new rows, from their two nearest stored rows."""
    index = restore_index(model, len(order))
    points = search_points(project(X, model["projection"], order.indices), index.metric)
    if is_sparse(points) != is_sparse(index.points):
        points = to_dense(points) if is_sparse(points) else sp.csr_array(points)
    neighbors = to_host(index.query(points, order.left_out))
    triples = np.column_stack([order.labels, model["labels"][neighbors]])
    return _posterior(triples, *model["solution"])
