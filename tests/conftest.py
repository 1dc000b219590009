import pytest
from hypothesis import settings

from samples import noisy_blobs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs CUDA")


@pytest.fixture(scope="session")
def blobs():
    """Three separate classes, and asymmetric noise. Read-only, so that no code may change them."""
    sample = noisy_blobs(1500)
    for array in sample:
        array.setflags(write=False)
    return sample
