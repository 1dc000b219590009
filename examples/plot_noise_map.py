"""
Where the noise is
==================

Three classes lie side by side, and labels go wrong only in the upper half. Both estimators of T(x)
find that from the noisy labels.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_noisyT import HOCTransitionEstimator, ManifoldTransitionEstimator, noise
from sklearn_noisyT.plot import NoiseMapDisplay

rng = np.random.default_rng(0)
y = rng.integers(3, size=6000)
X = np.column_stack([rng.normal(6 * y, 1), rng.uniform(-6, 6, len(y))])
noisy = np.where(X[:, 1] > 0, noise.flip_symmetric(y, 0.4, random_state=rng), y)

estimators = HOCTransitionEstimator(local=True), ManifoldTransitionEstimator()
_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for estimator, ax in zip(estimators, axes, strict=True):
    estimator.set_params(metric="euclidean", random_state=0).fit(X, noisy)
    NoiseMapDisplay.from_estimator(
        estimator, X, values="flip_rate", classes=estimator.suggested_labels_, ax=ax
    )
    ax.set_title(type(estimator).__name__)
plt.show()
