"""A camera for an environment or a control loop."""

import atexit
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from headstart.core.observation_keys import get_frame_age_key
from headstart.envs.camera.frame_polling import wait_for_frame
from headstart.envs.camera.options import DEFAULT_MAX_AGE, DEFAULT_SIZE, CameraConfig, create_source
from headstart.envs.camera.source import Pixels, Source
from headstart.envs.camera.stream import Clock, FrameStream

FRAME_KEY, SENSOR_KEY = "frame", "readings"


class Frame(NamedTuple):
    image: Pixels
    age: float  # seconds since this process received it

    def beside(self, readings: Any = None, key: str = FRAME_KEY) -> dict[str, Any]:
        """Build the observation that `WithCamera` would return. `readings=None` matches `only=True`."""
        if not isinstance(readings, Mapping):
            readings = {} if readings is None else {SENSOR_KEY: readings}
        return {**readings, key: self.image, get_frame_age_key(key): np.array([self.age], np.float32)}


class Camera:
    """Streams frames in a background thread until it is closed. The constructor waits for the first frame.

    Args:
        source: "realsense", "realsense:SERIAL", an OpenCV device index or path, a video file, or a Source.
        size: The height and width to which frames are resized.
        max_age: The age in seconds above which a frame is stale.
    """

    def __init__(
        self,
        source: str | int | os.PathLike[str] | Source,
        size: Sequence[int] = DEFAULT_SIZE,
        max_age: float = DEFAULT_MAX_AGE,
        *,
        clock: Clock | None = None,
    ) -> None:
        config = CameraConfig.from_options({"camera_size": size, "camera_max_age": max_age})
        self.size, self.max_age = config.camera_size, config.camera_max_age
        self.source = source if isinstance(source, Source) else create_source(str(source))
        self._stream = FrameStream(self.source, self.size, clock or Clock())
        atexit.register(self.close)
        try:
            self.wait()
        except BaseException:
            self.close()
            raise

    def read(self) -> Frame:
        """Return the latest frame without blocking. Raises HeadstartError if the stream cannot recover."""
        self._stream.check_health()
        return self.get_latest_frame()

    def get_latest_frame(self) -> Frame:
        """Return the latest frame, even if the stream has failed."""
        return Frame(*self._stream.get_image_and_age())

    def wait(self) -> None:
        """Block until the latest frame is not stale, with a progress bar. Ctrl-C or `close` interrupts it."""
        wait_for_frame(self._stream, self.max_age)

    def close(self) -> None:
        """Stop the stream and reset the device, without waiting for it to restart."""
        atexit.unregister(self.close)
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()
