"""Several tags a row, beside cleanlab: the figures of doc/benchmarks.rst.

python examples/benchmarks/tags.py DATA [--parts NAME ...]

DATA/multilabel has an .npz file for each set of real tags, with X, X_test, and as rows by tags of
0 and 1 Y_true, Y_test and real_*. Further cases add up the rows of sets with one label a row
("sums"), or take such labels for tags ("one-hot"). The true tags stand in for the reviewer.
"""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from speed import THREAD_VARIABLES

from common import in_fresh_process, package_value, peak_megabytes, replacing, run_parts
from sklearn_noisyT import Audit, MultiLabelTransitionEstimator, NoiseCorrectedClassifier, noise

SEEDS = range(3)


class Case(NamedTuple):
    name: str
    X: np.ndarray
    true: np.ndarray
    Y: np.ndarray
    X_test: np.ndarray
    true_test: np.ndarray


def unit_rows(X: np.ndarray) -> np.ndarray:
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def with_noise(name: str, X: Any, true: Any, X_test: Any, true_test: Any) -> Iterator[Case]:
    missed = noise.flip_tags(true, missing=0.3, spurious=0.01, random_state=1)
    for kind, Y in (("missed", missed), ("clean", true)):
        yield Case(f"{name}/{kind}", X, true, Y, X_test, true_test)


def mixed_rows(folder: Path, name: str, n_rows: int, n_tags: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row is the sum of up to three rows of a set with one label a row. Some tags are rare."""
    data, rng = np.load(folder / f"{name}.npz"), np.random.default_rng(0)
    source, y = unit_rows(data["X"].astype("f4")), data["y_true"]
    weights = np.where(y < n_tags, (1.0 + y) ** -0.7, 0)
    X, true = np.zeros((n_rows, source.shape[1]), "f4"), np.zeros((n_rows, n_tags), "i1")
    for share in (1, 2 / 3, 1 / 3):
        rows = np.flatnonzero(rng.random(n_rows) < share)
        added = rng.choice(len(y), len(rows), p=weights / weights.sum())
        X[rows] += source[added] * rng.uniform(0.5, 1, (len(rows), 1)).astype("f4")
        true[rows, y[added]] = 1
    return unit_rows(X), true


def cases(folder: Path) -> Iterator[Case]:
    for path in sorted((folder / "multilabel").glob("*.npz")):
        data = np.load(path)
        X, X_test = (data[key].astype("f4") for key in ("X", "X_test"))
        true, real = data["Y_true"], next(key for key in data if key.startswith("real_"))
        yield Case(f"{path.stem}/real", X, true, data[real], X_test, data["Y_test"])
        yield from with_noise(path.stem, X, true, X_test, data["Y_test"])
    for name, n_tags in (("cifar10n", 10), ("clinc150", 30), ("embeddings", 8)):
        if not (folder / f"{name}.npz").exists():
            continue
        X, true = mixed_rows(folder, name, 4000, n_tags)
        yield from with_noise(f"sums of {name}", X[:3000], true[:3000], X[3000:], true[3000:])
    for name in ("conll", "labelme"):  # people swap one tag for another
        if not (folder / f"{name}.npz").exists():
            continue
        data = np.load(folder / f"{name}.npz")
        one_hot = np.eye(data["y_true"].max() + 1, dtype=int)
        true, Y, true_test = (
            one_hot[data[key][:4000]] for key in ("y_true", "real_crowd", "y_test")
        )
        X, X_test = (data[key][:4000].astype("f4") for key in ("X", "X_test"))
        yield Case(f"{name}/one-hot", X, true, Y, X_test, true_test)


def cleanlab_fit(X: np.ndarray, Y: np.ndarray, C: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return the (L, 2, 2) matrices and the (n, L) doubts, from 5-fold logistic regressions."""
    from cleanlab.count import estimate_py_and_noise_matrices_from_probabilities as estimate
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    model = LogisticRegression(C=C, max_iter=1000)
    probas = [cross_val_predict(model, X, y, cv=5, method="predict_proba") for y in Y.T]
    matrices = [estimate(y, proba)[1].T for y, proba in zip(Y.T, probas, strict=True)]
    return np.array(matrices), abs(Y - np.column_stack([proba[:, 1] for proba in probas]))


def figures(case: Case, matrices: np.ndarray, doubts: np.ndarray) -> list[float]:
    """Return the matrix error, and the average precision of the wrong cells."""
    from sklearn.metrics import average_precision_score

    is_wrong = case.true != case.Y
    rates = [(is_wrong & (case.true == c)).sum(0) / (case.true == c).sum(0) for c in (0, 1)]
    error = abs(matrices[:, [0, 1], [1, 0]] - np.transpose(rates)).sum(axis=1).mean()
    return [
        error,
        average_precision_score(is_wrong.ravel(), doubts.ravel()) if is_wrong.any() else 0,
    ]


def ours(case: Case) -> np.ndarray:
    fits = (MultiLabelTransitionEstimator(random_state=s).fit(case.X, case.Y) for s in SEEDS)
    return np.mean(
        [figures(case, m.transition_matrix_, m.label_error_proba_) for m in fits], axis=0
    )


def accuracy(folder: Path) -> None:
    """The peer has the C of 1 or 10 that predicts the given tags better."""
    from sklearn.metrics import f1_score

    print("matrix error and average precision: ours, cleanlab; F1, log loss: forward, none")
    for case in cases(folder):
        fits = (cleanlab_fit(unit_rows(case.X), case.Y.astype(int), C) for C in (1, 10))
        peer = figures(case, *min(fits, key=lambda fit: (fit[1] > 0.5).sum()))
        scores = []
        for correction in ("forward", "none"):
            model = NoiseCorrectedClassifier(correction=correction, random_state=0)
            proba = model.fit(case.X, case.Y).predict_proba(case.X_test)
            log_loss = -np.log(np.where(case.true_test, proba, 1 - proba) + 1e-9).mean()
            scores.append([f1_score(case.true_test, proba > 0.5, average="micro"), log_loss])
        found = np.append(np.transpose([ours(case), peer]), np.transpose(scores))
        print(f"{case.name:28}", *(f"{value:.3f}" for value in found), flush=True)


def mechanisms(folder: Path) -> None:
    """The mean matrix error and average precision of each kind of noise, without each mechanism."""
    noisy, mixture = list(cases(folder)), package_value("fit_tag_mixture")

    def only(index: int) -> Any:
        def fit(scores: Any) -> Any:
            found = mixture(scores)
            return found._replace(components=[found.components[index] | {"weight": 1.0}])

        return fit

    for name, changes in {
        "the default": {},
        "without other tags": {"fit_tag_mixture": only(0)},
        "always with other tags": {"fit_tag_mixture": only(1)},
        "without borrowing": {"MEAN_SCALES": (1e-3,) * 3, "TAG_SCALES": (1.04, 1.22, 0.76)},
        "without overlap": {"OVERLAP_SHARE": 0},
        "twice the overlap": {"OVERLAP_SHARE": 0.5},
    }.items():
        with replacing(changes):
            found = {case.name: ours(case) for case in noisy}
        means = {
            kind: np.mean([v for case, v in found.items() if case.endswith(kind)], axis=0).round(3)
            for kind in ("real", "missed", "one-hot", "clean")
            if any(case.endswith(kind) for case in found)
        }
        print(f"{name:24}", *(f"{kind} {values}" for kind, values in means.items()), flush=True)


def review(case: Case, seed: int) -> list[float]:
    audit = Audit(case.X, case.Y, max_error=0.1, random_state=seed)
    labels, n_reviews = [case.Y, audit.labels], 0
    while len(rows := audit.ask(50)):
        audit.tell(rows, case.true[rows])
        n_reviews += len(rows)
    shares = [(case.true != one).any(axis=1).mean() for one in [*labels, audit.labels]]
    return [*shares, n_reviews / len(case.Y), shares[-1] > 0.1]


def cleaning(folder: Path) -> None:
    """The share of wrong rows: as given, without a review, and at a certificate of 10%."""
    for case in cases(folder):
        given, unchecked, left, reviewed, false = np.mean([review(case, s) for s in SEEDS], axis=0)
        with replacing({"_fit_correction": lambda *_: None}):
            untaught = np.mean([review(case, seed)[3] for seed in SEEDS])
        print(
            f"{case.name:28} {given:.3f} {unchecked:.3f} {left:.3f}  rows reviewed {reviewed:.2f}, "
            f"if answers taught nothing {untaught:.2f}  false claims {false * len(SEEDS):.0f}",
            flush=True,
        )


def measure(folder: Path, name: str, n_tags: int, n_threads: int) -> tuple[float, float]:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(n_threads)))
    seconds, peak = in_fresh_process(__file__, "--run", folder, name, n_tags)[1]
    print(f"{name:10}{n_tags:5} tags, {n_threads} threads: {seconds} s, {peak} MB", flush=True)
    return float(seconds), float(peak)


