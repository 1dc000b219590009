"""Intervals from a noisy judge and a few checked rows. True labels stand in for the person.

python examples/benchmarks/judges.py DATA [--parts coverage ppi predictors]
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import gmean
from sklearn.metrics import f1_score

from common import cases, run_parts
from sklearn_noisyT import metrics

N_COVERAGE_DRAWS, N_WIDTH_DRAWS = 1000, 200
GROUP_SHARES = [0.6, 0.3, 0.08, 0.02]


def checked(true: np.ndarray, size: int, seed: int) -> dict[str, Any]:
    """Return the arguments for a simple random sample."""
    rows = np.random.default_rng(seed).choice(len(true), size, replace=False)
    verified = np.full(len(true), np.nan)
    verified[rows] = true[rows]
    return {"verified": verified, "review_proba": "uniform", "random_state": seed}


def judge(true: np.ndarray, accuracy: Any, rng: np.random.Generator) -> np.ndarray:
    """Return verdicts of 0 and 1, each of which is right with this chance."""
    return np.where(rng.random(len(true)) < accuracy, true, 1 - true)


def holds(ends: Any, truth: Any) -> np.ndarray:
    low, high = np.moveaxis(np.asarray(ends), -1, 0)
    return (low - 1e-9 <= truth) & (truth <= high + 1e-9)


def coverage_of(name: str, share: float, accuracy: float | None, n_checked: int) -> str:
    """One model is right on 90% of 4,000 rows, and the other takes the judge's side on 30%."""
    rng = np.random.default_rng(0)
    true = 1 * (rng.random(4000) < share)
    y = rng.permutation(true) if accuracy is None else judge(true, accuracy, rng)
    y_pred = judge(true, 0.9, rng)
    baseline = np.where(rng.random(4000) < 0.3, y, y_pred)
    by = rng.choice(len(GROUP_SHARES), 4000, p=GROUP_SHARES)
    f1, baseline_f1 = f1_score(true, y_pred), f1_score(true, baseline)
    matrix = metrics.realised_transition_matrix(true, y)
    group_shares = np.bincount(by, true) / np.bincount(by)

    draws = []
    for seed in range(N_COVERAGE_DRAWS):
        sample = checked(true, n_checked, seed)
        overall = metrics.estimate_class_shares(None, y, **sample)
        grouped = metrics.estimate_class_shares(None, y, by=by, **sample)
        scored = metrics.estimate_score(f1_score, y_pred, None, y, baseline=baseline, **sample)
        judged = metrics.estimate_transition_matrix(None, y, **sample)
        draws.append(
            np.r_[
                holds(overall.shares_range[1], true.mean()),
                holds(scored.score_range, f1),
                holds(scored.difference_range, f1 - baseline_f1),
                holds(grouped.shares_range[:, 1], group_shares),
                holds(judged.transition_matrix_range, matrix).ravel(),
            ]
        )
    means = np.mean(draws, axis=0)
    figures = [*means[:3], means[3:7].min(), means[7:].min()]
    return ",".join([name, *(f"{figure:.1%}" for figure in figures)])


def coverage(_folder: Path) -> None:
    print("case,share,F1,difference,worst group,worst entry of the matrix")
    settings = [
        ("a 90% judge; 100 rows", 0.6, 0.9, 100),
        ("a useless judge; 100 rows", 0.6, None, 100),
        ("a 2% class and a 95% judge; 100 rows", 0.02, 0.95, 100),
        ("a 2% class and a useless judge; 200 rows", 0.02, None, 200),
    ]
    for line in Parallel(-1, return_as="generator")(delayed(coverage_of)(*one) for one in settings):
        print(line, flush=True)


def judged_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield real language models' labels, and simulated verdicts on many more rows."""
    for case in cases(folder, "fomc/real", "conll/real_llm"):
        yield case.name, case.data["y_true"].astype(int), case.y
    rng = np.random.default_rng(0)
    for n_rows, accuracy in [(2000, 0.9), *((20_000, one) for one in (0.9, 0.75, 0.5, 0.97))]:
        true = 1 * (rng.random(n_rows) < 0.6)
        yield f"{accuracy:.0%} judge of {n_rows} rows", true, judge(true, accuracy, rng)


def against_ppi(name: str, true: np.ndarray, y: np.ndarray, n_checked: int) -> tuple[str, float]:
    """PPI++ tunes its weight on the same rows, for each class by itself."""
    from ppi_py import ppi_mean_ci

    warnings.simplefilter("ignore")  # as ppi_py divides by 0 for a class that it never met
    one_hot = np.eye(true.max() + 1)
    shares, draws = one_hot[true].mean(axis=0), []
    for seed in range(N_WIDTH_DRAWS):
        sample = checked(true, n_checked, seed)
        rows = ~np.isnan(sample["verified"])
        ours = metrics.estimate_class_shares(None, y, **sample).shares_range
        theirs = [
            np.ravel(ppi_mean_ci(is_class[true[rows]], is_class[y[rows]], is_class[y[~rows]], 0.05))
            for is_class in one_hot
        ]
        widths = [np.ptp(ends, axis=1).mean() for ends in (ours, theirs)]
        draws.append([*widths, holds(ours, shares).mean(), holds(theirs, shares).mean()])
    width, their_width, covered, their_covered = np.mean(draws, axis=0)
    ratio = width / their_width
    return f"{name},{n_checked},{width:.3f},{ratio:.3f},{covered:.1%},{their_covered:.1%}", ratio


def ppi(folder: Path) -> None:
    print("case,rows checked,width,over ppi-python's,holds,ppi-python's holds")
    jobs = [delayed(against_ppi)(*one, size) for one in judged_sets(folder) for size in (100, 300)]
    lines, ratios = zip(*Parallel(-1)(jobs), strict=True)
    print(*lines, f"geometric mean {gmean(ratios):.3f}, greatest {max(ratios):.3f}", sep="\n")


def width_with(name: str, X: Any, y: np.ndarray, true: np.ndarray) -> str:
    warnings.filterwarnings("ignore", "The estimate is unreliable")
    samples = (checked(true, 100, seed) for seed in range(N_WIDTH_DRAWS))
    ends = [metrics.estimate_class_shares(X, y, **one).shares_range[1] for one in samples]
    return f"{name},{np.ptp(ends, axis=1).mean():.3f},{holds(ends, true.mean()).mean():.1%}"


def predictors(_folder: Path) -> None:
    """A judge is right on 80% of 2,000 rows, and knows on which it is sure."""
    rng = np.random.default_rng(0)
    true, confidence = 1 * (rng.random(2000) < 0.6), 0.5 + rng.beta(0.6, 0.4, 2000) / 2
    y = judge(true, confidence, rng)
    three = np.column_stack([y, judge(true, 0.8, rng), judge(true, 0.8, rng)])
    settings = [("verdicts", None, y), ("confidence", confidence, y), ("three judges", None, three)]
    print(
        "given,width,holds",
        *Parallel(-1)(delayed(width_with)(*s, true) for s in settings),
        sep="\n",
    )


if __name__ == "__main__":
    run_parts(__doc__, [coverage, ppi, predictors])
