"""The first state of rows that have labels and nothing else."""

import numpy as np

from .._labels import NO_LABEL
from .._labels.candidates import CandidateClasses
from .._model.posterior import ClassPosterior
from .._model.state import State
from .._utils.algebra import normalize_rows
from .._utils.memory import require_memory
from .._utils.typing import IntArray

# The answers' correction starts from the guess that this share of the rows got a label at random.
# No result rests on it before there is an answer. Nearby values do as well.
RANDOM_LABELS = 0.3

NOTHING_TO_CHECK = "There are no features, and labels alone can't show which of them are wrong."


def start_from_labels(classes: np.ndarray, labels: IntArray, rng: np.random.Generator) -> State:
    """Until there are answers, T is the identity and the noise rate may be anything."""
    n_rows, n_classes = len(labels), len(classes)
    require_memory(
        40 * n_rows * n_classes,
        f"The posterior of {n_rows:,} rows and {n_classes:,} classes",
        "Take a random sample of the rows, or merge classes.",
    )
    counts = np.bincount(labels[labels != NO_LABEL], minlength=n_classes)
    prior = normalize_rows(counts + 1).astype(np.float32)
    by_label = (1 - RANDOM_LABELS) * np.eye(n_classes, dtype=np.float32) + RANDOM_LABELS * prior
    proba = np.vstack([by_label, prior])[labels]
    posterior = ClassPosterior(CandidateClasses(n_classes), np.tile(prior, (n_rows, 1)), proba)
    return State.of_separate_rows(
        classes,
        labels,
        posterior,
        shuffled=rng.permutation(n_rows),
        solution=(np.eye(n_classes), normalize_rows(counts)),
        doubts=(NOTHING_TO_CHECK,),
    )
