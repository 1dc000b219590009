"""Per-row values for each class, without an (n, K) array when the classes are many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from array_api_compat import array_namespace

from .._utils.algebra import normalize_rows, softmax
from .._utils.arrays import (
    argsmallest,
    column_major,
    is_tensor,
    place_like,
    take_columns,
    take_rows,
    to_dense,
    to_host,
)
from .._utils.typing import Array, ArrayT, FloatArray, HostMatrix, IntArray

# Beyond this many classes, a row keeps numbers for its own label, for so many likely classes, and
# for so many drawn at random. A bound on cost; a test compares the result with that of all classes.
MAX_DENSE_CLASSES = 40
N_LIKELY_CLASSES = 15
N_SAMPLED_CLASSES = 8
MAX_CANDIDATES = 1 + N_LIKELY_CLASSES + N_SAMPLED_CLASSES
_EXCLUDED = -1e4  # the log weight of a column that repeats another


@dataclass(frozen=True)
class CandidateClasses:
    """The classes that the m columns of a per-row array stand for: here, all K in order.

    ``SampledClasses`` gives each row a few classes of its own. Code that uses only these methods
    serves both. In their docstrings, ``c[i, j]`` is the class of row i's column j.
    """

    n_classes: int

    @property
    def width(self) -> int:
        """The number of columns, m."""
        return self.n_classes

    @property
    def indices(self) -> Array | None:
        """The (n, m) array c, or None if the columns are all classes in order."""
        return None

    def __getitem__(self, rows: slice | Array) -> Self:
        return self

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return parts[0]

    def to_host(self) -> Self:
        return self

    def select(self, values: Array) -> Array:
        """From (n, K) values, return ``values[i, c[i, j]]``."""
        return column_major(values)

    def take(self, vector: Array) -> Array:
        """From a (K,) vector, return ``vector[c[i, j]]``, or an array that broadcasts to that."""
        return vector

    def take_rows(self, table: ArrayT, codes: Array) -> ArrayT:
        """From a table with K columns, return ``table[codes[i], c[i, j]]``."""
        return take_rows(table, codes)

    def softmax(self, logits: ArrayT) -> ArrayT:
        """Turn (n, m) logits into probabilities."""
        return softmax(logits)

    def argmax(self, values: Array) -> Array:
        """Return the class with each row's greatest value."""
        return values.argmax(axis=1)

    def at_label(self, values: ArrayT, labels: Array) -> ArrayT:
        """Return each row's value for the class that its own label names."""
        return take_columns(values, labels[:, None])[:, 0]

    def sum_by_class(self, values: Array) -> FloatArray:
        """Sum (n, m) values into a (K,) vector."""
        return to_host(values.sum(axis=0))

    def sum_by_class_and_label(self, values: Array, labels: Array) -> FloatArray:
        """Sum (n, m) values into a (K, K) matrix, with classes as rows and labels as columns."""
        identity = place_like(np.eye(self.n_classes), values)
        return to_host(values.T @ take_rows(identity, labels)).astype(float)

    def without_sampled(self, values: FloatArray) -> FloatArray:
        """Set to zero the columns that only stand in for other classes."""
        return values

    def column_classes(self) -> IntArray:
        """Return c on the host, or an array that broadcasts to it."""
        return np.arange(self.n_classes) if self.indices is None else to_host(self.indices)

    def without_repeats(self, logits: FloatArray) -> FloatArray:
        """Rule out, in (n, m) logits, the columns that repeat another."""
        return logits

    def one_hot(self, classes: IntArray) -> FloatArray:
        """Return (n, m) values: 1 in the column of each row's class if it is listed, or else 0."""
        is_class = self.column_classes() == classes[:, None]
        return self.without_sampled(is_class.astype(np.float32))

    def with_class(self, classes: IntArray) -> Self:
        """Make sure that each row lists one more class, in a last column if one is needed."""
        return self

    def scatter(self, values: FloatArray) -> FloatArray:
        """Return (n, K): the sum of each row's values by class. It is ``select`` transposed."""
        return values

    def to_matrix(self, values: FloatArray) -> HostMatrix:
        """Return the values as an (n, K) matrix, which is sparse if the classes are many."""
        return np.ascontiguousarray(values)

    def to_distribution(self, proba: FloatArray) -> FloatArray:
        """Return dense (n, K) probabilities, whose rows sum to 1."""
        return np.ascontiguousarray(proba, dtype=float)

    def posterior(self, class_proba: ArrayT, transition: FloatArray, labels: Array) -> ArrayT:
        """Update (n, m) class probabilities by each row's own label, by Bayes' rule::

            P(class c | x, label) ∝ P(class c | x) T[c, label]

        A label of -1, for none, changes nothing.
        """
        by_label = np.vstack([transition.T, np.ones(self.n_classes)])
        likelihood = self.take_rows(place_like(by_label, class_proba), labels)
        return normalize_rows(class_proba * likelihood + 1e-30)


