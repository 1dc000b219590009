"""
A grid search on noisy labels
=============================

Log loss on noisy validation labels prefers the uncorrected models. The corrected score ranks them
as clean labels would.
"""

import matplotlib.pyplot as plt
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split

from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier, noise
from sklearn_noisyT.metrics import corrected_log_loss

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
noisy = noise.flip_pairs(y, 0.3, random_state=0)
reference = HOCTransitionEstimator(random_state=0).fit(X, noisy)

model = NoiseCorrectedClassifier(random_state=0)
grid = {"correction": ["none", "forward"], "alpha": [1, 0.3, 0.1]}
scoring = {"plain": "neg_log_loss", "corrected": corrected_log_loss(reference)}
results = GridSearchCV(model, grid, scoring=scoring, refit=False, cv=3).fit(X, noisy).cv_results_
clean = [
    log_loss(y_test, clone(model).set_params(**settings).fit(X, noisy).predict_proba(X_test))
    for settings in results["params"]
]

names = [f"{settings['correction']}\n{settings['alpha']}" for settings in results["params"]]
for name in scoring:
    plt.plot(names, -results[f"mean_test_{name}"], "o", label=f"{name}, on noisy labels")
plt.plot(names, clean, "kx", label="on clean test labels")
plt.ylabel("log loss")
plt.legend()
plt.show()
