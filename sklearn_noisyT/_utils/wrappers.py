"""Looking inside modules that are compiled, scripted, or spread over several GPUs."""

import copy
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch.nn import Module


def unwrapped(module: "Module") -> "Module":
    """Return the module without ``torch.compile`` and ``DataParallel``, at any depth.

    Those hide the signature of ``forward``, skip hooks or run them on parts of a batch, and tie the
    module to certain devices. The result shares its weights and its hooks with the module.
    """
    import torch

    if isinstance(module, torch.nn.DataParallel):
        return unwrapped(module.module)
    if is_scripted(module):
        return module
    if (compiled := module._modules.get("_orig_mod")) is not None:
        return unwrapped(compiled)
    children = {
        name: None if child is None else unwrapped(child) for name, child in module._modules.items()
    }
    if all(child is module._modules[name] for name, child in children.items()):
        return module
    shallow = copy.copy(module)
    shallow._modules = children
    return shallow


def is_scripted(module: "Module") -> bool:
    """Whether it was scripted or traced. Such a module runs no hooks."""
    import torch

    return isinstance(module, torch.jit.ScriptModule)


def is_layer(module: "Module", kinds: tuple[type, ...]) -> bool:
    """As ``isinstance``, also for a scripted layer, which keeps only the name of its class."""
    if is_scripted(module):
        return module.original_name in [kind.__name__ for kind in kinds]
    return isinstance(module, kinds)
