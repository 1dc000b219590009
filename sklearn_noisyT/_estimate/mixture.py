"""Fitting class scores and the noise model in turn, on the reference rows."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from .._features.order import N_FOLDS, SampleOrder, fold_numbers
from .._features.space import Rows
from .._model.bounds import NoiseBounds, NoiseModel, posterior_counts
from .._model.calibration import CalibratedModel, calibrate
from .._model.posterior import ClassPosterior
from .._scores.base import Queries
from .._scores.reference import ReferenceSet
from .._scores.scoring import CrossFittedScorer, LeaveOneOutScorer
from .._scores.targets import hard_targets, unmixed_targets
from .._utils.arrays import place_like, to_host
from .._utils.blocks import map_blocks, row_blocks
from .._utils.execution import no_progress, progress
from .._utils.typing import Array, FloatArray
from .first_pass import FirstPass, interim_rows

# A trial of one round scores as many folds as hold this many rows. A bound on cost.
SELF_TRAINING_TRIAL_ROWS = 2000
# The extra noise, found by the self-trained scores, over which their weight rises from 0 to 1.
# Checked by the benchmark defaults.py, with instance-dependent noise among the cases.
SELF_TRAINING_RANGE = (0.05, 0.12)
MAX_ROWS_PER_BLOCK = 100_000
_MIN_ROWS_PER_BLOCK = 10_000

Scorer = LeaveOneOutScorer | CrossFittedScorer


@dataclass(frozen=True)
class SelfTraining:
    """Class scores that learn from their own predictions instead of from the labels.

    A score trained on labels also learns which way they flip, where that depends on the features,
    and so hides the noise. Predicted classes carry no such trace. But they would carry a row's
    label to its neighbours and back, so each fold has scorers of its own that never use its labels.
    """

    reference: ReferenceSet  # with the scorers that can learn any targets
    queries: Queries  # the reference rows
    first: FirstPass  # of those scorers

    def run(
        self, teacher: CalibratedModel, lower_bound: float
    ) -> tuple[CrossFittedScorer, FloatArray] | None:
        """Return the scorer after two rounds, and a T for it; or None if a trial finds no use.

        ``teacher`` calibrates the scores that learnt the labels, which found ``lower_bound`` noise.
        """
        rows_per_fold = len(self.queries) / N_FOLDS
        n_tried = math.ceil(SELF_TRAINING_TRIAL_ROWS / rows_per_fold)
        tried, others = range(N_FOLDS)[:n_tried], range(N_FOLDS)[n_tried:]

        def first_round(fold: int) -> LeaveOneOutScorer:
            return self._relearn(self._learn_labels(fold), teacher)

        folds = map_blocks(first_round, tried, "Self-training")
        calibrated, noise_rate = self._calibrate(folds, teacher.transition)
        if noise_rate - lower_bound < SELF_TRAINING_RANGE[0] / 2:
            return None
        if others:
            folds += map_blocks(first_round, others, "Self-training")
            calibrated, _ = self._calibrate(folds, teacher.transition)

        return CrossFittedScorer(self._second_round(folds, calibrated)), calibrated.transition

    def _second_round(
        self, folds: list[LeaveOneOutScorer], calibrated: CalibratedModel
    ) -> list[LeaveOneOutScorer]:
        return map_blocks(lambda fold: self._relearn(fold, calibrated), folds, "Self-training")

    def _learn_labels(self, fold: int) -> LeaveOneOutScorer:
        training_mask = fold_numbers(self.queries.left_out) != fold
        targets = unmixed_targets(self.queries.labels, self.first.transition, training_mask)
        return self.reference.fit_targets(targets)

    def _relearn(self, scorer: LeaveOneOutScorer, calibrated: CalibratedModel) -> LeaveOneOutScorer:
        """Fit a fold's scorers to the classes that they predict for all reference rows."""
        queries, candidates = self.queries, self.queries.candidates
        logits = calibrated.logits(scorer.score(queries), candidates)
        classes = candidates.argmax(logits)
        targets = hard_targets(classes, candidates.n_classes, self.first.class_sizes)
        return self.reference.fit_targets(targets)

    def _calibrate(
        self, folds: list[LeaveOneOutScorer], start: FloatArray
    ) -> tuple[CalibratedModel, float]:
        """Calibrate on rows of the first folds, and return the lower bound of their noise too."""
        in_folds = np.flatnonzero(to_host(fold_numbers(self.queries.left_out)) < len(folds))
        rows = self.queries[place_like(in_folds[interim_rows(len(start))], self.queries.labels)]
        scores, candidates = CrossFittedScorer(folds).score(rows), rows.candidates
        calibrated = calibrate(scores, rows.labels, candidates, start)
        class_proba = candidates.softmax(calibrated.logits(scores, candidates))
        counts = posterior_counts(class_proba, calibrated.transition, rows.labels, candidates)
        return calibrated, float(1 - np.trace(counts) / len(rows))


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
        return self.posterior_of([part.scorer.score(queries) for part in self.components], queries)

    def posterior_of(self, scores: list[list[Array]], queries: Queries) -> ClassPosterior:
        """Return the posterior, given each component's scores of the queries."""
        class_probas, probas = [], []
        for (weight, _, noise_model), own_scores in zip(self.components, scores, strict=True):
            class_proba, proba = noise_model.predict_posterior(
                own_scores, queries.labels, queries.candidates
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
) -> tuple[Mixture, ClassPosterior]:
    """Run the second pass, and self-training if it is given.

    The queries are the reference rows. Their posterior is returned too.
    """
    labels, candidates = queries.labels, queries.candidates
    scorer = reference.fit_targets(unmixed_targets(labels, first.transition))
    scores = [scorer.score(queries)]
    plain = NoiseModel.fit(scores[0], labels, candidates, first.transition)
    components = [Component(1.0, scorer, plain)]

    trained = None
    # Self-training can only find noise that the plain model has taken for overlap.
    overlap = plain.bounds.upper - plain.bounds.lower
    if self_training is not None and overlap > SELF_TRAINING_RANGE[0] / 2:
        has_same_scorers = self_training.first is first
        teacher = plain.calibrated if has_same_scorers else self_training.first.calibrated
        trained = self_training.run(teacher, plain.bounds.lower)
    if trained is not None:
        folds, start = trained
        scores.append(folds.score(queries))
        self_trained = NoiseModel.fit(scores[1], labels, candidates, start)
        extra_noise = self_trained.bounds.lower - plain.bounds.lower
        weight = float(np.interp(extra_noise, SELF_TRAINING_RANGE, (0, 1)))
        components = [Component(1 - weight, scorer, plain), Component(weight, folds, self_trained)]

    has_weight = [component.weight > 0 for component in components]
    mixture = Mixture(list(compress(components, has_weight)))
    return mixture, mixture.posterior_of(list(compress(scores, has_weight)), queries)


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