def speed(folder: Path) -> None:
    """50,000 rows of 384 features with 50 tags, each fit at its better number of threads.

    The rows are sums of clinc150's, or generated if the folder lacks that set.
    """
    best = {
        name: min(measure(folder, name, 50, n_threads) for n_threads in {1, os.cpu_count() or 1})
        for name in ("ours", "cleanlab")
    }
    print(f"cleanlab / ours: {best['cleanlab'][0] / best['ours'][0]:.1f}")


def many_tags(folder: Path) -> None:
    """The time for each tag, as a multiple of that with 50 tags."""
    sizes = np.array([50, 200, 1000])
    seconds = np.array([measure(folder, "generated", n, os.cpu_count() or 1)[0] for n in sizes])
    print((seconds / sizes / (seconds[0] / sizes[0])).round(2))


def run_one(folder: str, name: str, n_tags: str) -> None:
    if name == "generated" or not Path(folder, "clinc150.npz").exists():
        rng, size = np.random.default_rng(0), int(n_tags)
        true = np.column_stack([rng.random(50_000) < 3 / size for _ in range(size)]).astype("i1")
        X = rng.standard_normal((50_000, 384), "f4") + true @ rng.normal(0, 0.2, (size, 384))
    else:
        X, true = mixed_rows(Path(folder), "clinc150", 50_000, int(n_tags))
    X, Y = X.astype("f4"), noise.flip_tags(true, 0.3, 0.1 * true.mean(), random_state=1)
    fit = MultiLabelTransitionEstimator(random_state=0).fit
    if name == "cleanlab":
        import cleanlab  # noqa: F401

        fit = cleanlab_fit
    start = time.perf_counter()
    fit(X, Y)
    print(f"\n{time.perf_counter() - start:.2f} {peak_megabytes():.0f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        run_one(*sys.argv[2:])
    else:
        run_parts(__doc__, [accuracy, mechanisms, cleaning, speed, many_tags])
