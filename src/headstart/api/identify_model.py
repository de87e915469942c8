"""`hs.identify_model`"""

import os
from pathlib import Path

from headstart.core.errors import InputError
from headstart.data.log import Log
from headstart.dynamics.identification.identified_model import IdentifiedModel
from headstart.experiments.identification import run_identification


def identify_model(log: Log, *, out: str | os.PathLike[str] | None = None, seed: int = 0) -> IdentifiedModel:
    """Identify a plant model from an open-loop or closed-loop log. The log needs no reward.

    Args:
        out: A directory for the model, summary.json and report.html, which `load_model` reads.
        seed: Initializes the nonlinear model, if one is tried. The linear fit is deterministic.
    """
    if not isinstance(log, Log):
        raise InputError(
            f"Expected a Log; got {type(log).__name__}. Read a file or a frame with hs.read_log."
        )
    return run_identification(log, None if out is None else Path(out), seed)
