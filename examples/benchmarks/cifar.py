"""The manifold paper's CIFAR-10 and CIFAR-100 set-ups, for a GPU. They have not been run in full.

python examples/benchmarks/cifar.py cifar-10-batches-bin --preset cifar10
python examples/benchmarks/cifar.py cifar-100-binary --preset cifar100

The folder is the unpacked binary version of the data set (Krizhevsky, 2009).
"""

from pathlib import Path

import numpy as np
from torch import nn

from fashion_mnist import PRESETS, Images, compare, make_parser, resnet

N_PIXELS = 3 * 32 * 32
# The training files, the test file, the bytes before an image, and the paper's epochs of warm-up.
SETS = {
    "cifar10": ([f"data_batch_{number}.bin" for number in range(1, 6)], "test_batch.bin", 1, 10),
    "cifar100": (["train.bin"], "test.bin", 2, 20),
}


def decode(content: bytes, n_label_bytes: int) -> Images:
    """The last byte before an image is its label; CIFAR-100 has a coarse one before that."""
    records = np.frombuffer(content, np.uint8).reshape(-1, n_label_bytes + N_PIXELS)
    images = records[:, n_label_bytes:].reshape(-1, 3, 32, 32)
    return images, records[:, n_label_bytes - 1].astype(int)


def load(folder: Path, names: list[str], n_label_bytes: int) -> Images:
    images, y = decode(b"".join((folder / name).read_bytes() for name in names), n_label_bytes)
    return images / np.float32(255), y


def resnet34(_n_features: int, n_classes: int) -> nn.Module:
    return resnet(3, [3, 4, 6, 3], n_classes)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--preset", choices=SETS, required=True)
    arguments = parser.parse_args()
    train_files, test_file, n_label_bytes, n_warm_up_epochs = SETS[arguments.preset]
    settings = {**PRESETS["paper"], "backbone": resnet34, "warm_up_epochs": n_warm_up_epochs}
    train = load(arguments.data, train_files, n_label_bytes)
    compare(train, load(arguments.data, [test_file], n_label_bytes), settings, arguments)


if __name__ == "__main__":
    main()
