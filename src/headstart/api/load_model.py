"""`hs.load_model`"""

import os
from pathlib import Path

from headstart.core.errors import InputError
from headstart.dynamics.identification.identified_model import IdentifiedModel, read_model
from headstart.storage.run_directory import MODEL_FILE


def load_model(directory: str | os.PathLike[str]) -> IdentifiedModel:
    """Load the model that `headstart identify` wrote, or its file. Loading runs no stored code."""
    path = Path(directory, MODEL_FILE) if Path(directory).is_dir() else Path(directory)
    if not path.is_file():
        raise InputError(f"{path}: there is no such model. Give the --out directory of `headstart identify`.")
    return read_model(path)
