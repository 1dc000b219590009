"""Choosing a torch device, and keeping the caller's torch settings apart from ours."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .arrays import is_tensor
from .threads import torch_threads

# torch has one generator and one default dtype for all threads, so these take turns with them.
_GLOBAL_STATE = threading.RLock()


def _count_devices(kind: str) -> int:
    import torch

    return torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())


def check_device(device: object, X: object = None) -> str:
    """Return the name of a usable device. "auto" is where X lives, and imports nothing."""
    name = str(device)
    if name == "auto":
        return str(X.device) if is_tensor(X) else "cpu"
    if name == "cpu":
        return name
    kind, _, index = name.partition(":")
    if kind not in ("cuda", "mps") or not (index.isdigit() or name == kind):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'; got {device!r}."
        )
    import torch

    if int(index or 0) >= (found := _count_devices(kind)):
        raise ValueError(
            f"device={name!r} was asked for, but torch {torch.__version__} finds {found} "
            f"{kind.upper()} devices. Use device='cpu' or 'auto'."
        )
    return f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name


def present_device(device: object) -> object:
    """Return "auto" for a GPU that this machine lacks, so that a model fitted on one still runs."""
    kind, _, index = str(device).partition(":")
    return "auto" if kind in ("cuda", "mps") and int(index or 0) >= _count_devices(kind) else device


def training_device(device: object, X: object = None) -> str:
    """Return the device for a network: "auto" is X's if that is a GPU, or else any CUDA device."""
    import torch

    name = check_device(device, X)
    if str(device) == "auto" and name == "cpu" and torch.cuda.is_available():
        return check_device("cuda")
    return name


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

    gpu = torch.device(device)
    kind, gpus = ("cuda", []) if gpu.type == "cpu" else (gpu.type, [gpu])
    with _GLOBAL_STATE, torch.random.fork_rng(gpus, device_type=kind):
        torch.default_generator.manual_seed(seed)
        if gpu.type == "mps":
            torch.mps.manual_seed(seed)
        elif gpu.type == "cuda":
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
