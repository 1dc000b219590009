"""Training through the noise: the linear solver, and for networks the loop and its recipes."""
