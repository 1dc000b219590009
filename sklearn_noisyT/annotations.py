"""One consensus from several votes on each item, by people or by labelling rules."""

from typing import Any

from sklearn.utils import Bunch

from ._estimate.votes import (
    fit_with_features,
    fit_without_features,
    read_features,
    score_features,
)
from ._features.search import work_device
from ._inputs.labels import check_class_count
from ._inputs.parameters import make_rng
from ._inputs.votes import add_gold_items, in_item_order, read_votes
from ._model.votes.em import Evidence
from ._model.votes.summary import find_vote_doubts, relabel_order, summarize_annotators
from ._utils.devices import check_device
from ._utils.execution import execution_context
from ._utils.memory import require_memory
from ._utils.messages import warn_caller
from .exceptions import UnreliableEstimateWarning

__all__ = ["transition_from_annotations"]

_NEEDS_THREE_VOTES = (
    "No item has three votes, and pairs alone don't determine a matrix. Pass the items' features "
    "as X, or gold items as verified. If votes has a row for each vote, pass columns=."
)
_USELESS_FEATURES = (
    "X says little or nothing about the votes, and was left out. Check that its rows follow "
    "item_ids, which is sorted for a long table."
)


def transition_from_annotations(
    votes: Any,
    *,
    unlabeled: Any = (),
    random_state: Any = 0,
    X: Any = None,
    columns: Any = None,
    verified: Any = None,
) -> Bunch:
    """Find each item's class and each annotator's errors, from votes and optionally features.

    Each annotator has a transition matrix, which is shrunk towards the pooled one where their votes
    are few. One who only ever gives one label is taken for a labelling rule, whose silence is
    evidence too. Errors that most annotators share can't be seen in the votes, so without gold
    items the noise is under-reported and the posterior too sure. See :doc:`the manual </votes>`.

    Parameters
    ----------
    votes : array-like of shape (n_items, n_annotators), or DataFrame with a row for each vote
        The labels. NaN, None and pd.NA mean "no vote". Without ``X`` or ``verified``, some items
        need three votes. In a long table, an annotator's repeated votes on an item count once, and
        share that one vote if they differ.
    unlabeled : list, default=()
        Further values that mean "no vote", such as ``[-1]``.
    random_state : int, Generator or RandomState, default=0
        This seeds the sample of triples from items with many votes, and the use of ``X``.
    X : array-like of shape (n_items, n_features), default=None
        The items' features, dense, sparse or a DataFrame. The rows follow ``item_ids``, unless a
        pandas index holds those ids. Each item's class scores, which are made without its own
        votes, become its prior.
    columns : sequence of length 3, default=None
        The columns of a long table that hold the item, the annotator and the label, by name, or by
        position in an array. None means "task", "worker" and "label" if the table has them, and
        otherwise that it is wide.
    verified : array-like of shape (n_items,), dict or Series, default=None
        The true class of each gold item, and None, NaN or pd.NA for the others, in the order of the
        rows of X. A dict, or a Series that is indexed by item id, may list the gold items alone.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        classes : ndarray of shape (n_classes,)
            The sorted labels, with any class that only gold items have.
        item_ids : ndarray of shape (n_items,)
            A long table's sorted items. For a wide one, its pandas index or its row numbers.
        labels : ndarray of shape (n_items,)
            Each item's likeliest class.
        posterior : ndarray of shape (n_items, n_classes)
            The chance of each class. An item without a vote has only its prior, and the silence
            of any rules.
        transition_matrix : ndarray of shape (n_classes, n_classes)
            ``[i, j]`` is P(vote = ``classes[j]`` | true class = ``classes[i]``), over all votes.
        class_prior : ndarray of shape (n_classes,)
            The shares of the true classes.
        annotators : ndarray of shape (n_annotators,)
            A long table's sorted annotators. For a wide one, its column names or numbers.
        annotator_transition_matrices : ndarray of shape (n_annotators, n_classes, n_classes)
            Each annotator's matrix, given that they vote. It is None, with a warning, if it would
            not fit in memory.
        annotator_noise_rates : ndarray of shape (n_annotators,)
            Each annotator's share of wrong votes, shrunk towards the pooled share.
        relabel_order : ndarray of shape (n_items,)
            Positions in ``item_ids``, first those of the items on which one more vote helps most.

    Examples
    --------
    >>> votes = [["cat", "cat", "cat"], ["dog", "dog", "dog"], ["cat", "cat", "dog"]] * 20
    >>> found = transition_from_annotations(votes)
    >>> found.labels[:3].tolist()
    ['cat', 'dog', 'cat']
    >>> int(found.annotator_noise_rates.argmax())
    2
    """
    rng = make_rng(random_state)
    table = read_votes(votes, columns, unlabeled)
    table, true_classes = add_gold_items(table, verified, unlabeled)
    check_class_count(table.classes, table.votes.labels, "votes")
    n_items, n_classes = len(table.item_ids), len(table.classes)
    require_memory(
        100 * n_items * n_classes,
        f"The posterior of {n_items:,} items and {n_classes:,} classes",
        "Split the items, or merge classes.",
    )
    evidence = Evidence.of(table.votes, true_classes)
    if X is None and evidence.n_observers.max() < 3 and not evidence.is_gold.any():
        raise ValueError(_NEEDS_THREE_VOTES)

    has_scores = False
    with execution_context(None, device=work_device("auto", check_device("auto", X))):
        if X is not None:
            X = read_features(in_item_order(X, table.item_ids, "X"), n_classes)
        fit = fit_without_features(evidence, rng)
        if X is not None:
            scores = score_features(X, evidence, fit, rng)
            if scores.are_informative:
                fit = fit_with_features(evidence, fit, scores)
                has_scores = scores.are_varied
            else:
                warn_caller(_USELESS_FEATURES)

    summary = summarize_annotators(evidence, fit)
    if message := find_vote_doubts(evidence, fit.proba, summary.rates, table.classes, has_scores):
        warn_caller(message, UnreliableEstimateWarning)
    return Bunch(
        transition_matrix=summary.pooled,
        class_prior=fit.class_prior,
        classes=table.classes,
        posterior=fit.proba,
        item_ids=table.item_ids,
        labels=table.classes[fit.proba.argmax(axis=1)],
        annotators=table.annotator_ids,
        annotator_transition_matrices=summary.matrices,
        annotator_noise_rates=summary.rates,
        relabel_order=relabel_order(fit.proba, summary.pooled, evidence.is_gold),
    )
