"""Comparison of the stored state of two online runs."""

import numpy as np
from safetensors.numpy import load_file


def has_same_checkpoint(run_directory, other_run_directory):
    """Return whether both runs stored the same experience and the same training state, bit for bit."""
    directories = run_directory, other_run_directory
    arrays, other_arrays = (load_file(path / "checkpoint/state.safetensors") for path in directories)
    experience, other_experience = ((path / "experience.parquet").read_bytes() for path in directories)
    has_same_arrays = all(np.array_equal(arrays[name], other_arrays[name]) for name in arrays)
    return experience == other_experience and has_same_arrays
