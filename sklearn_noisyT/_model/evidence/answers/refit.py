"""Class scores that are fitted to the answers alone, and so owe nothing to the labels' errors."""

from typing import NamedTuple

import numpy as np

from ...._utils.typing import FloatArray

# The ridge penalty, in units of the points' total variance. Nearby values do as well.
REFIT_PENALTY = 0.5


class Refit(NamedTuple):
    coef: FloatArray  # (d, K): another row's scores are ``point @ coef``
    left_out: FloatArray  # (m, K): each answered row's scores without its own answer


def refit_scores(points: FloatArray, answers: FloatArray, variance: float) -> Refit:
    """Regress the centred (m, K) indicator matrix Y of the answers on the (m, d) points P.

    With the leverages ``h = diag(P (P'P + penalty I)^-1 P')``::

        left_out = (P coef - h Y) / (1 - h)
    """
    points = points.astype(float) / np.sqrt(variance)
    targets = answers - answers.sum(axis=0) / max(len(answers), 1)
    solved = points @ np.linalg.inv(points.T @ points + REFIT_PENALTY * np.eye(points.shape[1]))
    leverages = np.einsum("ij,ij->i", points, solved)[:, None]
    coef = solved.T @ targets
    return Refit(coef / np.sqrt(variance), (points @ coef - leverages * targets) / (1 - leverages))
