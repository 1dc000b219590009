"""
Cleaning to a target
====================

A rule labels many 3s as 8s, and a tenth of the other labels are flipped at random. The same number
of reviews goes to :class:`~sklearn_noisyT.Audit`, to cleanlab's list, and to random rows. The true
labels stand in for the person.

cleanlab's list is ranked as ``cleanlab.rank.get_self_confidence_for_each_label`` does: by the
cross-validated probability of each row's own label. It is made anew after every batch.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from sklearn_noisyT import Audit, noise
from sklearn_noisyT.plot import ErrorsLeftDisplay

X, y = load_digits(return_X_y=True)
noisy = np.where((y == 3) & (X[:, 36] > 8), 8, noise.flip_pairs(y, 0.1, random_state=0))

audit = Audit(X, noisy, max_error=0.02)
n_reviews, ours = [0], [np.mean(audit.labels != y)]
while len(rows := audit.ask(50)):
    audit.tell(rows, y[rows])
    n_reviews.append(n_reviews[-1] + len(rows))
    ours.append(np.mean(audit.labels != y))
print(audit.summary["certificate"]["claim"])

# %%
# The two others change only the labels that were reviewed.

labels, is_open, listed = noisy.copy(), np.ones(len(y), dtype=bool), [np.mean(noisy != y)]
model, folds = LogisticRegression(max_iter=500), StratifiedKFold(shuffle=True, random_state=0)
for size in np.diff(n_reviews):
    proba = cross_val_predict(model, X / 16, labels, cv=folds, method="predict_proba")
    rows = np.argsort(np.where(is_open, proba[np.arange(len(y)), labels], np.inf))[:size]
    labels[rows], is_open[rows] = y[rows], False
    listed.append(np.mean(labels != y))
at_random = np.mean(noisy != y) * (1 - np.array(n_reviews) / len(y))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
left.plot(n_reviews, ours, ".-", label="Audit")
left.plot(n_reviews, listed, ".-", label="cleanlab's list")
left.plot(n_reviews, at_random, label="random rows, on average")
left.set(title="The true errors", xlabel="Reviews", ylabel="Share of wrong labels")
left.legend()
ErrorsLeftDisplay.from_audit(audit, ax=right)
right.set(title="What the audit knew", ylabel="")
plt.show()
