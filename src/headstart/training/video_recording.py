"""Recording frames to a GIF file, or showing them in the terminal."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rich.console import Console
from rich.live import Live
from rich.style import Style
from rich.text import Text

from headstart.core.errors import InputError
from headstart.storage.atomic_write import write_atomically

type RenderFunction = Callable[[Any], Any]  # maps a state to an RGB array
type FrameCallback = Callable[[Any], None]  # receives each state in turn

TERMINAL_TARGET = "show"
MAX_FRAMES = 400
FRAME_SECONDS = 0.08


@contextmanager
def record_video(target: str, render_frame: RenderFunction) -> Iterator[FrameCallback]:
    """Yield a callback that adds a state to the video.

    `target` is "show" for the terminal, or the path of a .gif file, which is written on exit.
    """
    if target != TERMINAL_TARGET and not target.lower().endswith(".gif"):
        raise InputError(f"--render is {target!r}; expected {TERMINAL_TARGET!r} or the path of a .gif file.")

    def render_image(state: Any) -> Image.Image:
        frame = render_frame(state)
        try:
            return Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB")
        except TypeError, ValueError, IndexError:
            raise InputError(f"--render: render() returned {frame!r:.60}; expected an RGB array.") from None

    if target == TERMINAL_TARGET:
        recorder = _show_in_terminal(render_image)
    else:
        recorder = _record_gif(render_image, Path(target))
    with recorder as add_frame:
        yield add_frame


@contextmanager
def _record_gif(render_image: Callable[[Any], Image.Image], path: Path) -> Iterator[FrameCallback]:
    """Keep at most `MAX_FRAMES` evenly spaced frames by doubling the stride, plus the last frame."""
    frames: list[Image.Image] = []
    state_count, stride, last_state = 0, 1, None
    path.parent.mkdir(parents=True, exist_ok=True)

    def add_frame(state: Any) -> None:
        nonlocal state_count, stride, last_state
        if state_count % stride == 0:
            frames.append(render_image(state))
        if len(frames) > MAX_FRAMES:
            frames[:] = frames[::2]
            stride *= 2
        state_count += 1
        last_state = state

    try:
        yield add_frame
    finally:
        if frames:
            if (state_count - 1) % stride:
                frames.append(render_image(last_state))
            gif = io.BytesIO()
            frames[0].save(
                gif, "GIF", save_all=True, append_images=frames[1:], duration=1000 * FRAME_SECONDS, loop=0
            )
            write_atomically(path, gif.getvalue())


@contextmanager
def _show_in_terminal(render_image: Callable[[Any], Image.Image]) -> Iterator[FrameCallback]:
    """Draw two pixels per character on stderr. On a terminal, each frame lasts `FRAME_SECONDS`."""
    console = Console(stderr=True)

    def add_frame(state: Any) -> None:
        deadline = time.monotonic() + (FRAME_SECONDS if console.is_terminal else 0)
        image = render_image(state)
        image.thumbnail((console.width, 2 * console.height - 6))
        color_rows = [[f"#{bytes(pixel).hex()}" for pixel in row] for row in np.asarray(image)]
        text = Text()
        for upper_row, lower_row in zip(color_rows[::2], color_rows[1::2], strict=False):
            text.append_tokens(
                ("▀", Style(color=upper, bgcolor=lower))
                for upper, lower in zip(upper_row, lower_row, strict=True)
            )
            text.append("\n")
        live.update(text, refresh=True)
        time.sleep(max(deadline - time.monotonic(), 0))

    with Live(console=console, auto_refresh=False) as live:
        yield add_frame
