"""A thread that holds the latest frame of a source, and restarts the source when it fails."""

import sys
import threading
import time
from contextlib import suppress

import numpy as np
from PIL import Image

from headstart.core.errors import HeadstartError
from headstart.envs.camera.source import DeviceNotFoundError, Pixels, Source

MAX_RESTART_ATTEMPTS = 3
# In seconds:
FRAME_TIMEOUT = 2
FIRST_FRAME_TIMEOUT = 5
RESET_DELAY = 2  # a device stays enumerated briefly after its reset
POLL_INTERVAL = 0.5
RESTART_TIMEOUT = 30
STABLE_DURATION = 10  # streaming for this long resets the attempt count
DISCOVERY_TIMEOUT = 6  # the previous process may have just reset the device
DRIVER_TIMEOUT = 120  # longer than all restart attempts, so it is reached only if a driver call blocks
CLOSE_TIMEOUT = 3


class Clock:
    """The time source of a stream, which tests replace."""

    def get_time(self) -> float:
        return time.monotonic()

    def sleep_unless(self, seconds: float, stop_event: threading.Event) -> None:
        stop_event.wait(seconds)


class _StreamClosed(BaseException):
    """Unwinds the stream's thread after `close`."""


class FrameStream:
    def __init__(self, source: Source, size: tuple[int, ...], clock: Clock) -> None:
        self._source = source
        self._size = size
        self._clock = clock
        self._stop_event = threading.Event()
        self._last_error = ""
        self._has_failed = False
        self._attempt_count = 0
        self._open_source()
        self._open_time = self._next_frame_time = clock.get_time()
        # The image and its arrival time. Replaced as a whole, so readers need no lock.
        self._latest: tuple[Pixels, float] | None = None
        self._thread = threading.Thread(target=self._run_stream, name=f"camera {source.name}", daemon=True)
        self._thread.start()

    @property
    def has_frame(self) -> bool:
        return self._latest is not None

    @property
    def idle_time(self) -> float:
        """Seconds since the latest frame, or since the source was opened."""
        last_time = self._latest[1] if self._latest else self._open_time
        return self._clock.get_time() - last_time

    def get_image_and_age(self) -> tuple[Pixels, float]:
        """Return a copy of the latest image, and its age in seconds."""
        assert self._latest is not None
        image, arrival_time = self._latest
        return image.copy(), self._clock.get_time() - arrival_time

    def check_health(self) -> None:
        """Raise HeadstartError if no further frame can arrive."""
        name, advice = self._source.name, "Check its cable and its power, or plug it in again."
        if self._stop_event.is_set():
            raise HeadstartError(f"The camera {name} is closed.")
        if self._has_failed:
            raise HeadstartError(
                f"The camera {name} failed after {MAX_RESTART_ATTEMPTS} restart attempts "
                f"({self._last_error}). {advice}"
            )
        if self.idle_time > DRIVER_TIMEOUT:
            raise HeadstartError(
                f"The driver of the camera {name} hangs: no frame for {DRIVER_TIMEOUT} s. {advice}"
            )

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join(CLOSE_TIMEOUT)

    def _open_source(self) -> None:
        """A camera that fails to start is not reset, because another process may be using it."""
        deadline = self._clock.get_time() + DISCOVERY_TIMEOUT
        while True:
            try:
                return self._source.open()
            except DeviceNotFoundError:
                if self._clock.get_time() > deadline:
                    raise
                self._sleep_unless_closed(POLL_INTERVAL)
            except RuntimeError as error:
                raise HeadstartError(
                    f"The camera {self._source.name} failed to start ({error}). "
                    "Is another program using it, or is its USB port too slow?"
                ) from None

    def _run_stream(self) -> None:
        with suppress(_StreamClosed):
            while self._restart_source(self._capture_until_error()):
                pass
        self._reset_source()
        self._has_failed = True

    def _capture_until_error(self) -> Exception:
        start_time = self._clock.get_time()
        try:
            while True:
                self._capture_frame(FRAME_TIMEOUT if self._latest else FIRST_FRAME_TIMEOUT)
                if self._clock.get_time() - start_time > STABLE_DURATION:
                    self._attempt_count = 0
        except Exception as error:
            return error

    def _capture_frame(self, timeout: float) -> None:
        self._sleep_unless_closed(self._next_frame_time - self._clock.get_time())
        deadline = self._clock.get_time() + timeout
        while (frame := self._source.grab()) is None:
            if self._clock.get_time() > deadline:
                raise TimeoutError(f"no frame for {timeout} s")
            self._sleep_unless_closed(0)
        arrival_time = self._clock.get_time()
        height, width = self._size
        image = np.array(Image.fromarray(frame).resize((width, height), Image.Resampling.BOX))
        self._latest = image, arrival_time
        self._next_frame_time = max(self._next_frame_time + self._source.period, arrival_time)

    def _restart_source(self, error: Exception) -> bool:
        """Return whether the source delivers frames again."""
        self._last_error = _format_error(error)
        while self._attempt_count < MAX_RESTART_ATTEMPTS:
            self._attempt_count += 1
            print(
                f"The camera {self._source.name} failed ({self._last_error}). "
                f"Restarting it: attempt {self._attempt_count} of {MAX_RESTART_ATTEMPTS}.",
                file=sys.stderr,
            )
            self._reset_source()
            if self._reopen_source():
                return True
        return False

    def _reopen_source(self) -> bool:
        deadline = self._clock.get_time() + RESTART_TIMEOUT
        self._sleep_unless_closed(RESET_DELAY)
        while self._clock.get_time() < deadline:
            try:
                self._source.open()
                self._capture_frame(FIRST_FRAME_TIMEOUT)
                return True
            except Exception as error:
                self._last_error = _format_error(error)
            with suppress(Exception):
                self._source.close()
            self._sleep_unless_closed(POLL_INTERVAL)
        return False

    def _reset_source(self) -> None:
        for operation in self._source.close, self._source.reset:
            with suppress(Exception):  # either may fail on a disconnected device
                operation()

    def _sleep_unless_closed(self, seconds: float) -> None:
        if seconds > 0:
            self._clock.sleep_unless(seconds, self._stop_event)
        if self._stop_event.is_set():
            raise _StreamClosed


def _format_error(error: Exception) -> str:
    return str(error).strip().rstrip(".") or type(error).__name__
