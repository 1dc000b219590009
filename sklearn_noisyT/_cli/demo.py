"""``noisyt demo``."""

import numpy as np
from sklearn.datasets import load_digits

from .. import metrics, noise
from .._audit.dataset import RANGE_CAVEAT
from .._transition.hoc import HOCTransitionEstimator


def _percentages(row: np.ndarray) -> str:
    return "".join(f"{round(100 * share) or '.':>3}" for share in row)


def run_demo() -> None:
    X, y = load_digits(return_X_y=True)
    noisy = noise.flip_pairs(y, 0.3, random_state=0)
    estimator = HOCTransitionEstimator(random_state=0).fit(X, noisy)
    true, estimated = metrics.realised_transition_matrix(y, noisy), estimator.transition_matrix_

    print(f"{len(y):,} handwritten digits; 30% of the labels were flipped to the next digit.")
    print("Rows are true classes and columns given labels, in percent.\n")
    print(f"     {'estimated, from the noisy labels':<36}true")
    for digit, rows in enumerate(zip(estimated, true, strict=True)):
        print(f"{digit}: " + "      ".join(map(_percentages, rows)))
    low, high = estimator.noise_rate_range_
    wrong, issues = noisy != y, estimator.label_issues_
    error = metrics.transition_matrix_error(true, estimated)
    print(f"\nNoise rate: {estimator.noise_rate_:.1%} ({low:.1%} to {high:.1%})", end="")
    print(f"; truly {wrong.mean():.1%}")
    print(RANGE_CAVEAT)
    print(f"Matrix error (mean L1 of the rows): {error:.3f}")
    print(f"Rows flagged: {len(issues)}, of which {wrong[issues].sum()} are truly wrong")
