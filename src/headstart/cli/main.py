"""The entry point. A subcommand's module is imported only when it runs."""

import errno
import importlib
import sys
from collections.abc import Sequence

from headstart import __version__
from headstart.core.errors import HeadstartError, InputError
from headstart.core.preload import preload_module

COMMANDS = {
    "demo": "Log a simulated plant, learn from the file, and compare the controllers.",
    "methods": "List the learning methods.",
    "inspect": "Show what a log contains, and how it is read.",
    "identify": "Fit a plant model to a log: gains, time constants and dead times.",
    "train": "Learn a policy from a log or in an environment, or reach a goal with a model.",
    "evaluate": "Score a policy or a controller in an environment, or evaluate it from a log.",
    "sweep": "Try many settings, here or on a cluster, and rank them.",
    "compare": "Compare the scores of runs.",
    "collect": "Log a policy or a controller in an environment.",
    "convert": "Write a log as Parquet or as a Minari data set.",
}

USAGE = "\n".join(
    [
        "usage: headstart COMMAND [options]\n",
        "From the log of a real system to a controller that you can deploy.\n",
        *(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()),
        "\n`headstart COMMAND --help` lists a command's options.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 when the work was done, 2 for bad input, and 1 otherwise."""
    command, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command in ("-h", "--help", "--version"):
            print(f"headstart {__version__}" if command == "--version" else USAGE)
            return 0
        if command not in COMMANDS:
            raise InputError(f"There is no command {command!r}. Choose from {', '.join(COMMANDS)}.")
        if arguments is None:  # the process is ours, so its garbage collector may be tuned
            preload_module(f"headstart.cli.{command}")
        return importlib.import_module(f"headstart.cli.{command}").run_command(command_arguments) or 0
    except (HeadstartError, OSError, MemoryError, KeyboardInterrupt) as error:
        print(f"headstart: {_format_error(error)}", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


def _format_error(error: BaseException) -> str:
    match error:
        case KeyboardInterrupt():
            return "interrupted. A training run resumes if you repeat its command."
        case MemoryError():
            return f"out of memory. {error}"
        case OSError(errno=errno.ENOSPC | errno.EDQUOT, filename=str(path)):
            return f"{path} can't be written: {error.strerror}. Free some space, and repeat the command."
        case OSError(filename=str(path)):
            return f"{path}: {error.strerror}."
    return str(error)
