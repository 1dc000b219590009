"""Switch off each mechanism of the default fit in turn, and show how the matrix error changes.

python examples/benchmarks/mechanisms.py DATA [--only NAME ...]

The first three columns are ratios to the default's error, as geometric means over the cases of
DATA. Then comes the generated case that suffers most. The first rows only change the seed.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from tables import N_TRAIN, tables

from common import ERROR_FLOOR, KINDS, cases, package_value, replacing
from sklearn_noisyT import HOCTransitionEstimator, metrics, noise

N_SEEDS, N_DRAWS = 5, 3


def switches() -> dict[str, dict[str, Any]]:
    """Return, for each mechanism, the replacements that switch it off."""

    def changing(name: str, change: Callable[..., Any]) -> dict[str, Any]:
        """``change`` gets the function's result and then its arguments."""
        owner, _, attribute = name.rpartition(".")
        original = getattr(package_value(owner), attribute) if owner else package_value(name)
        return {name: lambda *given: change(original(*given), *given)}

    def without_model(name: str) -> dict[str, Any]:
        return changing("choose_models", lambda found, *_: [m for m in found if m.name != name])

    def without_first(scores: list, *_: Any) -> list:
        return scores[1:] or scores

    hard_targets = package_value("hard_targets")
    return {
        "Copies count once": changing("find_copies", lambda is_copy, *_: is_copy & False),
        "The choice of geometry": {"GEOMETRY_MIN_GAIN": 1.0},
        "Search in the leading components": {"SEARCH_COMPONENTS": (512, 512)},
        "The start by consensus": {"EM_STEPS": 0},
        "Targets that undo the noise": {"TARGET_DAMPING": 1e6},
        "The ridge score": changing("RidgeScorer.score", without_first),
        "Its logarithm": changing("RidgeScorer.score", lambda scores, *_: scores[:1]),
        "The bound on its degrees of freedom": {"RIDGE_MAX_FREEDOM": 2.0},
        "Its division by the class's size": {"RIDGE_MIN_RELATIVE_SIZE": 1e3},
        "Near neighbours": changing("NeighborScorer.score", without_first),
        "Far neighbours": changing("NeighborScorer.score", lambda scores, *_: scores[:1]),
        "The logistic model": without_model("logistic"),
        "The additive model": without_model("additive"),
        "Boosting": without_model("boosting"),
        "Probabilities with the noise undone": changing(
            "ProbabilityScorer.score", lambda scores, *_: scores[:1]
        ),
        "The start from the best scorer": {"best_start": lambda first, *_: first.transition},
        "The prior on the flip rates": {"POOLING_ROWS": 0},
        "The prior on the class sizes": {"BALANCE_SCALE": 1e6},
        "Joint optimisation with many rows": {"MIN_ROWS_PER_CELL": 1e9},
        "Alternation with few rows": {"MIN_ROWS_PER_CELL": 0},
        "Discounting of single flips": {"discounted_transition": package_value("normalize_rows")},
        "The second pass": changing(
            "FirstPass.fit", lambda first, _, __, start: replace(first, transition=start)
        ),
        "The step between the bounds": {"counts_between": lambda lower, _: lower},
        "Its allowance for stray rows": {"STRAY_SHARE": 0.0},
        "Its factor for unevenness": {"UNEVENNESS_RANGE": (-2.0, -1.0)},
        "Self-training": {"SELF_TRAINING_RANGE": (8.0, 9.0)},
        "Its second round": {"SelfTraining._second_round": lambda _, folds, __: folds},
        "Its class weights": {"hard_targets": lambda codes, K, *_: hard_targets(codes, K)},
        "Skipping it after a model's clear gain": {"CLEAR_GAIN": np.inf},
    }


