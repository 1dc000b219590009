"""The one training loop, and the recipes that run on it. Importing its modules loads torch."""
