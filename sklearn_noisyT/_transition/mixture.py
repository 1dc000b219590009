"""Fitting class scores and the noise model in turn, on the reference rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._class_scores.base import Queries
from .._class_scores.reference import ReferenceSet
from .._class_scores.scoring import CrossFittedScorer, LeaveOneOutScorer
from .._class_scores.targets import unmixed_targets
from .._neighbors.order import SampleOrder
from .._neighbors.space import Rows
from .._noise_model.bounds import NoiseBounds
from .._noise_model.model import NoiseModel
from .._noise_model.posterior import ClassPosterior
from .._utils import constants
from .._utils.arrays import to_host
from .._utils.blocks import row_blocks
from .._utils.execution import no_progress, progress
from .first_pass import FirstPass
from .self_training import SelfTraining

MAX_ROWS_PER_BLOCK = 100_000
_MIN_ROWS_PER_BLOCK = 10_000

Scorer = LeaveOneOutScorer | CrossFittedScorer


class Component(NamedTuple):
    weight: float
    scorer: Scorer
    noise_model: NoiseModel


@dataclass(frozen=True)
class Mixture:
    """The model on scores that learnt the labels, and the one on self-trained scores."""

    components: list[Component]  # those with a weight above 0

    @property
    def bounds(self) -> NoiseBounds:
        weighted = [weight * np.array(model.bounds) for weight, _, model in self.components]
        return NoiseBounds(*np.sum(weighted, axis=0))

    def predict_posterior(self, queries: Queries) -> ClassPosterior:
        class_probas, probas = [], []
        for weight, scorer, noise_model in self.components:
            class_proba, proba = noise_model.predict_posterior(
                scorer.score(queries), queries.labels, queries.candidates
            )
            class_probas.append(weight * to_host(class_proba))
            probas.append(weight * to_host(proba))
        return ClassPosterior(
            queries.candidates.to_host(),
            sum(class_probas[1:], start=class_probas[0]),
            sum(probas[1:], start=probas[0]),
        )


def fit_mixture(
    reference: ReferenceSet, queries: Queries, first: FirstPass, self_training: SelfTraining | None
) -> Mixture:
    """Run the second pass, and self-training if it is given. The queries are the reference rows."""
    labels, candidates = queries.labels, queries.candidates
    scorer = reference.fit_targets(unmixed_targets(labels, first.transition))
    plain = NoiseModel.fit(scorer.score(queries), labels, candidates, first.transition)

    trained = None
    # Self-training can only find noise that the plain model has taken for overlap.
    overlap = plain.bounds.upper - plain.bounds.lower
    if self_training is not None and overlap > constants.SELF_TRAINING_RANGE[0] / 2:
        has_same_scorers = self_training.first is first
        teacher = plain.calibrated if has_same_scorers else self_training.first.calibrated
        trained = self_training.run(teacher, plain.bounds.lower)
    if trained is None:
        return Mixture([Component(1.0, scorer, plain)])

    folds, start = trained
    self_trained = NoiseModel.fit(folds.score(queries), labels, candidates, start)
    extra_noise = self_trained.bounds.lower - plain.bounds.lower
    weight = float(np.interp(extra_noise, constants.SELF_TRAINING_RANGE, (0, 1)))
    components = Component(1 - weight, scorer, plain), Component(weight, folds, self_trained)
    return Mixture([component for component in components if component.weight])


def predict_other_rows(
    reference: ReferenceSet,
    mixture: Mixture,
    rows: Rows,
    order: SampleOrder,
    rng: np.random.Generator,
) -> ClassPosterior:
    """Return the posterior of rows outside the reference set, reading X once, in blocks."""
    in_file_order = np.argsort(order.indices)
    block_size = np.clip(order.n_representatives, _MIN_ROWS_PER_BLOCK, MAX_ROWS_PER_BLOCK)
    parts = []
    for block in progress(row_blocks(len(order), 1, block_size), "Other rows"):
        with no_progress():
            queries = reference.prepare_queries(rows, order.select(in_file_order[block]), rng)
            parts.append(mixture.predict_posterior(queries))
            del queries  # before the next block's are made
    return ClassPosterior.concatenate(parts)[np.argsort(in_file_order)]
