"""Deferring Ctrl-C to a point at which the training state is consistent."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def defer_interrupts(is_enabled: bool = True) -> Iterator[Callable[[], None]]:
    """Yield a function that raises any pending `KeyboardInterrupt`. A second Ctrl-C is raised at once."""
    is_pending = False

    def handle_signal(signal_number: int, frame: Any) -> None:
        nonlocal is_pending
        raise_pending_interrupt()
        is_pending = True

    def raise_pending_interrupt() -> None:
        if is_pending:
            raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_enabled and is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield raise_pending_interrupt
        return
    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield raise_pending_interrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
