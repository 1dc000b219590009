"""The transition matrix from several labels an item, with no features."""

import warnings
from dataclasses import replace
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

from ._consensus.counts import Consensus, count_consensus
from ._consensus.solver import solve_global
from ._noise_model.diagnostics import unreliability_message
from ._utils.algebra import softmax
from ._utils.validation.labels import as_values, check_class_count, encode_labels, unlabeled_mask
from ._utils.validation.parameters import make_rng
from .exceptions import UnreliableEstimateWarning

__all__ = ["transition_from_annotations"]

_TRIPLES_AN_ITEM = 120  # all triples of up to ten votes; of more, a sample


def transition_from_annotations(votes: Any, *, unlabeled: Any = (), random_state: Any = 0) -> Bunch:
    """Estimate one transition matrix for all annotators from their agreement.

    Votes on one item share its true class exactly, so they take the place of neighbours in the
    consensus equations. They are taken to be independent given that class; where annotators all
    err on the same hard items, the noise is under-reported.

    Parameters
    ----------
    votes : array-like of shape (n_items, n_annotators)
        The labels. NaN, None and pd.NA mean "no vote". Some items need three votes or more.
    unlabeled : list, default=()
        Further values that mean "no vote", such as ``[-1]``.
    random_state : int, Generator or RandomState, default=0
        Seeds the sample of triples from items with more than ten votes.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        ``transition_matrix`` of shape (n_classes, n_classes), ``class_prior`` and ``classes`` of
        shape (n_classes,), and ``posterior`` of shape (n_items, n_classes): each item's true class
        given its votes, which is the prior for an item without any.

    Examples
    --------
    >>> votes = [["cat", "cat", "cat"], ["dog", "dog", "dog"], ["cat", "dog", None]] * 20
    >>> transition_from_annotations(votes).classes.tolist()
    ['cat', 'dog']
    """
    if sp.issparse(votes):
        raise ValueError("votes must be dense: in a sparse table, 0 can't be told from no vote.")
    table = as_values(votes)
    if table.ndim != 2:
        raise ValueError(f"votes must be a table of items by annotators; got shape {table.shape}.")
    cells = table.ravel()
    cast = np.flatnonzero(~(unlabeled_mask(cells, unlabeled) | unlabeled_mask(cells, [None])))
    classes, labels = encode_labels(cells[cast], name="votes")
    check_class_count(classes, labels, "votes")
    items = cast // table.shape[1]
    counts = sp.csr_array((np.ones(len(items)), (items, labels)), shape=(len(table), len(classes)))

    T, prior = solve_global(_vote_consensus(counts, labels, make_rng(random_state)))
    if message := unreliability_message(T, classes, labels):
        warnings.warn(message, UnreliableEstimateWarning, stacklevel=2)
    posterior = softmax(counts @ np.log(T).T + np.log(prior))
    return Bunch(transition_matrix=T, class_prior=prior, classes=classes, posterior=posterior)


def _vote_consensus(
    counts: sp.csr_array, labels: np.ndarray, rng: np.random.Generator
) -> Consensus:
    """Count consensus among ``labels``, which lists the votes item by item."""
    n_votes = counts.sum(axis=1).astype(int)
    if n_votes.max() < 3:
        raise ValueError(
            "No item has three votes, and pairs alone don't determine a matrix. With features, use "
            "HOCTransitionEstimator."
        )
    starts = np.cumsum(n_votes) - n_votes
    triples, weights = [], []
    for size in np.unique(n_votes[n_votes >= 3]):
        if comb(size, 3) <= _TRIPLES_AN_ITEM:
            picks = np.array(list(combinations(range(size), 3)))
        else:
            picks = rng.random((_TRIPLES_AN_ITEM, size)).argsort(axis=1)[:, :3]
        triples.append(labels[starts[n_votes == size, None, None] + picks].reshape(-1, 3))
        weights.append(np.full(len(triples[-1]), size / len(picks)))
    consensus = count_consensus(np.vstack(triples), counts.shape[1], np.concatenate(weights))

    # Items with one or two votes count in the lower orders. Every item weighs as its votes do.
    weighted = counts.multiply(((n_votes > 1) / np.maximum(n_votes - 1, 1))[:, None])
    pairs = (counts.T @ weighted).toarray() - np.diag(weighted.sum(axis=0))
    first = counts.sum(axis=0) / len(labels)
    return replace(consensus, first=first[None], second=(pairs / pairs.sum())[None])
