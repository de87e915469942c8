"""Flags from settings classes. Values stay text: the classes convert and check them."""

import argparse
import dataclasses
import re
import sys
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

from headstart.cli.main import COMMANDS
from headstart.core.errors import InputError
from headstart.core.imports import imported, is_import_name
from headstart.core.settings import Settings, flag

SHIELD = "\0"  # no argument can hold this


class Parser(argparse.ArgumentParser):
    """Gives only the options that were typed, takes values with a leading minus, and raises errors."""

    def __init__(self, command: str, add_help: bool = True) -> None:
        super().__init__(
            f"headstart {command}",
            description=COMMANDS[command],
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            add_help=add_help,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.replace(SHIELD, '')}. See `{self.prog} --help`.")

    def add_settings(self, title: str, *classes: type[Settings]) -> None:
        group = self.add_argument_group(title)
        for cls in classes:
            hints = typing.get_type_hints(cls)
            for field in dataclasses.fields(cls):
                group.add_argument(flag(field.name), **_describe(field, hints[field.name]))

    def options(self, arguments: Sequence[str], allow_others: bool = False) -> dict[str, Any]:
        # We have no short flags but -h, so `-abs(x)` and `-1e3` are values.
        shielded = [SHIELD + word if re.match(r"-(?!-|h$).", word) else word for word in arguments]
        parsed = self.parse_known_args(shielded)[0] if allow_others else self.parse_args(shielded)
        return {name: _unshielded(value) for name, value in vars(parsed).items()}


def find_modules_here(*names: str) -> None:
    """Let `module:name` mean a file in the working folder, after all that is installed."""
    if any(":" in name for name in names):
        sys.path.append(str(Path.cwd()))


def add_supplied(parser: Parser) -> None:
    parser.add_argument(
        "--controller", metavar="module:function", help="The controller that you already have, or a run."
    )
    parser.add_argument(
        "--features",
        metavar="module:function",
        help="From an observation to the numbers that a learner takes.",
    )


def add_force(parser: Parser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="Use the best candidate of an auto run that delivered none."
    )


def add_task(parser: Parser) -> None:
    parser.add_argument("--model", metavar="module:object", help="For a planner: your model of the system.")
    parser.add_argument(
        "--env-option",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="Arguments of the environment, such as ice=0.8.",
    )


def policy_named(options: Mapping[str, Any]) -> Any:
    """The function that `module:name` means, or a run with the user's functions. Other names stay."""
    name = options["policy"]
    supplied = {key: options[key] for key in ("controller", "features") if key in options}
    find_modules_here(name, *supplied.values())
    if options.get("force") and not Path(name).exists():
        raise InputError(f"--force applies to a run, and there is no run at {name!r}.")
    supplied |= {key: True for key in ("planner", "force") if options.get(key)}
    if supplied:
        from headstart.api.load import load

        return load(name, **supplied)
    return imported(name) if is_import_name(name) and not Path(name).exists() else name


def _unshielded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unshielded, value))
    return value.removeprefix(SHIELD) if isinstance(value, str) else value


def _describe(field: dataclasses.Field[Any], hint: Any) -> dict[str, Any]:
    text, origin = field.metadata["help"], typing.get_origin(hint)
    if field.default and field.default is not dataclasses.MISSING:
        text += f" Default: {' '.join(map(str, field.default)) if origin is tuple else field.default}."
    if hint is bool:
        return {"action": argparse.BooleanOptionalAction, "help": text}
    if field.name == "render":
        return {"nargs": "?", "const": "show", "metavar": field.metadata["metavar"], "help": text}
    # A choice, or else nothing or a number. `int | None` is such a union too.
    if origin is typing.Union and typing.get_origin(typing.get_args(hint)[0]) is Literal:
        origin, hint = Literal, typing.get_args(hint)[0]
    metavar = field.metadata["metavar"] or ("|".join(typing.get_args(hint)) if origin is Literal else "N")
    many = {"nargs": "+", "action": "extend"} if origin in (tuple, dict) else {}
    return {"metavar": metavar, "help": text, **many}
