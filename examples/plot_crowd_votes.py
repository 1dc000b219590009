"""
A consensus from a crowd
========================

Thirty simulated workers of very different skill cast two votes on each digit. The votes and the
pixels together show who is reliable, and on which digits a third vote is best spent.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from sklearn_noisyT.annotations import transition_from_annotations

X, y = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
skill = rng.uniform(0.1, 0.9, size=30)
# The third vote on each digit is kept back.
items = np.arange(len(y)).repeat(3)
workers = rng.random((len(y), 30)).argsort(axis=1)[:, :3].ravel()
is_careful = rng.random(len(items)) < skill[workers]
labels = np.where(is_careful, y[items], rng.integers(10, size=len(items)))
table = np.column_stack([items, workers, labels])
is_cast = np.arange(len(table)) % 3 < 2


def consensus(rows):
    return transition_from_annotations(table[rows], columns=(0, 1, 2), X=X)


found = consensus(is_cast)
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")

is_wrong = (labels != y[items])[is_cast]
true_rates = np.bincount(workers[is_cast], is_wrong) / np.bincount(workers[is_cast])
left.plot([0, 1], [0, 1], color="grey", linestyle="--")
left.scatter(true_rates, found.annotator_noise_rates)
left.set(xlabel="a worker's true error rate", ylabel="annotator_noise_rates")

budgets = [0, 50, 100, 200, 400]
for name, order in {
    "relabel_order": found.relabel_order,
    "random": rng.permutation(len(y)),
}.items():
    later = [consensus(is_cast | np.isin(items, order[:budget])) for budget in budgets]
    right.plot(budgets, [np.mean(result.labels == y) for result in later], "o-", label=name)
right.set(xlabel="further votes", ylabel="accuracy of the consensus")
right.legend()
plt.show()
