"""From rows and their tags to a state: the scores that all tags share, and the fit on them."""
