"""Reading, validating, splitting and writing logs of transitions. Does not import JAX."""
