"""Restarting a failed camera, and waiting for it."""

import os
import re
import signal
import threading
import time

import numpy as np
import pytest

import headstart as hs
from headstart.envs.camera import stream
from headstart.training.interrupts import defer_interrupts
from support.cameras import wait_until


def wait_for_new_frames(driver):
    frame_number = driver.frame_number
    wait_until(lambda: driver.frame_number > frame_number + 2)


@pytest.mark.parametrize("failure", ["silent", "raising", "empty", "repeating"])
def test_only_the_failed_device_is_reset_and_it_reopens_promptly(driver, failure):
    driver.attach_times["22"] = 0
    with driver.open_camera("22") as camera:
        driver.inject_failure(failure)
        wait_until(lambda: driver.reset_events)
        wait_until(lambda: driver.clock.time > 2)
        camera.wait()
        assert driver.events == ["start 22", "stop 22", "reset 22", "start 22"]
        assert camera.read().age == 0
        assert driver.clock.time <= driver.attach_times["22"] + stream.POLL_INTERVAL


@pytest.mark.parametrize(("restart_seconds", "reset_count"), [(4, 4), (np.inf, 1)])
def test_restart_attempts_are_bounded(driver, restart_seconds, reset_count, capsys):
    driver.restart_seconds = restart_seconds
    with driver.open_camera() as camera:
        driver.inject_failure(is_permanent=True)
        wait_until(lambda: driver.clock.time > 1)
        for method in camera.wait, camera.read:
            with pytest.raises(hs.HeadstartError, match=r"realsense:11 .* 3 restart attempts"):
                method()
    assert len(driver.reset_events) == reset_count  # including the reset on close
    assert 90 < driver.clock.time < stream.DRIVER_TIMEOUT
    assert re.findall(r"attempt (\d) of 3", capsys.readouterr().err) == ["1", "2", "3"]


def test_only_stable_streaming_resets_the_attempt_count(driver):
    def fail_and_recover(camera):
        start_count = driver.events.count("start 11")
        wait_for_new_frames(driver)
        driver.inject_failure()
        wait_until(lambda: camera.read() and driver.events.count("start 11") > start_count)

    with driver.open_camera() as camera:
        for _ in range(4):
            fail_and_recover(camera)
            wait_for_new_frames(driver)
            driver.clock.time += stream.STABLE_DURATION + 1
        for _ in range(3):
            fail_and_recover(camera)
        with pytest.raises(hs.HeadstartError, match="3 restart attempts"):
            fail_and_recover(camera)


def test_blocked_driver_blocks_neither_wait_nor_close(driver, monkeypatch):
    monkeypatch.setattr(stream, "CLOSE_TIMEOUT", 0.01)
    with driver.open_camera() as camera:
        driver.state = "blocked"
        wait_until(lambda: "blocked" in driver.events)
        driver.clock.time += stream.DRIVER_TIMEOUT + 1
        with pytest.raises(hs.HeadstartError, match=r"driver .* realsense:11 hangs"):
            camera.wait()
    assert not driver.reset_events
    driver.unblock_event.set()
    wait_until(lambda: driver.reset_events)


def test_wait_shows_progress_and_raises_on_the_first_sigint(driver, capsys):
    driver.clock.max_time = 3
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with driver.open_camera() as camera, defer_interrupts():
        deferring_handler = signal.getsignal(signal.SIGINT)
        driver.inject_failure()
        wait_until(lambda: driver.reset_events)
        assert camera.read().age > 2  # `read` never blocks

        def send_interrupt():
            wait_until(lambda: signal.getsignal(signal.SIGINT) is not deferring_handler)
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=send_interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            camera.wait()
        assert signal.getsignal(signal.SIGINT) is deferring_handler
    signal.signal(signal.SIGINT, previous_handler)
    assert re.search("camera .* no frame for 2 s", capsys.readouterr().err)
