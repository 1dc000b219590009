"""What an audit has found."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._utils.typing import FloatArray, IntArray
from .dataset import Dataset


@dataclass
class Fit:
    """What a fit to labels or to votes gives. Its n rows are those that were not left out."""

    classes: np.ndarray  # (K,): sorted as text
    transition: FloatArray  # (K, K)
    prior: FloatArray  # (K,)
    noise_rate: float
    noise_rate_range: tuple[float, float]
    error_proba: FloatArray  # (n,)
    suggested: np.ndarray  # (n,): names of classes
    issues: IntArray  # worst first
    sample: IntArray  # the rows to check next
    chances: FloatArray  # (n,): of having been drawn in any round, that one included
    n_drawn: int  # the verified rows that count as a random sample
    has_signal: bool  # whether the features, or the votes, say anything about the classes
    has_guarantee: bool
    warnings: list[str]
    sources: np.ndarray | None = None  # sorted, with each one's share of wrong labels
    source_rates: FloatArray | None = None
    outliers: IntArray = field(default_factory=lambda: np.empty(0, dtype=int))
    outlier_distances: FloatArray = field(default_factory=lambda: np.empty(0))
    duplicates: IntArray = field(default_factory=lambda: np.empty((0, 2), dtype=int))

    @property
    def has_estimate(self) -> bool:
        return self.has_signal or self.has_guarantee


@dataclass(frozen=True)
class Findings:
    """Rows are those of ``data``. An empty text or NaN says that a row has no such value."""

    data: Dataset
    summary: dict[str, Any]  # as in summary.json
    transition: FloatArray  # (K, K), in the order of the summary's classes
    given: list[str]
    suggested: list[str]
    error_proba: FloatArray
    true_labels: dict[int, str]  # of the verified rows
    chances: FloatArray
    issues: list[int]  # worst first, with the rows that a person has corrected
    sample: list[int]  # the rows to check next
    outliers: dict[int, float]  # oddest first
    duplicates: list[list[int]]  # pairs

    def open_issues(self) -> list[int]:
        return [row for row in self.issues if row not in self.true_labels]

    def best_labels(self) -> list[str]:
        """Return a person's answer, or else our suggestion for a listed or an unlabelled row."""
        labels = [given or other for given, other in zip(self.given, self.suggested, strict=True)]
        for row in self.issues:
            labels[row] = self.suggested[row]
        for row, label in self.true_labels.items():
            labels[row] = label
        return labels
