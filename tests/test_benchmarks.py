"""The benchmarks' data and the peers that need no other library. Nothing here uses the network."""

import hashlib
import importlib
import io
import os
import pickle
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SCRIPTS = Path(__file__).parents[1] / "examples" / "benchmarks"
N_IMAGES = 100


@pytest.fixture(scope="module")
def scripts():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SCRIPTS)
        names = "common", "download", "fetch_data", "generate_data", "headline", "peers"
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})


@pytest.fixture(scope="module")
def generated(scripts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    scripts.generate_data.generate(folder)
    return folder


def test_generated_noise_is_as_named_and_never_called_real(scripts, generated):
    rates = {
        case.name: np.mean(case.y != case.data["y_true"])
        for case in scripts.common.cases(generated)
    }
    assert len(rates) == 4 * 7
    assert not [name for name in rates if "real" in name]
    assert all((rate == 0) == name.endswith("clean") for name, rate in rates.items())
    for name, rate in ("symmetric40", 0.4), ("pair30", 0.3), ("instance40", 0.4):
        assert rates[f"embeddings/synthetic_{name}"] == pytest.approx(rate, abs=0.03)


def test_generated_labels_follow_their_distributions_and_votes(generated):
    with np.load(generated / "table.npz") as data:
        rows = np.arange(len(data["X"]))
        assert (data["rows_regional"][rows, data["synthetic_regional"]] > 0).all()
        assert ((data["annotations"] >= 0).sum(axis=1) == 3).all()
        assert (data["annotations"] == data["simulated_annotator"][:, None]).any(axis=1).all()


def test_peer_hoc_finds_a_known_matrix_and_the_wrong_labels(scripts, generated):
    (case,) = scripts.common.cases(generated, "digits/synthetic_pair30")
    scores = case.score(scripts.peers.hoc(case.X, case.y))
    assert scores["error"] < 0.15
    assert scores["F1"] > 0.75


def test_pac_labelling_reviews_only_its_sample_of_right_labels_and_all_wrong_ones(scripts):
    assert scripts.peers.pac_reviews(np.zeros(1000, bool), 50, 200, seed=0) == 200
    assert scripts.peers.pac_reviews(np.ones(1000, bool), 50, 200, seed=0) >= 950


def test_a_majority_shares_its_ties(scripts):
    votes = np.array([[0, 0, 1], [1, 2, -1], [-1, -1, -1]])
    expected = [[1, 0, 0], [0, 0.5, 0.5], [1 / 3] * 3]
    assert_allclose(scripts.peers.majority_shares(votes, 3), expected)


def test_the_summary_floors_errors_and_keeps_kinds_of_labels_apart(scripts, capsys):
    table = pd.DataFrame(
        {"labels": ["real", "real", "clean"], "a": [0.1, 0.4, 0.001], "b": [0.8, 0.2, 0.01]}
    )
    scripts.headline.show_ratio("Error", table, "a", "b", floor=0.02)
    assert [line.split()[1:] for line in capsys.readouterr().out.splitlines()] == [
        ["clean", "1", "0.020", "0.020", "ratio", "1.00", "0", "0"],
        ["real", "2", "0.200", "0.400", "ratio", "0.50", "1", "1"],
    ]


def write_archive(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_labels(path, labels):
    """As NumPy 1 saved a dictionary."""
    with path.open("wb") as file:
        header = {"descr": "|O", "fortran_order": False, "shape": ()}
        np.lib.format.write_array_header_1_0(file, header)
        content = pickle.dumps(np.array(labels), protocol=3)
        file.write(content.replace(b"numpy._core", b"numpy.core"))


def write_cifar(host, rng):
    """Each image's red has its class, its green its row, and its blue is random."""
    y = np.arange(N_IMAGES) % 10
    planes = np.column_stack([y, np.arange(N_IMAGES), rng.integers(256, size=N_IMAGES)])
    records = np.column_stack([y, planes.repeat(1024, axis=1)]).astype(np.uint8)
    batches = {f"data_batch_{i + 1}": part for i, part in enumerate(np.split(records, 5))}
    batches["test_batch"] = records[:10]
    files = {f"cifar-10-batches-bin/{name}.bin": part.tobytes() for name, part in batches.items()}
    write_archive(host / "cifar-10-binary.tar.gz", dict(reversed(files.items())))

    order = rng.permutation(N_IMAGES)
    np.save(host / "image_order_c10.npy", order)
    names = ["clean_label", "aggre_label", "worse_label", *(f"random_label{i}" for i in "123")]
    labels = {name: list((y[order] + shift) % 10) for shift, name in enumerate(names)}
    write_labels(host / "CIFAR-10_human_ordered.npy", labels)


def write_sentiment(host):
    """Each sentence ends with its class and its id. Of its two workers, the second is wrong."""
    rows = [
        {
            "WorkerId": f"W{(item + slot) % 3}",
            "Input.id": item,
            "Input.original_sentence": f"slow , but {item % 2} {item}",
            "Input.true_sent": ["neg", "pos"][item % 2],
            "Answer.sent": ["neg", "pos"][(item + slot) % 2],
        }
        for slot in (0, 1)
        for item in reversed(range(40))
    ]
    content = pd.DataFrame(rows).to_csv(index=False).encode()
    write_archive(host / "mturk-datasets.tar.gz", {"sentiment_polarity/mturk_answers.csv": content})


@pytest.fixture
def host(scripts, tmp_path, monkeypatch):
    """A folder in place of the hosts, and embedders that read what the inputs say of themselves."""
    host = tmp_path / "host"
    host.mkdir()
    write_cifar(host, np.random.default_rng(0))
    write_sentiment(host)
    for name, source in scripts.fetch_data.SOURCES.items():
        path = host / source.url.rpartition("/")[2]
        checksum = source.checksum and f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
        local = scripts.download.Source(path.as_uri(), checksum)
        monkeypatch.setitem(scripts.fetch_data.SOURCES, name, local)

    def embedder(embed):
        def transform(items):
            return np.array([embed(item) for item in items], dtype=float)

        return lambda *_, **__: SimpleNamespace(transform=transform)

    monkeypatch.setattr(scripts.fetch_data, "ImageEmbedder", embedder(lambda image: image[-1, -1]))
    monkeypatch.setattr(scripts.fetch_data, "TextEmbedder", embedder(lambda s: s.split()[-2:]))
    return host


def test_fetched_labels_stay_with_their_rows(scripts, host, tmp_path):
    scripts.fetch_data.fetch(tmp_path / "data", n_images=80)
    crowd, worst = (
        next(scripts.common.cases(tmp_path / "data", name)) for name in ("real_crowd", "real_worst")
    )
    y = worst.data["y_true"]
    assert_array_equal(worst.X[:, :2], np.column_stack([y, np.arange(80)]))
    assert_array_equal(worst.y, (y + 2) % 10)
    assert_array_equal(worst.data["annotations"], (y[:, None] + [3, 4, 5]) % 10)

    y, items = crowd.data["y_true"], crowd.X[:, 1].astype(int)
    assert_array_equal(crowd.X[:, 0], y)
    assert_array_equal(crowd.data["annotations"][np.arange(32), items % 3], y)
    assert set(crowd.y - y) == {-1, 0, 1}
    assert not set(items) & set(crowd.data["X_test"][:, 1])


def test_a_set_that_is_missing_is_reported_and_added_later(scripts, host, tmp_path, capsys):
    archive, folder = host / "mturk-datasets.tar.gz", tmp_path / "data"
    content = archive.read_bytes()
    archive.unlink()
    scripts.fetch_data.fetch(folder)
    by_hand = folder / "downloads" / archive.name
    assert f"Save it as {by_hand}" in capsys.readouterr().err
    assert [path.name for path in folder.glob("*.npz")] == ["cifar10n.npz"]

    by_hand.write_bytes(content)
    scripts.fetch_data.fetch(folder)
    assert "Keeping" in capsys.readouterr().out
    assert (folder / "sentiment.npz").exists()


def test_a_changed_file_is_refused(scripts, host, tmp_path):
    write_labels(host / "CIFAR-10_human_ordered.npy", {})
    with pytest.raises(scripts.download.DownloadError, match="checksum"):
        scripts.fetch_data.cifar10n(tmp_path / "downloads", N_IMAGES)


def test_labels_in_another_order_are_refused(scripts, host, tmp_path):
    np.save(host / "image_order_c10.npy", np.arange(N_IMAGES))
    with pytest.raises(scripts.download.DownloadError, match="does not match"):
        scripts.fetch_data.cifar10n(tmp_path / "downloads", N_IMAGES)


def test_a_file_of_labels_can_name_no_other_function(scripts, tmp_path):
    write_labels(tmp_path / "labels.npy", {"clean_label": os.getcwd})
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        scripts.fetch_data.read_label_dictionary(tmp_path / "labels.npy")
