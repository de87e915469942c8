"""The color stream of an Intel RealSense."""

from typing import Any

import numpy as np

from headstart.core.errors import InputError
from headstart.envs.camera.source import DeviceNotFoundError, Pixels, Source, import_driver

WIDTH, HEIGHT, FRAME_RATE = 640, 480, 60
GRAB_TIMEOUT_MS = 100


class RealSense(Source):
    """Without `serial`, `open` binds to the only attached device. `driver` replaces pyrealsense2 in tests."""

    def __init__(self, serial: str | None = None, driver: Any = None) -> None:
        self.name = f"realsense:{serial}" if serial else "realsense"
        self._serial = serial
        self._driver = driver or import_driver("pyrealsense2")
        self._pipeline: Any = None
        self._last_frame_number: int | None = None

    def open(self) -> None:
        driver = self._driver
        self._serial = self._select_serial()
        self.name = f"realsense:{self._serial}"
        config, pipeline = driver.config(), driver.pipeline()  # a reset invalidates the previous pipeline
        config.enable_device(self._serial)
        config.enable_stream(driver.stream.color, WIDTH, HEIGHT, driver.format.rgb8, FRAME_RATE)
        pipeline.start(config)
        self._pipeline, self._last_frame_number = pipeline, None

    def grab(self) -> Pixels | None:
        has_frames, frames = self._pipeline.try_wait_for_frames(GRAB_TIMEOUT_MS)
        frame = has_frames and frames.get_color_frame()
        if (
            not frame or frame.get_frame_number() == self._last_frame_number
        ):  # a repeat must not reset the age
            return None
        self._last_frame_number = frame.get_frame_number()
        return np.asarray(frame.get_data())

    def close(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            pipeline.stop()

    def reset(self) -> None:
        if self._serial in (devices := self._list_devices()):
            devices[self._serial].hardware_reset()

    def _list_devices(self) -> dict[str, Any]:
        serial_key = self._driver.camera_info.serial_number
        return {device.get_info(serial_key): device for device in self._driver.context().query_devices()}

    def _select_serial(self) -> str:
        serials = sorted(self._list_devices())
        names = ", ".join(f"realsense:{serial}" for serial in serials)
        if not serials:
            raise DeviceNotFoundError("No RealSense is attached.")
        if self._serial and self._serial not in serials:
            raise DeviceNotFoundError(f"{self.name} is not attached. Attached devices: {names}.")
        if not self._serial and len(serials) > 1:
            raise InputError(f"Several RealSense cameras are attached. Select one: {names}.")
        return self._serial or serials[0]
