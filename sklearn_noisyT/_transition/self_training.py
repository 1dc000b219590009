"""Class scores that learn from their own predictions instead of from the labels.

A score trained on labels also learns which way they flip, where that depends on the features, and
so hides the noise. Predicted classes carry no such trace. But they would carry a row's label to
its neighbours and back, so each fold has scorers of its own that never use its labels.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._class_scores.base import Queries
from .._class_scores.cross_fitting import fold_numbers
from .._class_scores.reference import ReferenceSet
from .._class_scores.scoring import CrossFittedScorer, LeaveOneOutScorer
from .._class_scores.targets import hard_targets, unmixed_targets
from .._noise_model.bounds import posterior_counts
from .._noise_model.calibration import CalibratedModel, calibrate
from .._utils import constants
from .._utils.arrays import place_like, to_host
from .._utils.blocks import map_blocks
from .._utils.typing import FloatArray
from .first_pass import FirstPass, interim_rows


@dataclass(frozen=True)
class SelfTraining:
    reference: ReferenceSet  # with the scorers that can learn any targets
    queries: Queries  # the reference rows
    first: FirstPass  # of those scorers

    def run(
        self, teacher: CalibratedModel, lower_bound: float
    ) -> tuple[CrossFittedScorer, FloatArray] | None:
        """Return the scorer after two rounds, and a T for it; or None if a trial finds no use.

        ``teacher`` calibrates the scores that learnt the labels, which found ``lower_bound`` noise.
        """
        rows_per_fold = len(self.queries) / constants.N_FOLDS
        n_tried = math.ceil(constants.SELF_TRAINING_TRIAL_ROWS / rows_per_fold)
        tried, others = range(constants.N_FOLDS)[:n_tried], range(constants.N_FOLDS)[n_tried:]

        def first_round(fold: int) -> LeaveOneOutScorer:
            return self._relearn(self._learn_labels(fold), teacher)

        folds = map_blocks(first_round, tried, "Self-training")
        calibrated, noise_rate = self._calibrate(folds, teacher.transition)
        if noise_rate - lower_bound < constants.SELF_TRAINING_RANGE[0] / 2:
            return None
        if others:
            folds += map_blocks(first_round, others, "Self-training")
            calibrated, _ = self._calibrate(folds, teacher.transition)

        def second_round(fold: int) -> LeaveOneOutScorer:
            return self._relearn(folds[fold], calibrated)

        trained = map_blocks(second_round, range(constants.N_FOLDS), "Self-training")
        return CrossFittedScorer(trained), calibrated.transition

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
