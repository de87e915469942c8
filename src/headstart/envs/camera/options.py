"""Camera options, and the parsing of a source name."""

from pathlib import Path

from headstart.core.config import Config, declare_option
from headstart.core.errors import InputError
from headstart.data.arrays import MIN_IMAGE_SIDE
from headstart.envs.camera.opencv import VideoFile, Webcam
from headstart.envs.camera.realsense import RealSense
from headstart.envs.camera.source import Source

DEFAULT_SIZE = (64, 64)
DEFAULT_MAX_AGE = 0.25  # seconds
SOURCE_HELP = "realsense, realsense:SERIAL, an OpenCV device index or path, or a video file"


class CameraConfig(Config):
    camera: str | None = declare_option(
        None, f"Add the latest frame of this source to each observation: {SOURCE_HELP}.", "SOURCE"
    )
    camera_size: tuple[int, ...] = declare_option(
        DEFAULT_SIZE, "Frame height and width, in pixels.", at_least=MIN_IMAGE_SIDE, at_most=4096
    )
    camera_max_age: float = declare_option(
        DEFAULT_MAX_AGE, "Age above which a frame is stale and triggers the fallback.", "SECONDS", above=0
    )
    camera_only: bool = declare_option(False, "Omit the environment's own observation.")

    def validate_options(self) -> None:
        if len(self.camera_size) != 2:
            raise InputError(
                f"--camera-size takes a height and a width, such as 64 64; got {self.camera_size}."
            )


def create_source(name: str) -> Source:
    kind, _, serial = name.partition(":")
    if kind == "realsense":
        return RealSense(serial or None)
    if name.isdecimal():
        return Webcam(int(name))
    if Path(name).is_char_device():
        return Webcam(name)
    if Path(name).is_file():
        return VideoFile(name)
    raise InputError(f"--camera: there is no file or device {name!r}. Expected {SOURCE_HELP}.")
