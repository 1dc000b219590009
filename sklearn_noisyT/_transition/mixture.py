"""Fitting class scores and the noise model in turn, on the reference rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._class_scores.base import Queries
from .._class_scores.reference import ReferenceSet
from .._class_scores.scoring import CrossFittedScorer, LeaveOneOutScorer, fold_of
from .._class_scores.targets import hard_targets, unmixed_targets
from .._noise_model.bounds import NoiseBounds
from .._noise_model.calibration import CalibratedModel, calibrate
from .._noise_model.model import NoiseModel
from .._noise_model.posterior import ClassPosterior
from .._utils import constants
from .._utils.algebra import transition_from_counts
from .._utils.arrays import place_like, to_host
from .._utils.blocks import map_blocks
from .._utils.typing import FloatArray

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


def fit_mixture(reference: ReferenceSet, queries: Queries, start: FloatArray) -> Mixture:
    """Improve on the consensus solution T = ``start``. The queries are the reference rows."""
    labels, candidates = queries.labels, queries.candidates

    transition, class_sizes = _first_pass(reference, queries, start)

    # The model on scores that learnt the labels.
    scorer = reference.fit_targets(unmixed_targets(labels, transition))
    plain = NoiseModel.fit(
        scorer.score(queries), labels, candidates, transition, constants.OVERLAP_STEP
    )

    # The model on scores that learnt their own predictions, twice over.
    folds = _fit_folds(reference, queries, transition)
    folds = _self_train(reference, queries, folds, plain.calibrated, class_sizes)
    first = queries[_interim_rows(len(start))]
    calibrated = calibrate(
        folds.score(first), first.labels, first.candidates, plain.calibrated.transition
    )
    folds = _self_train(reference, queries, folds, calibrated, class_sizes)
    self_trained = NoiseModel.fit(
        folds.score(queries),
        labels,
        candidates,
        calibrated.transition,
        constants.SELF_TRAINED_OVERLAP_STEP,
    )

    extra_noise = self_trained.bounds.lower - plain.bounds.lower
    weight = float(np.interp(extra_noise, constants.SELF_TRAINING_RANGE, (0, 1)))
    components = Component(1 - weight, scorer, plain), Component(weight, folds, self_trained)
    return Mixture([component for component in components if component.weight])


def _interim_rows(n_classes: int) -> slice:
    """Return the first rows, which are enough for a calibration that only starts another."""
    return slice(max(constants.INTERIM_ROWS, constants.INTERIM_ROWS_PER_CLASS * n_classes))


def _first_pass(
    reference: ReferenceSet, queries: Queries, start: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a better T with which to unmix the labels, and the (K,) sizes of the true classes."""
    labels, candidates = queries.labels, queries.candidates
    scores = reference.fit_targets(unmixed_targets(labels, start)).score(queries)
    rows = _interim_rows(len(start))
    calibrated = calibrate([score[rows] for score in scores], labels[rows], candidates[rows], start)
    class_proba = candidates.softmax(calibrated.logits(scores, candidates))
    proba = candidates.posterior(class_proba, calibrated.transition, labels)
    counts = candidates.sum_by_class_and_label(proba, labels)
    return transition_from_counts(counts), candidates.sum_by_class(proba)


def _fit_folds(
    reference: ReferenceSet, queries: Queries, transition: FloatArray
) -> CrossFittedScorer:
    """Fit the scorers once for each fold, with that fold's labels masked."""
    n_folds = constants.SELF_TRAINING_FOLDS

    def fit(fold: int) -> LeaveOneOutScorer:
        training_mask = fold_of(queries, n_folds) != fold
        return reference.fit_targets(unmixed_targets(queries.labels, transition, training_mask))

    return CrossFittedScorer(map_blocks(fit, range(n_folds)))


def _self_train(
    reference: ReferenceSet,
    queries: Queries,
    scorer: CrossFittedScorer,
    calibrated: CalibratedModel,
    class_sizes: FloatArray,
) -> CrossFittedScorer:
    """Refit each fold's scorers on the classes that they predict for all reference rows::

        class = argmax of logits + log T[:, label] / OWN_LABEL_TEMPERATURE

    A score trained on labels also learns which way they flip, where that depends on the features,
    and so hides the noise. Predicted classes carry no such trace. But they would carry a row's
    label to its neighbours and back, so in its own fold a row's label is never used.
    """
    candidates, n_folds = queries.candidates, len(scorer.folds)
    by_label = np.log(calibrated.transition.T) / constants.OWN_LABEL_TEMPERATURE
    label_term = candidates.take_rows(place_like(by_label, queries.labels), queries.labels)

    def refit(fold: int) -> LeaveOneOutScorer:
        training_mask = fold_of(queries, n_folds) != fold
        logits = calibrated.logits(scorer.folds[fold].score(queries), candidates)
        logits += label_term * training_mask[:, None]
        classes = candidates.argmax(logits)
        return reference.fit_targets(hard_targets(classes, candidates.n_classes, class_sizes))

    return CrossFittedScorer(map_blocks(refit, range(n_folds), "Self-training"))
