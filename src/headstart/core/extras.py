"""Installation advice for optional features."""

import os
import shlex
import sys
from importlib import metadata, util

from packaging.requirements import Requirement


def build_install_command(extra: str) -> str:
    """Return the command that adds `extra` to the running environment.

    It lists the extra's own packages: on a public index, the name `headstart` may be another project's.
    """
    try:
        requirements = [Requirement(line) for line in metadata.requires("headstart") or ()]
    except metadata.PackageNotFoundError:  # run from a clone that was never installed
        requirements = []
    packages = []
    for requirement in requirements:
        marker = requirement.marker
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            requirement.marker = None
            packages.append(f'"{requirement}"')
    python = sys.executable if os.name == "nt" else shlex.quote(sys.executable)
    # Environments that uv creates have no pip.
    installer = f"{python} -m pip install" if util.find_spec("pip") else f"uv pip install --python {python}"
    return " ".join([installer, *(packages or [f'".[{extra}]"'])])


def describe_missing_extra(feature: str, extra: str) -> str:
    """Return the error message for using `feature` without `extra` installed."""
    return f"{feature} needs the {extra} extra: `{build_install_command(extra)}`."
