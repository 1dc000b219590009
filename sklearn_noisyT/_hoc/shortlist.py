"""Per-row values for each class, without an n x K array when the classes are many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._algebra import normalise_rows, softmax
from .._backend import (
    Array,
    by_column,
    like,
    namespace,
    smallest,
    take_columns,
    take_rows,
    to_host,
)

MAX_DENSE = 40
_N_LIKELY, _N_SAMPLED = 15, 8
MAX_LISTED = 1 + _N_LIKELY + _N_SAMPLED
_NEVER = -1e4


@dataclass(frozen=True)
class Shortlist:
    """The classes that the columns of a per-row array stand for.

    Up to ``MAX_DENSE`` classes, that is all of them in order. Beyond, a row lists its own label,
    the likeliest other classes, and a random few that stand in for the rest. Without those few,
    listing the own label would by itself make it look likely.
    """

    n_classes: int
    classes: Array = None  # (n, m)
    offsets: Array = None  # the log of how many classes each column stands for

    @classmethod
    def of_scores(cls, scores: Array, labels: Array, rng: np.random.Generator) -> "Shortlist":
        xp, (n_rows, n_classes) = namespace(scores), scores.shape
        own = xp.where(labels < 0, scores.argmax(axis=1), labels)[:, None]
        costs = xp.where(like(np.arange(n_classes), scores) == own, np.inf, -scores)
        listed = xp.hstack([own, smallest(costs, _N_LIKELY)])
        sampled = like(rng.integers(n_classes, size=(n_rows, _N_SAMPLED)), scores)
        offsets = np.repeat([0, np.log(n_classes / _N_SAMPLED)], [1 + _N_LIKELY, _N_SAMPLED])
        offsets = like(np.tile(offsets, (n_rows, 1)), scores)
        offsets[:, -_N_SAMPLED:][(sampled[:, :, None] == listed[:, None]).any(axis=2)] = _NEVER
        return cls(n_classes, xp.hstack([listed, sampled]), offsets)

    @classmethod
    def of_triples(cls, triples: np.ndarray, n_classes: int) -> "Shortlist":
        """Among many classes, the true one is taken to be one of the three labels."""
        if n_classes <= MAX_DENSE:
            return cls(n_classes)
        triples = np.where(triples < 0, triples[:, 1:2], triples)
        repeated = np.tril(triples[:, :, None] == triples[:, None], -1).any(axis=2)
        return cls(n_classes, triples, np.float32(_NEVER) * repeated)

    @classmethod
    def join(cls, parts: Sequence["Shortlist"]) -> "Shortlist":
        if parts[0].classes is None:
            return parts[0]
        xp = namespace(parts[0].classes)
        classes = by_column(xp.vstack([part.classes for part in parts]))
        return cls(parts[0].n_classes, classes, by_column(xp.vstack([p.offsets for p in parts])))

    def __getitem__(self, rows: Any) -> "Shortlist":
        if self.classes is None:
            return self
        return Shortlist(self.n_classes, self.classes[rows], self.offsets[rows])

    def on_host(self) -> "Shortlist":
        return Shortlist(self.n_classes, to_host(self.classes), to_host(self.offsets))

    @property
    def width(self) -> int:
        return self.n_classes if self.classes is None else self.classes.shape[1]

    def pick(self, values: Array) -> Array:
        """Keep the listed columns of an (n, K) array."""
        return by_column(values if self.classes is None else take_columns(values, self.classes))

    def spread(self, vector: Array) -> Array:
        return vector if self.classes is None else vector[self.classes]

    def lookup(self, table: Array, codes: Array) -> Array:
        """``table[codes[n], c]`` for each listed class c."""
        if self.classes is None:
            return take_rows(table, codes)
        return table[codes[:, None], self.classes]

    def proba(self, logits: Array) -> Array:
        return softmax(logits if self.classes is None else logits + self.offsets)

    def posterior(self, class_proba: Array, T: np.ndarray, labels: Array) -> Array:
        """Update by each row's own label; a label of -1 changes nothing."""
        table = like(np.vstack([T.T, np.ones(len(T))]), class_proba)
        return normalise_rows(class_proba * self.lookup(table, labels) + 1e-30)

    def counts(self, values: Array, labels: Array) -> np.ndarray:
        """Sum values by true class (row) and given label (column)."""
        n_classes = self.n_classes
        if self.classes is None:
            return to_host(values.T @ take_rows(like(np.eye(n_classes), values), labels)).astype(
                float
            )
        cells = (self.classes * n_classes + labels[:, None]).T.ravel()
        sums = namespace(values).bincount(cells, values.T.ravel(), minlength=n_classes**2)
        return to_host(sums).astype(float, copy=False).reshape(n_classes, n_classes)

    def totals(self, values: Array) -> np.ndarray:
        """Sum values by class."""
        if self.classes is None:
            return to_host(values.sum(axis=0))
        xp = namespace(values)
        return to_host(
            xp.bincount(self.classes.T.ravel(), values.T.ravel(), minlength=self.n_classes)
        )

    def best(self, values: Array) -> Array:
        if self.classes is None:
            return values.argmax(axis=1)
        columns = namespace(values).where(self.offsets == 0, values, -np.inf).argmax(axis=1)
        return take_columns(self.classes, columns[:, None])[:, 0]

    def of_label(self, values: Array, labels: Array) -> Array:
        return take_columns(values, labels[:, None])[:, 0] if self.classes is None else values[:, 0]

    def listed(self, n_rows: int) -> np.ndarray:
        """The class of every entry."""
        every = np.broadcast_to(np.arange(self.n_classes), (n_rows, self.n_classes))
        return every if self.classes is None else self.classes

    def to_matrix(self, values: np.ndarray) -> Any:
        """Return an (n, K) array, sparse and without the sampled classes if they are many."""
        if self.classes is None:
            return np.ascontiguousarray(values)
        kept = self.offsets == 0
        entries = values[kept], (np.nonzero(kept)[0], self.classes[kept])
        return sp.csr_array(entries, shape=(len(values), self.n_classes))
