"""The console for progress bars. Bars can be displayed together only if they share a console."""

from rich.console import Console

STDERR_CONSOLE = Console(stderr=True)
