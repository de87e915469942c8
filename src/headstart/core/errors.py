"""Exceptions that the command prints as one message, with no traceback."""


class HeadstartError(Exception):
    """An expected failure with a self-contained message. The command exits with status 1."""


class InputError(HeadstartError, ValueError):
    """Invalid input. The message names the cause and the fix. The command exits with status 2."""


class DivergedError(HeadstartError, ArithmeticError):
    """Training produced a non-finite or unbounded value."""
