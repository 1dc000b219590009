"""The posterior of each item's class, by EM on the annotators' and the rules' models."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax, logsumexp

from ...._labels import NO_LABEL
from ...._labels.votes import Votes
from ...._utils.algebra import normalize_rows, softmax
from ...._utils.typing import BoolArray, FloatArray, IntArray
from ...calibration import CALIBRATION_STEPS
from ...diagnostics import MIN_CLASS_SIZE
from ...likelihood import BIAS_PRECISION, WEIGHT_PRECISION
from .annotators import AnnotatorModel, correlation_from_gold, discount, error_correlation
from .hedging import hedge_annotators, hedge_rules, keep_lone_votes
from .rules import RuleModel, find_rules, without_nested

# EM ends after this many steps, or once the mean item's posterior moves by less than so much. The
# features' weight is fitted again at these steps. A bound on cost.
VOTE_STEPS = 100
VOTE_TOLERANCE = 1e-4
VOTE_CALIBRATION_STEPS = (0, 3, 10)


@dataclass(frozen=True)
class VoteEvidence:
    """The votes, parted by who cast them, and the gold items."""

    votes: Votes
    is_rule: BoolArray  # (n_annotators,)
    by_rules: Votes  # without those that repeat a narrower rule
    by_others: Votes
    true_classes: IntArray  # (n,): NO_LABEL unless the item is gold
    unproven_share: float = 1.0  # of the noise, by the features: see ``bounds.unproven_share``

    @classmethod
    def of(
        cls, votes: Votes, true_classes: IntArray, unproven_share: float = 1.0
    ) -> "VoteEvidence":
        is_rule = find_rules(votes)
        from_rule = is_rule[votes.annotators]
        by_others = votes.select(~from_rule) if is_rule.any() else votes
        return cls(
            votes,
            is_rule,
            without_nested(votes.select(from_rule)),
            by_others,
            true_classes,
            unproven_share,
        )

    @property
    def is_gold(self) -> BoolArray:
        return self.true_classes != NO_LABEL

    @property
    def is_mostly_rules(self) -> bool:
        return len(self.by_rules) > len(self.by_others)

    @property
    def n_observers(self) -> IntArray:
        """The (n,) number of votes on each item, with every rule's silence as one."""
        return self.by_others.per_item + np.count_nonzero(self.is_rule)

    @property
    def is_checked(self) -> BoolArray:
        """Mark the items on which a vote can be compared with another, or with the true class."""
        return (self.n_observers > 1) | self.is_gold

    @property
    def has_checked_votes(self) -> bool:
        """Whether such items are enough to measure the noise without any features."""
        return bool(self.is_checked.sum() >= MIN_CLASS_SIZE * self.votes.n_classes)

    def with_facts(self, proba: FloatArray) -> FloatArray:
        """Return a copy in which each gold item is certain of its class."""
        gold, proba = np.flatnonzero(self.is_gold), proba.copy()
        proba[gold] = 0
        proba[gold, self.true_classes[gold]] = 1
        return proba


@dataclass(frozen=True)
class VoteFit:
    proba: FloatArray  # (n, K): by the votes, so for a gold item without its own class
    prior: FloatArray  # (n, K): without the votes too
    n_pseudo: float  # by which the annotators' matrices are shrunk


def fit_votes(
    evidence: VoteEvidence, start: FloatArray, scores: FloatArray | None = None
) -> VoteFit:
    """Run EM from the (n, K) posterior ``start``. ``scores`` are log probabilities from features.

    As for sources, what the annotators are shrunk towards is counted once, at the start. Left free,
    it drifts until a class stands for the hard items.
    """
    is_lone = (evidence.votes.per_item > 0) & ~evidence.is_checked
    # A lone vote says nothing of its annotator, and would only let EM drift. Features change that.
    if scores is None:
        return _fit_counting(evidence.is_checked, evidence, start, None)
    with_all = _fit_counting(np.ones_like(is_lone), evidence, start, scores)
    if evidence.unproven_share < 1 or not evidence.has_checked_votes or not is_lone.any():
        return with_all

    # Features that prove no noise may overstate it. So may the checked items, if they were picked
    # for being doubtful. The fit that trusts the lone votes more is the safer one.
    with_checked = _fit_counting(evidence.is_checked, evidence, start, scores)
    lone_votes = evidence.votes.tallies().toarray() * is_lone[:, None]
    return max(with_checked, with_all, key=lambda fit: np.sum(fit.proba * lone_votes))


