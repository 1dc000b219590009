"""Every annotator's matrix, which among many classes would be far larger than the votes."""

import math
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...._utils.memory import require_memory
from ...._utils.typing import FloatArray, IntArray
from .annotators import AnnotatorModel
from .rules import find_rules

_MAX_EAGER_BYTES = 2**26


class AnnotatorMatrices(NDArrayOperatorsMixin):
    """(n_annotators, K, K) matrices, each of which is computed only when it is read.

    Indexing by annotator makes only those matrices. Anything else, pickling too, makes the array.
    """

    def __init__(self, model: AnnotatorModel, proba: FloatArray) -> None:
        votes = model.votes
        self._model, self._counts, self._is_rule = model, model.count(proba), find_rules(votes)
        self.shape = votes.n_annotators, votes.n_classes, votes.n_classes
        self.ndim, self.dtype, self.nbytes = 3, np.dtype(float), 8 * math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis or first is None:
            return np.asarray(self)[index]
        wanted = np.arange(len(self))[first]
        annotators, places = np.unique(wanted, return_inverse=True)
        # A slice stays one, since NumPy treats it otherwise than a list beside further indices.
        if isinstance(first, slice):
            return self._matrices(annotators)[places][(slice(None), *rest)]
        return self._matrices(annotators)[(places.reshape(np.shape(wanted)), *rest)]

    def _matrices(self, annotators: IntArray) -> FloatArray:
        what = f"The matrices of {len(annotators):,} annotators"
        require_memory(8 * len(annotators) * self.shape[1] ** 2, what, "Index them one at a time.")
        matrices, pairs = self._model.matrices(self._counts, annotators), self._model.votes.pairs
        # When a rule votes, its label is certain.
        is_rule = self._is_rule[annotators]
        labels = pairs.labels[np.searchsorted(pairs.annotators, annotators[is_rule])]
        matrices[is_rule] = np.eye(self.shape[1])[labels, None]
        return matrices

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(one) if isinstance(one, AnnotatorMatrices) else one for one in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __repr__(self) -> str:
        return f"<matrices of shape {self.shape}, each computed when it is read>"


def annotator_matrices(model: AnnotatorModel, proba: FloatArray) -> FloatArray | AnnotatorMatrices:
    """Return an array, unless it would be large."""
    matrices = AnnotatorMatrices(model, proba)
    return matrices if matrices.nbytes > _MAX_EAGER_BYTES else np.asarray(matrices)
