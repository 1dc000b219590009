"""
Searching over λ, k and σ
=========================

The manifold estimator scores its own matrices on held-out noisy labels. With a cache, the
candidates share each fold's class scores and neighbours.
"""

import tempfile

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from sklearn_noisyT import ManifoldTransitionEstimator, noise

X, y = load_digits(return_X_y=True)
noisy = noise.flip_instance_dependent(X / 16, y, 0.3, per_class=True, random_state=0)
grid = {"lam": [0.03, 0.3, 3], "n_neighbors": [3, 10], "sigma": [0.6, 1.5]}
with tempfile.TemporaryDirectory() as cache:
    estimator = ManifoldTransitionEstimator(memory=cache, random_state=0)
    search = GridSearchCV(estimator, grid, cv=2).fit(X, noisy)
print(search.best_params_)

scores = search.cv_results_["mean_test_score"].reshape(len(grid["lam"]), -1)
for column, settings in zip(scores.T, search.cv_results_["params"], strict=False):
    label = f"k = {settings['n_neighbors']}, σ = {settings['sigma']}"
    plt.semilogx(grid["lam"], column, "o-", label=label)
plt.xlabel("λ")
plt.ylabel("held-out log likelihood")
plt.legend()
plt.show()
