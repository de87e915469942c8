"""Waiting for a fresh frame, with a progress bar."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, Progress

from headstart.core.terminal import STDERR_CONSOLE
from headstart.envs.camera.stream import MAX_RESTART_ATTEMPTS, RESTART_TIMEOUT, FrameStream

# In seconds:
POLL_INTERVAL = 0.01
PROGRESS_DELAY = 1


def wait_for_frame(stream: FrameStream, max_age: float) -> None:
    """Block until the latest frame is at most `max_age` seconds old. Raises if the stream cannot recover."""

    def has_fresh_frame() -> bool:
        stream.check_health()
        return stream.has_frame and stream.idle_time <= max_age

    if has_fresh_frame():
        return
    bar = Progress("{task.description:<14}", BarColumn(28), "{task.fields[detail]}", console=STDERR_CONSOLE)
    task = bar.add_task("camera", total=MAX_RESTART_ATTEMPTS * RESTART_TIMEOUT, detail="")
    try:
        with _raise_on_interrupt():
            while not has_fresh_frame():
                if (idle_time := stream.idle_time) > PROGRESS_DELAY:
                    detail = f"no frame for {idle_time:.0f} s. Ctrl-C stops"
                    bar.update(task, completed=idle_time, detail=detail)
                    bar.start()
                time.sleep(POLL_INTERVAL)
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def _raise_on_interrupt() -> Iterator[None]:
    """Raise KeyboardInterrupt on the first SIGINT, even if the installed handler defers interrupts."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle_interrupt(signal_number: int, frame: Any) -> None:
        handler(signal_number, frame)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
