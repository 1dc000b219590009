"""In a training loop of one's own: ForwardLoss, or an audit's labels?

python examples/benchmarks/own_loop.py DATA
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from common import Case, cases, run_parts
from sklearn_noisyT import Audit
from sklearn_noisyT.nn import ForwardLoss

N_ROWS, N_ANSWERS, N_SEEDS, N_STEPS = 4000, 200, 2, 400


def accuracy(case: Case, rows: np.ndarray, labels: np.ndarray, loss: nn.Module) -> float:
    """Train a network with one hidden layer, and return its mean accuracy on the test set."""
    mean, std = case.X[rows].mean(axis=0), case.X[rows].std(axis=0) + 1e-6

    def scaled(X: np.ndarray) -> Tensor:
        return torch.tensor((X - mean) / std * min(1, 8 / X.shape[1] ** 0.5))

    X, y, accuracies = scaled(case.X[rows]), torch.tensor(labels), []
    for seed in range(N_SEEDS):
        torch.manual_seed(seed)
        layers = nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Linear(128, case.y.max() + 1)
        network = nn.Sequential(*layers)
        optimizer = torch.optim.AdamW(network.parameters(), 1e-3)
        for batch in torch.randint(len(X), (N_STEPS, 128)):
            optimizer.zero_grad()
            loss(network(X[batch]), y[batch]).backward()
            optimizer.step()
        predicted = network(scaled(case.data["X_test"])).argmax(dim=1).numpy()
        accuracies.append(100 * np.mean(predicted == case.data["y_test"]))
    return float(np.mean(accuracies))


def compare(case: Case) -> dict[str, float]:
    rows = np.random.default_rng(0).permutation(len(case.y))[:N_ROWS]
    y, true, plain = case.y[rows], case.data["y_true"][rows].astype(int), nn.CrossEntropyLoss()
    audit = Audit(case.X[rows], y)

    def through_the_matrix() -> ForwardLoss:
        matrix, known = np.eye(case.y.max() + 1), audit.estimator.classes_.astype(int)
        matrix[np.ix_(known, known)] = audit.estimator.transition_matrix_
        return ForwardLoss(matrix)

    found = {"as given": accuracy(case, rows, y, plain)}
    found["ForwardLoss"] = accuracy(case, rows, y, through_the_matrix())
    found["audit"] = accuracy(case, rows, audit.labels, plain)
    for _ in range(N_ANSWERS // 50):
        asked = audit.ask(50)
        audit.tell(asked, true[asked])  # the true labels stand in for a person
    found["ForwardLoss, answers"] = accuracy(case, rows, y, through_the_matrix())
    found["audit, answers"] = accuracy(case, rows, audit.labels, plain)
    return found


def losses_and_labels(folder: Path) -> None:
    warnings.simplefilter("ignore")
    for kind in ("real_", "simulated_", "pair30", "instance40"):
        table = pd.DataFrame({case.name: compare(case) for case in cases(folder, kind)}).T
        if table.empty:
            continue
        table.loc[f"mean of {len(table)}"] = table.mean()
        print(table.round(1).to_string(), flush=True)


if __name__ == "__main__":
    run_parts(__doc__, [losses_and_labels])
