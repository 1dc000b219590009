"""The default estimate: learn from the reference rows, and then apply that to all others."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._consensus.em import fit_triples
from .._features.order import SampleOrder
from .._features.outliers import FoundNeighbors
from .._features.space import Rows
from .._labels.candidates import CandidateClasses
from .._labels.matrices import agreement_gain
from .._model.chance import are_discrete, find_proof
from .._model.diagnostics import (
    HIDDEN_NOISE,
    MEMORIZED,
    MEMORIZED_AGREEMENT,
    PERHAPS_MEMORIZED,
    is_informative,
    looks_memorized,
    signal_rows,
    signal_strength,
)
from .._model.posterior import ClassPosterior
from .._scores import make_scorers
from .._scores.automatic import CLEAR_GAIN, choose_models
from .._scores.base import ClassScorer, Queries
from .._scores.probabilities import GivenScorer
from .._scores.reference import ReferenceSet, select_reference_rows
from .._utils.arrays import to_host
from .._utils.blocks import map_blocks
from .._utils.typing import FloatArray
from .estimate import Estimate
from .first_pass import FirstPass, best_start, predict_labels
from .mixture import Mixture, SelfTraining, fit_mixture, predict_other_rows
from .stored_model import store_refined


class ScoreSettings(NamedTuple):
    metric: str = "auto"
    algorithm: str = "auto"
    try_models: bool = True  # whether a logistic or a boosted model may be added
    n_doubted: int = 0  # how many of the rows' last probabilities may have seen the labels
    has_own_scores: bool = True  # False if the features are made of those probabilities


@dataclass(frozen=True)
class RefinedModel:
    reference: ReferenceSet
    mixture: Mixture
    estimate: Estimate  # for the reference rows alone

    @classmethod
    def fit(
        cls, rows: Rows, order: SampleOrder, settings: ScoreSettings, rng: np.random.Generator
    ) -> "RefinedModel":
        """Fit to the rows that ``select_reference_rows`` has chosen.

        The steps are those of doc/method.rst. The *basic* scorers are the ridge and the neighbours,
        which can learn any targets. ``queries`` are the reference rows as the scorers read them.
        """
        metric, algorithm = settings.metric, settings.algorithm

        # Steps 2 and 3: features and neighbours, and a first T from the neighbours' consensus.
        scorers = make_scorers(algorithm, order.by_fold)
        basic, samples, queries = ReferenceSet.fit(rows, order, scorers, metric, algorithm, rng)
        labels = order.representative_labels
        triples = np.column_stack([labels, labels[to_host(samples.neighbors[:, :2])]])
        start = fit_triples(triples, order.n_classes).transition

        # Steps 4 to 6: score the classes and calibrate the scores, which gives a better T.
        basic_pass = FirstPass.fit(basic, queries, start)

        # Add the user's probabilities, and any model that predicts the labels better.
        baseline = basic_pass.predicted_labels
        models = choose_models(rows.X, samples.order, baseline) if settings.try_models else []
        added: list[ClassScorer] = [*models, *map(GivenScorer, range(len(rows.class_probas)))]
        queries = basic.fit_more(added, samples, queries, rng)
        neighbors = FoundNeighbors.keep(basic.space, samples.neighbors)
        del samples

        def fit_with(added: list[ClassScorer]) -> RefinedModel:
            reference, first = replace(basic, scorers=[*basic.scorers, *added]), basic_pass
            if added:
                first = FirstPass.fit(reference, queries, best_start(basic_pass, added, queries))

            # Steps 7 and 8: the second pass, and self-training.
            # Self-training has only the basic scorers, so it would undo a model's clear gain.
            gain = agreement_gain(first.predicted_labels, baseline, labels)
            self_training = SelfTraining(basic, queries, basic_pass) if gain < CLEAR_GAIN else None
            mixture, posterior = fit_mixture(reference, queries, first, self_training)

            # Step 9: what the labels prove.
            def ridge_scores(tested: slice) -> FloatArray:
                return to_host(basic.scorers[0].predict_labels(queries[tested]))

            bounds = mixture.bounds
            proof = find_proof(rows.X, order, bounds, posterior, first.label_proba, ridge_scores)
            estimate = Estimate(
                order=order,
                posterior=posterior,
                bounds=bounds,
                proof=proof,
                triples=triples,
                signal=_strongest_signal(reference, queries),
                n_iter=mixture.components[0].noise_model.calibrated.n_iter,
                model=store_refined(reference, mixture, labels),
                points=reference.space.index.points,
                search_projection=reference.space.search_projection,
                projection=reference.space.projection,
                neighbors=neighbors,
            )
            return cls(reference, mixture, estimate)

        predictions = [baseline, *(predict_labels(scorer, queries) for scorer in added)]
        agreements = [float(np.mean(predicted == labels)) for predicted in predictions]
        n_trusted = len(added) - settings.n_doubted
        own, given = max(agreements[: n_trusted + 1]), max(agreements[n_trusted + 1 :], default=0)
        model = fit_with(added)
        if not settings.has_own_scores:
            return (
                model._with(doubts=(PERHAPS_MEMORIZED,)) if given > MEMORIZED_AGREEMENT else model
            )
        if given <= own:
            return model
        # Probabilities that predict more labels than our own scores may have been trained on them.
        is_memorized = settings.try_models and looks_memorized(given, own)
        are_hard = are_discrete(rows.class_probas[-1])
        return model._checked_by(fit_with(added[:n_trusted]), given, is_memorized, are_hard)

    def _checked_by(
        self, own: "RefinedModel", agreement: float, is_memorized: bool, are_hard: bool
    ) -> "RefinedModel":
        """Return this model, or the one without the given probabilities if they hide the noise.

        They predict the share ``agreement`` of the labels. ``are_hard`` means that they have only a
        few values, and so prove no more than a discrete column does.
        """
        has_signal = is_informative(own.estimate.signal)
        own_low = own.estimate.proof.plausible_range[0] if has_signal else 0.0
        if has_signal and (is_memorized or self.estimate.bounds.lower < own_low - HIDDEN_NOISE):
            return own._with(doubts=(MEMORIZED,))
        proof = self.estimate.proof
        low, high = proof.plausible_range
        return self._with(
            proof=proof._replace(plausible_range=(min(low, own_low) if are_hard else low, high)),
            doubts=(PERHAPS_MEMORIZED,)
            if agreement > MEMORIZED_AGREEMENT and not has_signal
            else (),
        )

    def _with(self, **changes: Any) -> "RefinedModel":
        return replace(self, estimate=replace(self.estimate, **changes))

    def predict_posterior(
        self, rows: Rows, order: SampleOrder, rng: np.random.Generator
    ) -> ClassPosterior:
        return predict_other_rows(self.reference, self.mixture, rows, order, rng)


def _strongest_signal(reference: ReferenceSet, queries: Queries) -> float:
    n_classes = queries.candidates.n_classes
    tested = replace(queries[signal_rows(n_classes)], candidates=CandidateClasses(n_classes))

    def strength(scorer: ClassScorer) -> float:
        return signal_strength(to_host(scorer.signal_scores(tested)), to_host(tested.labels))

    return max(map_blocks(strength, reference.scorers))


def estimate_refined(
    rows: Rows,
    order: SampleOrder,
    settings: ScoreSettings,
    rng: np.random.Generator,
    reference_size: int,
) -> Estimate:
    model = RefinedModel.fit(rows, select_reference_rows(order, reference_size), settings, rng)
    n_reference = model.estimate.n_reference
    if n_reference == len(order):
        return replace(model.estimate, order=order)
    others = order.select(slice(n_reference, None), n_reference)
    parts = [model.estimate.posterior, model.predict_posterior(rows, others, rng)]
    return replace(model.estimate, order=order, posterior=ClassPosterior.concatenate(parts))
