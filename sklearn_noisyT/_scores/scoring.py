"""Running all scorers on any number of queries, in blocks or in folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from .._features.order import fold_numbers
from .._utils.arrays import column_major, device_of, place_like, to_host
from .._utils.blocks import device_blocks, map_blocks
from .._utils.typing import Array
from .base import ClassScorer, Queries
from .targets import Targets


@dataclass(frozen=True)
class LeaveOneOutScorer:
    """All scorers, fitted to one set of targets."""

    scorers: Sequence[ClassScorer]
    targets: Targets
    coefs: Sequence[Array | None]  # one for each scorer

    def score(self, queries: Queries) -> list[Array]:
        """Return each score of each scorer, as an (n, m) array."""

        def score_block(block: slice) -> list[Array]:
            rows = queries[block]
            scores = []
            for scorer, coef in zip(self.scorers, self.coefs, strict=True):
                scores += scorer.score(self.targets, coef, rows)
            return scores

        row_size = queries.candidates.n_classes + 65  # with room for a row's neighbours
        by_block = map_blocks(score_block, device_blocks(len(queries), row_size))
        xp = array_namespace(queries.labels)
        return [column_major(xp.vstack(parts)) for parts in zip(*by_block, strict=True)]


@dataclass(frozen=True)
class CrossFittedScorer:
    """One scorer for each fold, whose targets owe nothing to the labels in that fold."""

    folds: Sequence[LeaveOneOutScorer]

    def score(self, queries: Queries) -> list[Array]:
        """Return the (n, m) scores, each row's from the scorer of its own fold."""
        folds = to_host(fold_numbers(queries.left_out))
        rows_by_fold = {
            fold: place_like(np.flatnonzero(folds == fold), queries.labels)
            for fold in np.unique(folds)
        }

        def score_fold(fold: int) -> list[Array]:
            return self.folds[fold].score(queries[rows_by_fold[fold]])

        by_fold = map_blocks(score_fold, list(rows_by_fold))
        xp, scores = array_namespace(queries.labels), []
        for parts in zip(*by_fold, strict=True):
            shape = len(queries), queries.candidates.width
            score = column_major(xp.empty(shape, dtype=parts[0].dtype, device=device_of(parts[0])))
            for rows, part in zip(rows_by_fold.values(), parts, strict=True):
                score[rows] = part
            scores.append(score)
        return scores
