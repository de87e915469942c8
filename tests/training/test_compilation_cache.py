import os
import subprocess
import sys

PROGRAM = """
import jax, pathlib
from headstart.training.compilation_cache import enable_compilation_cache
enable_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
expected = jax.jit(jax.lax.sin)(1.0).item()
(entry_path,) = pathlib.Path("headstart").glob("*sin*")
entry_path.write_bytes(b"")
jax.clear_caches()
assert jax.jit(jax.lax.sin)(1.0).item() == expected
"""


def test_truncated_cache_entry_is_recompiled_without_a_warning(tmp_path):
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", PROGRAM]
    process = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