@dataclass(frozen=True)
class SampledClasses(CandidateClasses):
    """A few classes for each row, as in a sampled softmax. Column 0 is the row's own label."""

    classes: Array  # (n, m)
    log_weights: Array  # (n, m): the log of how many classes each column stands for

    @property
    def width(self) -> int:
        return self.classes.shape[1]

    @property
    def indices(self) -> Array:
        return self.classes

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(self.n_classes, self.classes[rows], self.log_weights[rows])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        xp = array_namespace(parts[0].classes)
        classes = xp.vstack([part.classes for part in parts])
        log_weights = xp.vstack([part.log_weights for part in parts])
        return cls(parts[0].n_classes, column_major(classes), column_major(log_weights))

    def to_host(self) -> Self:
        return type(self)(self.n_classes, to_host(self.classes), to_host(self.log_weights))

    def select(self, values: Array) -> Array:
        return column_major(take_columns(values, self.classes))

    def take(self, vector: Array) -> Array:
        return vector[self.classes]

    def take_rows(self, table: ArrayT, codes: Array) -> ArrayT:
        return table[codes[:, None], self.classes]

    def softmax(self, logits: ArrayT) -> ArrayT:
        return softmax(logits + self.log_weights)

    def argmax(self, values: Array) -> Array:
        xp = array_namespace(values)
        columns = xp.where(self.log_weights == 0, values, -np.inf).argmax(axis=1)
        return take_columns(self.classes, columns[:, None])[:, 0]

    def at_label(self, values: ArrayT, labels: Array) -> ArrayT:
        return (values * (self.classes == labels[:, None]) * (self.log_weights == 0)).sum(axis=1)

    def sum_by_class(self, values: Array) -> FloatArray:
        return _sum_by_cell(self.classes, values, self.n_classes)

    def sum_by_class_and_label(self, values: Array, labels: Array) -> FloatArray:
        cells = self.classes * self.n_classes + labels[:, None]
        sums = _sum_by_cell(cells, values, self.n_classes**2)
        return sums.astype(float, copy=False).reshape(self.n_classes, self.n_classes)

    def without_sampled(self, values: FloatArray) -> FloatArray:
        return values * (self.log_weights == 0)

    def without_repeats(self, logits: FloatArray) -> FloatArray:
        return logits + np.minimum(to_host(self.log_weights), 0)

    def with_class(self, classes: IntArray) -> Self:
        log_weights = np.float32(_EXCLUDED) * self.one_hot(classes).any(axis=1)
        return type(self)(
            self.n_classes,
            np.column_stack([to_host(self.classes), classes]),
            np.column_stack([to_host(self.log_weights), log_weights]),
        )

    def scatter(self, values: FloatArray) -> FloatArray:
        row_starts = np.arange(len(values) + 1) * self.width
        entries = values.ravel(), self.classes.ravel(), row_starts
        return sp.csr_array(entries, shape=(len(values), self.n_classes)).toarray()

    def to_matrix(self, values: FloatArray) -> HostMatrix:
        kept = self.log_weights == 0
        positions = np.nonzero(kept)[0], self.classes[kept]
        return sp.csr_array((values[kept], positions), shape=(len(values), self.n_classes))

    def to_distribution(self, proba: FloatArray) -> FloatArray:
        """The classes that a row does not list share the probability of its random ones."""
        is_unlisted = to_dense(self.to_matrix(np.ones_like(proba))) == 0
        listed = to_dense(self.to_matrix(proba)).astype(float)
        rest = np.maximum(1 - listed.sum(axis=1), 0) / is_unlisted.sum(axis=1)
        return np.add(listed, rest[:, None], out=listed, where=is_unlisted)


def _sum_by_cell(cells: Array, values: Array, n_cells: int) -> FloatArray:
    # Transposed, because the arrays are stored by column.
    cells, values = cells.T.ravel(), values.T.ravel()
    if is_tensor(values) and is_tensor(cells):
        # Not bincount, which refuses weights on CUDA if deterministic algorithms are asked for.
        return to_host(values.new_zeros(n_cells).index_add_(0, cells, values))
    return array_namespace(values).bincount(cells, values, minlength=n_cells)


def candidates_from_scores(
    scores: Array, labels: Array, rng: np.random.Generator
) -> SampledClasses:
    """Give each row its own label, the best other classes by (n, K) scores, and a random few.

    Each random class stands for ``K / N_SAMPLED_CLASSES`` others. Without them, being listed would
    by itself make the own label look likely. A row without a label takes its best class instead.
    """
    xp = array_namespace(scores)
    n_rows, n_classes = scores.shape
    n_likely, n_sampled = N_LIKELY_CLASSES, N_SAMPLED_CLASSES

    own = xp.where(labels < 0, scores.argmax(axis=1), labels)[:, None]
    is_own = place_like(np.arange(n_classes), scores) == own
    others = argsmallest(xp.where(is_own, np.inf, xp.negative(scores)), n_likely)
    likely = xp.hstack([own, others])
    sampled = place_like(rng.integers(n_classes, size=(n_rows, n_sampled)), scores)

    by_column = np.repeat([0, np.log(n_classes / n_sampled)], [1 + n_likely, n_sampled])
    log_weights = place_like(np.tile(by_column, (n_rows, 1)), scores)
    is_repeated = (sampled[:, :, None] == likely[:, None]).any(axis=2)
    log_weights[:, -n_sampled:][is_repeated] = _EXCLUDED
    return SampledClasses(n_classes, xp.hstack([likely, sampled]), log_weights)


def candidates_from_triples(triples: IntArray, n_classes: int) -> CandidateClasses:
    """Among many classes, take a row's true class to be one of its (n, 3) labels."""
    if n_classes <= MAX_DENSE_CLASSES:
        return CandidateClasses(n_classes)
    triples = np.where(triples < 0, triples[:, 1:2], triples)
    is_repeated = np.tril(triples[:, :, None] == triples[:, None], -1).any(axis=2)
    return SampledClasses(n_classes, triples, np.float32(_EXCLUDED) * is_repeated)
