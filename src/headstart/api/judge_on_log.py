"""`hs.judge_on_log`"""

import os
from typing import Any

from headstart.core.errors import InputError
from headstart.data.log import Log
from headstart.data.read import read_log
from headstart.experiments.controllers import PolicyLike, create_log_controller, is_pid_design
from headstart.training.events import ProgressCallback, ignore_progress
from headstart.training.offline.evaluation import evaluate_controller
from headstart.training.offline.task import OfflineTask
from headstart.training.options import LearningConfig


def judge_on_log(
    policy: PolicyLike,
    data: Log | str | os.PathLike[str],
    *,
    seed: int = 0,
    on_progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Evaluate a policy from a log alone.

    `policy` is a run directory, "zero", or a callable from an observation to an action. The result has
    `verdict` and, if an estimate was made, `estimates`, `checks` and `departures`, as in a run's summary.
    """
    task = OfflineTask(data if isinstance(data, Log) else read_log(data), LearningConfig(seed=seed))
    if task.log.reward is None:
        raise InputError("An evaluation needs a reward, and the log has none. Give --hold or --reward.")
    controller = create_log_controller(policy, task.log)
    verdict, evidence = evaluate_controller(controller, task, on_progress, is_pid_design(policy))
    return {"verdict": verdict.to_dict(), **evidence.to_summary()}
