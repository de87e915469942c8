"""The trainer of the planning algorithms."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, final

from headstart.algorithms.planning.base import EpisodeOutcome, Planner
from headstart.core.errors import InputError
from headstart.storage.run_directory import METRICS_FILE, RunDirectory
from headstart.training.checkpoint import Checkpoint, RunIdentity, StoredCheckpoint
from headstart.training.config import RunConfig
from headstart.training.events import CheckpointPermission, ProgressEvent
from headstart.training.options import TrainingBudget
from headstart.training.planning.episode_runner import EpisodeRunner
from headstart.training.planning.planner_file import pack_document, read_planner_file, unpack_document
from headstart.training.planning.planner_state import (
    adapt_planner,
    resume_run,
    serialize_agent,
    warm_start_agent,
)
from headstart.training.planning.problem import PlanningProblem
from headstart.training.planning.result import Journey
from headstart.training.planning.schedule import iterate_run
from headstart.training.planning.state_codec import Document
from headstart.training.runner import MAX_CHECKPOINT_TIME_FRACTION, Trainer

EPOCHS_KEY = "epochs"  # the one option of a planner that may change when a run resumes


@final
class PlanningTrainer(Trainer[Journey]):
    """Runs `config.planning.repetition_count` goal episodes, after any training.

    If `include_previous_episodes` is true, episodes restored from the checkpoint count toward that total.
    """

    def __init__(self, config: RunConfig, problem: PlanningProblem, include_previous_episodes: bool) -> None:
        planner = config.algorithm
        assert isinstance(planner, Planner)
        if config.planning.repetition_count > 1 and not problem.system.reset:
            raise InputError(
                f"repetitions={config.planning.repetition_count} needs reset=, "
                "which returns the system to a start."
            )
        if config.process_group.is_distributed and not planner.is_episodic:
            raise InputError(
                f"{planner.name} runs one episode at a time, so it can't use {config.process_group.size} "
                "processes. Give --processes 1."
            )
        settings = {"method": planner.name, "seed": config.planning.seed, **problem.source_options}
        settings |= planner.get_options()
        self._epoch_count: int = settings.pop(EPOCHS_KEY, 0)
        super().__init__(config, RunIdentity(settings))
        self._planner, self._problem = planner, problem
        self._include_previous_episodes = include_previous_episodes
        max_steps = config.planning.max_steps
        self._max_steps = problem.default_max_steps if max_steps is None else max_steps
        self._checkpoint_document: Document | None = None
        self._notes: list[str] = []
        self._first_episode_index: int | None = None  # of the goal episodes that count; set when they start
        self._earliest_checkpoint_time = 0.0

    @cached_property
    def runner(self) -> EpisodeRunner:
        """Created on first use, because the checkpoint or `init` can decide the type of value function."""
        config = self.config
        is_resuming = self._checkpoint_document is not None
        document = self._checkpoint_document if is_resuming else self._read_init_document()
        self._checkpoint_document = None
        is_resuming, document = config.process_group.gather_objects((is_resuming, document))[0]
        planner = self._planner if document is None else adapt_planner(self._planner, document)
        runner = EpisodeRunner(planner, self._problem, config.planning.seed)
        if document is not None and is_resuming:
            resume_run(runner, document, config.directory.path if config.directory else None)
        elif document is not None:
            self._notes = warm_start_agent(runner, document)
        runner.metrics = self.metrics
        return runner

    def iterate_training(self, budget: TrainingBudget) -> Generator[ProgressEvent]:
        runner, options, process_group = self.runner, self.config.planning, self.config.process_group
        runner.set_budget(budget)
        with ExitStack() as stack:
            if options.render_target and process_group.is_primary:
                from headstart.training.video_recording import record_video

                recorder = record_video(options.render_target, self._get_render_function())
                runner.on_state = stack.enter_context(recorder)
            first_index = 0 if self._include_previous_episodes else len(runner.history.goal_episodes)
            self._first_episode_index = first_index
            run = iterate_run(runner, options.repetition_count, self._max_steps, first_index, process_group)
            for _ in stack.enter_context(closing(run)):
                yield self._create_event()
            yield self._create_event()

    def create_checkpoint(self) -> Checkpoint:
        runner = self.runner
        start_time = time.monotonic()
        state = pack_document(serialize_agent(runner, is_checkpoint=True))
        # `run_training` times only the write, and serializing a large graph takes much longer.
        end_time = time.monotonic()
        self._earliest_checkpoint_time = end_time + (end_time - start_time) / MAX_CHECKPOINT_TIME_FRACTION
        return Checkpoint(state)

    def restore_checkpoint(self, stored: StoredCheckpoint) -> None:
        self._checkpoint_document = unpack_document(stored.path, stored.arrays, stored.format_version)
        self.metrics = self._checkpoint_document.get("metrics", self.metrics)
        _ = self.runner  # now, so that a checkpoint with another goal is refused before anything is written

    def build_result(self) -> Journey:
        episodes = self.runner.history.goal_episodes[self._first_episode_index :]
        attempts = [episode for episode in episodes[:-1] if episode.outcome is not EpisodeOutcome.STOPPED]
        return Journey(
            attempts=attempts + episodes[-1:],
            repetitions=self.config.planning.repetition_count,
            path=self.directory.path if self.directory else None,
            notes=self._notes,
            runner=self.runner,
        )

    def build_partial_result(self, error: BaseException) -> Journey | None:
        """Attach the result so far to `error`, as its documented attribute `journey`."""
        if self._first_episode_index is None:
            return None
        vars(error)["journey"] = result = self.build_result()
        return result

    def get_config_options(self) -> dict[str, Any]:
        config = self.config
        options = config.planning.replace_options(max_steps=self._max_steps).get_active_options()
        options |= config.budget.get_active_options()
        if isinstance(config.planner_init, str | Path):
            options["init"] = str(config.planner_init)
        if self._planner.is_episodic:
            options[EPOCHS_KEY] = self._epoch_count
        return options | self.identity.settings

    def write_artifacts(self, directory: RunDirectory, is_final: bool) -> None:
        if is_final and not self.metrics:  # a run that stops before its first row still has the file
            directory.write_table(METRICS_FILE, [])

    def _read_init_document(self) -> Document | None:
        init = self.config.planner_init
        if init is None or not self.config.process_group.is_primary:
            return None
        return serialize_agent(init.runner) if isinstance(init, Journey) else read_planner_file(init).document

    def _get_render_function(self) -> Callable[[Any], Any]:
        if self._problem.render_frame:
            return self._problem.render_frame
        model = self.runner.graph_cache.model
        model.require_methods("--render", "render")
        return partial(model.call_method, "render")

    def _create_event(self) -> ProgressEvent:
        history = self.runner.history
        completed_count = (history.completed_epoch_count or 0) + len(history.goal_episodes)
        total_count = self._epoch_count + self.config.planning.repetition_count
        can_save = time.monotonic() >= self._earliest_checkpoint_time
        return ProgressEvent(
            self._planner.name,
            fraction=min(completed_count / total_count, 1),
            real_steps=history.real_step_count,
            checkpoint=CheckpointPermission.ALLOWED if can_save else CheckpointPermission.FORBIDDEN,
        )


@contextmanager
def open_planning_trainer(config: RunConfig) -> Iterator[PlanningTrainer]:
    """Open the system that `config.env` or `config.model` names. Stored episodes count as repetitions."""
    from headstart.training.planning.environment import open_problem  # imports Gymnasium

    with open_problem(config.env, config.model, config.env_options, config.planning) as problem:
        yield PlanningTrainer(config, problem, include_previous_episodes=True)
