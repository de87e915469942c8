"""The candidates of `auto`, and training one for a limited time, locally or on a worker."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax

from headstart.algorithms.auto import Auto
from headstart.algorithms.base import Algorithm, AlgorithmConfig
from headstart.algorithms.registry import METHODS
from headstart.core.errors import InputError
from headstart.core.history import HistoryLengths
from headstart.storage.run_directory import RunDirectory, TableRow
from headstart.training.config import RunConfig
from headstart.training.events import ProgressEvent, ignore_progress
from headstart.training.offline.task import OfflineTask
from headstart.training.offline.trainer import OfflineTrainer
from headstart.training.options import TrainingBudget
from headstart.training.runner import open_run
from headstart.training.update_loop import LoopState

# In starting order, with the fraction of its updates that each gets in the first round. moose spends
# most of its time on its models, so it finishes at once.
FIRST_ROUND_FRACTIONS = {"moose": 1, "iql": 0.3, "td3-bc": 0.3, "bcq": 0.3, "cql": 0.2, "plas": 0.3}
# Of the remaining time, for one candidate: a few that finish beat many that are cut short.
CANDIDATE_TIME_FRACTION = 0.75
MIN_CANDIDATE_SECONDS = 8.0  # in less, a candidate would only compile


class CandidateProgress(NamedTuple):
    """What travels between the selection and a worker."""

    loop_state: LoopState
    metrics: list[TableRow]


def configure_candidate(auto: Auto, name: str) -> AlgorithmConfig:
    return METHODS[name].from_options(auto.get_network_options())


def iterate_candidates(auto: Auto, task: OfflineTask) -> Iterator[AlgorithmConfig]:
    """Yield the candidates that fit `task`. One that was requested by name and doesn't is an error."""
    for name in FIRST_ROUND_FRACTIONS:
        if auto.candidates and name not in auto.candidates:
            continue
        try:
            algorithm = configure_candidate(auto, name)
            assert isinstance(algorithm, Algorithm)
            algorithm.validate_task(task.spec)
        except InputError:
            if auto.candidates:
                raise
        else:
            yield algorithm


def create_candidate_config(config: RunConfig, algorithm: AlgorithmConfig) -> RunConfig:
    """Each candidate is a run of its own, in a subdirectory of the checkpoint."""

    def report_progress(event: ProgressEvent) -> None:
        config.on_progress(event._replace(phase_name=f"{algorithm.name} {event.phase_name}"))

    directory = config.directory and RunDirectory(config.directory.checkpoint_path.with_name(algorithm.name))
    output = config.output.replace_options(tensorboard=False)
    return replace(
        config, algorithm=algorithm, directory=directory, output=output, on_progress=report_progress
    )


def count_target_updates(trainer: OfflineTrainer, fraction: float) -> int:
    planned_count = trainer.config.budget.updates or trainer.algorithm.get_phases()[-1].update_count
    return math.ceil(fraction * planned_count)


def train_candidate(trainer: OfflineTrainer, fraction: float, seconds: float) -> None:
    """Restore the candidate, and train it to `fraction` of its updates for at most `seconds` more."""
    with open_run(trainer) as session:
        if seconds > 0:
            minutes = (trainer.loop_state.seconds + seconds) / 60
            session.run_until(
                TrainingBudget(updates=count_target_updates(trainer, fraction), minutes=minutes)
            )


def create_worker_config(config: RunConfig) -> RunConfig:
    """Return a candidate's `config` without the parts that are large, local or not serializable."""
    return replace(config, log=None, env=None, directory=None, callback=None, on_progress=ignore_progress)


def train_on_worker(
    config: RunConfig,
    task: OfflineTask,
    history_lengths: HistoryLengths,
    progress: CandidateProgress,
    fraction: float,
    deadline: float,
) -> CandidateProgress | None:
    """Return None if no time is left. `deadline` is on the wall clock, which machines share."""
    remaining_seconds = deadline - time.time()
    if remaining_seconds < MIN_CANDIDATE_SECONDS:
        return None
    trainer = OfflineTrainer(config, task, history_lengths, task.get_split(has_validation=True))
    trainer.loop_state, trainer.metrics = progress
    train_candidate(trainer, fraction, CANDIDATE_TIME_FRACTION * remaining_seconds)
    host_state = jax.device_get(trainer.loop_state.algorithm_state)
    return CandidateProgress(replace(trainer.loop_state, algorithm_state=host_state), trainer.metrics)
