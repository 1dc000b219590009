"""
Tags that were left out
=======================

Each digit gets five tags. Some of each are then dropped, at a rate of its own. The estimator finds
those rates from the noisy tags alone, and the corrected classifier predicts the tags all the same.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

from sklearn_noisyT import MultiLabelTransitionEstimator, NoiseCorrectedClassifier, noise

X, y = load_digits(return_X_y=True)
digits_with = {
    "even": [0, 2, 4, 6, 8],
    "large": [5, 6, 7, 8, 9],
    "prime": [2, 3, 5, 7],
    "has a loop": [0, 6, 8, 9],
    "square": [0, 1, 4, 9],
}
tags = pd.DataFrame({name: np.isin(y, digits) for name, digits in digits_with.items()})
X_train, X_test, true, true_test = train_test_split(X, tags, random_state=0)
noisy = noise.flip_tags(true, missing=[0.05, 0.15, 0.25, 0.35, 0.45], random_state=0)

estimator = MultiLabelTransitionEstimator(random_state=0).fit(X_train, noisy)
figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
left.hlines(tags.columns, *estimator.missing_rate_range_.T, alpha=0.4, label="plausible range")
left.plot(estimator.missing_rate_, tags.columns, "o", label="estimated")
left.plot(1 - noisy.sum() / true.sum(), tags.columns, "k|", markersize=14, label="real")
left.set(xlabel="share of the true tags that is missing")
left.legend()

for correction in ("forward", "none"):
    classifier = NoiseCorrectedClassifier(correction=correction, random_state=0)
    predicted = classifier.fit(X_train, noisy).predict(X_test)
    scores = f1_score(true_test, predicted, average=None)
    right.plot(scores, tags.columns, "o", label=f"correction={correction!r}")
right.set(xlabel="F1 on the true tags of other rows")
right.legend()
plt.show()