def _fit_counting(
    is_counted: BoolArray, evidence: VoteEvidence, start: FloatArray, scores: FloatArray | None
) -> VoteFit:
    """Learn how the annotators and the rules err from the items that ``is_counted`` marks."""
    proba = evidence.with_facts(start)
    pooled_votes = evidence.votes if evidence.is_mostly_rules else evidence.by_others
    annotators = AnnotatorModel.pool(evidence.by_others, pooled_votes.counts(proba))
    rules = RuleModel.pool(evidence.by_rules, proba)
    fit = _run_em(is_counted, evidence, annotators, rules.as_independent(), proba, scores)
    if rules.are_independent(evidence.with_facts(fit.proba)):
        return fit
    return _run_em(is_counted, evidence, annotators, rules, proba, scores, are_dependent=True)


def _run_em(
    is_counted: BoolArray,
    evidence: VoteEvidence,
    annotators: AnnotatorModel,
    rules: RuleModel,
    proba: FloatArray,
    scores: FloatArray | None,
    are_dependent: bool = False,
) -> VoteFit:
    has_vote = evidence.votes.per_item > 0
    uncounted_sizes = (has_vote & ~is_counted) @ proba
    counted = proba * is_counted[:, None]

    def log_class_shares(counted: FloatArray) -> FloatArray:
        return np.log(normalize_rows(counted.sum(axis=0) + uncounted_sizes + 1))

    log_prior = log_class_shares(counted) if scores is None else scores
    annotators = annotators.with_best_shrinkage(counted, log_prior + rules.log_likelihood(counted))

    for step in range(VOTE_STEPS):
        # M step.
        log_likelihood = annotators.log_likelihood(counted) + rules.log_likelihood(counted)
        if scores is None:
            log_prior = log_class_shares(counted)
        elif step in VOTE_CALIBRATION_STEPS:
            log_prior = calibrate_prior(scores, log_likelihood)

        # E step.
        proba = evidence.with_facts(softmax(log_prior + log_likelihood))
        previous, counted = counted, proba * is_counted[:, None]
        if np.abs(counted - previous).sum() <= VOTE_TOLERANCE * is_counted.sum():
            break

    # The start was blurred, and so favoured too weak a shrinkage.
    from_rules = rules.log_likelihood(counted)
    annotators = annotators.with_best_shrinkage(counted, log_prior + from_rules)
    from_others = annotators.left_out_log_likelihood(counted)
    n_votes, correlation = evidence.votes.per_item, error_correlation(annotators, counted)
    log_shares = log_class_shares(counted)
    if are_dependent:
        from_rules = hedge_rules(
            from_rules,
            log_shares,
            evidence.votes.select(evidence.is_rule[evidence.votes.annotators]),
        )

    def with_shared_errors(value: float) -> FloatArray:
        discounted = discount(from_others, n_votes, value)
        hedged = hedge_annotators(discounted, log_shares, evidence.by_others, correlation)
        return hedged + discount(from_rules, n_votes, value)

    if scores is not None:
        log_prior = calibrate_prior(scores, with_shared_errors(correlation))
    log_prior = np.broadcast_to(log_prior, proba.shape)
    by_gold = correlation_from_gold(
        from_others + from_rules, log_prior, n_votes, evidence.true_classes, correlation
    )
    proba = softmax(log_prior + with_shared_errors(by_gold))
    if scores is not None and not evidence.has_checked_votes:
        is_lone = has_vote & ~evidence.is_checked
        proba = keep_lone_votes(proba, evidence.votes, is_lone, evidence.unproven_share)
    return VoteFit(proba, np.exp(log_prior), annotators.n_pseudo)


def calibrate_prior(scores: FloatArray, log_likelihood: FloatArray) -> FloatArray:
    """Return the (n, K) ``log softmax(w scores + b)`` under which the votes are likeliest.

    With that prior p and the posterior q, the gradient in an item's logits is ``q - p``. The weight
    w is at least 0, and useless scores get next to none.
    """
    n_items, n_classes = scores.shape
    scores = scores - scores.mean(axis=0)
    precisions = np.repeat([WEIGHT_PRECISION, BIAS_PRECISION], [1, n_classes])

    def log_prior(parameters: FloatArray) -> FloatArray:
        return log_softmax(parameters[0] * scores + parameters[1:], axis=1)

    def loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        logits = log_prior(parameters)
        log_evidence = logsumexp(logits + log_likelihood, axis=1, keepdims=True)
        residuals = np.exp(logits + log_likelihood - log_evidence) - np.exp(logits)
        gradient = np.append((residuals * scores).sum(), residuals.sum(axis=0))
        penalty = precisions @ parameters**2 / 2
        value = penalty - log_evidence.sum()
        return value / n_items, (precisions * parameters - gradient) / n_items

    start = np.append(1.0, np.zeros(n_classes))
    bounds = Bounds(np.append(0, np.full(n_classes, -np.inf)))
    options = {"maxiter": CALIBRATION_STEPS, "ftol": 1e-7}
    result = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return log_prior(result.x)
