"""Planning tasks that worker processes import by name."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import gymnasium
import psutil

from headstart.envs.planning.grid import IcyGrid

CRASHING_GRID, LINE_MODEL = f"{__name__}:CrashingGrid-v0", f"{__name__}:LineModel"


class CrashingGrid(IcyGrid):
    """Kills its own process unless `marker_path` exists.

    It first writes there the addresses on which its parent and the parent's children listen.
    """

    def __init__(self, marker_path, **options):
        with suppress(FileExistsError):
            Path(marker_path).touch(exist_ok=False)
            processes = [parent := psutil.Process().parent(), *parent.children()]
            Path(marker_path).write_text(json.dumps(list_listening_addresses(processes)))
            os.kill(os.getpid(), signal.SIGKILL)
        super().__init__(size=12, **options)


gymnasium.register("CrashingGrid-v0", CrashingGrid)


class LineModel:
    """Both a model and its system: nine steps lead from 0 to the goal."""

    actions = (1,)

    def heuristic(self, position):
        return 9 - position

    def is_goal(self, position):
        return position == 9

    def step(self, position, action):
        return position + 1, 1

    def reset(self):
        self.position = 0
        return 0

    def execute(self, action):
        self.position += 1
        return self.position


def list_listening_addresses(processes):
    return [
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    ]
