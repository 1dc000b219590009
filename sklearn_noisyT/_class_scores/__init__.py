"""Scores of each row's true class, made without that row's own label.

A scorer is one file that implements ``base.ClassScorer``, and one entry in ``make_scorers``.
"""

from .base import ClassScorer
from .neighbors import NeighborScorer
from .ridge import RidgeScorer


def make_scorers(algorithm: str) -> list[ClassScorer]:
    """Return the unfitted scorers of an estimate, given the neighbour search's algorithm."""
    return [RidgeScorer(), NeighborScorer(algorithm)]
