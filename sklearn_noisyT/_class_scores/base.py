"""The interface of a class scorer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .._neighbors.space import Samples
from .._utils.candidates import CandidateClasses
from .._utils.typing import Array
from .targets import Targets

# Arrays with one entry a row. A scorer starts their names with its own, as all share one dict.
Inputs: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Queries:
    """Rows to be scored, with all that the scorers have prepared for them."""

    inputs: Inputs
    labels: Array  # (n,): for the noise model; a score must not read them
    left_out: Array  # (n,): the reference row that each score must do without, or -1
    candidates: CandidateClasses

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Array) -> "Queries":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Queries(inputs, self.labels[rows], self.left_out[rows], self.candidates[rows])


# Returns any number of (n, m) float32 scores for the queries' candidate classes. A score is greater
# for a likelier class, and is best on the scale of a log probability. The noise model gives each a
# weight of its own, so a useless one gets none. It must be picklable, for Dask.
ScoreFunction: TypeAlias = Callable[[Queries], list[Array]]


class ClassScorer(ABC):
    """A model that learns from the reference rows, and scores a row without one of them.

    An estimate fits a scorer once, and then gives it about twenty sets of targets. So the costly
    work belongs in ``fit`` and ``prepare_queries``. Threads, blocks and folds are the caller's.
    """

    @abstractmethod
    def fit(
        self, reference: Samples, unlabeled: Samples | None, rng: np.random.Generator
    ) -> Inputs:
        """Learn what does not depend on the targets, and return the reference rows' own inputs."""

    @abstractmethod
    def prepare_queries(self, samples: Samples) -> Inputs:
        """Return the inputs of rows that are not in the reference set."""

    @abstractmethod
    def fit_targets(self, targets: Targets) -> ScoreFunction:
        """Learn the targets, and leave the scorer as it was: folds run in parallel."""

    @abstractmethod
    def predict_labels(self, queries: Queries) -> Array:
        """Return each given label's (n, K) chance, roughly, and up to a constant for each label.

        The queries have all classes as candidates. Among many classes, the sum of the scorers'
        predictions chooses each row's few.
        """

    def signal_scores(self, queries: Queries) -> Array:
        """Return the (n, K) scores that test whether the features say anything about the labels."""
        return self.predict_labels(queries)
