"""A fake clock and a fake RealSense driver. No device is ever opened."""

import re
import threading
import time
from types import SimpleNamespace

import numpy as np

import headstart as hs
from headstart.envs.camera.realsense import RealSense
from headstart.envs.camera.stream import Clock

RED, GREEN, BLUE = 255 * np.eye(3, dtype=np.uint8)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class FakeClock(Clock):
    """Advances only while a stream sleeps or its device times out, and not beyond `max_time`."""

    def __init__(self, max_time=np.inf):
        self.time, self.max_time = 0.0, max_time

    def get_time(self):
        return self.time

    def sleep_unless(self, seconds, stop_event):
        while self.time + seconds > self.max_time and not stop_event.wait(0.001):
            pass
        self.time += seconds


class FakeRealSenseDriver:
    """Simulates devices, and records in `invalid_calls` each call that matches no pyrealsense2 signature."""

    def __init__(self, pyrealsense2, *serials):
        self.pyrealsense2, self.clock = pyrealsense2, FakeClock()
        self.invalid_calls, self.events, self.requested_config = [], [], {}
        self.attach_times = dict.fromkeys(serials, 0.0)
        self.state, self.state_after_reset, self.restart_seconds = "streaming", "streaming", 4
        self.pixels = np.tile(RED, (480, 640, 1))  # one reused buffer, as in the driver's pool
        self.frame_number = 0
        self.unblock_event = threading.Event()

    @property
    def reset_events(self):
        return [event for event in self.events if event.startswith("reset")]

    def open_camera(self, serial=None, **options):
        module = SimpleNamespace(
            **{name: getattr(self.pyrealsense2, name) for name in ("stream", "format", "camera_info")},
            context=self.add_signature_check("context", "__init__", self.create_context),
            config=self.add_signature_check("config", "__init__", self.create_config),
            pipeline=self.add_signature_check("pipeline", "__init__", self.create_pipeline),
        )
        return hs.Camera(RealSense(serial, module), clock=self.clock, **options)

    def inject_failure(self, state="silent", is_permanent=False):
        self.state_after_reset, self.state = state if is_permanent else "streaming", state

    def add_signature_check(self, class_name, method_name, function):
        """pybind11 writes each overload's signature into the docstring."""
        docstring = getattr(getattr(self.pyrealsense2, class_name), method_name).__doc__
        overloads = [
            re.findall(r", [\w-]+: ([\w.]+)[^,=]*(=)?", parameters)
            for parameters in re.findall(rf"{method_name}\(self: [\w.]+(.*)\) ->", docstring)
        ]

        def call_function(*arguments):
            types = [getattr(argument, "class_name", type(argument).__name__) for argument in arguments]
            if not any(
                types == [annotation.split(".")[-1] for annotation, _ in overload[: len(types)]]
                and all(default for _, default in overload[len(types) :])
                for overload in overloads
            ):
                self.invalid_calls.append(f"{class_name}.{method_name}{types}")
            return function(*arguments)

        return call_function

    def create_instance(self, class_name, **methods):
        methods = {name: self.add_signature_check(class_name, name, methods[name]) for name in methods}
        return SimpleNamespace(class_name=class_name, **methods)

    def create_context(self):
        serials = [serial for serial, seconds in self.attach_times.items() if seconds <= self.clock.time]
        return self.create_instance("context", query_devices=lambda: list(map(self.create_device, serials)))

    def create_device(self, serial):
        def reset_hardware():
            self.events.append(f"reset {serial}")
            self.attach_times[serial] = self.clock.time + self.restart_seconds
            self.state = self.state_after_reset

        info = {self.pyrealsense2.camera_info.serial_number: serial}
        return self.create_instance("device", get_info=info.__getitem__, hardware_reset=reset_hardware)

    def create_config(self):
        return self.create_instance(
            "config",
            enable_device=lambda serial: self.requested_config.update(serial=serial),
            enable_stream=lambda *mode: self.requested_config.update(mode=mode),
        )

    def create_pipeline(self):
        started_serials = []

        def start_pipeline(config):
            if self.state == "busy":
                raise RuntimeError("Device or resource busy")
            started_serials.append(self.requested_config["serial"])
            self.events.append(f"start {started_serials[0]}")

        def stop_pipeline():
            if len(started_serials) != 1:
                self.invalid_calls.append("stop without exactly one start")
            self.events.append(f"stop {started_serials.pop()}")

        return self.create_instance(
            "pipeline", start=start_pipeline, stop=stop_pipeline, try_wait_for_frames=self.wait_for_frames
        )

    def wait_for_frames(self, timeout_ms):
        if self.state == "raising":
            raise RuntimeError("Device disconnected")
        if self.state == "blocked":
            self.events.append("blocked")
            self.unblock_event.wait()
        if self.state == "streaming":
            time.sleep(0.003)
            self.frame_number += 1
        else:
            time.sleep(0)
            self.clock.time = min(self.clock.time + timeout_ms / 1000, self.clock.max_time)
        frame = self.create_instance(
            "video_frame", get_data=lambda: self.pixels, get_frame_number=lambda: self.frame_number
        )
        frames = self.create_instance(
            "composite_frame", get_color_frame=lambda: self.state != "empty" and frame
        )
        return self.state != "silent", frames
