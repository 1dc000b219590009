"""NoiseCorrectedClassifier, its sources of noise, and one class for each kind of backbone."""
