"""Cleaning real noise, beside cleanlab's list and PAC labelling. True labels stand in for a person.

python examples/benchmarks/cleaning.py DATA
"""

import copy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from joblib import Parallel, delayed
from scipy.stats import gmean, hypergeom
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import normalize

from common import cases, run_parts
from sklearn_noisyT import Audit

N_ROWS, BATCH, N_SEEDS, FORECAST_AFTER = 4000, 50, 3, 200
LEAST_ERROR = 0.01  # below which a ratio of errors means little


def budget(n_rows: int) -> int:
    return min(400, n_rows // 5) // BATCH * BATCH


def probabilities(X: np.ndarray, y: np.ndarray, C: float) -> np.ndarray:
    model, folds = LogisticRegression(C=C, max_iter=300), KFold(5, shuffle=True, random_state=0)
    return cross_val_predict(model, X, y, cv=folds, method="predict_proba")


def pac_reviews(is_wrong: np.ndarray, n_allowed: int, size: int, seed: int) -> int:
    """Test ever longer runs of the surest rows, which come first, and review all others."""
    is_drawn = np.random.default_rng(seed).permutation(len(is_wrong)) < size
    lengths, n_drawn = np.arange(1, len(is_wrong) + 1), np.cumsum(is_drawn)
    n_found = np.cumsum(is_drawn & is_wrong)
    p_values = hypergeom.cdf(
        n_found, lengths, np.minimum(n_allowed + 1 + n_found, lengths), n_drawn
    )
    n_kept = np.append((lengths - n_drawn > n_allowed) & (p_values > 0.05), True).argmax()
    return int(len(is_wrong) - np.sum(~is_drawn[:n_kept]))


def peers(X: np.ndarray, y: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """Return the errors that cleanlab leaves, and PAC labelling's reviews, each at its best."""
    X, labels, rows = normalize(X), y.copy(), np.arange(len(y))
    tried = {C: probabilities(X, y, C) for C in (1, 10)}
    C = max(tried, key=lambda C: np.mean(tried[C].argmax(axis=1) == y))
    proba, is_open = tried[C], np.ones(len(y), dtype=bool)
    is_wrong = (y != true)[np.argsort(-proba[rows, y])]
    n_reviews = min(
        np.mean([pac_reviews(is_wrong, is_wrong.sum() // 3, size, seed) for seed in range(10)])
        for size in (100, 200, 400, 800)
    )
    for _ in range(budget(len(y)) // BATCH):
        batch = np.argsort(np.where(is_open, proba[rows, labels], 2))[:BATCH]
        labels[batch], is_open[batch] = true[batch], False
        proba = probabilities(X, labels, C)
    is_issue = find_label_issues(labels, proba, n_jobs=1) & is_open
    relabelled = np.where(is_issue, proba.argmax(axis=1), labels)
    return min(np.mean(labels != true), np.mean(relabelled != true)), float(n_reviews)


def ours(X: np.ndarray, y: np.ndarray, true: np.ndarray, seed: int) -> dict[str, float]:
    """Spend the budget without a target, and then certify a third of the true noise rate."""
    audit, max_error = Audit(X, y, random_state=seed), np.mean(y != true) / 3
    for _ in range(budget(len(y)) // BATCH):
        rows = audit.ask(BATCH)
        audit.tell(rows, true[rows])
    left, (low, high) = np.mean(audit.labels != true), audit.errors_left_range
    found = {"left": left, "holds": low <= left <= high, "width": high - low}

    audit = Audit(X, y, max_error=max_error, random_state=seed)
    first, later, n_reviews, holds = audit.summary, copy.deepcopy(audit), 0, []
    while len(rows := audit.ask(BATCH)):
        audit.tell(rows, true[rows])
        if n_reviews < FORECAST_AFTER:
            later = copy.deepcopy(audit)
        n_reviews += len(rows)
        low, high = audit.errors_left_range
        holds.append(low <= np.mean(audit.labels != true) <= high)
    for name, summary in (("first", first), ("later", later.summary)):
        n_done, (least, most) = summary["n_verified"], summary["reviews_needed_range"]
        found[f"{name}_forecast"] = (n_done + summary["reviews_needed"]) / n_reviews
        found[f"{name}_range_holds"] = least <= n_reviews - n_done <= most
    is_false = np.mean(audit.labels != true) > max_error
    return found | {"reviews": n_reviews, "false": is_false, "all_hold": np.mean(holds)}


def compare(name: str, X: np.ndarray, y: np.ndarray, true: np.ndarray) -> pd.DataFrame:
    warnings.simplefilter("ignore")
    left, n_reviews = peers(X, y, true)
    runs = pd.DataFrame([ours(X, y, true, seed) for seed in range(N_SEEDS)]).astype(float)
    return runs.assign(case=name, given=np.mean(y != true), cleanlab=left, pac=n_reviews)


def real_noise(folder: Path) -> None:
    jobs = (
        delayed(compare)(case.name, *(a[:N_ROWS] for a in (case.X, case.y, case.data["y_true"])))
        for case in cases(folder, "real_")
    )
    runs = pd.concat(Parallel(n_jobs=-1, batch_size=1)(jobs))
    shown = ["given", "cleanlab", "left", "pac", "reviews"]
    print(runs.groupby("case")[shown].mean().round(3).to_csv())
    errors = runs.left.clip(LEAST_ERROR) / runs.cleanlab.clip(LEAST_ERROR)
    print(f"errors left / cleanlab's: {gmean(errors):.3f}; worst run {errors.max():.2f}")
    print(f"reviews / PAC labelling's: {gmean(runs.reviews / runs.pac):.3f}")
    print(f"false certificates: {runs.false.sum():.0f} of {len(runs)}")
    print(
        f"intervals that hold: {runs.holds.mean():.3f}, of median width {runs.width.median():.3f}"
    )
    print(f"on the way to a certificate: {runs.all_hold.mean():.3f}")
    for name in ("first", "later"):
        quantiles = runs[f"{name}_forecast"].quantile([0.1, 0.5, 0.9]).round(2).tolist()
        holds = runs[f"{name}_range_holds"].mean()
        print(f"{name} forecast / reviews, at 10%, 50%, 90%: {quantiles}; range holds: {holds:.2f}")


if __name__ == "__main__":
    run_parts(__doc__, [real_noise])
