"""The objective of MEIDTM (Cheng et al., 2022), for a head on fixed features or on a network's."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from sklearn.base import BaseEstimator
from torch import Tensor

from .._inputs.parameters import check_number, check_option
from .._utils.devices import single_precision
from .._utils.typing import BoolArray, FloatArray, IntArray
from ..nn import TransitionHead
from ..nn._functional import forward_losses, label_columns
from ..nn._manifold import Affinity

INPUT_LENGTH = 4.0  # the root mean square length to which a head's input is scaled
MAX_FULL_CLASSES = 30  # beyond this many, whole matrices cost too much
_HIDDEN_SIZE, _RANK = 64, 8
_MIN_DISTILLED_SHARE = 0.5
_STEPS_PER_EPOCH = 40


@dataclass(frozen=True)
class ManifoldObjective:
    """Eq. 11 of the paper, with an L2 penalty that shrinks the head towards the global T::

        risk + alpha * |the head's weights|^2 / (2 n) + lam * manifold term

    The risk is the mean forward loss through T(x) on the distilled rows (Eq. 3).
    """

    lam: float
    graph: Affinity
    head: str
    alpha: float
    max_flip_rate: float

    def __post_init__(self) -> None:
        check_number(self.lam, "lam", 0)
        check_option(self.head, "head", ("auto", "linear", "hidden", "low_rank"))
        check_number(self.alpha, "alpha", 0)
        check_number(self.max_flip_rate, "max_flip_rate", 0, 1)

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator) -> "ManifoldObjective":
        """Take the settings from a manifold estimator's public parameters."""
        graph = Affinity(*(getattr(estimator, field.name) for field in fields(Affinity)))
        return cls(estimator.lam, graph, estimator.head, estimator.alpha, estimator.max_flip_rate)

    @staticmethod
    def risks(log_proba: Tensor, log_rows: Tensor, labels: Tensor) -> Tensor:
        """Return the (n,) losses of (n, m) log probabilities through (n, m, K) rows of log T(x)."""
        return forward_losses(log_proba, label_columns(log_rows, labels))

    def weight_penalty(self, head: TransitionHead, n_rows: int) -> Tensor:
        return self.alpha * head.penalty() / n_rows

    def penalty(
        self, head: TransitionHead, n_rows: int, manifold_term: Callable[[], Tensor]
    ) -> Tensor:
        """Return all but the risk. The manifold term is computed only if it has any weight."""
        penalty = self.weight_penalty(head, n_rows)
        return penalty + self.lam * manifold_term() if self.lam else penalty

    def distill(self, confidence: FloatArray, classes: IntArray) -> BoolArray:
        """Mark the rows whose top probability exceeds (1 + ρ) / 2, and each class's surer half."""
        by_class_then_confidence = np.lexsort((-confidence, classes))
        sizes = np.bincount(classes)
        class_starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        rank_in_class = np.empty(len(classes))
        rank_in_class[by_class_then_confidence] = np.arange(len(classes)) - class_starts
        is_sure = confidence > (1 + self.max_flip_rate) / 2
        return is_sure | (rank_in_class < _MIN_DISTILLED_SHARE * sizes[classes])

    def _hidden_size_and_rank(self, n_classes: int) -> tuple[int | None, int | None]:
        kind = self.head
        if kind == "auto":
            kind = "hidden" if n_classes <= MAX_FULL_CLASSES else "low_rank"
        return (_HIDDEN_SIZE if kind == "hidden" else None, _RANK if kind == "low_rank" else None)

    def build_head(self, n_features: int, start: FloatArray) -> TransitionHead:
        with single_precision():
            return TransitionHead(n_features, start, *self._hidden_size_and_rank(len(start)))

    def head_memory(self, n_features: int, n_classes: int, n_matrix_rows: int) -> int:
        """Return the bytes for training a head on so many rows of T(x) a step, roughly."""
        hidden_size, rank = self._hidden_size_and_rank(n_classes)
        n_weights = n_classes**2 * (1 + (hidden_size or rank or n_features))
        # Adam's state, gradients and the best epoch; and what the backward pass keeps.
        return 32 * n_weights + 40 * n_matrix_rows * n_classes


def head_batch_size(n_rows: int) -> int:
    """Return the batch size for a head that is trained alone."""
    return int(np.clip(n_rows // _STEPS_PER_EPOCH, 64, 1024))
