"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress

from headstart.core.terminal import STDERR

if TYPE_CHECKING:
    from headstart.runs.loop import Tick


@contextmanager
def bars() -> Iterator[Callable[[str, float, str], None]]:
    """Gives `show(name, share, detail)`. Each name gets a bar when it is first shown."""
    display = progress.Progress(
        "{task.description:<14}",
        progress.BarColumn(28),
        progress.TaskProgressColumn(),
        "{task.fields[detail]}",
        progress.TimeRemainingColumn(compact=True),
        "left",
        console=STDERR,
        refresh_per_second=4,
    )
    tasks: dict[str, progress.TaskID] = {}

    def show(name: str, share: float, detail: str) -> None:
        if name not in tasks:
            tasks[name] = display.add_task(name, total=1, detail=detail)
            display.start()
        display.update(tasks[name], completed=share, detail=detail)

    try:
        yield show
    finally:
        if tasks:
            display.stop()


@contextmanager
def training_bars() -> Iterator[Callable[[Tick], None]]:
    with bars() as show:
        yield lambda tick: show(tick.phase, tick.share, _detail(tick))


def _detail(tick: Tick) -> str:
    if not tick.real_steps and tick.position.done:
        return f"{tick.position.done:>7,} at {tick.rate:>6,.0f} updates/s"
    earned = "" if tick.recent_return is None else f", return {tick.recent_return:<7.4g}"
    return f"{tick.real_steps:>7,} steps{earned}"
