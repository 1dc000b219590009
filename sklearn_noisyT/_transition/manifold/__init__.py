"""ManifoldTransitionEstimator: its input, the training of its head, and the public class."""
