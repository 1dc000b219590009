"""The state, the evidence that updates it, and the results that are read from it.

Class scores come in as plain (n, m) arrays that were made without each row's own label. Nothing
here knows which model made them.
"""
