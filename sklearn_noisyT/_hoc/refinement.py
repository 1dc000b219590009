"""Telling label noise from class overlap, with class scores that leave out a row's own label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._algebra import matrix_from_counts, normalise_rows
from .._backend import Array, like, to_host
from .._parallel import Workers
from .calibration import Calibration, calibrate
from .ridge import Ridge
from .scores import Cases, Testimony, held_out_scores
from .shortlist import Shortlist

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
    """What is known of each row's true class."""

    shortlist: Shortlist
    class_proba: np.ndarray  # without the row's own label
    posterior: np.ndarray  # with it

    def __getitem__(self, rows: slice | np.ndarray) -> "Evidence":
        return Evidence(self.shortlist[rows], self.class_proba[rows], self.posterior[rows])

    def reweighted(self, ratio: np.ndarray) -> "Evidence":
        """Update by how much likelier each row's label is under its own matrix than under T."""
        posterior = normalise_rows(self.posterior * ratio.astype(np.float32, copy=False) + 1e-30)
        return Evidence(self.shortlist, self.class_proba, posterior)

    def with_columns(self, columns: np.ndarray, T: np.ndarray, labels: np.ndarray) -> "Evidence":
        """Exchange T for each row's own chances of its label."""
        overall = self.shortlist.lookup((T.T + 1e-6).astype(np.float32), labels)
        return self.reweighted(np.where(labels[:, None] < 0, 1, columns / overall))

    @classmethod
    def join(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls(
            Shortlist.join([part.shortlist for part in parts]),
            np.vstack([part.class_proba for part in parts]),
            np.vstack([part.posterior for part in parts]),
        )


@dataclass(frozen=True)
class Reading:
    """One way from testimony to a posterior."""

    testimonies: list[Testimony]  # one, or one a fold
    model: Calibration
    odds: np.ndarray  # takes T's place in the posterior
    # The noise rate if classes overlap as much as the labels allow, and if they never do.
    ends: np.ndarray


@dataclass(frozen=True)
class Verdict:
    """Readings, each with its share."""

    readings: list[tuple[float, Reading]]

    @property
    def ends(self) -> np.ndarray:
        return np.asarray(sum(share * reading.ends for share, reading in self.readings))

    def apply(self, cases: Cases, workers: Workers) -> Evidence:
        shortlist, class_proba, posterior = cases.shortlist, 0.0, 0.0
        for share, reading in self.readings:
            scores = held_out_scores(reading.testimonies, cases, workers)
            proba = shortlist.proba(reading.model.logits(scores, shortlist))
            class_proba += share * proba
            posterior += share * shortlist.posterior(proba, reading.odds, cases.labels)
        return Evidence(shortlist.on_host(), to_host(class_proba), to_host(posterior))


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
    logits: Array, T: np.ndarray, cases: Cases, step_size: float, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """Move each flip's count to about the geometric mean of its two extreme readings.

    The likelihood calls every doubtful row overlap; never-overlapping classes would call it noise.
    People err most where classes overlap, so a flip that shows among clear rows is commoner still
    among doubtful ones. One that never shows there gains nothing, and neither does noise that is
    blind to which classes are alike. Returns the odds, and the noise rates at the two ends.
    """
    labels, shortlist = cases.labels, cases.shortlist
    class_proba = shortlist.proba(logits)
    blocks = workers.blocks(len(labels), shortlist.width, max(2**17, len(T) ** 2))

    def count(odds: np.ndarray) -> np.ndarray:
        def part(block: slice) -> np.ndarray:
            listed, given = shortlist[block], labels[block]
            return listed.counts(listed.posterior(class_proba[block], odds, given), given)

        return np.asarray(sum(workers.each(part, blocks)))

    fewest, most = count(T), shortlist.counts(shortlist.proba(_SHARPENING * logits), labels)
    gap = np.maximum(most - fewest, 1e-6)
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
    return odds, 1 - np.array([np.trace(fewest), np.trace(most)]) / len(labels)


def _harden(
    ridge: Ridge,
    cases: Cases,
    testimonies: list[Testimony],
    model: Calibration,
    sizes: np.ndarray,
    workers: Workers,
) -> list[Testimony]:
    """Replace each fold's testimony by the decisions that it leads to.

    A score trained on labels also learns which way they flip, where that depends on the features,
    and so hides the noise. Decisions carry no such trace. But they do carry a row's label to its
    neighbours and back, so each row is scored in a fold that never heard its label.
    """
    shortlist = cases.shortlist
    own_label = shortlist.lookup(like(np.log(model.T.T) / _HARDENING, cases.labels), cases.labels)

    def decide(fold: int) -> Testimony:
        logits = model.logits(testimonies[fold].scores(cases, workers.serial()), shortlist)
        logits += own_label * (cases.owner % _N_FOLDS != fold)[:, None]
        return Testimony.take(ridge, shortlist.best(logits), shortlist.n_classes, None, sizes=sizes)

    return workers.map(decide, range(_N_FOLDS), "Hardening")


def refine(ridge: Ridge, cases: Cases, start: np.ndarray, workers: Workers) -> Verdict:
    """Improve on the consensus solution ``start``, from the witnesses' own cases."""
    labels, shortlist, n_classes = cases.labels, cases.shortlist, len(start)
    interim = cases[: max(_INTERIM_ROWS, 100 * n_classes)]

    def fit(testimonies: list[Testimony], rows: Cases, T: np.ndarray) -> tuple[Calibration, Array]:
        scores = held_out_scores(testimonies, rows, workers)
        model = calibrate(scores, rows.labels, rows.shortlist, T, workers)
        return model, model.logits(scores, rows.shortlist)

    def read(testimonies: list[Testimony], T: np.ndarray, step_size: float) -> Reading:
        model, logits = fit(testimonies, cases, T)
        odds, ends = _between_the_ends(logits, model.T, cases, step_size, workers)
        return Reading(testimonies, model, odds, ends)

    first = Testimony.take(ridge, labels, n_classes, start)
    model = fit([first], interim, start)[0]
    class_proba = shortlist.proba(model.logits(first.scores(cases, workers), shortlist))
    posterior = shortlist.posterior(class_proba, model.T, labels)
    start = matrix_from_counts(shortlist.counts(posterior, labels))
    plain = read([Testimony.take(ridge, labels, n_classes, start)], start, _STEP_SIZE)

    def without(fold: int) -> Testimony:
        return Testimony.take(ridge, labels, n_classes, start, cases.owner % _N_FOLDS != fold)

    sizes = shortlist.totals(posterior)
    folds = _harden(
        ridge, cases, workers.map(without, range(_N_FOLDS)), plain.model, sizes, workers
    )
    model = fit(folds, interim, plain.model.T)[0]
    # Hardened scores have called much of the overlap noise already: half the step is enough.
    hardened = read(_harden(ridge, cases, folds, model, sizes, workers), model.T, _STEP_SIZE / 2)
    share = float(np.interp(hardened.ends[0] - plain.ends[0], _TAKEOVER, (0, 1)))
    return Verdict([pair for pair in ((1 - share, plain), (share, hardened)) if pair[0]])
