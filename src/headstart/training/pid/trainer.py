"""`PIDTrainer`: `pi` on one log."""

import time
from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Any, final

from headstart.core.errors import InputError
from headstart.core.spaces import ActionKind
from headstart.training.checkpoint import Checkpoint, StoredCheckpoint
from headstart.training.config import RunConfig
from headstart.training.events import ProgressEvent
from headstart.training.offline.result import OfflineResult, create_offline_result
from headstart.training.offline.task import OfflineTask, get_source_options
from headstart.training.options import TrainingBudget
from headstart.training.pid.candidate import REDESIGN_NOTE, PIDCandidate, design_pid_candidate
from headstart.training.runner import Trainer


def validate_pid_task(task: OfflineTask) -> None:
    """Raise `InputError` unless `task` is a setpoint-control problem."""
    if task.log.action_space.kind is ActionKind.DISCRETE:
        raise InputError(
            "pi needs continuous actions, and these are discrete. `headstart methods` lists those that fit."
        )
    if task.control_problem is None:
        raise InputError(
            "PID design needs an observation with a setpoint. Give --hold, with both of its columns in --obs."
        )


@final
class PIDTrainer(Trainer[OfflineResult]):
    """The design is deterministic and takes seconds, so the checkpoint holds only the run's identity."""

    def __init__(self, config: RunConfig) -> None:
        self._task = OfflineTask.from_config(config)
        super().__init__(config, self._task.build_identity(config))
        validate_pid_task(self._task)
        self._candidate: PIDCandidate | None = None
        self._is_redesign = False

    def iterate_training(self, budget: TrainingBudget) -> Generator[ProgressEvent]:
        self._candidate = yield from design_pid_candidate(self._task, self.identity.settings)

    def create_checkpoint(self) -> Checkpoint | None:
        return None if self._is_redesign and self._candidate is None else Checkpoint()

    def restore_checkpoint(self, stored: StoredCheckpoint) -> None:
        self._is_redesign, self.metrics = stored.format_version == 1, []

    def get_config_options(self) -> Mapping[str, Any]:
        return get_source_options(self.config) | dict(super().get_config_options())

    def build_result(self) -> OfflineResult:
        assert self._candidate is not None
        policy, evidence, design_notices = self._candidate
        config, seconds = self.config, time.monotonic() - self.config.start_time
        result = create_offline_result(
            config, self._task, policy, evidence, metrics=[], update_count=0, seconds=seconds
        )
        notes = [REDESIGN_NOTE, *design_notices] if self._is_redesign else [*design_notices]
        if config.budget.updates or config.learning.history:
            notes.append(
                "--updates and --history have no effect on pi, which identifies the plant's dynamics."
            )
        return replace(result, notices=notes)
