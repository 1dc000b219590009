"""Time and memory beside cleanlab and docta.ai, each in a fresh process.

python examples/benchmarks/speed.py [DATA] [--only NAME ...]

With DATA, the labels are CIFAR-10N's worst. Otherwise as many rows are generated.

Each fit is tried on one thread and on all, since a peer's thread pools may get in each other's way.
The figures are medians of three runs with its better setting.

docta.ai is under a non-commercial licence; install it yourself, or it is left out.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from common import cleanlab_matrix, in_fresh_process, peak_megabytes

# Each of ours, with the peers that it is set against.
RIVALS = {
    "hoc": ["cleanlab", "docta"],
    "audit": ["datalab", "datalab_parallel"],
    "classifier": ["cleanlearning"],
    "manifold": ["cleanlearning"],
    "published": ["docta"],
    "published_local": ["published"],
}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class DoctaData(SimpleNamespace):
    def __len__(self) -> int:
        return len(self.label)


def run_datalab(X: np.ndarray, y: np.ndarray, n_jobs: int | None = None) -> object:
    """Find what an audit finds. ``n_jobs`` gives the five folds to several processes."""
    from cleanlab import Datalab
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    model = LogisticRegression(max_iter=1000)
    proba = cross_val_predict(model, X, y, cv=5, method="predict_proba", n_jobs=n_jobs)
    lab = Datalab({"label": y}, label_name="label", verbosity=0)
    kinds: dict[str, dict] = {"label": {}, "outlier": {}, "near_duplicate": {}}
    lab.find_issues(pred_probs=proba, features=X, issue_types=kinds)
    return lab.get_issues()


def run_audit(X: np.ndarray, y: np.ndarray) -> object:
    from sklearn_noisyT import Audit

    audit = Audit(X, y, verbose=False)
    return audit.issues, audit.outliers, audit.duplicates


WHOLE_JOBS = {
    "audit": run_audit,
    "datalab": run_datalab,
    "datalab_parallel": partial(run_datalab, n_jobs=-1),
}


def import_fit(name: str) -> Callable[[np.ndarray, np.ndarray], object]:
    """Import all that a fit needs, so that its own time leaves that out. A whole job's has it."""
    if name in WHOLE_JOBS:
        return WHOLE_JOBS[name]
    if name == "docta":
        from docta.core.hoc import estimator_hoc

        rounds = {"num_rounds": 50, "sample_size": 15_000, "already_2nn": False, "device": "cpu"}
        hoc = SimpleNamespace(max_step=1501, T0=None, p0=None, lr=0.1, **rounds)
        settings = SimpleNamespace(num_classes=10, details=False, hoc_cfg=hoc)
        return lambda X, y: estimator_hoc(settings, DoctaData(feature=X, label=y))
    if name.startswith("clean"):
        from cleanlab.classification import CleanLearning
        from sklearn.linear_model import LogisticRegression

        learner = CleanLearning(LogisticRegression(max_iter=1000), seed=0)
        return cleanlab_matrix if name == "cleanlab" else learner.fit
    import sklearn_noisyT as ours

    kinds = {"classifier": "NoiseCorrectedClassifier", "manifold": "ManifoldTransitionEstimator"}
    options = {"refine": False, "local": "local" in name} if "published" in name else {}
    return getattr(ours, kinds.get(name, "HOCTransitionEstimator"))(**options).fit


def measure(folder: Path, name: str, n_threads: int) -> tuple[float, float, float]:
    """Return the seconds of the fit, those of its whole process, and the peak in MB."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(n_threads)))
    whole, (alone, peak) = in_fresh_process(__file__, folder, "--run", name)
    return float(alone), whole, float(peak)


def at_its_best(folder: Path, name: str) -> np.ndarray:
    run = partial(measure, folder, name)
    trials = {n_threads: run(n_threads) for n_threads in {1, os.cpu_count() or 1}}
    best = min(trials, key=trials.__getitem__)
    alone, whole, peak = np.median([trials[best], run(best), run(best)], axis=0)
    print(
        f"{name:16}{best:2} threads {alone:6.1f} s {whole:6.1f} s in all {peak:6.0f} MB", flush=True
    )
    return np.array([alone, whole])


def generate(folder: Path) -> None:
    """Write rows that stand in for CIFAR-10N's."""
    import scale

    scale.generate(folder, 50_000, 10)
    X, (_, noisy) = np.load(folder / "X.npy"), np.load(folder / "labels.npy")
    np.savez(folder / "cifar10n.npz", X=X, real_worst=noisy)


def run_once(folder: Path, name: str) -> None:
    data = np.load(folder / "cifar10n.npz")
    X, y = data["X"].astype("f4"), data["real_worst"].astype(int)
    if name.startswith(("clean", "datalab")):
        # Logistic regression converges several times faster on rows of length 1.
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    fit = import_fit(name)
    start = time.perf_counter()
    fit(X, y)
    print(f"\n{time.perf_counter() - start} {peak_megabytes()}")


def compare(folder: Path, names: list[str]) -> None:
    wanted = [name for name in names if name != "docta" or find_spec("docta")]
    seconds = {name: at_its_best(folder, name) for name in wanted}
    for name, peers in RIVALS.items():
        for peer in peers:
            if name in seconds and peer in seconds:
                alone, whole = seconds[peer] / seconds[name]
                of_fits = "" if name in WHOLE_JOBS else f"{alone:.1f}, or "
                print(f"{peer} / {name}: {of_fits}{whole:.1f} with imports and loading")


def main() -> None:
    names = list(dict.fromkeys([*RIVALS, *(name for peers in RIVALS.values() for name in peers)]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    parser.add_argument("--run", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        run_once(arguments.data, arguments.run)
    elif arguments.data:
        compare(arguments.data, arguments.only)
    else:
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder))
            compare(Path(folder), arguments.only)


if __name__ == "__main__":
    main()
