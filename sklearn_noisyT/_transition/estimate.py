"""What the published and the refined method both return."""

from dataclasses import dataclass

from .._neighbors.projection import Projection
from .._noise_model.bounds import NoiseBounds
from .._noise_model.posterior import ClassPosterior
from .._utils.algebra import normalize_rows, transition_from_counts
from .._utils.typing import FloatArray, IntArray, Matrix
from .stored_model import StoredModel


@dataclass(frozen=True)
class Estimate:
    """Per-row arrays are in the sample order, whose first rows are the reference rows."""

    posterior: ClassPosterior  # of all rows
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

    @property
    def n_reference(self) -> int:
        return len(self.triples)

    def transition_and_prior(
        self, representative_labels: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (K, K) T and the (K,) shares of the true classes. Each group counts once."""
        if self.solution is not None:
            return self.solution
        counts = self.posterior[: len(representative_labels)].counts(representative_labels)
        return transition_from_counts(counts), normalize_rows(counts.sum(axis=1))
