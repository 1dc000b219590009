"""What the posterior says of the annotators."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._utils.memory import available_memory, describe_size
from ..._utils.messages import warn_caller
from ..._utils.typing import FloatArray
from .annotators import AnnotatorModel
from .em import Evidence, VoteFit


class AnnotatorSummary(NamedTuple):
    pooled: FloatArray  # (K, K)
    matrices: FloatArray | None  # (n_annotators, K, K), unless they don't fit in memory
    rates: FloatArray  # (n_annotators,)


def summarize_annotators(evidence: Evidence, fit: VoteFit) -> AnnotatorSummary:
    votes = evidence.votes
    model = AnnotatorModel.pool(votes, votes.counts(fit.proba))
    # At least as strong as for a source, so that a vote or two never look like a pattern.
    model = replace(model, n_pseudo=max(fit.n_pseudo, model.n_pseudo))
    counts = model.count(fit.proba)

    n_bytes = 8 * votes.n_annotators * votes.n_classes**2
    if n_bytes > available_memory() / 2:
        warn_caller(
            f"annotator_transition_matrices is None, as it would take {describe_size(n_bytes)}. "
            "All other results are complete."
        )
        return AnnotatorSummary(model.pooled, None, model.rates(counts))
    matrices = model.matrices(counts)
    # When a rule votes, its label is certain.
    pairs = votes.pairs
    is_rule = evidence.is_rule[pairs.annotators]
    matrices[pairs.annotators[is_rule]] = np.eye(votes.n_classes)[pairs.labels[is_rule], None]
    return AnnotatorSummary(model.pooled, matrices, model.rates(counts))