def generated(seed: int) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray, dict]]:
    """Yield kinds of data that DATA lacks: a name, X, the true and noisy labels, and arguments."""
    rng = np.random.default_rng([seed, 1])  # apart from the stream that flips the labels

    def flipped(name: str, X: np.ndarray, true: np.ndarray) -> tuple:
        return name, X, true, noise.flip_pairs(true, 0.2, random_state=seed), {}

    def blobs(n_rows: int, shares: np.ndarray, n_features: int, gap: float) -> tuple:
        true = rng.choice(len(shares), n_rows, p=shares / shares.sum())
        centres = rng.standard_normal((len(shares), n_features))
        centres *= gap / np.linalg.norm(centres, axis=1, keepdims=True)
        return centres[true] + rng.standard_normal((n_rows, n_features)), true

    for name, (X, true) in tables().items():
        yield flipped(name, X[:N_TRAIN], true[:N_TRAIN].astype(int))
    yield flipped("unscaled columns", *load_breast_cancer(return_X_y=True))
    yield flipped("fewer rows than features", *blobs(150, np.ones(3), 400, 5))
    yield flipped("20 rows a class", *blobs(600, np.ones(30), 50, 4.5))
    yield flipped("150 uneven classes", *blobs(15_000, 1 / np.arange(2, 152), 150, 4.3))
    name, *arrays, _ = flipped("each row three times", *blobs(1000, np.ones(4), 20, 3))
    yield name, *(array.repeat(3, axis=0) for array in arrays), {}

    true = rng.integers(20, size=4000)
    centres = rng.standard_normal((10, 128)).repeat(2, axis=0) + rng.normal(0, 0.15, (20, 128))
    X = centres[true] + rng.standard_normal((4000, 128))
    yield "pairs of like classes", X, true, noise.flip_symmetric(true, 0.3, random_state=seed), {}

    own = np.random.default_rng([seed, 2])
    X = own.standard_normal((3000, 10))
    yield flipped("a sphere", X, ((X**2).sum(axis=1) > 9.34).astype(int))
    true = own.integers(2, size=3000)
    X = own.standard_normal((3000, 50)) + 1.5 * np.eye(50)[true]
    yield "weak features", X, true, noise.flip_symmetric(true, 0.4, random_state=seed), {}

    true = own.integers(20, size=3000)
    centres = own.standard_normal((10, 128)).repeat(2, axis=0) + own.normal(0, 0.1, (20, 128))
    X = centres[true] + own.standard_normal((3000, 128))
    yield "pairs of closer classes", X, true, noise.flip_symmetric(true, 0.2, random_state=seed), {}

    X, true = load_digits(return_X_y=True)
    y = noise.flip_pairs(true, 0.3, random_state=seed)
    proba = cross_val_predict(LogisticRegression(max_iter=500), X / 16, y, method="predict_proba")
    yield (
        "probabilities beside useless X",
        rng.random((len(y), 20)),
        true,
        y,
        {"class_proba": proba},
    )


def measure(folder: Path, mechanism: str | None, seed: int) -> tuple[dict, dict, float]:
    """Return the matrix errors of DATA's cases, the generated ones' means, and DATA's seconds."""
    warnings.simplefilter("ignore")

    def error(X: np.ndarray, true: np.ndarray, y: np.ndarray, arguments: dict) -> float:
        found = HOCTransitionEstimator(n_jobs=1, random_state=seed).fit(X, y, **arguments)
        realised = metrics.realised_transition_matrix(true, y)
        return metrics.transition_matrix_error(realised, found.transition_matrix_)

    with replacing(switches()[mechanism] if mechanism else {}):
        start, by_name = time.process_time(), {}
        errors = {c.name: error(c.X, c.data["y_true"], c.y, {}) for c in cases(folder)}
        seconds = time.process_time() - start
        for draw in range(N_DRAWS):
            for name, *case in generated(draw):
                by_name.setdefault(name, []).append(error(*case))
    return errors, {name: np.mean(values) for name, values in by_name.items()}, seconds


def ratio(error: float, default: float) -> float:
    return max(error, ERROR_FLOOR) / max(default, ERROR_FLOOR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=switches(), metavar="NAME")
    arguments = parser.parse_args()
    folder, seeds = arguments.data, range(1 if arguments.only else N_SEEDS)
    runs = [(None, seed) for seed in seeds] + [(name, 0) for name in arguments.only or switches()]
    results = Parallel(-1, return_as="generator")(delayed(measure)(folder, *run) for run in runs)
    default, default_generated, default_seconds = next(results)

    kinds = [kind for kind in KINDS if any(f"/{kind}" in case for case in default)]
    print("switched off", *map(KINDS.get, kinds), "time,generated case,its error,without", sep=",")
    for (name, seed), (errors, by_name, seconds) in zip(runs[1:], results, strict=True):
        means = []
        for kind in kinds:
            ratios = [ratio(errors[case], default[case]) for case in errors if f"/{kind}" in case]
            means.append(np.exp(np.mean(np.log(ratios))))
        worst = max(by_name, key=lambda case: ratio(by_name[case], default_generated[case]))
        shown = [f"{value:.2f}" for value in (*means, seconds / default_seconds)]
        both = f"{default_generated[worst]:.3f}", f"{by_name[worst]:.3f}"
        print(name or f"Seed {seed}", *shown, worst, *both, sep=",", flush=True)


if __name__ == "__main__":
    main()
