"""One consensus from several votes on each item, by people or by labelling rules."""

from typing import Any

from sklearn.utils import Bunch

from ._estimate.votes import start_votes
from ._features.search import work_device
from ._inputs.labels import check_class_count
from ._inputs.parameters import make_rng
from ._inputs.votes import add_gold_items, in_item_order, read_votes
from ._labels import NO_LABEL
from ._labels.votes import krippendorff_alpha
from ._model.evidence import Evidence, update
from ._model.evidence.answers import Answers, corrected_class_proba
from ._model.evidence.votes.matrices import annotator_matrices
from ._model.evidence.votes.summary import fitted_annotators, relabel_order
from ._model.results import warn_if_unreliable
from ._utils.algebra import normalize_rows
from ._utils.devices import check_device
from ._utils.execution import execution_context
from ._utils.messages import warn_caller

__all__ = ["transition_from_annotations"]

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
    evidence too. The posterior allows for errors that annotators share, as far as the votes hint at
    them. Only gold items can show them all. See :doc:`the manual </votes>`.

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
            Each annotator's matrix, given that they vote. Above 64 MB, this is an array-like that
            computes each matrix when it is indexed.
        annotator_noise_rates : ndarray of shape (n_annotators,)
            Each annotator's share of wrong votes, shrunk towards the pooled share.
        relabel_order : ndarray of shape (n_items,)
            Positions in ``item_ids``, first those of the items on which one more vote helps most.
        agreement : float or None
            Krippendorff's alpha for nominal labels: 1 if all annotators agree, and 0 if they do no
            more often than by chance. None if the items with several votes show under two labels.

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
    table, gold = add_gold_items(table, verified, unlabeled)
    check_class_count(table.classes, table.votes.labels, "votes")
    is_gold = gold != NO_LABEL
    answers = Answers(table.classes, gold) if is_gold.any() else None
    if X is not None:
        X = in_item_order(X, table.item_ids, "X")

    with execution_context(None, device=work_device("auto", check_device("auto", X))):
        state, voting = start_votes(table, X, gold, rng)
        if X is not None and not state.has_signal:
            warn_caller(_USELESS_FEATURES)
        state = update(state, Evidence(votes=voting, answers=answers))
        class_sizes = corrected_class_proba(state).sum(axis=0, dtype=float)

    warn_if_unreliable(state)
    proba = normalize_rows(state.posterior.proba.astype(float))
    annotators = fitted_annotators(table.votes, proba, state.learnt["votes"]["n_pseudo"])
    return Bunch(
        transition_matrix=annotators.pooled,
        class_prior=normalize_rows(class_sizes),
        classes=table.classes,
        posterior=proba,
        item_ids=table.item_ids,
        labels=table.classes[proba.argmax(axis=1)],
        annotators=table.annotator_ids,
        annotator_transition_matrices=annotator_matrices(annotators, proba),
        annotator_noise_rates=annotators.rates(annotators.count(proba)),
        agreement=krippendorff_alpha(table.votes),
        relabel_order=relabel_order(proba, annotators.pooled, is_gold),
    )
