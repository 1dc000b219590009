"""From features and encoded labels to an estimate, by the published or the refined method."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._algebra import normalise_rows
from .._checks.labels import NO_LABEL
from .._checks.resources import require_memory
from .._copies import Arrangement, break_ties
from .._geometry import (
    MAX_COMPONENTS,
    Projection,
    leading,
    principal_projection,
    project,
    raw_projection,
    search_points,
)
from .._neighbors import Search, graph_neighbors
from . import trust
from .consensus import count_consensus
from .refinement import Evidence, Scorer, error_rate, posterior_given_label, refine
from .scores import LeaveOneOutRidge, averaging_matrix, two_step_matrix
from .solver import fit_triples, solve_global

_NEAR, _FAR = 10, 40  # neighbours who vote, at two scales
_SEARCH_AXES = 64


@dataclass(frozen=True)
class Estimate:
    """Everything that a fit found, in the arrangement's order."""

    evidence: Evidence
    triples: np.ndarray  # each witness's label, and those of its two nearest witnesses
    signal: float
    projection: Projection | None
    points: Any  # the rows in the space of the search
    solution: tuple[np.ndarray, np.ndarray] | None = None  # T and prior, if not from the posterior


def label_triples(rows: Arrangement, neighbours: np.ndarray) -> np.ndarray:
    labels = rows.witness_labels
    return np.column_stack([labels, labels[neighbours[: len(labels), :2]]])


def require_fit_memory(n_rows: int, n_features: int, n_classes: int) -> None:
    require_memory(
        4 * n_rows * (min(n_features, MAX_COMPONENTS) + 200 + 30 * n_classes) + 400 * n_classes**2,
        f"Fitting {n_rows:,} rows and {n_classes:,} classes",
        "Fit on a random sample of the rows, or on fewer classes.",
    )


def estimate_refined(X: Any, rows: Arrangement, metric: str, search: Search) -> Estimate:
    labels, n_classes, workers = rows.witness_labels, rows.n_classes, search.workers
    projection = principal_projection(X, rows.order, labels, metric, search.rng, workers)
    features = project(X, projection, workers, rows.order)

    # The later axes add more noise than signal to a distance, and make the search slower.
    projection = leading(projection, int(np.clip(n_classes // 2, _SEARCH_AXES, 4 * _SEARCH_AXES)))
    metric = projection["metric"]
    points = search_points(features[:, : len(projection["offset"])], metric)
    break_ties(points, rows.tied, search.rng)
    class_size = rows.n_witnesses // n_classes
    near, far = np.clip([class_size // 4, class_size // 2], 3, [_NEAR, _FAR])
    neighbours = search.among_witnesses(points, rows, far, metric)
    votes = [averaging_matrix(neighbours[:, :k], rows.n_witnesses) for k in (near, far)]
    if (rows.labels == NO_LABEL).any():
        any_rows = search(points, points, _NEAR, metric, np.arange(len(points)))
        votes.append(two_step_matrix(any_rows, votes[0], rows.owner))

    targets = np.eye(n_classes, dtype=np.float32)[labels]
    ridge = LeaveOneOutRidge(features, rows, targets, workers)
    signal = max(trust.signal_strength(s, labels) for s in (ridge(targets), votes[0] @ targets))
    triples = label_triples(rows, neighbours)
    evidence = refine(Scorer(ridge, votes, rows), fit_triples(triples, n_classes)[1], workers)
    return Estimate(evidence, triples, signal, projection, points)


def estimate_published(
    X: Any,
    rows: Arrangement,
    metric: str,
    search: Search,
    *,
    n_rounds: int,
    sample_size: int | None,
    n_steps: int,
) -> Estimate:
    labels, workers = rows.witness_labels, search.workers
    projection = points = None
    if metric == "precomputed":
        neighbours = graph_neighbors(X, rows, 2)
    else:
        projection = raw_projection(X, rows.order, metric)
        metric = projection["metric"]
        points = search_points(project(X, projection, workers, rows.order), metric)
        break_ties(points, rows.tied, search.rng)
        neighbours = search.among_witnesses(points, rows, 2, metric)
    counted = triples = label_triples(rows, neighbours)

    if points is not None and sample_size is not None and sample_size < len(labels):
        rounds = []
        for _ in range(n_rounds):
            chosen = search.rng.choice(len(labels), sample_size, replace=False)
            sample = points[chosen]
            found = search(sample, sample, 2, metric, np.arange(sample_size))
            rounds.append(labels[np.column_stack([chosen, chosen[found]])])
        counted = np.vstack(rounds)
    T, prior = solve_global(count_consensus(counted, rows.n_classes), n_steps, workers)

    first, second = T.T[labels[neighbours.T]]
    class_proba = normalise_rows(prior * first * second + 1e-30)
    posterior = posterior_given_label(class_proba, T, rows.labels)
    # Consensus counts all overlap as noise, so it bounds the noise from above only.
    most_errors = max(error_rate(posterior, labels), 1 - float(prior @ np.diag(T)))
    evidence = Evidence(class_proba, posterior, 0.0, most_errors)
    votes = averaging_matrix(neighbours, len(labels)) @ np.eye(rows.n_classes)[labels]
    signal = trust.signal_strength(votes, labels)
    return Estimate(evidence, triples, signal, projection, points, (T, prior))
