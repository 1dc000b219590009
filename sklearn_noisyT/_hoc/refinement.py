"""Telling label noise from class overlap, with class scores that leave out a row's own label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .._algebra import joint_counts, matrix_from_counts, normalise_rows, softmax, unmixing_matrix
from .._checks.labels import NO_LABEL
from .._copies import Arrangement
from .._parallel import Workers, row_blocks
from .calibration import Calibration, calibrate
from .scores import LeaveOneOutRidge

_VOTE_FLOOR = 0.02
_RIDGE_FLOOR = 0.05
_N_FOLDS = 5
_HARDENING = 20
_SHARPENING = 10
_STEP_SIZE = 1.15
_STRAY_SHARE = 0.05  # of the overlap, which the likelihood calls noise even in clean labels
_UNEVEN = (0.05, 0.25)
_SCALING_STEPS = 12
_INTERIM_ROWS = 15_000
# The range of extra noise, found by the hardened scores, over which they take over.
_TAKEOVER = (0.05, 0.12)


@dataclass(frozen=True)
class Evidence:
    """What a fit knows of each row's true class, in the arrangement's order."""

    class_proba: np.ndarray  # without the row's own label
    posterior: np.ndarray  # with it
    fewest_errors: float  # the noise rate if classes overlap as much as the labels allow
    most_errors: float  # the noise rate if classes never overlap


@dataclass(frozen=True)
class Scorer:
    """Makes class scores from what the witnesses say."""

    ridge: LeaveOneOutRidge
    votes: list[sp.csr_array]  # averages over neighbours, the closest first
    rows: Arrangement

    def from_labels(self, T: np.ndarray, heard: np.ndarray | None = None) -> list[np.ndarray]:
        """Score by the given labels of the ``heard`` witnesses, with T's mixing undone."""
        labels = self.rows.witness_labels
        heard = np.ones(len(labels), dtype=np.float32) if heard is None else heard
        unmixed = unmixing_matrix(T).astype(np.float32)[labels]
        typical = unmixed.mean(axis=0)
        evidence = (unmixed - typical) * heard[:, None]
        linear = self.ridge(evidence) / heard.mean()
        scores = [linear, _log(linear + typical, _RIDGE_FLOOR)]
        for average in self.votes:
            votes = average @ evidence / (average @ heard + 1e-3)[:, None]
            scores.append(_log(votes + typical, _VOTE_FLOOR))
        return scores

    def from_classes(self, classes: np.ndarray) -> list[np.ndarray]:
        """Score by one supposed true class for each witness."""
        targets = np.eye(self.rows.n_classes, dtype=np.float32)[classes]
        return [self.ridge(targets), _log(self.votes[0] @ targets, _VOTE_FLOOR)]


def _log(shares: np.ndarray, floor: float) -> np.ndarray:
    return np.log(np.maximum(shares, 0) + np.float32(floor))


def posterior_given_label(class_proba: np.ndarray, T: np.ndarray, labels: np.ndarray) -> np.ndarray:
    likelihood = T.T.astype(class_proba.dtype)[labels]
    likelihood[labels == NO_LABEL] = 1
    return normalise_rows(class_proba * likelihood + 1e-30)


def error_rate(posterior: np.ndarray, labels: np.ndarray) -> float:
    """The expected share of wrong labels among the first ``len(labels)`` rows."""
    return 1 - float(posterior[np.arange(len(labels)), labels].mean(dtype=float))


def _selectivity(counts: np.ndarray) -> float:
    """From 0, if wrong labels spread evenly over the classes, to 1, if they favour some."""
    n_others = len(counts) - 1
    if n_others == 1:
        return 1.0
    flips = counts[~np.eye(len(counts), dtype=bool)].reshape(-1, n_others)
    even = flips.mean(axis=1, keepdims=True)
    by_chance = np.sqrt(2 / np.pi * even).sum() * n_others  # a Poisson count's mean deviation
    most = 2 * flips.sum() * (1 - 1 / n_others) + 1e-9
    return float(np.interp((np.abs(flips - even).sum() - by_chance) / most, _UNEVEN, (0, 1)))


