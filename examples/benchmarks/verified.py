"""What verified labels bring. Each set's true labels stand in for the person who checks.

python examples/benchmarks/verified.py DATA [--parts curve coverage accuracy speed]
"""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import binomtest, gmean
from sklearn.datasets import make_blobs

from common import NOT_INJECTED, Case, cases, run_parts
from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier, metrics, noise

MAX_ROWS = 10_000
SIZES = (25, 50, 100, 200, 500, 1000)
N_DRAWS, N_SIMULATED_DRAWS = 5, 1000


def noisy_cases(folder: Path, min_rows: int = 0) -> Iterator[Case]:
    for name, data, y in cases(folder, *NOT_INJECTED):
        first_rows = {key: data[key][:MAX_ROWS] for key in ("X", "y_true")}
        if len(y) >= min_rows:
            yield Case(name, data | first_rows, y[:MAX_ROWS])


def fit(case: Case, class_model: str | None = "auto", **params: Any) -> HOCTransitionEstimator:
    warnings.filterwarnings("ignore", "The estimate is unreliable")  # in joblib's processes
    estimator = HOCTransitionEstimator(class_model=class_model, random_state=0)
    return estimator.fit(case.X, case.y, **params)


def answers(case: Case, rows: np.ndarray) -> np.ndarray:
    verified = np.full(len(case.y), np.nan)
    verified[rows] = case.data["y_true"][rows]
    return verified


def review(case: Case, fitted: HOCTransitionEstimator, size: int, seed: int) -> dict[str, Any]:
    drawn = fitted.sample_for_review(size, random_state=seed)
    return {"verified": answers(case, drawn.rows), "review_proba": drawn.proba}


def count(case: Case, size: int, seed: int) -> tuple[float, float]:
    """Return the matrix error, and the width of Wilson's interval, of a simple random sample."""
    rows = np.random.default_rng(seed).choice(len(case.y), size, replace=False)
    true, given = case.data["y_true"][rows], case.y[rows]
    classes = np.unique(case.data["y_true"])
    counted = metrics.realised_transition_matrix(true, given, labels=classes)
    interval = binomtest(int(np.sum(true != given)), size).proportion_ci(method="wilson")
    # As the rows are drawn without replacement.
    return case.matrix_error(counted), np.ptp(interval) * np.sqrt(1 - size / len(case.y))


def errors_with(case: Case, size: int) -> dict[str, float]:
    """Return the matrix error without verified rows, with them, and by counting as many."""
    alone = fit(case)
    fits = [fit(case, **review(case, alone, size, seed)) for seed in range(N_DRAWS)]
    return {
        "alone": case.matrix_error(alone.transition_matrix_),
        "verified": np.mean([case.matrix_error(one.transition_matrix_) for one in fits]),
        "counting": np.mean([count(case, size, seed)[0] for seed in range(N_DRAWS)]),
    }


def curve_of(case: Case) -> dict[int, np.ndarray]:
    alone, draws = fit(case), defaultdict(list)
    error_alone = case.matrix_error(alone.transition_matrix_)
    for size in SIZES:
        top = answers(case, np.argsort(-alone.label_error_proba_)[:size])
        error_top = case.matrix_error(fit(case, verified=top).transition_matrix_)
        for seed in range(N_DRAWS):
            fitted = fit(case, **review(case, alone, size, seed))
            ours = case.matrix_error(fitted.transition_matrix_), np.ptp(fitted.noise_rate_range_)
            draws[size].append([error_alone, error_top, *ours, *count(case, size, seed)])
    return {size: np.mean(rows, axis=0) for size, rows in draws.items()}


def curve(folder: Path) -> None:
    """Geometric means over the sets that have at least twice the greatest size."""
    curves = Parallel(-1)(map(delayed(curve_of), noisy_cases(folder, 2 * SIZES[-1])))
    print(f"{len(curves)} cases\nrows,error alone,top,drawn,width,counting's error,its width")
    for size in SIZES:
        print(size, *gmean([one[size] for one in curves]).round(3), sep=",")


