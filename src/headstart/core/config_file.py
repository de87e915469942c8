"""Options in TOML files, and the untyped values of `--env-option`."""

import json
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from headstart.core.errors import InputError
from headstart.core.option_values import wrap_in_list

_STRING_KEYS = "env", "out", "preset", "init", "model", "controller", "features"


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the options in a TOML file, with hyphens in their keys replaced by underscores."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} can't be read as TOML: {error}.") from None
    for key in _STRING_KEYS:
        if not isinstance(table.get(key, ""), str):
            raise InputError(f"{path}: {key!r} should be text, in quotes; got {table[key]!r:.60}.")
    return {key.replace("-", "_"): value for key, value in table.items()}


def format_config_file(options: Mapping[str, Any]) -> str:
    """Return `options` as TOML, omitting those that are None."""
    table = {key: value for key, value in options.items() if value is not None}
    env_options = table.get("env_option")
    if isinstance(env_options, dict) and "null" in json.dumps(env_options):
        # TOML has no null, so these are written in their command-line form.
        table["env_option"] = [f"{name}={json.dumps(value)}" for name, value in env_options.items()]
    return tomli_w.dumps(table)


def parse_env_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options["env_option"]` as a dict. In NAME=VALUE, VALUE is JSON if it parses, or else text."""
    pairs = options.get("env_option", {})
    if isinstance(pairs, Mapping):
        return dict(pairs)
    values = {}
    for name, separator, text in (str(pair).partition("=") for pair in wrap_in_list(pairs)):
        if not separator:
            raise InputError(f"--env-option: {name!r} should have the form NAME=VALUE.")
        values[name] = text
        with suppress(ValueError, RecursionError):
            values[name] = json.loads(text.lower() if text.isalpha() else text)
    return values
