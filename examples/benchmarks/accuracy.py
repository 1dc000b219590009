"""Accuracy of the matrix, the label issues and the classifier, beside the peers'."""

import warnings
from itertools import product
from pathlib import Path

import numpy as np
import peers
from sklearn import datasets
from sklearn.metrics import average_precision_score, log_loss
from sklearn.preprocessing import scale

from common import NOT_INJECTED, Case, Findings, cases, cleanlab_matrix, run_parts
from sklearn_noisyT import Audit, HOCTransitionEstimator, NoiseCorrectedClassifier, noise

FIGURE = Path("reliability.png")


def show(*cells: object) -> None:
    print(
        ",".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells),
        flush=True,
    )


def estimate_figures(case: Case) -> dict[str, float]:
    """Return our scores, each peer's, and as "peer" the better of those."""
    found = HOCTransitionEstimator(issue_threshold="auto", random_state=0).fit(case.X, case.y)
    low, high = found.noise_rate_range_
    figures = {"rate": np.mean(case.y != case.data["y_true"]), "low": low, "high": high}
    ours = case.score(Findings.of(found))
    for name, scores in peers.estimate_scores(case).iterrows():
        figures[name] = ours[name]
        figures |= {f"{peer} {name}": score for peer, score in scores.items()}
        figures[f"peer {name}"] = scores.min() if name == "error" else scores.max()
    return figures


def estimate(folder: Path) -> None:
    columns = ["error", "hoc error", "cleanlab error", "rate", "low", "high"]
    columns += ["F1", "peer F1", "AP", "peer AP"]
    show("case", "error with refine=False", *columns)
    for case in cases(folder):
        figures = estimate_figures(case)
        published = HOCTransitionEstimator(refine=False, random_state=0).fit(case.X, case.y)
        error = case.matrix_error(published.transition_matrix_)
        show(case.name, error, *(figures.get(column, "") for column in columns))


def classify(folder: Path) -> None:
    print("case,accuracy,plain model,CleanLearning,log loss,peer log loss")
    for case in cases(folder):
        X_test, y_test = case.data["X_test"], case.data["y_test"]
        ours = NoiseCorrectedClassifier(random_state=0).fit(case.X, case.y).predict_proba(X_test)
        probas = [ours, *peers.classifier_proba(case.X, case.y, X_test).values()]
        accuracies = [f"{100 * np.mean(proba.argmax(axis=1) == y_test):.1f}" for proba in probas]
        losses = [log_loss(y_test, proba, labels=range(ours.shape[1])) for proba in probas]
        show(case.name, *accuracies, losses[0], min(losses[1:]))


def unchecked(folder: Path) -> None:
    """The share of wrong labels before and after an audit without answers, on 10,000 rows."""
    print("case,given,after the audit,if every suggestion were taken")
    for case in cases(folder):
        rows = np.random.default_rng(0).permutation(len(case.y))[:10_000]
        audit, true = Audit(case.X[rows], case.y[rows]), case.data["y_true"][rows]
        candidates = case.y[rows], audit.labels, audit.estimator.suggested_labels_
        show(case.name, *(np.mean(labels != true) for labels in candidates))


def new_rows(folder: Path) -> None:
    """Average precision on every fifth row, judged by a fit to the others and by a fit to all."""
    print("case,predict_label_errors,refit")
    for case in cases(folder, *NOT_INJECTED):
        is_new = np.arange(len(case.y)) % 5 == 0
        wrong, estimator = (
            (case.y != case.data["y_true"])[is_new],
            HOCTransitionEstimator(random_state=0),
        )
        refit = estimator.fit(case.X, case.y).label_error_proba_[is_new]
        estimator.fit(case.X[~is_new], case.y[~is_new])
        found = estimator.predict_label_errors(case.X[is_new], case.y[is_new]).label_error_proba
        show(case.name, *(average_precision_score(wrong, proba) for proba in (found, refit)))


