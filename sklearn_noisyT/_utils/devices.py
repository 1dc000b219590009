"""From a ``device`` parameter to the name of a torch device."""

from .arrays import is_tensor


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
