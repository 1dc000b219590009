"""Time and memory on generated float16 embeddings, read from a memmap, with a known matrix.

python examples/benchmarks/scale.py [--fits NAME ...] [--sizes ROWS:CLASSES ...] [--device cuda]

The fit "audit" includes 1,000 answers in batches of 50, for which the true labels stand in.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from common import in_fresh_process, peak_megabytes
from sklearn_noisyT import (
    Audit,
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    metrics,
    noise,
)

SIZES = ["10000:14", "50000:14", "100000:14", "1000000:14", "200000:10", "200000:1000"]
N_FEATURES = 384
FITS: dict[str, Any] = {
    "hoc": HOCTransitionEstimator,
    "manifold": ManifoldTransitionEstimator,
    "linear": NoiseCorrectedClassifier,
    "mlp": partial(NoiseCorrectedClassifier, "mlp"),
    "dask": HOCTransitionEstimator,
    "dask-untrimmed": HOCTransitionEstimator,
}
BLOCK_ROWS = 100_000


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


def read_block(path: Path, block_info: Any = None) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[slice(*block_info[None]["array-location"][0])])


@contextmanager
def features(path: Path, name: str, device: str) -> Iterator[Any]:
    X = np.load(path, mmap_mode="r")
    if name.startswith("dask"):
        import dask.array as da
        import dask.config
        from distributed import Client

        if name == "dask-untrimmed":
            dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
        with Client(threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
            chunks = da.empty(X.shape, chunks=(BLOCK_ROWS, -1)).chunks
            yield da.map_blocks(partial(read_block, path), chunks=chunks, meta=np.array(X[:0]))
    elif device == "cpu":
        yield X
    else:
        import torch

        yield torch.tensor(X, device=device)


def fit(name: str, X: Any, noisy: np.ndarray, true: np.ndarray, device: str) -> Any:
    """Return the fitted estimator."""
    if name != "audit":
        return FITS[name](device=device, random_state=0).fit(X, noisy)
    audit = Audit(X, noisy, max_error=0.02, device=device)
    for _ in range(20):
        rows = audit.ask(50)
        audit.tell(rows, true[rows])
    with tempfile.TemporaryDirectory() as folder:
        audit.save(folder)
    return audit.estimator


def measure(folder: Path, name: str, device: str) -> None:
    true, noisy = np.load(folder / "labels.npy")
    with features(folder / "X.npy", name, device) as X:
        start, busy = time.perf_counter(), time.process_time()
        estimator = fit(name, X, noisy, true, device)
        seconds, busy = time.perf_counter() - start, time.process_time() - busy
        megabytes = peak_megabytes() - (0 if name.startswith("dask") else X.nbytes / 1e6)
        found = (
            estimator.predict(X) if hasattr(estimator, "predict") else estimator.suggested_labels_
        )
    T = estimator.transition_matrix_
    rate = getattr(estimator, "transition_estimator_", estimator).noise_rate_
    error = metrics.transition_matrix_error(metrics.realised_transition_matrix(true, noisy), T)
    print(f"{seconds:.1f} {busy / seconds:.1f} {megabytes:.0f}", end=" ")
    print(f"{rate - np.mean(true != noisy):+.3f} {error:.3f} {100 * np.mean(found == true):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES)
    parser.add_argument("--fits", nargs="+", choices=[*FITS, "audit"], default=["hoc"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--run", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        measure(arguments.run, arguments.fits[0], arguments.device)
        return
    print("fit,rows,classes,seconds,busy cores,MB,noise rate error,matrix error,true classes found")
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), *map(int, size.split(":")))
            for name in arguments.fits:
                flags = "--fits", name, "--device", arguments.device
                figures = in_fresh_process(__file__, "--run", folder, *flags)[1]
                print(name, *size.split(":"), *figures, sep=",", flush=True)


if __name__ == "__main__":
    main()
