"""Write a DATA folder of people's noisy labels, from their public sources.

python examples/benchmarks/fetch_data.py FOLDER [--images N]

cifar10n    CIFAR-10 (Krizhevsky 2009) with the labels of CIFAR-10N's crowd workers
            (Wei et al. 2022), which are under CC BY-NC 4.0: for non-commercial use only.
sentiment   Sentences of film reviews (Pang and Lee 2005) with crowd workers' votes
            (Rodrigues et al. 2013). We know of no licence or checksum for these.

The downloads stay in FOLDER/downloads; CIFAR's come to 180 MB. The sentences' host is reported to
refuse some scripts. If it does, the message says where to save the file from a browser.

Embedding needs the extras "images" and "text", and on a CPU the images take tens of minutes. Each
set also gets the injected noise of generate_data.py.
"""

import argparse
import io
import pickle
import sys
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cifar import SETS, decode
from download import DownloadError, Source, download
from generate_data import TEST_SHARE, injected_noise
from sklearn.model_selection import train_test_split

from common import Data, one_vote_each, save_set
from sklearn_noisyT.embedding import ImageEmbedder, TextEmbedder

CIFAR_N = "https://raw.githubusercontent.com/UCSC-REAL/cifar-10-100n/main"
# The checksums are those that TensorFlow Datasets records.
SOURCES = {
    "images": Source(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    ),
    "labels": Source(
        f"{CIFAR_N}/data/CIFAR-10_human_ordered.npy",
        "sha256:ce7dbb10797c3b8a2ad27aaf2ea49925a0111c74a6cf2c1d0319727aac9f7720",
    ),
    "order": Source(f"{CIFAR_N}/image_order_c10.npy"),
    "sentiment": Source("https://fprodrigues.com/mturk-datasets.tar.gz"),
}
N_IMAGES, N_TEST_IMAGES = 10_000, 2000


class ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy's arrays and numbers, and refuses every other class and function."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            # NumPy's own pickles name these two functions, whose module has moved.
            "_reconstruct": np.empty(0).__reduce__()[0],
            "scalar": np.int64(0).__reduce__()[0],
        }
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"A file of labels has no need of {module}.{name}.")
        return allowed[name]


def read_label_dictionary(path: Path) -> Data:
    """CIFAR-10N's labels are a pickled dictionary behind the header of an .npy file."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        labels = ArrayUnpickler(file).load().item()
    return {name: np.ravel(values).astype(int) for name, values in labels.items()}


def read_members(path: Path, names: list[str]) -> bytes:
    """Return the named files of an archive, joined in that order. Nothing is unpacked to disk."""
    found = {}
    # As a stream, since the end of the sentiment archive is reported to be cut off.
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            if member.name in names:
                found[member.name] = archive.extractfile(member).read()
            if len(found) == len(names):
                return b"".join(found[name] for name in names)
    raise DownloadError(f"{path} lacks {sorted(set(names) - set(found))}.")


def cifar10n(downloads: Path, n_images: int) -> Data:
    archive, label_file, order_file = (
        download(SOURCES[name], downloads) for name in ("images", "labels", "order")
    )
    train_files, test_file, n_label_bytes, _ = SETS["cifar10"]

    def read(names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        content = read_members(archive, [f"cifar-10-batches-bin/{name}" for name in names])
        images, classes = decode(content, n_label_bytes)
        return images.transpose(0, 2, 3, 1), classes

    images, y = read(train_files)
    test_images, y_test = read([test_file])
    # The label file's row i belongs to the archive's image order[i].
    rows = np.argsort(np.load(order_file))
    labels = {name: values[rows] for name, values in read_label_dictionary(label_file).items()}
    if not np.array_equal(labels["clean_label"], y):
        raise DownloadError(f"{order_file} does not match the labels to the images.")

    embedder = ImageEmbedder("facebook/dinov2-small", verbose=1)
    votes = np.column_stack([labels[f"random_label{number}"] for number in (1, 2, 3)])
    return {
        "X": embedder.transform(list(images[:n_images])),
        "y_true": y[:n_images],
        "X_test": embedder.transform(list(test_images[:N_TEST_IMAGES])),
        "y_test": y_test[:N_TEST_IMAGES],
        "real_aggregate": labels["aggre_label"][:n_images],
        "real_random1": labels["random_label1"][:n_images],
        "real_worst": labels["worse_label"][:n_images],
        "annotations": votes[:n_images],
    }


def sentiment(downloads: Path) -> Data:
    archive = download(SOURCES["sentiment"], downloads)
    content = read_members(archive, ["sentiment_polarity/mturk_answers.csv"])
    answers = pd.read_csv(io.BytesIO(content)).drop_duplicates(["Input.id", "WorkerId"])
    codes = {"neg": 0, "pos": 1}
    answers["vote"] = [codes[answer] for answer in answers["Answer.sent"]]
    table = answers.pivot(index="Input.id", columns="WorkerId", values="vote")
    votes = table.fillna(-1).to_numpy(int)
    items = answers.groupby("Input.id").first().loc[table.index]
    y = np.array([codes[name] for name in items["Input.true_sent"]])

    embedder = TextEmbedder("sentence-transformers/all-MiniLM-L6-v2", verbose=1)
    X = embedder.transform(items["Input.original_sentence"].tolist())
    train, test = train_test_split(
        np.arange(len(y)), test_size=TEST_SHARE, stratify=y, random_state=0
    )
    return {
        "X": X[train],
        "y_true": y[train],
        "X_test": X[test],
        "y_test": y[test],
        "real_crowd": one_vote_each(votes[train], np.random.default_rng(0)),
        "annotations": votes[train],
    }


def fetch(folder: Path, n_images: int = N_IMAGES) -> None:
    """Write each set that the folder lacks. One that can't be had is reported and left out."""
    downloads = folder / "downloads"
    makers = {
        "cifar10n": lambda: cifar10n(downloads, n_images),
        "sentiment": lambda: sentiment(downloads),
    }
    for name, make in makers.items():
        if (folder / f"{name}.npz").exists():
            print(f"Keeping {folder / name}.npz. Delete it to make it again.")
            continue
        try:
            data = make()
        except (DownloadError, tarfile.TarError) as error:
            print(f"{name} is left out. {error}", file=sys.stderr)
            continue
        flipped = injected_noise(data["X"], data["y_true"], np.random.default_rng(0))
        save_set(folder, name, data | flipped)
    if not any((folder / f"{name}.npz").exists() for name in makers):
        sys.exit("No set could be fetched.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--images", type=int, default=N_IMAGES, help="of CIFAR-10's 50,000 (default: %(default)s)"
    )
    arguments = parser.parse_args()
    fetch(arguments.folder, arguments.images)
