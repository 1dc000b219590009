"""The interface of a class scorer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from .._features.space import FeatureSpace, Samples
from .._labels.candidates import CandidateClasses
from .._utils.typing import Array, IntArray
from .targets import Targets

# Added to a share of votes before the logarithm, so that it can't rule a class out. Checked by the
# benchmark defaults.py.
VOTE_FLOOR = 0.02
# Arrays with one entry a row. A scorer starts their names with its own, as all share one dict.
ScorerInputs: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Queries:
    """Rows to be scored, with all that the scorers have prepared for them."""

    inputs: ScorerInputs
    labels: Array  # (n,): for the noise model; a score must not read them
    left_out: Array  # (n,): the reference row that each score must do without, or -1
    candidates: CandidateClasses

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Array) -> "Queries":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Queries(inputs, self.labels[rows], self.left_out[rows], self.candidates[rows])


class ClassScorer(ABC):
    """A model that learns from the reference rows, and scores a row without one of them.

    An estimate fits a scorer once, and then gives it up to twenty sets of targets. So the costly
    work belongs in ``fit`` and ``prepare_queries``. Threads, blocks and folds are the caller's.
    """

    @abstractmethod
    def fit(
        self, reference: Samples, unlabeled: Samples | None, rng: np.random.Generator
    ) -> ScorerInputs:
        """Learn what does not depend on the targets, and return the reference rows' own inputs."""

    @abstractmethod
    def prepare_queries(self, samples: Samples) -> ScorerInputs:
        """Return the inputs of rows that are not in the reference set."""

    def fit_targets(self, targets: Targets) -> Array | None:
        """Return any coefficients for the targets. Folds run in parallel, so keep nothing."""
        return None

    @abstractmethod
    def score(self, targets: Targets, coef: Array | None, queries: Queries) -> list[Array]:
        """Return any number of (n, m) float32 scores for the queries' candidate classes.

        A score is greater for a likelier class, and is best on the scale of a log probability. The
        noise model gives each a weight of its own, so a useless one gets none.
        """

    @abstractmethod
    def predict_labels(self, queries: Queries) -> Array:
        """Return each given label's (n, K) chance, roughly, and up to a constant for each label.

        The queries have all classes as candidates. Among many classes, the sum of the scorers'
        predictions chooses each row's few.
        """

    def signal_scores(self, queries: Queries) -> Array:
        """Return the (n, K) scores that test whether the features say anything about the labels."""
        return self.predict_labels(queries)

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """Return what new rows need, as NumPy arrays. Pickles hold it, so its keys stay."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: dict[str, Any], space: FeatureSpace, labels: IntArray) -> Self:
        """Rebuild a scorer for new rows, given the space and the reference rows' labels.

        A new row leaves a reference row out only if it is equal to that row.
        """