def simulated_cases() -> Iterator[Case]:
    """2,000 rows of three separate classes."""
    X, true = make_blobs(2000, centers=8 * np.eye(3, 6), random_state=0)
    rng = np.random.default_rng(0)
    flipped = noise.flip_pairs(true, 0.2, random_state=0)
    mostly_wrong = noise.flip_by_matrix(true, [[0.1, 0.9, 0], [0, 1, 0], [0, 0, 1]], random_state=0)

    def hidden(share: float) -> np.ndarray:
        """Some rows that look like their label's class belong to the next one."""
        return np.where(rng.permutation(2000) < share * 2000, (true + 1) % 3, true)

    for name, features, y_true, y in (
        ("20% random flips", X, true, flipped),
        ("a class that is 90% mislabelled", X, true, mostly_wrong),
        ("useless features", rng.standard_normal(X.shape), true, flipped),
        ("a wrong model: the flipped labels are right", X, flipped, true),
        ("a model that blames the right labels", X, flipped, flipped),
        ("1% invisible errors", X, hidden(0.01), true),
        ("2% invisible errors", X, hidden(0.02), true),
    ):
        yield Case(name, {"X": features, "y_true": y_true}, y)


def coverage_of(case: Case) -> str:
    """The automatic models are left out, as they would double the time."""
    true, draws = case.data["y_true"], []
    alone, rate = fit(case, class_model=None), np.mean(true != case.y)
    realised = metrics.realised_transition_matrix(true, case.y)
    for seed in range(N_SIMULATED_DRAWS):
        fitted = fit(case, class_model=None, **review(case, alone, 200, seed))
        low, high = fitted.noise_rate_range_
        is_near = abs(fitted.transition_matrix_ - realised) <= 1.96 * fitted.transition_matrix_std_
        draws.append([low <= rate <= high, is_near.mean(), high - low, count(case, 200, seed)[1]])
    return ",".join([case.name, *(f"{value:.3f}" for value in np.mean(draws, axis=0))])


def coverage(_folder: Path) -> None:
    print("case,rate covered,entries within 1.96 errors,width,counting's width")
    for line in Parallel(-1, return_as="generator")(map(delayed(coverage_of), simulated_cases())):
        print(line, flush=True)


def accuracy_of(case: Case) -> list[float]:
    """Train on one half's noisy labels, and estimate the accuracy from the other's."""
    warnings.filterwarnings("ignore", "The estimate is unreliable")
    train, rows = np.array_split(np.random.default_rng(0).permutation(len(case.y)), 2)
    test = Case(case.name, {key: case.data[key][rows] for key in ("X", "y_true")}, case.y[rows])
    model = NoiseCorrectedClassifier(random_state=0).fit(case.X[train], case.y[train])
    y_pred = model.predict(test.X)
    truth = np.mean(y_pred == test.data["y_true"])
    figures = [abs(np.mean(y_pred == test.y) - truth)]
    for params in ({}, review(test, fit(test), 200, seed=0)):
        found = metrics.estimate_accuracy(y_pred, test.X, test.y, random_state=0, **params)
        low, high = found.accuracy_range
        figures += [abs(found.accuracy - truth), low <= truth <= high, high - low]
    return figures


def accuracy(folder: Path) -> None:
    figures = Parallel(-1)(map(delayed(accuracy_of), noisy_cases(folder)))
    print(f"{len(figures)} cases\nplain error,error,covered,width,with 200: error,covered,width")
    print(*np.mean(figures, axis=0).round(3), sep=",")


def speed(folder: Path) -> None:
    """The best of five fits with each number of verified rows, taken in turn."""
    print("case,seconds without,ratio with 200,ratio with 1000")
    wanted = (
        "labelme/real_crowd",
        "hausa/real",
        "agnews/real",
        "clinc150/synthetic_pair",
        "/real_wo",
        "embeddings/simulated",
    )
    for case in cases(folder, *wanted):
        alone = fit(case)
        reviews = [{}, *(review(case, alone, size, seed=0) for size in (200, 1000))]
        seconds = np.full(len(reviews), np.inf)
        for index in [0, 1, 2] * 5:
            start = time.perf_counter()
            fit(case, **reviews[index])
            seconds[index] = min(seconds[index], time.perf_counter() - start)
        print(case.name, *np.r_[seconds[0], seconds[1:] / seconds[0]].round(2), sep=",", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, [curve, coverage, accuracy, speed])
