"""Importing the user's objects from `module:name` strings."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headstart.core.errors import InputError


def is_import_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name))


def import_object(name: str) -> Any:
    """Return the object that `module:name` refers to. A class is instantiated with no arguments."""
    try:
        target = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{name!r} can't be imported: {error}.") from None
    if not isinstance(target, type):
        return target
    try:
        with suppress(ValueError):  # a compiled class may have no signature
            inspect.signature(target).bind()
    except TypeError as error:
        raise InputError(
            f"{name!r} is a class, and is {error}. Create an instance in its module, and name that object."
        ) from None
    return target()


def import_callable(name: str) -> Callable[[Any], Any]:
    """Return the function of an observation that `module:name` refers to."""
    target = import_object(name)
    if not callable(target):
        raise InputError(f"{name!r} is a {type(target).__name__}; expected a function of an observation.")
    return target
