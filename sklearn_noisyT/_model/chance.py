"""Whether chance explains the labels as well as noise does.

An outcome that was recorded correctly may still be uncertain, as churn or a star rating is. Noise
shows as a share of odd labels that stays level among rows that differ. So nothing is proven if that
share goes on falling as the class scores rise, or if the rows differ in nothing that matters.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

from .._features.order import SampleOrder
from .._features.projection import is_wide
from .._utils.algebra import normalize_rows
from .._utils.arrays import to_host
from .._utils.blocks import read_columns
from .._utils.threads import one_openmp_thread
from .._utils.typing import BoolArray, FloatArray, IntArray, Matrix
from .bounds import NoiseBounds, plausible_range
from .diagnostics import CLEAR_ERRORS, MIN_CLASS_SIZE, MIN_SIGNAL, excess_signal, is_informative
from .posterior import ClassPosterior

# Under the first of these noise rates, a correction changes next to nothing. Over the second, one
# that rests on overlap spoils a classifier, as with ordered classes. Set on generated tables.
SOME_NOISE, MUCH_NOISE = 0.02, 0.25
# Within a class that is mostly unmarked, the estimated chance of its label varies by up to this
# factor. Set on generated data with 80% to 90% of the positives hidden.
HIDDEN_CLASS_SPREAD = 4
# The tests read this many rows, and those of pairs of classes so many in all. A bound on cost.
CHANCE_ROWS, PAIR_ROWS = 5000, 15_000
# A pair of classes is tested by itself if this share of its rows is confused. A bound on cost.
CONFUSED_SHARE = 0.1
# Classes lie apart if a linear discriminant is in so little doubt between them, on average. By
# judgement: one cloud of rows that is cut in two leaves about 0.12.
APART_MAX_DOUBT = 0.02
# A column is discrete if it has at most this many values. By judgement: a scale from 0 to 10, and a
# value for missing cells.
MAX_LEVELS = 12
# A few discrete columns suffice if a tree with this many leaves, or two a class, finds this share
# of what all features tell of the label. Set on generated tables.
TREE_LEAVES = 16
SUFFICIENT_SHARE = 0.8
_MIN_LEAF_ROWS = 10
_SCREENING_ROWS = 100


class Proof(NamedTuple):
    plausible_range: tuple[float, float]  # of the noise rate; its low end is what is proven
    may_be_chance: bool = False  # whether the noise is so doubtful as not to be corrected
    # (K, K): the pairs of classes between which no noise is proven, though it is between others.
    overlapping: BoolArray | None = None


def find_proof(
    X: Matrix,
    order: SampleOrder,
    bounds: NoiseBounds,
    posterior: ClassPosterior,
    label_proba: FloatArray | None,
    linear_scores: Callable[[slice], FloatArray],
) -> Proof:
    """Return the plausible range, whose low end leaves out all that chance explains.

    The rows are the reference rows. ``label_proba`` has the (n, K) chances of their labels under a
    noise model, unless the classes are many. ``linear_scores`` gives the (n, K) leave-one-out ridge
    predictions of some of them.
    """
    labels = order.labels[: len(posterior.proba)]
    predicted = to_host(posterior.candidates.argmax(posterior.class_proba))
    low, high = plausible_range(bounds, posterior.class_proba, order.n_classes)
    high = max(high, _noise_if_classes_hide(posterior, labels))

    rows = slice(min(CHANCE_ROWS, len(labels)))
    if (low > 0 or bounds.lower > SOME_NOISE) and few_columns_suffice(
        X, order.indices[rows], labels[rows], predicted[rows]
    ):
        return Proof((0.0, high), may_be_chance=True)

    has_much_noise = bool(bounds.lower > MUCH_NOISE)
    if label_proba is None or not (low > 0 or has_much_noise):
        return Proof((low, high))
    scores = linear_scores(slice(PAIR_ROWS))
    signal = _noise_signal(scores[rows], labels[rows], predicted[rows], label_proba[rows])
    if signal <= CLEAR_ERRORS:
        return Proof((0.0, high), may_be_chance=has_much_noise)

    shares = posterior.counts(labels, np.full(len(labels), 1 / len(labels), dtype=np.float32))
    rows = slice(len(scores))
    # A faint signal in all the rows is proof only for the pairs that have a strong one.
    least_signal = CLEAR_ERRORS if is_informative(signal) else MIN_SIGNAL
    overlapping = _overlapping_pairs(
        scores, labels[rows], predicted[rows], label_proba[rows], shares, least_signal
    )
    return Proof((max(low - float(shares[overlapping].sum()), 0.0), high), overlapping=overlapping)


def _overlapping_pairs(
    scores: FloatArray,
    labels: IntArray,
    predicted: IntArray,
    label_proba: FloatArray,
    shares: FloatArray,
    least_signal: float,
) -> BoolArray:
    """Mark the pairs of classes for whose rows alone overlap suffices.

    ``shares`` holds the (K, K) shares of the rows by true class and label. Only pairs that are much
    confused are tested, as the others can do little harm.
    """
    overlapping, sizes = np.zeros(shares.shape, dtype=bool), shares.sum(axis=0)
    is_confused = shares + shares.T > CONFUSED_SHARE * (sizes + sizes[:, None])
    for pair in np.argwhere(np.triu(is_confused, 1)):
        rows = np.flatnonzero(np.isin(labels, pair) & np.isin(predicted, pair))
        margins, proba = np.diff(scores[rows][:, pair]), label_proba[rows][:, pair]
        own, likeliest = (np.searchsorted(pair, values[rows]) for values in (labels, predicted))
        overlapping[*pair] = (
            not _are_related(own, likeliest)
            or _noise_signal(margins, own, likeliest, normalize_rows(proba)) <= least_signal
        )
    return overlapping | overlapping.T


def _are_related(labels: IntArray, predicted: IntArray) -> bool:
    """Whether two labels go with two predicted classes, by a z test of their correlation."""
    if not (len(labels) and labels.std() and predicted.std()):
        return False
    return is_informative(np.corrcoef(labels, predicted)[0, 1] * np.sqrt(len(labels)))


def _noise_if_classes_hide(posterior: ClassPosterior, labels: IntArray) -> float:
    """Return the noise rate if each label that is nowhere in the majority marks a larger class.

    So it does where most positives were never labelled. A label's *peak* is its share among the
    rows that are likeliest to have it, taking as many as it has. If that is under a half, its class
    may hold all rows whose chance of it is not far below that of those rows.
    """
    if posterior.candidates.indices is not None:
        return 0.0
    proba = posterior.class_proba
    classes, is_hiding = proba.argmax(axis=1), False
    for label, size in enumerate(np.bincount(labels)):
        likeliest = np.argpartition(-proba[:, label], size - 1)[:size]
        if size >= MIN_CLASS_SIZE and np.mean(labels[likeliest] == label) < 0.5:
            least = np.median(proba[likeliest, label]) / HIDDEN_CLASS_SPREAD
            classes[proba[:, label] > least], is_hiding = label, True
    return float(np.mean(classes != labels)) if is_hiding else 0.0


def _noise_signal(
    scores: FloatArray, labels: IntArray, predicted: IntArray, label_proba: FloatArray
) -> float:
    """Return by how many standard errors a model without noise is worse than ours.

    That model is a softmax regression on the linear ``scores``. Its K x K weights let a
    class lie between two others, as ordered ones do. ``predicted`` holds the likeliest classes, and
    ``label_proba`` the (n, K) chances of the labels under the noise model.
    """
    scores, model = scale(scores.astype(float)), LogisticRegression(tol=1e-3, max_iter=1000)
    with one_openmp_thread():
        proba = model.fit(scores, labels).predict_proba(scores)
    rows = np.arange(len(labels))
    without_noise = proba[rows, np.searchsorted(model.classes_, labels)]
    signal = excess_signal(-np.log(without_noise + 1e-12), -np.log(label_proba[rows, labels]))
    # Between classes that lie far apart, both models give the same level share, which is noise.
    return np.inf if not is_informative(signal) and _lie_apart(scores, predicted) else signal


def _lie_apart(scores: FloatArray, classes: IntArray) -> bool:
    # The discriminant needs two classes, and rows that differ within a class.
    if not 1 < len(np.unique(classes)) < len(np.unique(scores, axis=0)):
        return False
    proba = LinearDiscriminantAnalysis().fit(scores, classes).predict_proba(scores)
    return bool(1 - proba.max(axis=1).mean() < APART_MAX_DOUBT)


def few_columns_suffice(X: Matrix, rows: IntArray, labels: IntArray, predicted: IntArray) -> bool:
    """Whether a small tree on discrete columns tells nearly as much of the labels as all of X.

    ``predicted`` holds the likeliest classes of ``X[rows]``. The tree learns those and not the
    labels, which it would otherwise fit in part by chance.
    """
    if is_wide(X):
        return False
    columns = _discrete_columns(X, rows[:_SCREENING_ROWS], np.arange(X.shape[1]))
    columns = _discrete_columns(X, rows, columns)
    if not len(columns):
        return False
    values, n_leaves = read_columns(X, rows, columns), max(TREE_LEAVES, 2 * int(labels.max() + 1))
    # By rank, as a tree reads single precision.
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in values.T])
    tree = DecisionTreeClassifier(
        max_leaf_nodes=n_leaves, min_samples_leaf=_MIN_LEAF_ROWS, random_state=0
    )
    by_tree = mutual_info_score(labels, tree.fit(ranks, predicted).predict(ranks))
    return bool(by_tree >= SUFFICIENT_SHARE * mutual_info_score(labels, predicted))


def are_discrete(proba: FloatArray) -> bool:
    """Whether (n, K) probabilities have only a few values, as a model's hard predictions do."""
    return len(np.unique(proba[:: len(proba) // CHANCE_ROWS + 1].max(axis=1))) <= MAX_LEVELS


def _discrete_columns(X: Matrix, rows: IntArray, columns: IntArray) -> IntArray:
    values = np.sort(read_columns(X, rows, columns), axis=0)
    return columns[np.count_nonzero(np.diff(values, axis=0), axis=0) < MAX_LEVELS]
