"""The probabilities of each row's true class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._labels import NO_LABEL
from .._labels.candidates import CandidateClasses, SampledClasses
from .._utils.algebra import normalize_rows
from .._utils.arrays import to_host
from .._utils.typing import FloatArray, IntArray


@dataclass(frozen=True)
class ClassPosterior:
    """Probabilities of each row's candidate classes, on the host."""

    candidates: CandidateClasses
    class_proba: FloatArray  # (n, m): P(class | x), without the row's own label
    proba: FloatArray  # (n, m): P(class | x, label)

    def __getitem__(self, rows: slice | IntArray) -> "ClassPosterior":
        return ClassPosterior(self.candidates[rows], self.class_proba[rows], self.proba[rows])

    @classmethod
    def concatenate(cls, parts: Sequence["ClassPosterior"]) -> "ClassPosterior":
        return cls(
            parts[0].candidates.concatenate([part.candidates for part in parts]),
            np.vstack([part.class_proba for part in parts]),
            np.vstack([part.proba for part in parts]),
        )

    def counts(self, labels: IntArray, weights: FloatArray) -> FloatArray:
        """Return the expected (K, K) weight of the rows by true class and given label.

        A row without a label must have the weight 0.
        """
        weighted = self.proba * weights[:, None]
        return self.candidates.sum_by_class_and_label(weighted, np.maximum(labels, 0))

    def error_proba(self, labels: IntArray) -> FloatArray:
        """Return the chance that each label is wrong, which is 0 for a row without one."""
        right = self.candidates.at_label(self.proba, labels).astype(float)
        return np.where(labels == NO_LABEL, 0, np.clip(1 - right, 0, 1))

    def chance_of(self, classes: IntArray) -> FloatArray:
        """Return the chance that each row's true class is the one in (n,) ``classes``."""
        chances = self.candidates.at_label(self.proba, classes).astype(float)
        return np.where(classes == NO_LABEL, 0, np.minimum(chances, 1))

    def likeliest_classes(self) -> IntArray:
        return to_host(self.candidates.argmax(self.proba))

    def with_classes(self, positions: IntArray, n_classes: int) -> "ClassPosterior":
        """Put the classes at ``positions`` among more. The others have the probability 0."""
        if isinstance(self.candidates, SampledClasses):
            classes = positions[to_host(self.candidates.classes)]
            candidates = replace(self.candidates, n_classes=n_classes, classes=classes)
            return replace(self, candidates=candidates)
        placing = np.eye(n_classes, dtype=self.proba.dtype)[positions]
        return ClassPosterior(
            CandidateClasses(n_classes), self.class_proba @ placing, self.proba @ placing
        )

    def with_candidate(self, classes: IntArray) -> "ClassPosterior":
        """Make sure that each row lists one more class. If it is new, its probability is 0."""
        candidates = self.candidates.with_class(classes)
        if candidates is self.candidates:
            return self
        one_more_column = (0, 0), (0, 1)
        return ClassPosterior(
            candidates,
            np.pad(self.class_proba, one_more_column),
            np.pad(self.proba, one_more_column),
        )

    def with_facts(self, true_classes: IntArray) -> "ClassPosterior":
        """Make each row certain of its true class, unless that is ``NO_LABEL``."""
        posterior = self.with_candidate(np.maximum(true_classes, 0))
        known = np.flatnonzero(true_classes != NO_LABEL)
        proba = np.copy(posterior.proba)
        proba[known] = posterior.candidates[known].one_hot(true_classes[known])
        return replace(posterior, proba=proba)

    def reweight(self, ratio: FloatArray) -> "ClassPosterior":
        """Multiply by (n, m) ratios of a new likelihood of each row's label to the old one."""
        weights = self.proba * ratio.astype(np.float32, copy=False)
        return replace(self, proba=normalize_rows(weights + 1e-30))

    def with_local_columns(
        self, columns: FloatArray, transition: FloatArray, labels: IntArray
    ) -> "ClassPosterior":
        """Exchange the global T for each row's own: ``columns[i, c] = T(x_i)[c, labels[i]]``."""
        ratio = columns / global_columns(transition, labels, self.candidates)
        return self.reweight(np.where(labels[:, None] == NO_LABEL, 1, ratio))


def global_columns(
    transition: FloatArray, labels: IntArray, candidates: CandidateClasses
) -> FloatArray:
    """Return the (n, m) ``T[c, labels[i]]``, raised a little so that it can be divided by."""
    return candidates.take_rows((transition.T + 1e-6).astype(np.float32), labels)
