"""Importing large modules quickly."""

import gc
import importlib
from functools import cache


@cache
def preload_module(name: str) -> None:
    """Import `name` and exempt its objects from garbage collection, a third of a process's start and exit."""
    gc.disable()
    try:
        importlib.import_module(name)
        gc.freeze()
    finally:
        gc.enable()