def weak_features(folder: Path) -> None:
    """How often the range excludes 0 on clean labels, with few rows and few random projections."""
    rng, lows = np.random.default_rng(2), []
    for case, n_rows, n_columns in product(cases(folder, "clean"), (250, 600, 2000), (4, 16, 64)):
        rows = rng.permutation(len(case.y))[:n_rows]
        X = case.X[rows] @ rng.standard_normal((case.X.shape[1], n_columns))
        if len(rows) < 3 * case.y.max():
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = HOCTransitionEstimator(random_state=0).fit(X, case.y[rows])
        if not caught:
            lows.append(found.noise_rate_range_[0])
    print("fits without a warning,low end above 0,greatest low end")
    show(len(lows), np.count_nonzero(lows), max(lows))


def search(folder: Path) -> None:
    """What the approximate search costs."""
    print("case,refine,exact,partitioned")
    for case in cases(folder, "/real_worst", "/simulated_annotator"):
        for refine in (True, False):
            fits = [
                HOCTransitionEstimator(refine=refine, algorithm=name, random_state=0).fit(
                    case.X, case.y
                )
                for name in ("exact", "partitioned")
            ]
            show(case.name, refine, *(case.matrix_error(one.transition_matrix_) for one in fits))


def reliability(folder: Path) -> None:
    """Draw the manual's figure into the working directory."""
    import matplotlib.pyplot as plt
    from sklearn.calibration import calibration_curve

    figure, axes = plt.subplots(1, 2, figsize=(9, 4.2), sharey=True, layout="constrained")
    real = (
        "cifar10n/real",
        "agnews/real",
        "sentiment/real",
        "trec/real",
        "conll/real_crowd",
        "medical/real",
    )
    for case in cases(folder, *real, "/simulated_", "pair30", "cifar10n/synthetic_symmetric"):
        proba = HOCTransitionEstimator(random_state=0).fit(case.X, case.y).label_error_proba_
        observed, stated = calibration_curve(case.y != case.data["y_true"], proba, n_bins=7)
        ax = axes[int("/synthetic_" not in case.name)]
        ax.plot(stated, observed, "o-", markersize=3, label=case.name)
        gap = np.bincount((proba * 9.999).astype(int), proba - (case.y != case.data["y_true"]))
        show(case.name, float(np.abs(gap).sum() / len(proba)))
    is_simulated = any(cases(folder, "/simulated_"))
    titles = "Injected noise", "Noise that was not injected" if is_simulated else "Real noise"
    for ax, title in zip(axes, titles, strict=True):
        ax.plot([0, 1], [0, 1], "k:")
        ax.set(title=title, xlabel="label_error_proba_")
        ax.legend(fontsize=7)
    axes[0].set_ylabel("share of labels that are wrong")
    figure.savefig(FIGURE, dpi=90)


def tables(_folder: Path) -> None:
    """scikit-learn's own sets: unscaled for us, standardised for cleanlab. Means of three draws."""
    print("set,noise,default,cleanlab")
    for name in ("digits", "wine", "breast_cancer", "iris"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        for flip, rate in (
            (noise.flip_pairs, 0),
            (noise.flip_pairs, 0.3),
            (noise.flip_symmetric, 0.4),
        ):
            errors = []
            for seed in range(3):
                case = Case(name, {"y_true": y}, flip(y, rate, random_state=seed))
                ours = HOCTransitionEstimator(random_state=0).fit(X, case.y).transition_matrix_
                errors.append(
                    [case.matrix_error(T) for T in (ours, cleanlab_matrix(scale(X), case.y))]
                )
            show(
                name,
                f"{flip.__name__[5:]} {rate:.0%}" if rate else "none",
                *np.mean(errors, axis=0),
            )


if __name__ == "__main__":
    run_parts(
        __doc__,
        [estimate, classify, unchecked, new_rows, weak_features, search, reliability, tables],
    )
