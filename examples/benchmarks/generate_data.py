"""Write a DATA folder without the network. None of its noisy labels is a person's.

python examples/benchmarks/generate_data.py FOLDER

The sets are scikit-learn's digits and breast cancer, generated embeddings and a generated table.
Each has four kinds of injected noise, a weak model's labels, and simulated annotators' votes.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from common import Data, one_vote_each, save_set
from sklearn_noisyT import noise

N_GENERATED_ROWS, TEST_SHARE = 2500, 0.2
N_ANNOTATORS, N_VOTES, N_REGIONS = 12, 3, 4


def embeddings(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Eight classes of unequal size, each of three clusters, near 24 of 128 dimensions."""
    shares = np.linspace(3, 1, 8)
    y = rng.choice(8, N_GENERATED_ROWS, p=shares / shares.sum())
    centres = 0.6 * rng.normal(size=(8, 1, 24)) + 0.5 * rng.normal(size=(8, 3, 24))
    latent = centres[y, rng.integers(3, size=len(y))] + rng.normal(size=(len(y), 24))
    return latent @ rng.normal(size=(24, 128)) + rng.normal(size=(len(y), 128)), y


def clean_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield "breast_cancer", *load_breast_cancer(return_X_y=True)
    yield "digits", *load_digits(return_X_y=True)
    yield "embeddings", *embeddings(np.random.default_rng(0))
    shape = {"n_features": 20, "n_informative": 8, "n_classes": 4, "class_sep": 1.5}
    yield "table", *make_classification(N_GENERATED_ROWS, flip_y=0, random_state=0, **shape)


def regional(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's distribution of labels. A class's regions differ in rate and target."""
    n_classes = y.max() + 1
    distributions = np.zeros((len(y), n_classes))
    for label in range(n_classes):
        rows = np.flatnonzero(y == label)
        regions = KMeans(N_REGIONS, random_state=0).fit_predict(X[rows])
        rates = rng.uniform(0.05, 0.4, N_REGIONS)
        targets = (label + rng.integers(1, n_classes, N_REGIONS)) % n_classes
        distributions[rows, label] = 1 - rates[regions]
        distributions[rows, targets[regions]] = rates[regions]
    return distributions


def injected_noise(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Data:
    X = scale(X.astype(float))
    instance, instance_rows = noise.flip_instance_dependent(
        X, y, 0.4, return_distributions=True, random_state=rng
    )
    regional_rows = regional(X, y, rng)
    return {
        "synthetic_symmetric40": noise.flip_symmetric(y, 0.4, random_state=rng),
        "synthetic_pair30": noise.flip_pairs(y, 0.3, random_state=rng),
        "synthetic_instance40": instance,
        "rows_instance40": instance_rows,
        "synthetic_regional": rng.multinomial(1, regional_rows).argmax(axis=1),
        "rows_regional": regional_rows,
    }


def weak_model(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> LogisticRegression:
    """A model that has seen five rows a class."""
    rows = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:5] for c in np.unique(y)])
    return LogisticRegression(max_iter=1000).fit(X[rows], y[rows])


def simulated_labels(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Data:
    """Each annotator is a weak model, sees the rows through noise, and sometimes guesses."""
    X, votes = scale(X), np.empty((len(y), N_ANNOTATORS), dtype=int)
    for annotator in range(N_ANNOTATORS):
        seen = X + rng.uniform(0, 1) * rng.normal(size=X.shape)
        is_guess = rng.random(len(y)) < rng.uniform(0, 0.2)
        guesses = rng.integers(y.max() + 1, size=len(y))
        votes[:, annotator] = np.where(is_guess, guesses, weak_model(X, y, rng).predict(seen))
    is_asked = rng.random(votes.shape).argsort(axis=1) < N_VOTES
    votes[~is_asked] = -1
    return {
        "simulated_model": weak_model(X, y, rng).predict(X),
        "simulated_annotator": one_vote_each(votes, rng),
        "annotations": votes,
    }


def generate(folder: Path) -> None:
    for seed, (name, features, classes) in enumerate(clean_sets()):
        rng = np.random.default_rng(seed)
        X, X_test, y, y_test = train_test_split(
            features, classes, test_size=TEST_SHARE, stratify=classes, random_state=0
        )
        data = {"X": X, "y_true": y, "X_test": X_test, "y_test": y_test}
        save_set(folder, name, data | injected_noise(X, y, rng) | simulated_labels(X, y, rng))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    generate(parser.parse_args().folder)
