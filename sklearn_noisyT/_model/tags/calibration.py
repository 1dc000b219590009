"""Fitting each tag's probabilities and its two error rates together, as ``calibration`` does.

For a tag that the share s of the rows was given, and a cell with the scores x::

    p = sigmoid(weights . x + bias + logit(s))          (the chance that the tag is true)
    spurious = s sigmoid(u),   missing = (1 - s) sigmoid(v)
    P(the tag is given) = spurious (1 - p) + (1 - missing) p

So a true tag is always likelier to be given than a false one. The parameters (weights, bias, u, v)
of all tags are Gaussian around a mean that is fitted too. That is how a rare tag borrows from the
others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..._utils.blocks import map_blocks
from ..._utils.execution import progress
from ..._utils.typing import FloatArray, IntArray

# The prior standard deviations of a weight, of the bias, and of u and v: of one tag's around the
# mean of all, and of that mean. Set on the benchmarks' sets, where nearby values do as well.
TAG_SCALES = (0.3, 0.7, 0.7)
MEAN_SCALES = (1.0, 1.0, 0.3)
# The prior mean of u and v, with which about an eighth of the tags are spurious, and as many
# missing. By judgement: where the features are weak, the likelihood would drift to no noise at all.
RATE_LOGIT = -2.0
# Fisher scoring ends at this change of a parameter, or after so many steps. A bound on cost.
TOLERANCE, MAX_STEPS = 0.05, 25
_TINY = 1e-6


class TagData(NamedTuple):
    """One tag's known cells."""

    scores: FloatArray  # (n_scores, n)
    labels: IntArray  # (n,)

    @property
    def share(self) -> float:
        return (np.count_nonzero(self.labels) + 0.5) / (len(self.labels) + 1)


class TagCalibration(NamedTuple):
    weights: FloatArray  # (n_scores,)
    intercept: float
    spurious: float
    missing: float

    @classmethod
    def of(cls, parameters: FloatArray, share: float) -> "TagCalibration":
        bias, u, v = parameters[-3:]
        rates = float(share * expit(u)), float((1 - share) * expit(v))
        return cls(parameters[:-3].astype(np.float32), float(bias + logit(share)), *rates)

    def logits(self, scores: FloatArray) -> FloatArray:
        return self.weights @ scores + self.intercept


def _gradient_and_information(
    data: TagData, parameters: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the log likelihood's gradient and Fisher information.

    With ``m = P(the tag is given)`` and its derivatives J, they are::

        Σ J (label - m) / (m (1 - m)),    Σ J J' / (m (1 - m))
    """
    share = data.share
    model = TagCalibration.of(parameters, share)
    p = expit(model.logits(data.scores).clip(-30, 30))
    span = 1 - model.spurious - model.missing
    given = (model.spurious + span * p).clip(_TINY, 1 - _TINY)
    scale = 1 / np.sqrt(given * (1 - given))

    derivatives = np.empty((len(parameters), len(p)), dtype=np.float32)
    derivatives[-3] = span * p * (1 - p) * scale
    np.multiply(data.scores, derivatives[-3], out=derivatives[:-3])
    derivatives[-2] = (1 - p) * scale * (model.spurious * (1 - model.spurious / share))
    derivatives[-1] = p * scale * (model.missing * (model.missing / (1 - share) - 1))
    return derivatives @ ((data.labels - given) * scale), derivatives @ derivatives.T


def calibrate_tags(
    tags: Sequence[TagData], usual_weights: Sequence[float], start: FloatArray | None = None
) -> FloatArray:
    """Return each tag's maximum a posteriori parameters, by Fisher scoring.

    ``start`` has those of a model that reads only the first scores.

    Each step replaces the log likelihoods by quadratics, with the gradients g and the informations
    H. For the prior precisions A around the mean, and B of the mean around m0, their maximum is::

        C = (H + A)^-1,   t = H parameters + g
        mean = (Σ (A - A C A) + B)^-1 (Σ A C t + B m0)
        parameters = C (t + A mean)
    """
    sizes = [len(usual_weights), 1, 2]
    A, B = (np.diag(np.repeat(scales, sizes) ** -2.0) for scales in (TAG_SCALES, MEAN_SCALES))
    prior_mean = np.array([*usual_weights, 0, RATE_LOGIT, RATE_LOGIT])
    parameters = np.tile(prior_mean, (len(tags), 1))
    if start is not None:
        parameters = np.insert(start, [-3] * (len(prior_mean) - start.shape[1]), 0, axis=1)
    last_steps, step_sizes = np.zeros_like(parameters), np.ones(len(tags))
    H, t = np.zeros((len(tags), *A.shape)), np.zeros_like(parameters)
    expanded_at = np.full_like(parameters, np.inf)

    def expand(tag: int) -> None:
        g, H[tag] = _gradient_and_information(tags[tag], parameters[tag])
        t[tag], expanded_at[tag] = H[tag] @ parameters[tag] + g, parameters[tag]

    for _ in progress(range(MAX_STEPS), "Calibration"):
        # A tag that has hardly moved keeps its quadratic.
        moved = np.flatnonzero(abs(parameters - expanded_at).max(axis=1) > TOLERANCE)
        if not len(moved):
            break
        map_blocks(expand, moved.tolist())
        C = np.linalg.inv(H + A)
        mean = np.linalg.solve(
            (A - A @ C @ A).sum(axis=0) + B, A @ np.einsum("lij,lj->i", C, t) + B @ prior_mean
        )
        steps = np.einsum("lij,lj->li", C, t + A @ mean) - parameters

        # No parameter moves by more than 1, and a tag that turns back takes shorter steps.
        turns_back = (steps * last_steps).sum(axis=1) < 0
        step_sizes = np.where(turns_back, step_sizes / 2, np.minimum(1.3 * step_sizes, 1))
        steps *= (step_sizes / np.maximum(abs(steps).max(axis=1), 1))[:, None]
        parameters += steps
        last_steps = steps
    return parameters
