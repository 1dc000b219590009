"""ImageEmbedder on 12-megapixel JPEG files, beside decoding them in full, one at a time.

python examples/benchmarks/images.py [--images N] [--model NAME]

The files are made from scikit-learn's two sample photographs: random crops are enlarged, and get
the grain of a camera's sensor, without which they would be unusually quick to decode.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.metrics.pairwise import cosine_similarity

from sklearn_noisyT.embedding._pretrained import embed_images, load_image_model, prepare_images

WIDTH, HEIGHT, GRAIN, QUALITY, N_RUNS = 4000, 3000, 4, 90, 3


def write_photographs(folder: Path, n_images: int) -> list[Path]:
    rng = np.random.default_rng(0)
    samples = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    grain = rng.normal(scale=GRAIN, size=(HEIGHT, WIDTH, 1)).astype(np.int16)
    paths = [folder / f"{number}.jpg" for number in range(n_images)]
    for number, path in enumerate(paths):
        left, top = rng.integers(120), rng.integers(37)
        crop = samples[number % 2].crop((left, top, left + 520, top + 390))
        pixels = np.asarray(crop.resize((WIDTH, HEIGHT))) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=QUALITY)
    return paths


def compare(name: str, step: Callable[..., Any], model: Any, paths: list[Path]) -> tuple[Any, Any]:
    """Print the best times of a step in both ways, and return its results."""
    items, in_full = dict(enumerate(paths)), model._replace(draft=None)
    slow_times, fast_times = [], []
    for _ in range(N_RUNS):
        start = time.perf_counter()
        slow_result = [step(in_full, {row: path}) for row, path in items.items()]
        middle = time.perf_counter()
        fast_result = step(model, items)
        slow_times.append(middle - start)
        fast_times.append(time.perf_counter() - middle)
    slow, fast = (1000 * min(times) / len(paths) for times in (slow_times, fast_times))
    print(f"{name}: {slow:.0f} ms an image in full, {fast:.0f} ms reduced; ratio {slow / fast:.1f}")
    return slow_result, fast_result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--model", default="facebook/dinov2-small")
    arguments = parser.parse_args()
    model = load_image_model(arguments.model, "cpu", verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        paths = write_photographs(Path(folder), arguments.images)
        megabytes = np.mean([path.stat().st_size for path in paths]) / 1e6
        print(f"{len(paths)} files of {megabytes:.1f} MB, {torch.get_num_threads()} threads")
        compare("Decoding and resizing", prepare_images, model, paths)
        in_full, reduced = compare("With the model", embed_images, model, paths)
    cosines = cosine_similarity(np.vstack(in_full), reduced).diagonal()
    print(f"Cosine of the two embeddings: mean {cosines.mean():.5f}, least {cosines.min():.5f}")


if __name__ == "__main__":
    main()
