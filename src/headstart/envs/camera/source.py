"""The interface of a frame source."""

import importlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.extras import describe_missing_extra

type Pixels = NDArray[np.uint8]  # [height, width, 3], RGB


class DeviceNotFoundError(InputError):
    """The device is not attached, or is restarting."""


class Source(ABC):
    """A frame source. One thread at a time calls its methods. An exception from `grab` triggers a restart."""

    name: str  # the value of --camera that selects it
    period = 0.0  # seconds between frames, for a source whose `grab` does not block

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def grab(self) -> Pixels | None:
        """Return the next frame, or None after a short timeout. The next call may overwrite the array."""

    @abstractmethod
    def close(self) -> None:
        """Release the source. Must be idempotent."""

    def reset(self) -> None:  # noqa: B027
        """Request a hardware restart, if supported, without waiting for it."""


def import_driver(module_name: str) -> Any:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        if error.name == module_name and isinstance(error, ModuleNotFoundError):
            advice = describe_missing_extra("This camera", "camera")
            raise InputError(f"{module_name} is missing. {advice}") from None
        raise InputError(f"{module_name} is installed but cannot be loaded: {error}.") from None
