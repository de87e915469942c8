"""Video files, webcams and RealSense devices."""

import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import headstart as hs
from headstart.envs.camera.opencv import VideoFile, Webcam
from headstart.envs.camera.realsense import RealSense
from support.cameras import BLUE, GREEN, RED, FakeClock, FakeRealSenseDriver, wait_until


def test_video_loops_at_its_own_frame_rate(video_path):
    clock = FakeClock(max_time=0.05)
    with hs.Camera(video_path, size=(8, 12), clock=clock) as camera:
        for seconds, color in (0, RED), (0.2, BLUE), (0.4, GREEN):  # the frames between are dropped
            clock.max_time = seconds + 0.05
            wait_until(lambda: abs(clock.time - seconds) < 1e-6 and camera.read().age == 0)  # noqa: B023
            image = camera.read().image
            assert (image.shape, image.dtype) == ((8, 12, 3), np.uint8)
            np.testing.assert_allclose(image[[0, -1], 0], [color, [0, 0, 0]], atol=8)
        clock.time += 0.03
        assert camera.read().age == pytest.approx(0.03)


def test_failed_webcam_is_reopened(video_path):
    targets = []

    def open_capture(target):
        targets.append(target)
        return cv2.VideoCapture(str(video_path))  # fails after its three frames

    fake_cv2 = SimpleNamespace(**vars(cv2) | {"VideoCapture": open_capture})
    with hs.Camera(Webcam(2, fake_cv2), clock=FakeClock(max_time=3)) as camera:
        wait_until(
            lambda: len(targets) == 2 and camera.read().age == 0 and camera.read().image[0, 0, 2] > 200
        )
    assert targets == [2, 2]


def test_fake_driver_detects_calls_that_pyrealsense2_lacks(pyrealsense2):
    driver, color_stream = FakeRealSenseDriver(pyrealsense2), pyrealsense2.stream.color
    driver.create_config().enable_device(11)
    driver.create_config().enable_stream(color_stream, pyrealsense2.format.rgb8, 640, 480, 60)
    driver.create_config().enable_stream(color_stream, 640)
    method_names = [call.split("[")[0] for call in driver.invalid_calls]
    assert method_names == ["config.enable_device", "config.enable_stream"]
    with pytest.raises(AttributeError):
        driver.create_instance("device", reboot=print)


def test_realsense_streams_color_and_resets_on_close_without_waiting(driver, pyrealsense2):
    with driver.open_camera() as camera:
        expected_mode = pyrealsense2.stream.color, 640, 480, pyrealsense2.format.rgb8, 60
        assert driver.requested_config == {"serial": "11", "mode": expected_mode}
        first_image = camera.read().image
        driver.pixels[:] = BLUE
        wait_until(lambda: (camera.read().image == BLUE).all())
        assert first_image.shape == (64, 64, 3)
        assert (first_image == RED).all()
        assert not np.shares_memory(camera.read().image, camera.read().image)
    camera.close()
    assert driver.events == ["start 11", "stop 11", "reset 11"]
    assert driver.clock.time == 0
    with pytest.raises(hs.HeadstartError, match="realsense:11 is closed"):
        camera.read()
    driver.open_camera().close()  # opens while the device is restarting
    assert driver.events[3] == "start 11"


@pytest.mark.parametrize(
    ("attached_serials", "serial", "message"),
    [
        ([], None, "No RealSense"),
        (["22", "11"], None, "Several.*realsense:11, realsense:22"),
        (["11"], "33", "realsense:33 is not attached.*realsense:11"),
    ],
)
def test_missing_or_ambiguous_realsense_is_rejected(driver, attached_serials, serial, message):
    driver.attach_times = dict.fromkeys(attached_serials, 0)
    with pytest.raises(hs.InputError, match=message):
        driver.open_camera(serial)
    assert not driver.events


def test_busy_realsense_is_not_reset(driver):
    driver.state = "busy"
    with pytest.raises(hs.HeadstartError, match=r"failed to start .Device or resource busy"):
        driver.open_camera()
    assert not driver.events


@pytest.mark.parametrize(
    ("module_name", "source_class"), [("pyrealsense2", RealSense), ("cv2", Webcam), ("cv2", VideoFile)]
)
def test_missing_driver_names_the_extra(module_name, source_class, monkeypatch):
    monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(hs.InputError, match=r"camera extra: .*pip install .*opencv-python"):
        source_class("0")
