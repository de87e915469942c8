"""Function approximators, input and reward normalization, and the shared gradient step."""
