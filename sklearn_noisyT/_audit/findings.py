"""What an audit has found, read from its state: for each row, and as summary.json has it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import __version__
from .._inputs.labels import positions_in
from .._labels.votes import krippendorff_alpha
from .._model.evidence.sources import source_noise
from .._model.evidence.votes.summary import fitted_annotators
from .._model.results import (
    LabelIssues,
    find_issues,
    noise_rate,
    noise_rate_range,
    unreliability_warning,
)
from .._stored import FORMAT_VERSIONS
from .._utils.execution import execution_context
from .._utils.typing import FloatArray, IntArray
from .answers import agreement
from .dataset import FREE_NAMES, Dataset, counted
from .measures import measures
from .outlook import certificate, outlook, rounded
from .progress import Progress
from .review import Review
from .split_findings import by_split

_N_PAIRS = 20
_MAX_MATRIX_CLASSES = 2000  # beyond, the matrix would make the file too large to load
_MAX_DUPLICATES = 10_000  # in the summary


@dataclass
class Findings:
    """Rows are those of ``data``. An empty text or NaN says that a row has no such value."""

    progress: Progress

    @property
    def review(self) -> Review:
        return self.progress.review

    @property
    def data(self) -> Dataset:
        return self.review.analysis.data

    @property
    def true_labels(self) -> dict[int, str]:
        return self.review.true_labels

    @cached_property
    def given(self) -> np.ndarray:
        return np.array(self.data.labels, dtype=object)

    @property
    def has_guarantee(self) -> bool:
        answers = self.review.state.review
        return answers is not None and answers.has_guarantee

    @property
    def has_estimate(self) -> bool:
        """Without one, no row gets a suggestion."""
        return self.review.state.has_estimate

    @cached_property
    def _found(self) -> LabelIssues:
        state = self.review.state
        if state.votes is None:
            return find_issues(state, threshold=0.5)
        # An item is listed if its consensus is not its commonest vote.
        error_proba, classes = (
            state.posterior.error_proba(state.labels),
            state.posterior.likeliest_classes(),
        )
        rows = np.flatnonzero(state.is_labeled & (classes != state.labels))
        return LabelIssues(
            error_proba, rows[np.argsort(-error_proba[rows], kind="stable")], classes
        )

    def _model_suggestions(self) -> np.ndarray:
        return self.review.state.classes[self._found.suggested_classes]

    @cached_property
    def suggested(self) -> np.ndarray:
        suggested = np.full(len(self.data), "", dtype=object)
        if self.has_estimate:
            suggested[self.review.analysis.used] = self._model_suggestions()
        suggested[list(self.true_labels)] = list(self.true_labels.values())
        return suggested

    @cached_property
    def error_proba(self) -> FloatArray:
        error_proba, verified = np.full(len(self.data), np.nan), self.review.is_verified
        if self.has_estimate:
            error_proba[self.review.analysis.used] = self._found.error_proba
        error_proba[verified] = self.given[verified] != self.suggested[verified]
        return np.where(self.given == "", np.nan, error_proba)

    @cached_property
    def issues(self) -> IntArray:
        """The rows whose labels look wrong or were corrected, worst first."""
        if self.has_estimate:
            return self.review.analysis.used[self._found.rows]
        return np.flatnonzero(self.error_proba == 1)

    def open_issues(self) -> IntArray:
        return self.issues[~self.review.is_settled()[self.issues]]

    @cached_property
    def changed(self) -> IntArray:
        """The rows whose label gives way to another, though no person has seen them."""
        is_changed = (self.best_labels() != self.given) & (self.given != "")
        return np.flatnonzero(is_changed & ~self.review.is_verified)

    def best_labels(self) -> np.ndarray:
        """A test row without a label gets none from us."""
        best = self.progress.names_of(self.progress.labelling.labels)
        is_kept = self.review.analysis.is_held_out & ~self.review.is_verified
        return np.where(is_kept, self.given, best)

    @property
    def outliers(self) -> dict[int, float]:
        """Each one's distance, oddest first."""
        used, fitted = self.review.analysis.used, self.review.analysis.fitted
        return dict(
            zip(used[fitted.outliers].tolist(), fitted.outlier_distances.tolist(), strict=True)
        )

    @property
    def duplicates(self) -> IntArray:
        """(p, 2): the pairs of duplicates whose labels differ."""
        return self.review.analysis.duplicates.conflicts

    @cached_property
    def names(self) -> list[str]:
        """The classes in the order that people expect, and then those that only answers have."""
        return list(dict.fromkeys([*self.review.analysis.names, *self.review.state.classes]))

    @cached_property
    def _class_order(self) -> IntArray:
        return positions_in(
            self.review.state.classes, np.array(self.names, dtype=object), "classes"
        )

    @cached_property
    def transition(self) -> FloatArray:
        """(K, K), in the order of ``names``."""
        return self.review.state.transition[np.ix_(self._class_order, self._class_order)]

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.overview | self._measures() | {"splits": by_split(self.review)}

    def _measures(self) -> dict[str, Any]:
        return measures(self.review, self.names, self.transition) | {"tags": []}

    @cached_property
    def overview(self) -> dict[str, Any]:
        """The entries of the summary that are quick enough to follow every answer."""
        about, state, numbers = self.review.analysis.about, self.review.state, self.data.numbers()
        with execution_context(None):
            rate_range = noise_rate_range(state)
        return {
            "format_version": FORMAT_VERSIONS["audit summary"],
            "sklearn_noisyT_version": __version__,
            **outlook(self.progress),
            "certificate": certificate(self.progress),
            **about,
            "warnings": [*about["warnings"], *filter(None, [unreliability_warning(state)])],
            "notes": [*about["notes"], *self._notes()],
            **self._review_counts(),
            "has_estimate": self.has_estimate,
            "has_guarantee": self.has_guarantee,
            "noise_rate": rounded(noise_rate(state)),
            "noise_rate_range": rounded(rate_range),
            **self._class_entries(),
            "n_label_issues": len(self.issues),
            "n_changed": len(self.changed),
            "n_outliers": len(self.outliers),
            **self.review.analysis.duplicates.counts,
            "n_near_duplicates": len(self.duplicates),
            "near_duplicates": [
                [numbers[a], numbers[b]] for a, b in self.duplicates[:_MAX_DUPLICATES].tolist()
            ],
            "files": dict(zip(FREE_NAMES, FREE_NAMES, strict=True)),
        }

    def _class_entries(self) -> dict[str, Any]:
        state, T = self.review.state, self.transition
        prior = state.class_prior[self._class_order]
        labels = state.labels[state.is_labeled] if state.votes is None else state.votes.labels
        counts = np.bincount(labels, minlength=len(T))[self._class_order]
        pairs = _confused_pairs(T, prior * counts.sum(), self.names)
        return {
            "has_tags": False,
            "confused_pairs": pairs if self.has_estimate else [],
            "sources": self._by_source() if self.has_estimate else [],
            "agreement": state.votes and krippendorff_alpha(state.votes),
            "classes": self.names,
            "class_counts": counts.tolist(),
            "class_prior": rounded(prior),
            "transition_matrix": rounded(T) if len(T) <= _MAX_MATRIX_CLASSES else None,
        }

    def _review_counts(self) -> dict[str, Any]:
        review = self.review
        pairs = zip(review.draws, review.reached, strict=True)
        begun = [draw for draw, reached in pairs if len(reached)]
        reached = {row for rows in review.reached for row in rows.tolist()}
        drawn = {row for draw in begun for row in draw.rows.tolist()}
        n_unreachable = [review.n_unreachable(draw, review.is_counted) for draw in begun]
        return {
            "n_verified": len(self.true_labels),
            "n_cannot_tell": len(review.answers) - len(self.true_labels) - review.n_disputed,
            "n_disputed": review.n_disputed,
            "reviewer_agreement": agreement(review.histories.values()),
            "n_drawn": len(reached & set(self.true_labels)),
            "n_unanswered": len(drawn - set(self.true_labels)),
            "n_passed_over": len(reached - set(self.true_labels)),
            "n_unreachable": max(n_unreachable, default=0),
        }

    def _notes(self) -> list[str]:
        notes, review = [], self.review
        if review.n_disputed:
            notes.append(
                f"Reviewers disagree on {counted(review.n_disputed, 'row')}. Such a row counts as "
                "unchecked and wrong until it is settled, in noisyt review or by a new answer."
            )
        if n_unmatched := review.n_unmatched:
            notes.append(
                f"The record has answers for {counted(n_unmatched, 'row')} whose id, label, "
                "text or features have changed since, and these were not used."
            )
        if (
            review.record.answers
            and len(review.draws) < len(review.record.draws)
            and not self.has_guarantee
        ):
            notes.append(
                "Rows or labels have changed since an earlier sample was drawn, so its answers "
                "count as picked by hand."
            )
        return notes

    def _by_source(self) -> list[dict[str, Any]]:
        state, voting = self.review.state, self.review.analysis.fitted.voting
        if state.votes is not None and voting is not None:
            proba = state.posterior.proba
            annotators = fitted_annotators(state.votes, proba, state.learnt["votes"]["n_pseudo"])
            names, codes = voting.table.annotator_ids, state.votes.annotators
            rates = annotators.rates(annotators.count(proba))
        elif state.sources is not None:
            names, codes = state.learnt["sources"]["names"], state.sources[state.is_labeled]
            rates = source_noise(state)[1]
        else:
            return []
        counts = np.bincount(codes, minlength=len(names))
        return [
            {"name": str(names[i]), "n_labels": int(counts[i]), "noise_rate": rounded(rates[i])}
            for i in np.argsort(-rates, kind="stable")
            if counts[i]
        ]


def largest_cells(matrix: FloatArray, least: float, limit: int) -> list[tuple[int, int]]:
    """Return the row and column of up to ``limit`` cells above ``least``, the largest first."""
    cells = np.flatnonzero(matrix > least)
    cells = cells[np.argsort(-matrix.flat[cells], kind="stable")[:limit]]
    return [divmod(cell, len(matrix)) for cell in cells.tolist()]


def count_flips(T: FloatArray, sizes: FloatArray) -> FloatArray:
    flips = sizes[:, None] * T
    np.fill_diagonal(flips, 0)
    return flips


def _confused_pairs(T: FloatArray, sizes: FloatArray, names: list[str]) -> list[dict[str, Any]]:
    flips = count_flips(T, sizes)
    return [
        {
            "true_class": names[true],
            "given_label": names[given],
            "rate": rounded(T[true, given]),
            "n_rows": round(flips[true, given]),
        }
        for true, given in largest_cells(flips, 0.5, _N_PAIRS)
    ]
