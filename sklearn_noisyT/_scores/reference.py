"""The reference set: the rows that the scorers learn from, with all scorers fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._features.order import SampleOrder
from .._features.space import FeatureSpace, Rows, Samples
from .._inputs.parameters import draw_seed
from .._labels import NO_LABEL
from .._labels.candidates import (
    MAX_DENSE_CLASSES,
    CandidateClasses,
    SampledClasses,
    candidates_from_scores,
)
from .._utils.arrays import place_like
from .._utils.blocks import map_blocks, row_blocks
from .base import ClassScorer, Queries, ScorerInputs
from .scoring import LeaveOneOutScorer
from .targets import Targets

# The scores learn from at most the greater of these numbers of rows. A bound on cost.
REFERENCE_ROWS = 200_000
REFERENCE_ROWS_PER_CLASS = 200


def default_reference_size(n_classes: int) -> int:
    return max(REFERENCE_ROWS, REFERENCE_ROWS_PER_CLASS * n_classes)


def select_reference_rows(order: SampleOrder, max_size: int) -> SampleOrder:
    """Keep up to ``max_size`` representatives, and then up to as many unlabelled rows."""
    n_reference = min(order.n_representatives, max_size)
    unlabeled = np.flatnonzero(order.labels == NO_LABEL)[:max_size]
    return order.select(np.concatenate([np.arange(n_reference), unlabeled]), n_reference)


@dataclass(frozen=True)
class ReferenceSet:
    """Enough of the reference rows to score other rows, in blocks and on other machines."""

    space: FeatureSpace
    scorers: Sequence[ClassScorer]

    @classmethod
    def fit(
        cls,
        rows: Rows,
        order: SampleOrder,
        scorers: Sequence[ClassScorer],
        metric: str,
        algorithm: str,
        rng: np.random.Generator,
    ) -> tuple["ReferenceSet", Samples, Queries]:
        """Fit the scorers to the representatives, and return those rows too, in both forms."""
        space, reference = FeatureSpace.fit(rows, order, metric, algorithm, rng)
        unlabeled = None
        if len(positions := np.flatnonzero(order.labels == NO_LABEL)):
            unlabeled = space.transform(rows, order.select(positions), points_only=True)
        inputs = [scorer.fit(reference, unlabeled, rng) for scorer in scorers]
        fitted = cls(space, scorers)
        return fitted, reference, fitted._make_queries(reference, inputs, rng)

    def fit_more(
        self,
        scorers: Sequence[ClassScorer],
        samples: Samples,
        queries: Queries,
        rng: np.random.Generator,
    ) -> Queries:
        """Fit more scorers, given what ``fit`` returned. Return queries that they too can read."""
        if not scorers:
            return queries
        inputs = [queries.inputs, *(scorer.fit(samples, None, rng) for scorer in scorers)]
        extended = replace(self, scorers=[*self.scorers, *scorers])
        return extended._make_queries(samples, inputs, rng)

    def prepare_queries(self, rows: Rows, order: SampleOrder, rng: np.random.Generator) -> Queries:
        """Prepare rows that are not in the reference set."""
        samples = self.space.transform(rows, order)
        inputs = [scorer.prepare_queries(samples) for scorer in self.scorers]
        return self._make_queries(samples, inputs, rng)

    def fit_targets(self, targets: Targets) -> LeaveOneOutScorer:
        coefs = [scorer.fit_targets(targets) for scorer in self.scorers]
        return LeaveOneOutScorer(self.scorers, targets, coefs)

    def _make_queries(
        self, samples: Samples, inputs: list[ScorerInputs], rng: np.random.Generator
    ) -> Queries:
        order = samples.order
        queries = Queries(
            inputs={name: values for part in inputs for name, values in part.items()},
            labels=place_like(order.labels, samples.points),
            left_out=place_like(order.left_out, samples.points),
            candidates=CandidateClasses(order.n_classes),
        )
        if order.n_classes <= MAX_DENSE_CLASSES:
            return queries
        return replace(queries, candidates=self._sample_classes(queries, rng))

    def _sample_classes(self, queries: Queries, rng: np.random.Generator) -> SampledClasses:
        def sample(task: tuple[slice, int]) -> SampledClasses:
            block, seed = task
            rows = queries[block]
            scores = self.scorers[0].predict_labels(rows)
            for scorer in self.scorers[1:]:
                scores = scores + scorer.predict_labels(rows)
            return candidates_from_scores(scores, rows.labels, np.random.default_rng(seed))

        # Each block has a seed, so the blocks must be the same on every device.
        blocks = row_blocks(len(queries), queries.candidates.n_classes)
        tasks = [(block, draw_seed(rng)) for block in blocks]
        return SampledClasses.concatenate(map_blocks(sample, tasks))
