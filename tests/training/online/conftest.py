import signal

import pytest


@pytest.fixture(autouse=True)
def enable_keyboard_interrupt():
    """A process that a script starts in the background ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
