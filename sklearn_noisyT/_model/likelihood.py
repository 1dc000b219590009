"""The likelihood of the labels given the class scores, its priors, and their gradients."""

from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace
from scipy.special import logit

from .._labels.candidates import CandidateClasses
from .._utils.algebra import softmax, softmax_gradient
from .._utils.arrays import place_like, to_host
from .._utils.blocks import device_blocks, iter_blocks, map_blocks
from .._utils.typing import Array, FloatArray

# The precisions of the Gaussian priors on the standardised scores' weights and on the biases. By
# judgement: standard deviations of about 3 and 2 logits, which only matter with few rows.
WEIGHT_PRECISION = 0.1
BIAS_PRECISION = 0.25
# The pseudo-count that a class's wrong labels share, beside 1 for its right one. Set by judgement.
FLIP_PSEUDO_COUNT = 1.0
# The scale of the Cauchy prior on the shift between a class's share and its label's. Set on
# generated data, to steady the class sizes where the features are weak. Its measured gain is small,
# and is in doc/method.rst.
BALANCE_SCALE = 0.07
# Each class's flip rate is shrunk towards the overall one by this many rows. Checked by the
# benchmark defaults.py.
POOLING_ROWS = 30
_MIN_SCORE_SCALE = 1e-4
_MIN_EIGENVALUE = 0.1


class _Block(NamedTuple):
    scores: Array  # (n_scores, m * n): centred, and flattened class by class
    labels: Array  # (n,)
    candidates: CandidateClasses


class Evaluation(NamedTuple):
    value: float
    gradient: FloatArray  # (n_scores + K,): in the weights, and then in the bias
    counts: FloatArray  # (K, K): the posterior's counts by class and label, if asked for


def _evaluate_block(
    block: _Block, weights: Array, bias: Array, by_label: Array, count: bool
) -> tuple[float, FloatArray, FloatArray, FloatArray | float]:
    """Return the log likelihood, its gradients in the weights and in the bias, and the counts.

    ``by_label`` is T transposed. For a row with scores s and label y::

        p = softmax(Σ_j weights[j] s_j + bias)
        L = Σ_c p[c] T[c, y]
        q = p * T[:, y] / L            (the posterior)
        d log L / d logits = q - p
    """
    scores, labels, candidates = block
    logits = (weights @ scores).reshape(-1, len(labels)).T + candidates.take(bias)
    class_proba = candidates.softmax(logits)
    posterior = class_proba * candidates.take_rows(by_label, labels)
    likelihood = posterior.sum(axis=1)
    posterior /= likelihood[:, None]
    counts = candidates.sum_by_class_and_label(posterior, labels) if count else 0.0

    logit_gradient = posterior
    logit_gradient -= class_proba
    weight_gradient = to_host(scores @ logit_gradient.T.ravel())
    bias_gradient = candidates.sum_by_class(logit_gradient)
    log_likelihood = to_host(array_namespace(scores).log(likelihood)).sum(dtype=float)
    return log_likelihood, weight_gradient, bias_gradient, counts


