"""
A pass rate from a noisy judge
==============================

A simulated judge is right on 85% of 5,000 answers. The true classes stand in for a person who
checks some of them. The judge's verdicts narrow the interval of the true pass rate, and two more
judges narrow it further.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import binomtest

from sklearn_noisyT import metrics

rng = np.random.default_rng(0)
passes = rng.random(5000) < 0.6
verdicts = passes[:, None] ^ (rng.random((5000, 3)) < 0.15)


def widths(size):
    rows = rng.choice(len(passes), size, replace=False)
    counted = binomtest(int(passes[rows].sum()), size).proportion_ci(method="wilson")
    verified = np.full(len(passes), None)
    verified[rows] = passes[rows]
    sample = {"verified": verified, "review_proba": "uniform", "random_state": 0}
    found = [metrics.estimate_class_shares(None, y, **sample) for y in (verdicts[:, 0], verdicts)]
    without_replacement = np.sqrt(1 - size / len(passes))
    return [np.ptp(counted) * without_replacement, *(np.ptp(one.shares_range[1]) for one in found)]


sizes = [50, 100, 200, 400, 800]
means = np.mean([[widths(size) for size in sizes] for _ in range(5)], axis=0)
figure, axis = plt.subplots(figsize=(6, 4), layout="constrained")
axis.plot(
    sizes, 100 * means, "o-", label=["counting the checked rows", "one judge", "three judges"]
)
axis.set(xscale="log", xlabel="rows checked", ylabel="width of the 95% interval, in points")
axis.set_ylim(0)
axis.set_xticks(sizes, sizes)
axis.minorticks_off()
axis.legend()
plt.show()
