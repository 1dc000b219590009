"""The manifold paper's Table 1: Fashion-MNIST with instance-dependent noise from the pixels.

python examples/benchmarks/fashion_mnist.py --noise 0.4
python examples/benchmarks/fashion_mnist.py --preset paper      # for a GPU

The default folder is that of Debian's package dataset-fashion-mnist. With --fetch, the files are
downloaded from their authors (Xiao, Rasul and Vollgraf 2017; MIT licence).
"""

import argparse
import gzip
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from download import Source, download
from torch import nn

from common import CACHE
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    noise,
)
from sklearn_noisyT.nn import ForwardLoss

Images = tuple[np.ndarray, np.ndarray]  # with their labels

ADDRESS = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}
METHODS: dict[str, dict[str, Any]] = {
    "plain": {"correction": "none"},
    "forward": {"recipe": "once"},
    "staged": {"recipe": "staged"},
    "MEIDTM": {"recipe": "joint", "transition": ManifoldTransitionEstimator(affinity="binary")},
    "kMEIDTM": {"recipe": "joint", "transition": ManifoldTransitionEstimator()},
    "dividemix": {"recipe": "dividemix"},
    "defaults": {},
}


def load(folder: Path, part: str) -> Images:
    """Read the "train" or "t10k" files, compressed or not."""

    def read(name: str, header: int) -> np.ndarray:
        path = folder / f"{part}-{name}-ubyte"
        data = (
            path.read_bytes()
            if path.exists()
            else gzip.decompress(path.with_suffix(".gz").read_bytes())
        )
        return np.frombuffer(data, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)
    return images / np.float32(255), read("labels-idx1", 8).astype(int)


def convolution(n_in: int, n_out: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(n_out)]


def small(_n_features: int, n_classes: int) -> nn.Module:
    layers = [*convolution(1, 16), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [*convolution(16, 32), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, n_classes)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def unnormalised(_n_features: int, n_classes: int) -> nn.Module:
    """The same layers without batch normalisation, which learn more slowly."""
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, n_classes)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def strided(_n_features: int, n_classes: int) -> nn.Module:
    layers = [*convolution(1, 16, stride=2), nn.ReLU(), *convolution(16, 32, stride=2), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, n_classes)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def mlp(n_features: int, n_classes: int) -> nn.Module:
    layers = [nn.Flatten(), nn.Linear(n_features, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(128, n_classes))


class Residual(nn.Module):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        stride = n_out // n_in
        first = convolution(n_in, n_out, stride=stride)
        self.path = nn.Sequential(*first, nn.ReLU(), *convolution(n_out, n_out))
        self.skip = nn.Sequential(*(convolution(n_in, n_out, 1, stride) if stride > 1 else []))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (self.path(images) + self.skip(images)).relu()


def resnet(n_channels: int, depths: list[int], n_classes: int) -> nn.Module:
    """``depths`` has the number of blocks at each of the four widths."""
    widths = [64, *np.repeat([64, 128, 256, 512], depths).tolist()]
    blocks = map(Residual, widths[:-1], widths[1:])
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, n_classes)]
    return nn.Sequential(*convolution(n_channels, 64), nn.ReLU(), *blocks, *head)


def resnet18(_n_features: int, n_classes: int) -> nn.Module:
    return resnet(1, [2, 2, 2, 2], n_classes)


NETWORKS = {network.__name__: network for network in (small, strided, unnormalised, mlp, resnet18)}
PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {"backbone": small},
    # The paper gives no number of epochs; 60 spans its three learning rates.
    "paper": {
        "backbone": resnet18,
        "optimizer": "sgd",
        "learning_rate": 1e-3,
        "alpha": 1e-3,
        "schedule": partial(torch.optim.lr_scheduler.StepLR, step_size=20),
        "max_epochs": 60,
        "warm_up_epochs": 5,
        "n_iter_no_change": 60,
    },
}


def plain_loop(factory: Callable[[int, int], Any], train: Images, test: Images, seed: int) -> float:
    """Return the accuracy of what a user might write: a warm-up, the local T, and five epochs."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    X, y, X_test = (torch.tensor(part, device=device) for part in (*train, test[0]))
    n_classes = int(y.max()) + 1

    def fit(matrices: torch.Tensor, n_epochs: int) -> Any:
        torch.manual_seed(seed)
        network, criterion = factory(X[0].numel(), n_classes).to(device), ForwardLoss()
        batches = [rows for _ in range(n_epochs) for rows in torch.randperm(len(X)).split(128)]
        optimizer = torch.optim.Adam(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, len(batches))
        for rows in batches:
            optimizer.zero_grad()
            criterion(network(X[rows]), y[rows], matrices[rows]).backward()
            optimizer.step()
            schedule.step()
        return network.eval().requires_grad_(False)

    warmed_up = fit(torch.eye(n_classes, device=device).expand(len(X), -1, -1), 3)
    features = torch.cat([warmed_up[:-1](rows) for rows in X.split(500)])
    local = HOCTransitionEstimator(local=True, random_state=seed).fit_transform(features, train[1])
    network = fit(torch.tensor(local, device=device).reshape(-1, n_classes, n_classes), 5)
    predicted = torch.cat([network(rows).argmax(dim=1) for rows in X_test.split(500)])
    return float(np.mean(predicted.cpu().numpy() == test[1]))


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--noise", type=float, nargs="+", default=[0.4, 0.2])
    parser.add_argument("--methods", choices=[*METHODS, "loop"], nargs="+", default=list(METHODS))
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoints", type=Path, help="a folder to save to and resume from")
    return parser


def compare(
    train: Images, test: Images, preset: dict[str, Any], arguments: argparse.Namespace
) -> None:
    """Print each method's test accuracy at each noise rate."""
    X, y = train
    settings = {**preset, "checkpoint_dir": arguments.checkpoints, "random_state": arguments.seed}
    if arguments.epochs:
        settings["max_epochs"] = arguments.epochs
    for rate in arguments.noise:
        noisy = noise.flip_instance_dependent(
            X, y, rate, per_class=True, cap=None, random_state=arguments.seed
        )
        for method in arguments.methods:
            start = time.perf_counter()
            if method == "loop":
                accuracy = plain_loop(preset["backbone"], (X, noisy), test, arguments.seed)
            else:
                model = NoiseCorrectedClassifier(**settings, **METHODS[method])
                accuracy = model.fit(X, noisy).score(*test)
            seconds = time.perf_counter() - start
            print(f"{rate:.0%} {method:10} {100 * accuracy:.2f}  {seconds:.0f} s", flush=True)


def main() -> None:
    parser = make_parser(__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    source.add_argument("--fetch", action="store_true", help="download the images")
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--network", choices=NETWORKS)
    parser.add_argument(
        "--develop", action="store_true", help="score on 10,000 training images, not the test set"
    )
    arguments = parser.parse_args()
    settings = dict(PRESETS[arguments.preset])
    if arguments.network:
        settings["backbone"] = NETWORKS[arguments.network]

    if arguments.fetch:
        arguments.data = CACHE / "fashion-mnist"
        for name, checksum in CHECKSUMS.items():
            download(Source(f"{ADDRESS}/{name}", checksum), arguments.data)
    X, y = load(arguments.data, "train")
    if arguments.develop:
        X, y, test = X[:-10_000], y[:-10_000], (X[-10_000:], y[-10_000:])
    else:
        test = load(arguments.data, "t10k")
    compare((X, y), test, settings, arguments)


if __name__ == "__main__":
    main()
