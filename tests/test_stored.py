"""What earlier releases stored still opens. The files in stored/ are never made again."""

import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier

STORED = Path(__file__).parent / "stored"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not (module.startswith("sklearn_noisyT") and "._" in f"{module}.{name}"), name
        return super().find_class(module, name)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.pickle")), ids=lambda path: path.name)
def test_a_pickle_gives_the_answers_that_it_gave(path):
    data = np.load(path.parent / "data.npz")
    stored = PublicOnly(io.BytesIO(path.read_bytes())).load()
    # As this release stores it, too.
    stored = PublicOnly(io.BytesIO(pickle.dumps(stored))).load()
    if path.stem == "scorer":
        model = pickle.loads((path.parent / "linear.pickle").read_bytes())
        answer = stored(model, data["X"], data["y"])
    elif hasattr(stored, "predict_noisy_proba"):
        answer = stored.predict_noisy_proba(data["X"][:20])
    else:
        answer = stored.transform(data["X"][:20])
    assert_allclose(answer, data[path.stem], atol=1e-4)


def test_a_checkpoint_resumes(tmp_path):
    data, (path,) = np.load(STORED / "1" / "data.npz"), (STORED / "1").glob("*.pt")
    shutil.copy(path, tmp_path)
    model = NoiseCorrectedClassifier(torch.nn.Linear, max_epochs=3, checkpoint_dir=tmp_path)
    model.fit(data["X"], data["y"])
    assert model.history_[:2] == torch.load(path, weights_only=True)["history"]
    assert_allclose(model.predict_proba(data["X"][:20]), data["resumed"], atol=0.01)


def test_a_pickle_from_a_later_format_is_refused():
    state = {**HOCTransitionEstimator().__getstate__(), "_format_version": 999}
    with pytest.raises(ValueError, match="Upgrade the package"):
        HOCTransitionEstimator().__setstate__(state)
