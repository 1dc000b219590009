"""
How many rows to check
======================

A rule labelled most of the digit 3 as 8, and a tenth of the other labels went to the next class.
The labels alone can't show the first. Here the true labels stand in for a person who checks some
rows, and plain counting of as many random rows is shown beside the estimator.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import binomtest
from sklearn.datasets import load_digits

from sklearn_noisyT import HOCTransitionEstimator, metrics, noise

X, y = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
noisy = noise.flip_pairs(y, 0.1, random_state=0)
noisy[(y == 3) & (X[:, 36] > 8)] = 8
realised = metrics.realised_transition_matrix(y, noisy)
alone = HOCTransitionEstimator(random_state=0).fit(X, noisy)


def estimate(size):
    review = alone.sample_for_review(size, random_state=rng)
    verified = np.full(len(y), np.nan)
    verified[review.rows] = y[review.rows]
    fitted = HOCTransitionEstimator(random_state=0)
    fitted.fit(X, noisy, verified=verified, review_proba=review.proba)
    error = metrics.transition_matrix_error(realised, fitted.transition_matrix_)
    return error, np.ptp(fitted.noise_rate_range_)


def count(size):
    rows = rng.choice(len(y), size, replace=False)
    counted = metrics.realised_transition_matrix(y[rows], noisy[rows], labels=range(10))
    interval = binomtest(int(np.sum(y[rows] != noisy[rows])), size).proportion_ci(method="wilson")
    width = np.ptp(interval) * np.sqrt(1 - size / len(y))
    return metrics.transition_matrix_error(realised, counted), width


sizes = [25, 50, 100, 200, 500, 1000]
figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
for name, method in {"verified=": estimate, "counting": count}.items():
    means = np.mean([[method(size) for size in sizes] for _ in range(3)], axis=0)
    for axis, values in zip(axes, means.T, strict=True):
        axis.plot(sizes, values, "o-", label=name)
error_alone = metrics.transition_matrix_error(realised, alone.transition_matrix_)
axes[0].axhline(error_alone, color="grey", linestyle="--", label="labels alone")
for axis, title in zip(axes, ["error of the matrix", "width of the 95% interval"], strict=True):
    axis.set(xscale="log", xlabel="rows checked", ylabel=title, ylim=(0, None))
    axis.set_xticks(sizes, sizes)
    axis.minorticks_off()
    axis.legend()
plt.show()
