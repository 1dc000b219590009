"""What the published and the refined method both return, and the first state that is made of it."""

from dataclasses import dataclass

import numpy as np

from .._features.order import SampleOrder
from .._features.outliers import FoundNeighbors
from .._features.projection import Projection
from .._features.space import Rows
from .._model.bounds import NoiseBounds, plausible_range
from .._model.diagnostics import MEMORIZED, is_informative, looks_memorized, score_doubts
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
    triples: IntArray  # (n_reference, 3): each row's label, and those of its two nearest others
    signal: float  # see diagnostics.signal_strength
    n_iter: int  # the steps of the solver that found T
    model: StoredModel | None  # for new rows; None if the neighbours were precomputed
    # The reference rows as the neighbour search saw them, unless it was precomputed or on Dask.
    points: "Matrix | None"
    search_projection: Projection | None
    projection: Projection | None = None  # onto all the components that the class scores read
    solution: tuple[FloatArray, FloatArray] | None = None  # T and prior, from the published method
    agreement: float = 1.0  # the share of labels that the best of our own scorers predicts
    neighbors: FoundNeighbors | None = None  # from the refined method, wherever ``points`` is kept

    @property
    def n_reference(self) -> int:
        return len(self.triples)

    def left_out(self) -> IntArray:
        """Return, in the order of X, the reference row that holds each row's own label."""
        return self.order.restore(self.order.select(slice(None), self.n_reference).left_out)

    def first_state(
        self, classes: np.ndarray, rows: Rows, suspect_proba: FloatArray | None = None
    ) -> State:
        """Put the rows back into the order of X. ``suspect_proba`` may have seen the labels."""
        order, labels = self.order, self.order.representative_labels
        doubts = score_doubts(self.posterior[: len(labels)], labels, classes, self.signal)
        if suspect_proba is not None:
            predicted = suspect_proba.argmax(axis=1)[order.indices[: len(labels)]]
            if looks_memorized(predicted, labels, self.agreement):
                doubts.insert(0, MEMORIZED)

        has_signal, class_proba = is_informative(self.signal), self.posterior.class_proba
        rate_range = plausible_range(self.bounds, class_proba[: self.n_reference], len(classes))
        return State(
            classes=classes,
            labels=order.restore(order.labels),
            posterior=self.posterior[order.positions()],
            groups=order.restore(order.left_out + 1),  # each row's representative, or 0 for none
            copies=order.restore(order.copies),
            shuffled=order.indices,
            has_signal=has_signal,
            plausible_range=rate_range if has_signal else (0.0, 1.0),
            most_noise=float(self.bounds.upper),
            doubts=tuple(doubts),
            triples=self.triples,
            solution=self.solution,
            given_probas=rows.class_probas,
        )
