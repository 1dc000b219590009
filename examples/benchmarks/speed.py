"""Time and memory beside cleanlab and docta.ai on CIFAR-10N, each in a fresh process.

python examples/benchmarks/speed.py DATA [--only NAME ...]

docta.ai is under a non-commercial licence; install it yourself, or it is left out.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from common import cleanlab_matrix, in_fresh_process, peak_megabytes

# Each of ours, with the peers that it is set against.
RIVALS = {
    "hoc": ["cleanlab", "docta"],
    "classifier": ["cleanlearning"],
    "manifold": ["cleanlearning"],
    "published": ["docta"],
    "published_local": ["published"],
}


class DoctaData(SimpleNamespace):
    def __len__(self) -> int:
        return len(self.label)


def fit(name: str, X: np.ndarray, y: np.ndarray) -> None:
    if name == "docta":
        from docta.core.hoc import estimator_hoc

        rounds = {"num_rounds": 50, "sample_size": 15_000, "already_2nn": False, "device": "cpu"}
        hoc = SimpleNamespace(max_step=1501, T0=None, p0=None, lr=0.1, **rounds)
        settings = SimpleNamespace(num_classes=10, details=False, hoc_cfg=hoc)
        estimator_hoc(settings, DoctaData(feature=X, label=y))
    elif name == "cleanlab":
        cleanlab_matrix(X, y)
    elif name == "cleanlearning":
        from cleanlab.classification import CleanLearning
        from sklearn.linear_model import LogisticRegression

        CleanLearning(LogisticRegression(max_iter=1000), seed=0).fit(X, y)
    else:
        import sklearn_noisyT as ours

        kinds = {
            "classifier": "NoiseCorrectedClassifier",
            "manifold": "ManifoldTransitionEstimator",
        }
        settings = {"refine": False, "local": "local" in name} if "published" in name else {}
        getattr(ours, kinds.get(name, "HOCTransitionEstimator"))(**settings).fit(X, y)


def main() -> None:
    names = list(dict.fromkeys([*RIVALS, *(name for peers in RIVALS.values() for name in peers)]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    parser.add_argument("--run", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        data = np.load(arguments.data / "cifar10n.npz")
        X = data["X"].astype("f4")
        if arguments.run.startswith("clean"):
            # Logistic regression converges several times faster on rows of length 1.
            X /= np.linalg.norm(X, axis=1, keepdims=True)
        fit(arguments.run, X, data["real_worst"].astype(int))
        print(f"\n{peak_megabytes():.0f}")
        return

    seconds = {}
    for name in arguments.only:
        if name != "docta" or find_spec("docta"):
            runs = [
                in_fresh_process(__file__, arguments.data, "--run", name)
                for _ in range(3 if name == "hoc" else 1)
            ]
            seconds[name], (peak,) = sorted(runs)[len(runs) // 2]
            print(f"{name:16}{seconds[name]:7.1f} s {peak:>6} MB", flush=True)
    for name, peers in RIVALS.items():
        for peer in set(peers) & set(seconds) if name in seconds else ():
            print(f"{peer} / {name}: {seconds[peer] / seconds[name]:.1f}")


if __name__ == "__main__":
    main()
