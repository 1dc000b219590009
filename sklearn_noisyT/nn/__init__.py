"""Losses and a transition head, as plain torch modules for a training loop of your own."""

from ._head import TransitionHead
from ._losses import BackwardLoss, ForwardLoss, ReweightLoss
from ._manifold import ManifoldLoss

__all__ = ["BackwardLoss", "ForwardLoss", "ManifoldLoss", "ReweightLoss", "TransitionHead"]

# Pickled under their public names, so that the private modules stay free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
