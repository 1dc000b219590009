"""All that a transition head over fixed features needs, none of which depends on its settings."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._algebra import squared_norms, to_dense
from .._backend import namespace
from .._copies import Arrangement
from .._geometry import project
from .._linear import LinearSolver, Targets
from .._neighbors import Search
from .estimation import Estimate, estimate_refined, global_solution

INPUT_SIZE = 4.0  # the root mean square length of a head's input
_REFERENCE_ROWS = 20_000
_REFERENCE_ALPHA = 0.1


def prepare_head_input(
    X: Any, rows: Arrangement, metric: str, panel_size: int, n_neighbours: int, search: Search
) -> tuple[Arrangement, Estimate, dict[str, Any]]:
    """Return the rows, their global estimate, and the panel's features, graph and class scores."""
    estimate = estimate_refined(X, rows, metric, search, panel_size)
    n_members, workers, projection = len(estimate.triples), search.workers, estimate.full_projection
    assert projection is not None
    features = project(X, projection, workers, rows.order[:n_members], search.device)
    gain = INPUT_SIZE / (float(squared_norms(features).mean()) ** 0.5 or 1.0)
    features *= gain
    scaled = {name: projection[name] * gain for name in ("components", "offset")}

    members, points = np.arange(n_members), estimate.points
    found = search(points, points, n_neighbours, projection["metric"], members)
    distances = [squared_norms(points - points[column]) for column in found.T]

    evidence = estimate.evidence[:n_members]
    posterior = evidence.shortlist.to_matrix(evidence.posterior)

    def soft_labels(some: np.ndarray) -> np.ndarray:
        return to_dense(posterior[some])

    weights = (members < max(_REFERENCE_ROWS, 50 * rows.n_classes)).astype(float)
    solver = LinearSolver(features, weights, search.device, search.rng, workers)
    reference = solver.fit(
        [Targets(rows.n_classes, soft_labels, 0, soft_labels)],
        _REFERENCE_ALPHA,
        members,
        soft_labels,
    )
    offsets = evidence.shortlist.offsets
    prepared = {
        "projection": {**projection, **scaled},
        "features": features,
        "neighbours": found,
        "distances": namespace(points).column_stack(distances),
        "T": global_solution(estimate, rows.witness_labels)[0],
        "class_proba": evidence.class_proba * (1 if offsets is None else offsets == 0),
        "listed": evidence.shortlist.classes,
        "reference": (reference.coef, reference.intercept),
    }
    return rows, replace(estimate, points=None), prepared
