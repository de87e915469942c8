"""JAX's persistent compilation cache, which lets a second run of the same shapes start sooner."""

import os
import warnings
from pathlib import Path

import jax


def enable_compilation_cache() -> None:
    """Cache compiled programs under XDG_CACHE_HOME, unless JAX was given a cache directory."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    jax.config.update("jax_compilation_cache_dir", str(cache_home / "headstart"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.01)
    # A kill or a full disk can truncate an entry. JAX then compiles that program again, which is harmless.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")
