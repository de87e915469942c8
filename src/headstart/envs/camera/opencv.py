"""Frame sources that OpenCV reads: webcams and video files."""

import math
from pathlib import Path
from typing import Any

from headstart.core.errors import InputError
from headstart.envs.camera.source import Pixels, Source, import_driver

DEFAULT_FRAME_RATE = 30  # for a file that declares none


class _OpenCVSource(Source):
    """`driver` replaces the cv2 module, for tests."""

    def __init__(self, target: int | str, driver: Any = None) -> None:
        self.name = str(target)
        self._target = target
        self._cv2 = driver or import_driver("cv2")
        self._capture: Any = None

    def close(self) -> None:
        capture, self._capture = self._capture, None
        if capture:
            capture.release()

    def _open_capture(self, error_message: str) -> None:
        self._capture = self._cv2.VideoCapture(self._target)
        if not self._capture.isOpened():
            self.close()
            raise InputError(error_message)

    def _read_frame(self) -> Pixels | None:
        has_frame, bgr_frame = self._capture.read()
        return self._cv2.cvtColor(bgr_frame, self._cv2.COLOR_BGR2RGB) if has_frame else None


class Webcam(_OpenCVSource):
    """A device, selected by index or path. It has no hardware reset."""

    def open(self) -> None:
        self._open_capture(f"OpenCV cannot open the camera {self.name}. Is it attached and not in use?")
        self._capture.set(self._cv2.CAP_PROP_BUFFERSIZE, 1)  # a queued frame would get too low an age

    def grab(self) -> Pixels:
        if (frame := self._read_frame()) is None:
            raise OSError("the device returned no frame")
        return frame


class VideoFile(_OpenCVSource):
    """A video that loops at its own frame rate, independently of the consumer."""

    def __init__(self, path: str | Path, driver: Any = None) -> None:
        super().__init__(str(Path(path).resolve()), driver)
        self._first_frame: Pixels | None = None  # read by `open` to validate the file

    def open(self) -> None:
        error_message = f"{self.name} is not a video that OpenCV can read."
        self._open_capture(error_message)
        frame_rate = self._capture.get(self._cv2.CAP_PROP_FPS)
        self.period = 1 / (frame_rate if 0 < frame_rate < math.inf else DEFAULT_FRAME_RATE)
        self._first_frame = self._read_frame()
        if self._first_frame is None:
            self.close()
            raise InputError(error_message)

    def grab(self) -> Pixels | None:
        if self._first_frame is None:
            if (frame := self._read_frame()) is not None:
                return frame
            self.close()  # reopen, because some formats cannot seek
            self.open()
        frame, self._first_frame = self._first_frame, None
        return frame
