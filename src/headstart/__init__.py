"""headstart: from the log of a real system to a controller that you can deploy.

The public names, and among them the table of methods, are listed in __init__.pyi. Each is imported when
it is first used, so that reading a log doesn't wait for JAX, and `headstart --help` waits for nothing.
"""

import os
import sys

import lazy_loader

# ONNX Runtime reads this when it initializes. Every import of a submodule runs this line first, and child
# processes inherit it. A value that the user has set is kept.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "gymnasium" in sys.modules:  # then registering our tasks costs nothing
    from headstart import envs  # noqa: F401
