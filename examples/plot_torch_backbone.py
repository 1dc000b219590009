"""
A torch backbone on images
==========================

The network warms up on the noisy labels. The noise is then estimated on its own features, first as
one matrix and later as one for each image.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from sklearn_noisyT import NoiseCorrectedClassifier, noise
from sklearn_noisyT.plot import TrainingHistoryDisplay


def network(n_features, n_classes):
    layers = nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(576, 64), nn.ReLU(), nn.Linear(64, n_classes))


digits = load_digits()
X, X_test, y, y_test = train_test_split(digits.images[:, None] / 16, digits.target, random_state=0)
noisy = noise.flip_pairs(y, 0.3, random_state=0)
for correction in ("none", "forward"):
    model = NoiseCorrectedClassifier(network, correction=correction, max_epochs=30, random_state=0)
    print(f"{correction}: {model.fit(X, noisy).score(X_test, y_test):.1%}")

TrainingHistoryDisplay.from_estimator(model)
plt.show()
