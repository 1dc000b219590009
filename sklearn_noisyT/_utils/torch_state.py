"""Keeping the caller's torch settings out of our work, and ours out of the caller's."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .threads import torch_threads

# torch has one generator and one default dtype for all threads, so these take turns with them.
_GLOBAL_STATE = threading.RLock()


@contextmanager
def torch_context(n_jobs: int | None) -> Iterator[None]:
    """Work in ``n_jobs`` threads, with gradients on and autocast off."""
    import torch

    with ExitStack() as stack:
        stack.enter_context(torch_threads(n_jobs))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda", "mps"):
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    """Seed torch for a while, and then give the caller's random state back."""
    import torch

    gpus = [torch.device(device)] if device.startswith("cuda") else []
    with _GLOBAL_STATE, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def single_precision() -> Iterator[None]:
    """Build our own layers in float32. A cast would not do, as the dtype changes random draws."""
    import torch

    with _GLOBAL_STATE:
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(before)
