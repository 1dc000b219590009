"""What the published and the refined method both return, and the first state that is made of it."""

from dataclasses import dataclass

import numpy as np

from .._features.order import SampleOrder
from .._features.outliers import FoundNeighbors
from .._features.projection import Projection
from .._features.space import Rows
from .._model.bounds import NoiseBounds
from .._model.chance import Proof
from .._model.diagnostics import is_informative, score_doubts
from .._model.posterior import ClassPosterior
from .._model.state import State
from .._utils.typing import FloatArray, IntArray, Matrix
from .stored_model import StoredModel


@dataclass(frozen=True)
class Estimate:
    """Per-row arrays are in the sample order, whose first rows are the reference rows."""

    order: SampleOrder
    posterior: ClassPosterior
    bounds: NoiseBounds
    proof: Proof
    triples: IntArray  # (n_reference, 3): each row's label, and those of its two nearest others
    signal: float  # see diagnostics.signal_strength
    n_iter: int  # the steps of the solver that found T
    model: StoredModel | None  # for new rows; None if the neighbours were precomputed
    # The reference rows as the neighbour search saw them, unless it was precomputed or on Dask.
    points: "Matrix | None"
    search_projection: Projection | None
    projection: Projection | None = None  # onto all the components that the class scores read
    solution: tuple[FloatArray, FloatArray] | None = None  # T and prior, from the published method
    doubts: tuple[str, ...] = ()  # about the given probabilities
    neighbors: FoundNeighbors | None = None  # from the refined method, wherever ``points`` is kept

    @property
    def n_reference(self) -> int:
        return len(self.triples)

    def left_out(self) -> IntArray:
        """Return, in the order of X, the reference row that holds each row's own label."""
        return self.order.restore(self.order.select(slice(None), self.n_reference).left_out)

    def first_state(self, classes: np.ndarray, rows: Rows) -> State:
        """Put the rows back into the order of X."""
        order, labels = self.order, self.order.representative_labels
        doubts = score_doubts(self.posterior[: len(labels)], labels, classes, self.signal)
        has_signal = is_informative(self.signal)
        return State(
            classes=classes,
            labels=order.restore(order.labels),
            posterior=self.posterior[order.positions()],
            groups=order.restore(order.acts),
            copies=order.restore(order.copies),
            shuffled=order.indices,
            has_signal=has_signal,
            plausible_range=self.proof.plausible_range if has_signal else (0.0, 1.0),
            overlapping=self.proof.overlapping,
            most_noise=float(self.bounds.upper),
            doubts=(*self.doubts, *doubts),
            triples=self.triples,
            solution=self.solution,
            given_probas=rows.class_probas,
        )
