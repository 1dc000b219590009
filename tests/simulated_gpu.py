"""A stand-in for a CUDA device, which computes on the CPU but keeps CUDA's rules on placement.

It shows where arrays are, what crosses to the host, and how much device memory is held. It says
nothing about speed, rounding, or the buffers that kernels and backward passes use inside.

It always refuses what CUDA refuses under ``torch.use_deterministic_algorithms(True)``, as far as a
call shows that. As a stand-in for Apple's mps, it also refuses float64.
"""

import functools
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch._dynamo  # optimisers load it, and it inspects functions that are patched here
from torch.overrides import TorchFunctionMode

from sklearn_noisyT._utils import execution

PLACELESS = ("device", "_parse_to", "_has_compatible_shallow_copy_type", "__set__")
PRODUCTS = ("matmul", "__matmul__", "mm", "bmm", "addmm", "einsum")
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def refuse_backward(_):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for part in value for leaf in leaves(part)]
    return [value]


def tensors_in(value):
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def is_placed(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def is_nondeterministic(name, args, kwargs):
    """Whether a call is of a kind that ``torch.use_deterministic_algorithms`` lists as raising."""
    if name == "bincount":
        return len(tensors_in([*args, *kwargs.values()])) > 1  # with weights
    if name in ("median", "nanmedian"):
        return len(args) > 1 or "dim" in kwargs
    if name in ("cumsum", "cumsum_"):
        return args[0].is_floating_point()
    if name in ("nll_loss", "cross_entropy"):
        return args[0].ndim > 2  # only the kernel for images has the check
    return name in ("histc", "kthvalue", "put_")


class SimulatedGPU(TorchFunctionMode):
    """Marks the storage of each tensor that would be on the device."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.device = torch.device(kind, 0)
        self.capacity = 2**31
        self.held = self.peak = 0
        self.downloads = []  # the shape of each tensor that went to the host
        self.n_uploads = 0  # that make the host wait
        self.seeds = []

    def release(self, n_bytes):
        self.held -= n_bytes

    def place(self, result):
        for tensor in tensors_in(result):
            assert self.kind != "mps" or tensor.dtype != torch.float64, "mps has no float64"
            if not is_placed(tensor):
                storage = tensor.untyped_storage()
                storage.on_gpu = True
                self.held += storage.nbytes()
                weakref.finalize(storage, self.release, storage.nbytes())
        self.peak = max(self.peak, self.held)
        if self.held > self.capacity:
            raise torch.cuda.OutOfMemoryError(f"{self.held:,} of {self.capacity:,} bytes")
        return result

    def move(self, tensor, device, dtype=None, copy=False, non_blocking=False):
        source = is_placed(tensor)
        target = source if device is None else device.type == self.kind
        if source and not target:
            self.downloads.append(tuple(tensor.shape))
        self.n_uploads += target and not source and not non_blocking
        moved = tensor.to(dtype or tensor.dtype, copy=copy or source != target)
        return self.place(moved) if target else moved

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in PLACELESS:
            return function(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self.move(args[0], torch.device(name))
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, non_blocking = torch._C._nn._parse_to(*args[1:], **kwargs)[:3]
            if any(map(is_placed, tensors_in(args[1:]))):  # as in to(other_tensor)
                device = self.device
            return self.move(args[0], device, dtype, copy, non_blocking)
        if name == "copy_":
            if is_placed(args[1]) and not is_placed(args[0]):
                self.downloads.append(tuple(args[1].shape))
            return function(*args, **kwargs)

        operands = [*args, *kwargs.values()]
        placed = any(map(is_placed, tensors_in(operands)))
        if placed and name == "__get__":
            answers = {"device": self.device, "is_cuda": self.kind == "cuda", "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", None)) in answers:
                return answers[attribute]
        if placed:
            self.check(name, [args[0], *args[2:]] if name.endswith("etitem__") else operands)
            assert not is_nondeterministic(name, args, kwargs), f"{name} is not deterministic"
        if kwargs.get("device") is not None:
            placed, kwargs["device"] = torch.device(kwargs["device"]).type == self.kind, "cpu"
            self.n_uploads += placed and name in ("tensor", "as_tensor", "asarray")
        if placed and name.endswith("etitem__"):
            indices = [leaf for leaf in leaves(args[1]) if hasattr(leaf, "shape")]
            self.n_uploads += sum(isinstance(x, np.ndarray) or not is_placed(x) for x in indices)
        result = function(*args, **kwargs)
        if placed and name in RECURRENT and result[0].requires_grad and not args[-3]:
            result[0].register_hook(refuse_backward)
        return self.place(result) if placed else result

    @staticmethod
    def check(name, operands):
        assert name not in ("numpy", "__array__"), "NumPy was given a device tensor"
        for leaf in leaves(operands):
            assert not isinstance(leaf, np.ndarray), f"{name} mixes NumPy with the device"
        for tensor in tensors_in(operands):
            assert is_placed(tensor) or not tensor.ndim, f"{name} mixes the host with the device"
            assert name not in PRODUCTS or tensor.is_floating_point(), "no integer products"


@contextmanager
def simulated_gpu(kind="cuda"):
    gpu, autocast = SimulatedGPU(kind), torch.autocast
    answers = {
        "is_available": kind == "cuda",
        "device_count": int(kind == "cuda"),
        "current_device": 0,
        "get_device_capability": (9, 0),
        "is_current_stream_capturing": False,
        "memory_reserved": 0,
        "memory_allocated": 0,
        "device": nullcontext(),
        **dict.fromkeys(["manual_seed", "get_rng_state", "set_rng_state"]),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu.capacity - gpu.held, gpu.capacity))
        patch.setattr(torch.mps, "manual_seed", gpu.seeds.append)
        patch.setattr(torch.mps, "get_rng_state", lambda *_: list(gpu.seeds))
        patch.setattr(torch.mps, "set_rng_state", lambda seeds, *_: gpu.seeds.__init__(seeds))
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        patch.setattr(torch, "autocast", lambda _, *args, **more: autocast("cpu", *args, **more))
        if hasattr(torch, "accelerator"):
            # In a CUDA build, each step of an optimiser asks the driver whether it is in a graph.
            stream = SimpleNamespace(is_capturing=lambda: False)
            patch.setattr(torch.accelerator, "current_stream", lambda *_: stream)
        # A mode holds in its own thread alone.
        pool = functools.partial(ThreadPoolExecutor, initializer=gpu.__enter__)
        patch.setattr(execution, "ThreadPoolExecutor", pool)
        with gpu:
            yield gpu
