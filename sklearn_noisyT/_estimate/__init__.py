"""From rows and labels to the first state: fitting the class scores and the noise model."""
