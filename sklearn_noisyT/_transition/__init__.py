"""The two transition estimators, and the steps that join class scores to the noise model."""