class LabelLikelihood:
    """The log likelihood of the labels, plus Gaussian log priors on the weights and the bias.

    Each score is centred and divided by ``score_scales``, so that one prior suits all weights. The
    weights' prior is centred on 0, and the bias's on the log of the labels' shares.
    """

    def __init__(self, scores: list[Array], labels: Array, candidates: CandidateClasses) -> None:
        xp = array_namespace(labels)
        n_rows, n_classes, width = len(labels), candidates.n_classes, candidates.width
        # A column of sampled classes is no one class, and so has no mean to take out.
        self.score_means = np.zeros((len(scores), n_classes))
        if candidates.indices is None:
            self.score_means[:] = [to_host(score.mean(axis=0)) for score in scores]
        means = place_like(self.score_means[:, :width, None], labels)

        def center(block: slice) -> _Block:
            values = xp.stack([score[block].T for score in scores]) - means
            values -= values.mean(axis=1, keepdims=True)  # which the softmax ignores
            return _Block(values.reshape(len(scores), -1), labels[block], candidates[block])

        self.blocks = map_blocks(center, device_blocks(n_rows, width, max(2**16, n_classes**2)))
        squares = sum(to_host((block.scores**2).sum(axis=1)) for block in self.blocks)
        self.score_scales = np.maximum(np.sqrt(squares / (n_rows * width)), _MIN_SCORE_SCALE)

        self.label_counts = np.bincount(to_host(labels), minlength=n_classes) + 0.5
        self.log_label_shares = np.log(self.label_counts / n_rows)
        identity = np.eye(n_classes)
        flip_pseudo_counts = FLIP_PSEUDO_COUNT * (1 - identity) / (n_classes - 1)
        self.pseudo_counts = identity + flip_pseudo_counts

    def evaluate(
        self, weights: FloatArray, bias: FloatArray, transition: FloatArray, count: bool = True
    ) -> Evaluation:
        """Evaluate at a fixed T. The counts include the pseudo-counts of T's Dirichlet prior."""
        reference = self.blocks[0].scores
        placed_weights = place_like(weights / self.score_scales, reference)
        placed_bias = place_like(bias, reference)
        by_label = place_like(transition.T, reference)

        def evaluate_block(
            block: _Block,
        ) -> tuple[float, FloatArray, FloatArray, FloatArray | float]:
            return _evaluate_block(block, placed_weights, placed_bias, by_label, count)

        value, gradient = 0.0, np.zeros(len(weights) + len(bias))
        counts: FloatArray | float = 0.0
        for part in iter_blocks(evaluate_block, self.blocks):
            block_value, weight_gradient, bias_gradient, block_counts = part
            value += block_value
            gradient += np.concatenate([weight_gradient / self.score_scales, bias_gradient])
            counts = counts + block_counts

        deviations = np.concatenate([weights, bias - self.log_label_shares])
        precisions = np.repeat([WEIGHT_PRECISION, BIAS_PRECISION], [len(weights), len(bias)])
        prior_gradient = -precisions * deviations
        return Evaluation(
            value=value + deviations @ prior_gradient / 2,
            gradient=gradient + prior_gradient,
            counts=counts + self.pseudo_counts,
        )

    def evaluate_with_transition(
        self, weights: FloatArray, bias: FloatArray, logits: FloatArray, start: FloatArray
    ) -> tuple[float, FloatArray]:
        """Evaluate at ``T = softmax(logits)``, with T's priors, and add the gradient in logits.

        With the (K, K) counts N, that of the likelihood and the Dirichlet prior is
        ``N - N.sum(axis=1) T``.
        """
        transition = softmax(logits)
        value, gradient, counts = self.evaluate(weights, bias, transition)
        label_shares = np.exp(self.log_label_shares)
        balance, balance_gradient = balance_prior(transition, start, label_shares)
        pooling, pooling_gradient = pooling_prior(transition, label_shares)
        value += balance + pooling + (self.pseudo_counts * np.log(transition)).sum()
        logit_gradient = counts - counts.sum(axis=1, keepdims=True) * transition
        logit_gradient += softmax_gradient(transition, balance_gradient + pooling_gradient)
        return value, np.concatenate([gradient, logit_gradient.ravel()])


def balance_prior(
    transition: FloatArray, start: FloatArray, label_shares: FloatArray
) -> tuple[float, FloatArray]:
    """Return the log prior that noise leaves class sizes about as they were, and its gradient in T.

    With weak features the likelihood can hardly tell a class that is large from one whose label is
    overused. For label shares s, the shift from class shares to label shares is
    ``(s T - s) inv(T)``. There the mean of ``start``'s eigenvalues other than 1 stands in for T.
    The prior is Cauchy, so that any real evidence of a shift wins::

        log prior = -Σ_j log(1 + (shift[j] / BALANCE_SCALE)^2)
    """
    mean_eigenvalue = max((np.trace(start) - 1) / (len(start) - 1), _MIN_EIGENVALUE)
    scale = BALANCE_SCALE * mean_eigenvalue
    shift = (label_shares @ transition - label_shares) / scale
    shift_gradient = -2 * shift / (1 + shift**2)
    return -np.log1p(shift**2).sum(), np.outer(label_shares, shift_gradient / scale)


def pooling_prior(transition: FloatArray, label_shares: FloatArray) -> tuple[float, FloatArray]:
    """Return the log prior that all classes have about the same flip rate, and its gradient.

    A small class that the features never single out would otherwise pass for a large one that is
    mostly mislabelled. With the diagonal t of T, and its mean m under the label shares, each class
    counts as if it had some more rows at that mean::

        log prior = -POOLING_ROWS Σ_c KL(Bernoulli(m) | Bernoulli(t[c]))
    """
    kept = np.diag(transition).clip(1e-9, 1 - 1e-9)
    weights = label_shares / label_shares.sum()
    mean = weights @ kept
    value = mean * np.log(kept / mean) + (1 - mean) * np.log((1 - kept) / (1 - mean))
    direct = mean / kept - (1 - mean) / (1 - kept)
    through_mean = weights * (logit(kept) - logit(mean)).sum()
    n_rows = POOLING_ROWS
    return n_rows * value.sum(), n_rows * np.diag(direct + through_mean)
