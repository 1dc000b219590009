"""NoiseCorrectedClassifier, and its backbones, recipes and noise models."""

from .estimator import NoiseCorrectedClassifier

__all__ = ["NoiseCorrectedClassifier"]
