"""
Forward correction against plain training
=========================================

More and more of the digits' labels go to the next class. Both models are tested on clean labels.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_noisyT import NoiseCorrectedClassifier, noise

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
rates = [0, 0.1, 0.2, 0.3, 0.35]
for correction in ("none", "forward"):
    model = NoiseCorrectedClassifier(correction=correction, random_state=0)
    accuracies = [
        model.fit(X, noise.flip_pairs(y, rate, random_state=0)).score(X_test, y_test)
        for rate in rates
    ]
    plt.plot(rates, accuracies, "o-", label=f"correction={correction!r}")
plt.xlabel("share of wrong labels")
plt.ylabel("accuracy on clean labels")
plt.legend()
plt.show()
