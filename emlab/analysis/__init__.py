"""A user's own file: fit a model to it, apply a saved one, and write out the results."""
