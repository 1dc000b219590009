"""Generated tables whose class is a function of the columns, with 0% and 20% of labels flipped.

python examples/benchmarks/tables.py
"""

import warnings

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier, noise

N_TRAIN, N_TEST = 3000, 2000


def tables() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    X = np.random.default_rng(0).standard_normal((N_TRAIN + N_TEST, 15))
    a, b, c = X[:, :3].T
    return {
        "four ordered classes": (X, np.digitize(a + b, [-1, 0, 1])),
        "heavy tails": (np.sinh(3 * X), a > b + c),
        "a product": (X, a * b > 0),
        "a rule": (X, np.where(a > 0.5, 2, (b > 0) & (c < 1))),
        "a ring": (X, abs(np.hypot(a, b) - 1.2) < 0.45),
    }


def main() -> None:
    warnings.filterwarnings("ignore", "The estimate is unreliable")
    print("table,true rate,estimate,with class_model=None,boosting,corrected")
    for name, (X, true) in tables().items():
        for rate in (0, 0.2):
            train, test = X[:N_TRAIN], (X[N_TRAIN:], true[N_TRAIN:])
            y = noise.flip_pairs(true[:N_TRAIN], rate, random_state=0)
            rates = [np.mean(y != true[:N_TRAIN])] + [
                HOCTransitionEstimator(class_model=model, random_state=0).fit(train, y).noise_rate_
                for model in ("auto", None)
            ]
            boosting = HistGradientBoostingClassifier(random_state=0)
            models = boosting, NoiseCorrectedClassifier(boosting, random_state=0)
            scores = [model.fit(train, y).score(*test) for model in models]
            print(name, *(f"{share:.1%}" for share in rates + scores), sep=",", flush=True)


if __name__ == "__main__":
    main()
