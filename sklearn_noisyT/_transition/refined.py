"""The default estimate: learn from the reference rows, and then apply that to all others."""

from dataclasses import dataclass, replace

import numpy as np

from .._class_scores import make_scorers
from .._class_scores.base import Queries
from .._class_scores.reference import ReferenceSet, select_reference_rows
from .._consensus.em import fit_triples
from .._neighbors.order import SampleOrder
from .._noise_model.diagnostics import signal_rows, signal_strength
from .._noise_model.posterior import ClassPosterior
from .._utils.arrays import to_host
from .._utils.blocks import row_blocks
from .._utils.candidates import CandidateClasses
from .._utils.execution import no_progress, progress
from .._utils.typing import Matrix
from .estimate import Estimate
from .mixture import Mixture, fit_mixture

MAX_ROWS_PER_BLOCK = 100_000
_MIN_ROWS_PER_BLOCK = 10_000


@dataclass(frozen=True)
class RefinedModel:
    reference: ReferenceSet
    mixture: Mixture
    estimate: Estimate  # for the reference rows alone

    @classmethod
    def fit(
        cls, X: Matrix, order: SampleOrder, metric: str, algorithm: str, rng: np.random.Generator
    ) -> "RefinedModel":
        """Fit to the rows that ``select_reference_rows`` has chosen."""
        scorers = make_scorers(algorithm)
        reference, queries = ReferenceSet.fit(X, order, scorers, metric, algorithm, rng)
        labels = order.representative_labels
        triples = np.column_stack([labels, labels[reference.nearest_two]])
        start = fit_triples(triples, order.n_classes).transition
        mixture = fit_mixture(reference, queries, start)
        estimate = Estimate(
            posterior=mixture.predict_posterior(queries),
            bounds=mixture.bounds,
            triples=triples,
            signal=_strongest_signal(reference, queries),
            points=reference.space.index.points,
            search_projection=reference.space.search_projection,
            projection=reference.space.projection,
        )
        return cls(reference, mixture, estimate)

    def predict_posterior(
        self, X: Matrix, order: SampleOrder, rng: np.random.Generator
    ) -> ClassPosterior:
        """Return the posterior of rows outside the reference set, reading X once, in blocks."""
        in_file_order = np.argsort(order.indices)
        block_size = np.clip(order.n_representatives, _MIN_ROWS_PER_BLOCK, MAX_ROWS_PER_BLOCK)
        parts = []
        for block in progress(row_blocks(len(order), 1, block_size), "Other rows"):
            with no_progress():
                queries = self.reference.prepare_queries(X, order.select(in_file_order[block]), rng)
                parts.append(self.mixture.predict_posterior(queries))
                del queries  # before the next block's are made
        return ClassPosterior.concatenate(parts)[np.argsort(in_file_order)]


def _strongest_signal(reference: ReferenceSet, queries: Queries) -> float:
    n_classes = queries.candidates.n_classes
    tested = replace(queries[signal_rows(n_classes)], candidates=CandidateClasses(n_classes))
    return max(
        signal_strength(to_host(scorer.signal_scores(tested)), to_host(tested.labels))
        for scorer in reference.scorers
    )


def estimate_refined(
    X: Matrix,
    order: SampleOrder,
    metric: str,
    algorithm: str,
    rng: np.random.Generator,
    reference_size: int,
) -> Estimate:
    model = RefinedModel.fit(
        X, select_reference_rows(order, reference_size), metric, algorithm, rng
    )
    n_reference = model.estimate.n_reference
    if n_reference == len(order):
        return model.estimate
    others = order.select(slice(n_reference, None), n_reference)
    parts = [model.estimate.posterior, model.predict_posterior(X, others, rng)]
    return replace(model.estimate, posterior=ClassPosterior.concatenate(parts))
