"""From class scores and labels to T and the posterior of each row's true class.

Scores come in as plain (n, m) arrays that were made without each row's own label. Nothing here
knows which model made them.
"""
