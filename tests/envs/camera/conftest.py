import cv2
import numpy as np
import pytest

from support.cameras import BLUE, GREEN, RED, FakeRealSenseDriver


@pytest.fixture
def pyrealsense2():
    return pytest.importorskip("pyrealsense2", exc_type=ModuleNotFoundError)


@pytest.fixture
def driver(pyrealsense2):
    yield (driver := FakeRealSenseDriver(pyrealsense2, "11"))
    assert not driver.invalid_calls


@pytest.fixture
def video_path(tmp_path):
    """A red, a green and a blue frame, at 10 frames per second. The lower half is black."""
    path = tmp_path / "video.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (48, 32))
    for color in RED, GREEN, BLUE:
        writer.write(np.concatenate([np.tile(color[::-1], (16, 48, 1)), np.zeros((16, 48, 3), np.uint8)]))
    writer.release()
    return path
