"""An argument parser with flags generated from `Config` classes, which convert and validate the values."""

import argparse
import re
import typing
from collections.abc import Sequence
from typing import Any, NoReturn

from headstart.cli.main import COMMANDS
from headstart.core.config import Config, Option, format_flag
from headstart.core.errors import InputError
from headstart.core.option_values import get_literal_choices

ESCAPE_PREFIX = "\0"  # marks a value that starts with a minus sign; no real argument can contain it
FLAG_ONLY_VALUES = {"render": "show"}  # options whose value may be omitted


class CommandParser(argparse.ArgumentParser):
    """Returns only the options that were typed, accepts values with a leading minus, and raises errors."""

    def __init__(self, command: str, add_help: bool = True) -> None:
        super().__init__(
            f"headstart {command}",
            description=COMMANDS[command],
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            add_help=add_help,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.replace(ESCAPE_PREFIX, '')}. See `{self.prog} --help`.")

    def add_config_group(self, title: str, *config_classes: type[Config]) -> None:
        """Add a help section for these options. Common ones go to the first section instead."""
        group = self.add_argument_group(title)
        for config_class in config_classes:
            for key, option in config_class.get_declared_options().items():
                (self if option.is_common else group).add_argument(format_flag(key), **_describe_flag(option))

    def parse_options(self, arguments: Sequence[str], allow_unknown: bool = False) -> dict[str, Any]:
        # The only short flag is -h, so `-abs(x)` and `-1e3` are values.
        escaped = [ESCAPE_PREFIX + word if re.match(r"-(?!-|h$).", word) else word for word in arguments]
        parsed = self.parse_known_args(escaped)[0] if allow_unknown else self.parse_args(escaped)
        return {key: _unescape_value(value) for key, value in vars(parsed).items()}


def _unescape_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unescape_value, value))
    return value.removeprefix(ESCAPE_PREFIX) if isinstance(value, str) else value


def _describe_flag(option: Option) -> dict[str, Any]:
    """Return the keyword arguments of `add_argument`."""
    help_text, is_collection = option.help, typing.get_origin(option.annotation) in (tuple, dict)
    if option.default:
        help_text += f" Default: {' '.join(map(str, option.default)) if is_collection else option.default}."
    if option.annotation is bool:
        return {"action": argparse.BooleanOptionalAction, "help": help_text}
    metavar = option.metavar or "|".join(get_literal_choices(option.annotation)) or "N"
    keywords: dict[str, Any] = {"metavar": metavar, "help": help_text}
    if option.key in FLAG_ONLY_VALUES:
        return keywords | {"nargs": "?", "const": FLAG_ONLY_VALUES[option.key]}
    return keywords | {"nargs": "+", "action": "extend"} if is_collection else keywords
