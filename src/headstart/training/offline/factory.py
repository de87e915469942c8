"""Selecting the trainer for a run on a log. Each is imported on use, because they need different modules."""

from headstart.algorithms.pid.pi import PI
from headstart.training.config import RunConfig, RunMode
from headstart.training.offline.result import OfflineResult
from headstart.training.runner import Trainer


def create_offline_trainer(config: RunConfig) -> Trainer[OfflineResult]:
    if config.mode is RunMode.SELECTION:
        from headstart.training.selection.trainer import SelectionTrainer

        return SelectionTrainer(config)
    if isinstance(config.algorithm, PI):
        from headstart.training.pid.trainer import PIDTrainer

        return PIDTrainer(config)
    from headstart.training.offline.trainer import OfflineTrainer

    return OfflineTrainer.from_config(config)
