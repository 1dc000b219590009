"""Scores of each row's true class, made without that row's own label.

A scorer is one file that implements ``base.ClassScorer``, and one entry in ``SCORERS``. One that
every estimate uses is also listed in ``make_scorers``.
"""

from .base import ClassScorer
from .fold_ridge import FoldRidgeScorer
from .neighbors import NeighborScorer
from .probabilities import GivenScorer, ModelScorer
from .ridge import RidgeScorer

# By the names under which pickles hold their state.
SCORERS: dict[str, type[ClassScorer]] = {
    "ridge": RidgeScorer,
    "fold ridge": FoldRidgeScorer,
    "neighbors": NeighborScorer,
    "given": GivenScorer,
    "model": ModelScorer,
}


def make_scorers(algorithm: str, by_fold: bool = False) -> list[ClassScorer]:
    """Return the unfitted scorers that every estimate uses. See ``SampleOrder.by_fold``."""
    return [FoldRidgeScorer() if by_fold else RidgeScorer(), NeighborScorer(algorithm)]
