"""Time and memory on generated float16 embeddings, read from a memmap, with a known matrix.

python examples/benchmarks/scale.py [--device cuda] [--estimator NAME] [--sizes ROWS:CLASSES ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import sklearn_noisyT
from common import in_fresh_process, peak_megabytes
from sklearn_noisyT import metrics, noise

SIZES = ["10000:14", "50000:14", "100000:14", "1000000:14", "200000:10", "200000:1000"]
N_FEATURES = 384


def generate(folder: Path, n_rows: int, n_classes: int) -> None:
    """Gaussian classes in 64 of the dimensions, so close that some 10% of rows lie in another's."""
    rng = np.random.default_rng(0)
    centres = np.zeros((n_classes, N_FEATURES), dtype="f4")
    centres[:, :64] = rng.standard_normal((n_classes, 64))
    centres *= (np.sqrt(2 * np.log(n_classes)) + 1) / np.linalg.norm(centres, axis=1, keepdims=True)
    spread = np.where(np.arange(N_FEATURES) < 64, 1, 0.4).astype("f4")
    true = rng.integers(n_classes, size=n_rows)
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float16, (n_rows, N_FEATURES))
    for start in range(0, n_rows, 50_000):
        some = true[start : start + 50_000]
        X[start : start + 50_000] = centres[some] + spread * rng.standard_normal(
            (len(some), N_FEATURES), "f4"
        )
    T = (noise.symmetric_matrix(n_classes, 0.3) + noise.pair_flip_matrix(n_classes, 0.3)) / 2
    np.save(folder / "labels.npy", [true, noise.flip_by_matrix(true, T, random_state=rng)])


def measure(folder: Path, name: str, device: str) -> None:
    X, (true, noisy) = np.load(folder / "X.npy", mmap_mode="r"), np.load(folder / "labels.npy")
    estimator, mapped = getattr(sklearn_noisyT, name)(device=device, random_state=0), X.nbytes / 1e6
    if device != "cpu":
        import torch

        X = torch.tensor(X, device=device)
    start, busy = time.perf_counter(), time.process_time()
    T = estimator.fit(X, noisy).transition_matrix_
    seconds, busy = time.perf_counter() - start, time.process_time() - busy
    rate = getattr(estimator, "transition_estimator_", estimator).noise_rate_
    error = metrics.transition_matrix_error(metrics.realised_transition_matrix(true, noisy), T)
    print(f"{seconds:.1f} {busy / seconds:.1f} {peak_megabytes() - mapped:.0f}", end=" ")
    print(f"{rate - np.mean(true != noisy):+.3f} {error:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES)
    parser.add_argument("--estimator", default="HOCTransitionEstimator")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--run", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        measure(arguments.run, arguments.estimator, arguments.device)
        return
    print("rows,classes,seconds,busy cores,MB beyond the file,noise rate error,matrix error")
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), *map(int, size.split(":")))
            flags = "--estimator", arguments.estimator, "--device", arguments.device
            figures = in_fresh_process(__file__, "--run", folder, *flags)[1]
        print(*size.split(":"), *figures, sep=",", flush=True)


if __name__ == "__main__":
    main()
