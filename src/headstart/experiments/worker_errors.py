"""Errors that can be sent from a worker to its parent."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from headstart.core.errors import HeadstartError, InputError


@contextmanager
def convert_to_plain_errors() -> Iterator[None]:
    """Replace any exception, which may hold objects that can't be pickled, by one with only a message."""
    try:
        yield
    except HeadstartError as error:
        error_class = InputError if isinstance(error, InputError) else HeadstartError
        raise error_class(" ".join([str(error), *getattr(error, "__notes__", ())])) from None
    except Exception as error:
        raise HeadstartError("".join(traceback.format_exception_only(error)).strip()) from None
