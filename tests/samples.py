"""Data with known answers, and other things that several test files use."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

from sklearn_noisyT import metrics, noise

# Asymmetric, so that a transposed matrix fails.
T3 = np.array([[0.7, 0.3, 0.0], [0.0, 0.8, 0.2], [0.1, 0.0, 0.9]])
NAMES = np.array(["ant", "bee", "cat"])

allow_doubts = pytest.mark.filterwarnings("ignore::sklearn_noisyT.UnreliableEstimateWarning")


class Sample(NamedTuple):
    X: np.ndarray
    true: np.ndarray
    noisy: np.ndarray

    def error(self, T):
        realised = metrics.realised_transition_matrix(self.true, self.noisy)
        return metrics.transition_matrix_error(realised, T)

    @property
    def noise_rate(self):
        return np.mean(self.true != self.noisy)

    def is_in_range_of(self, estimator):
        low, high = estimator.noise_rate_range_
        return low <= self.noise_rate <= high

    def answers(self, rows):
        """The true classes of some rows, as ``verified`` takes them."""
        verified = np.full(len(self.true), None)
        verified[rows] = self.true[rows]
        return verified

    def review(self, n_rows, seed=0):
        """The arguments of ``fit`` for a simple random sample."""
        rows = np.random.default_rng(seed).permutation(len(self.true))[:n_rows]
        return {"verified": self.answers(rows), "review_proba": "uniform"}

    def part(self, rows):
        return Sample(*(array[rows] for array in self))


def noisy_blobs(n_rows, T=T3, *, gap=5.0, n_features=12, prior=None, seed=0):
    """Unit Gaussians, each at a distance of ``gap`` along its class's own axis."""
    rng = np.random.default_rng(seed)
    true = rng.choice(len(T), n_rows, p=prior)
    X = rng.standard_normal((n_rows, n_features))
    X[np.arange(n_rows), true] += gap
    return Sample(X, true, noise.flip_by_matrix(true, T, random_state=rng))


def hidden_noise(n_rows, seed=0):
    """90% of the first class has the second's label, which labels alone take for the truth."""
    T = np.array([[0.1, 0.9, 0.0], [0.0, 0.95, 0.05], [0.05, 0.0, 0.95]])
    return noisy_blobs(n_rows, T, seed=seed)


def many_classes(n_rows=5000, gap=4.0):
    T = (noise.symmetric_matrix(60, 0.3) + noise.pair_flip_matrix(60, 0.3)) / 2
    return noisy_blobs(n_rows, T, gap=gap, n_features=60)


def regional_blobs(n_rows, *, gap=4.0, seed=0):
    """Labels flip to the next class with chance 0.4 on one side of a plane, and never on the other.

    Returns the sample and each row's true distribution of labels.
    """
    X, true, _ = noisy_blobs(n_rows, gap=gap, n_features=6, seed=seed)
    X[:, -1] += 2 * np.sign(X[:, -1])
    matrices = np.array([np.eye(3), noise.pair_flip_matrix(3, 0.4)])
    distributions = matrices[(X[:, -1] > 0).astype(int), true]
    chance = np.random.default_rng(seed + 1).random((n_rows, 1))
    return Sample(X, true, (distributions.cumsum(axis=1) < chance).sum(axis=1)), distributions


def regional_many_classes():
    """In one of two far regions, most labels move on by one."""
    X, true, _ = many_classes(4000, gap=6)
    side = np.arange(4000) % 2
    moved = side * (np.random.default_rng(0).random(4000) < 0.6)
    return np.column_stack([X, 9 * side]), true, (true + moved) % 60


def orders(n_rows, seed=0):
    """A table whose class depends on a number, a category and a missing cell together."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((n_rows, 4))).add_prefix("other_")
    table["price"] = rng.lognormal(3, 1, n_rows)
    table["size"] = pd.Categorical(rng.choice(["small", "large", None], n_rows))
    table["discount"] = np.where(rng.random(n_rows) < 0.2, np.nan, rng.random(n_rows))
    table["placed"] = pd.to_datetime(rng.integers(18_000, 19_000, n_rows), unit="D")
    true = ((table["price"] > 20) ^ (table["size"] == "large")) & table["discount"].notna()
    true = true.to_numpy(int)
    return Sample(
        table, true, noise.flip_by_matrix(true, [[0.9, 0.1], [0.25, 0.75]], random_state=rng)
    )


def noisy_texts(n_rows, T=T3, seed=0):
    """Five of a text's ten words are among its class's own eight."""
    rng = np.random.default_rng(seed)
    true = rng.integers(3, size=n_rows)
    own = 8 * true[:, None] + rng.integers(8, size=(n_rows, 5))
    words = np.c_[own, rng.integers(100, size=(n_rows, 5))]
    texts = np.array([" ".join(f"w{word}" for word in row) for row in words], dtype=object)
    return Sample(texts, true, noise.flip_by_matrix(true, T, random_state=rng))


def text_model():
    return make_pipeline(TfidfVectorizer(), LogisticRegression())


def noisy_images(n_rows, seed=0):
    """6 x 6 images with a bright bar in their class's place, and 40% pair flips."""
    rng = np.random.default_rng(seed)
    true = rng.integers(3, size=n_rows)
    images = rng.standard_normal((n_rows, 1, 6, 6), dtype=np.float32)
    images[np.arange(n_rows), 0, 2 * true] += 1.6
    return Sample(images, true, noise.flip_pairs(true, 0.4, random_state=rng))


def tiny_network(_n_features, n_classes):
    layers = nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(96, 16), nn.ReLU(), nn.Linear(16, n_classes))
