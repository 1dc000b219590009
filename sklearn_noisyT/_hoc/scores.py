"""Evidence about a row's class from everything but its own label."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._algebra import unmixing_matrix
from .._backend import Array, by_column, cast, empty, like, namespace, to_host
from .._parallel import Workers
from .ridge import Ridge
from .shortlist import Shortlist

_VOTE_FLOOR = 0.02
_RIDGE_FLOOR = 0.05
_LEAST_RELATIVE_SIZE = 0.1


@dataclass(frozen=True)
class Cases:
    """Rows to be scored, with all that depends on their features alone."""

    features: Array
    gain: Array  # ridge: gain * features @ coefficients.T - pull * the owner's target
    pull: Array
    owner: Array
    voters: list[Array]  # sets of witnesses around each row, the closest first; -1 is nobody
    labels: Array
    shortlist: Shortlist

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "Cases":
        return Cases(
            self.features[rows],
            self.gain[rows],
            self.pull[rows],
            self.owner[rows],
            [voters[rows] for voters in self.voters],
            self.labels[rows],
            self.shortlist[rows],
        )


@dataclass(frozen=True)
class Testimony:
    """What each witness says of the classes: ``typical + table[codes]``. Code K is silence."""

    codes: Array
    table: Array
    typical: Array
    mean: Array  # of the table over the witnesses
    coefficients: Array
    heard_share: float
    decided: bool

    @classmethod
    def take(
        cls,
        ridge: Ridge,
        codes: Array,
        n_classes: int,
        T: np.ndarray | None,
        heard: Any = None,
        sizes: np.ndarray | None = None,
    ) -> "Testimony":
        """Hear labels, with T's mixing undone; or with no T, decisions on the true classes.

        Those who are heard are weighted so that the codes have the proportions of ``sizes``, by
        default those of all witnesses. Among classes that are much alike, a linear score favours
        the one with more witnesses so strongly that rounds of decisions would leave no other.
        """
        xp, n_rows = namespace(codes), len(codes)
        table = np.eye(n_classes) if T is None else unmixing_matrix(T)
        sizes = to_host(xp.bincount(codes, minlength=n_classes)) if sizes is None else sizes
        typical = sizes @ table / n_rows
        codes = codes if heard is None else xp.where(heard, codes, n_classes)
        counts = to_host(xp.bincount(codes, minlength=n_classes + 1))
        shares = counts / n_rows
        table *= ((sizes * (1 - shares[-1]) + 1) / (counts[:-1] + 1))[:, None]
        table = np.vstack([table - typical, np.zeros(n_classes)])
        return cls(
            xp.concatenate([codes, like(np.array([n_classes]), codes)]),
            like(table, codes),
            like(typical, codes),
            like(shares @ table, codes),
            ridge.coefficients(codes, like(table, codes)),
            float(1 - shares[-1]),
            T is None,
        )

    def linear(self, cases: Cases) -> Array:
        shortlist = cases.shortlist
        own = shortlist.lookup(self.table, self.codes[cases.owner]) - shortlist.spread(self.mean)
        fitted = shortlist.pick(cases.features @ self.coefficients.T)
        return (fitted * cases.gain[:, None] - own * cases.pull[:, None]) / self.heard_share

    def vote(self, voters: Array, shortlist: Shortlist, tally: bool = False) -> Array:
        """Average what the voters say; with ``tally``, give each code's share instead."""
        said, (n_rows, n_voters), n_codes = self.codes[voters], voters.shape, len(self.table)
        if shortlist.classes is not None:
            sums = sum(shortlist.lookup(self.table, codes) for codes in said.T)
            n_heard = cast((said < n_codes - 1).sum(axis=1), "float32")
        else:
            said += like(np.arange(n_rows)[:, None] * n_codes, said)
            counts = namespace(said).bincount(said.ravel(), minlength=n_rows * n_codes)
            counts = cast(counts, "float32").reshape(n_rows, n_codes)
            sums = counts[:, :-1] if tally else (self.table.T @ counts.T).T
            n_heard = n_voters - counts[:, -1]
        return sums / (n_heard[:, None] + 1e-3 * n_voters)

    def _score_block(self, cases: Cases) -> list[Array]:
        typical = cases.shortlist.spread(self.typical)
        linear = self.linear(cases)
        scores = [linear] if self.decided else [linear, _log(linear + typical, _RIDGE_FLOOR)]
        if cases.shortlist.classes is not None:
            # The linear score grows with a class's size. Its logarithm turns that into a bias,
            # but not among many classes, where most scores are below the floor.
            scores[0] = linear / (len(self.typical) * typical.clip(0) + _LEAST_RELATIVE_SIZE)
        for voters in cases.voters[: 1 if self.decided else None]:
            scores.append(_log(self.vote(voters, cases.shortlist) + typical, _VOTE_FLOOR))
        return scores

    def scores(self, cases: Cases, workers: Workers) -> list[Array]:
        blocks = workers.blocks(len(cases), len(self.table) + 64, 2**20)
        parts = workers.map(lambda block: self._score_block(cases[block]), blocks)
        xp = namespace(self.table)
        return [by_column(xp.vstack(score)) for score in zip(*parts, strict=True)]


def _log(shares: Array, floor: float) -> Array:
    return namespace(shares).log(shares.clip(0) + floor)


def held_out_scores(testimonies: list[Testimony], cases: Cases, workers: Workers) -> list[Array]:
    """Score each row by the testimony of its owner's fold."""
    if len(testimonies) == 1:
        return testimonies[0].scores(cases, workers)
    fold_of = to_host(cases.owner) % len(testimonies)
    folds = [
        (fold, like(np.flatnonzero(fold_of == fold), cases.owner)) for fold in np.unique(fold_of)
    ]
    parts = workers.map(lambda f: testimonies[f[0]].scores(cases[f[1]], workers.serial()), folds)
    merged = [empty((len(cases), score.shape[1]), score, "F") for score in parts[0]]
    for (_, rows), scores in zip(folds, parts, strict=True):
        for whole, score in zip(merged, scores, strict=True):
            whole[rows] = score
    return merged