def _between_the_ends(
    logits: np.ndarray, T: np.ndarray, rows: Arrangement, step_size: float, workers: Workers
) -> Evidence:
    """Move each flip's count to about the geometric mean of its two extreme readings.

    The likelihood calls every doubtful row overlap; never-overlapping classes would call it noise.
    People err most where classes overlap, so a flip that shows among clear rows is commoner still
    among doubtful ones. One that never shows there gains nothing, and neither does noise that is
    blind to which classes are alike.
    """
    labels = rows.witness_labels
    class_proba = softmax(logits)
    certain = softmax(_SHARPENING * logits[: len(labels)])
    blocks = row_blocks(len(labels), len(T), max(2**17, len(T) ** 2))

    def count(odds: np.ndarray) -> np.ndarray:
        def part(block: slice) -> np.ndarray:
            given = labels[block]
            return joint_counts(posterior_given_label(class_proba[block], odds, given), given)

        return np.asarray(sum(workers.each(part, blocks)))

    fewest = count(T)
    gap = np.maximum(joint_counts(certain, labels) - fewest, 1e-6)
    shown = np.maximum(fewest - 1 - _STRAY_SHARE * gap, 0)  # one row is no evidence of a flip
    ratio = np.sqrt(shown / (fewest + gap))
    wanted = fewest + step_size * _selectivity(fewest) * gap * ratio / (1 + ratio)
    np.fill_diagonal(wanted, 0)
    np.fill_diagonal(wanted, np.maximum(fewest.sum(axis=0) - wanted.sum(axis=0), 0))

    # Scale the odds of each flip until the posterior has those counts: rows keep their ranking.
    odds = T.copy()
    for _ in range(_SCALING_STEPS):
        odds *= (wanted + 1e-3) / (count(odds) + 1e-3)
        odds = np.maximum(odds / odds.max(axis=0), 1e-12)
    posterior = posterior_given_label(class_proba, odds, rows.labels)
    lowest = 1 - float(np.trace(fewest)) / len(labels)
    return Evidence(class_proba, posterior, lowest, error_rate(certain, labels))


def _hardened(
    scorer: Scorer, model: Calibration, start: np.ndarray, interim: int, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """Return logits and T from scores that were twice retrained on their own decisions.

    A score trained on labels also learns which way they flip, where that depends on the features,
    and so hides the noise. Decisions carry no such trace. But they do carry a row's label to its
    neighbours and back, so each row is scored in a run that never heard its label.
    """
    rows = scorer.rows
    labels, n_witnesses = rows.witness_labels, rows.n_witnesses
    fold_of = rows.owner % _N_FOLDS
    heard = [(fold_of[:n_witnesses] != fold).astype(np.float32) for fold in range(_N_FOLDS)]

    def retrain(
        model: Calibration, scores_in: Callable[[int], list[np.ndarray]], n_rows: int
    ) -> tuple[Calibration, list[np.ndarray], list[list[np.ndarray]]]:
        own_label = np.log(model.T.T).astype(np.float32)[labels] / _HARDENING

        def run(fold: int) -> list[np.ndarray]:
            logits = model.logits(scores_in(fold))[:n_witnesses]
            return scorer.from_classes((logits + own_label * heard[fold][:, None]).argmax(axis=1))

        by_fold = workers.map(run, range(_N_FOLDS), "Hardening")
        held_out = [np.empty_like(score) for score in by_fold[0]]
        for fold, scores in enumerate(by_fold):
            for merged, score in zip(held_out, scores, strict=True):
                merged[fold_of == fold] = score[fold_of == fold]
        return calibrate(held_out, labels[:n_rows], model.T, workers), held_out, by_fold

    model, _, by_fold = retrain(model, lambda fold: scorer.from_labels(start, heard[fold]), interim)
    model, held_out, _ = retrain(model, by_fold.__getitem__, n_witnesses)
    return model.logits(held_out), model.T


def refine(scorer: Scorer, start: np.ndarray, workers: Workers) -> Evidence:
    """Improve on the consensus solution ``start``."""
    rows = scorer.rows
    labels = rows.witness_labels
    interim = max(_INTERIM_ROWS, 100 * rows.n_classes)

    scores = scorer.from_labels(start)
    model = calibrate(scores, labels[:interim], start, workers)
    posterior = posterior_given_label(softmax(model.logits(scores)), model.T, rows.labels)
    start = matrix_from_counts(joint_counts(posterior[: len(labels)], labels))
    scores = scorer.from_labels(start)
    model = calibrate(scores, labels, start, workers)
    plain = _between_the_ends(model.logits(scores), model.T, rows, _STEP_SIZE, workers)
    del scores, posterior

    logits, T = _hardened(scorer, model, start, interim, workers)
    # Hardened scores have called much of the overlap noise already: half the step is enough.
    hardened = _between_the_ends(logits, T, rows, _STEP_SIZE / 2, workers)
    share = float(np.interp(hardened.fewest_errors - plain.fewest_errors, _TAKEOVER, (0, 1)))
    return Evidence(
        (1 - share) * plain.class_proba + share * hardened.class_proba,
        (1 - share) * plain.posterior + share * hardened.posterior,
        (1 - share) * plain.fewest_errors + share * hardened.fewest_errors,
        (1 - share) * plain.most_errors + share * hardened.most_errors,
    )
