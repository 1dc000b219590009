"""The state: all that is known of each row's true class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._inputs.labels import positions_in
from .._labels import NO_LABEL
from .._labels.matrices import transition_from_counts, widen_matrices
from .._labels.votes import Votes
from .._utils.algebra import normalize_rows
from .._utils.typing import BoolArray, FloatArray, IntArray
from .intervals import Draw, Sample
from .posterior import ClassPosterior
from .tags.cells import TagCells


@dataclass(frozen=True)
class State:
    """Plain arrays on the host, in the order of X.

    The class scores make the first state. Each kind of evidence then makes a new state from it, in
    ``evidence.update``, and every result is read from the last one, in ``results``.
    """

    classes: np.ndarray  # (K,), sorted
    labels: IntArray  # (n,): from 0 to K - 1, or NO_LABEL
    posterior: ClassPosterior

    # How the rows belong together. All three are (n,).
    groups: IntArray  # rows with one number share one act of labelling
    copies: IntArray  # rows with one number are copies, and so also have one true class
    shuffled: IntArray  # all rows, in a random order

    # What the labels show of the noise, before any answer.
    has_signal: bool = False  # whether they show anything
    plausible_range: tuple[float, float] = (0.0, 1.0)
    overlapping: BoolArray | None = None  # (K, K): pairs of classes with no proven noise
    most_noise: float = 0.0  # the noise rate if classes never overlapped
    doubts: tuple[str, ...] = ()  # the reasons not to trust them
    triples: IntArray | None = None  # (n_reference, 3): a row's label and its two neighbours'
    solution: tuple[FloatArray, FloatArray] | None = None  # T and prior by the published method

    # What the answers' correction reads of a row besides its posterior.
    points: FloatArray | None = None  # (n, d): the leading principal components
    given_probas: tuple[FloatArray, ...] = ()  # (n, K) each: the user's probabilities

    # With several tags a row. The classes then only say whether a row is right; see ``tags``.
    tags: TagCells | None = None

    # Set by the evidence. ``learnt`` has each kind's parameters by its name, as arrays and dicts.
    # Pickles keep it, and a state of new rows starts with it, so that nothing is learnt again.
    learnt: dict[str, Any] = field(default_factory=dict)
    votes: Votes | None = None
    # (n, m): the chance of each row's label under each class, if T is not the same for all rows.
    label_columns: FloatArray | None = None
    sources: IntArray | None = None  # (n,)
    review: "Answered | None" = None

    @classmethod
    def of_separate_rows(
        cls, classes: np.ndarray, labels: IntArray, posterior: ClassPosterior, **more: Any
    ) -> Self:
        """Return a state in which no two rows belong together."""
        rows = np.arange(len(labels))
        return replace(cls(classes, labels, posterior, rows, rows, rows), **more)

    @property
    def is_labeled(self) -> BoolArray:
        return self.labels != NO_LABEL

    @property
    def has_estimate(self) -> bool:
        """Whether the labels or a random sample show anything of the noise."""
        return self.has_signal or (self.review is not None and self.review.has_guarantee)

    @property
    def before_answers(self) -> "State":
        return self if self.review is None else self.review.before

    @cached_property
    def weights(self) -> FloatArray:
        """The (n,) share of each row in its group's one act of labelling. Without a label, 0."""
        group_sizes = np.bincount(self.groups, self.is_labeled)
        return (self.is_labeled / np.maximum(group_sizes[self.groups], 1)).astype(np.float32)

    @cached_property
    def counts(self) -> FloatArray:
        """The expected (K, K) acts of labelling by true class and given label."""
        if self.votes is not None:
            return self.votes.counts(self.posterior.proba)
        return self.posterior.counts(self.labels, self.weights)

    @property
    def transition(self) -> FloatArray:
        """The (K, K) matrix T."""
        return transition_from_counts(self.counts) if self.solution is None else self.solution[0]

    @property
    def class_prior(self) -> FloatArray:
        """The (K,) shares of the true classes."""
        if self.solution is not None:
            return self.solution[1]
        return normalize_rows(self.counts.sum(axis=1))

    def without_own_answers(
        self, values_of: Callable[[ClassPosterior, IntArray | slice], np.ndarray]
    ) -> np.ndarray:
        """Return ``values_of(posterior of some rows, those rows)``, as if each had no answer."""
        values = values_of(self.posterior, slice(None))
        if (review := self.review) is not None:
            values[review.held_out_rows] = values_of(review.held_out(), review.held_out_rows)
        return values

    def learning(self, name: str, parameters: dict[str, Any], **changes: Any) -> Self:
        """Return a state that has also learnt these parameters, and has these other changes."""
        return replace(self, learnt={**self.learnt, name: parameters}, **changes)

    def with_classes(self, classes: np.ndarray) -> Self:
        """Add the classes that an answer was the first to name. No row has any chance of them."""
        if len(classes) == len(self.classes):
            return self
        positions = positions_in(classes, self.classes, "the classes")
        new_codes = np.append(positions, NO_LABEL)
        placing = np.eye(len(classes), dtype=np.float32)[positions]
        learnt = dict(self.learnt)
        if sources := learnt.get("sources"):
            learnt["sources"] = sources | {
                name: widen_matrices(sources[name], positions, len(classes), fill=1.0)
                for name in ("matrices", "pooled")
            }
        overlapping = self.overlapping
        if overlapping is not None:
            overlapping = placing.T @ overlapping @ placing > 0
        return replace(
            self,
            classes=classes,
            overlapping=overlapping,
            labels=new_codes[self.labels],
            posterior=self.posterior.with_classes(positions, len(classes)),
            triples=None if self.triples is None else new_codes[self.triples],
            votes=self.votes and self.votes.with_classes(positions, len(classes)),
            label_columns=None,  # which only a classifier reads, and it knows all classes at once
            given_probas=tuple(proba @ placing for proba in self.given_probas),
            learnt=learnt,
        )


@dataclass(frozen=True)
class Answered:
    """What a person's answers have added to a state."""

    before: State  # the state that they corrected
    true_classes: IntArray  # (n,): NO_LABEL for a row without an answer
    sample: Sample | None  # None unless some labelled rows were drawn at random
    fair_rows: IntArray  # the answered rows that were not picked for their answers
    # The answered rows, and their posterior without their answers. That takes a fit of the
    # correction for each fold, and so waits until it is asked for.
    held_out_rows: IntArray
    held_out: Callable[[], ClassPosterior]
    has_false_chances: bool  # whether all rows were taken as hand-picked, against review_proba
    has_hidden_errors: bool  # whether they show errors that even the corrected posterior misses
    draws: Sequence[Draw] = ()  # from which the sample was made

    @property
    def is_verified(self) -> BoolArray:
        return self.true_classes != NO_LABEL

    @property
    def has_guarantee(self) -> bool:
        return self.sample is not None or bool(self.is_verified[self.before.is_labeled].all())
