"""`OnlineTrainer`: one algorithm in one batch of environments."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, final

import jax

from headstart.core.errors import InputError
from headstart.core.names import format_names
from headstart.core.observation_keys import DESIRED_GOAL
from headstart.core.schema import register_schema
from headstart.core.spaces import get_subspaces, has_images
from headstart.data.formats.parquet import encode_log
from headstart.envs.adapter import get_environment_options
from headstart.envs.environment_batch import EnvironmentBatch, open_environment_batch
from headstart.evaluation.decision import SkipReason, create_skipped_verdict
from headstart.evaluation.delivery import Delivery
from headstart.export.deployed_policy import DeployedPolicy
from headstart.replay.buffer import ReplayBuffer
from headstart.runtime.external_inputs import ExternalInputs
from headstart.storage.migrations.v1.online_training import migrate_online_progress
from headstart.storage.run_directory import EPISODES_FILE, EXPERIENCE_FILE, RunDirectory
from headstart.training.checkpoint import Checkpoint, StoredCheckpoint
from headstart.training.config import RunConfig
from headstart.training.device_selection import select_device
from headstart.training.events import ProgressEvent
from headstart.training.offline.result import OfflineResult
from headstart.training.offline.task import adopt_environment_actions
from headstart.training.online.agent import OnlineAgent
from headstart.training.online.collector import Collector, GymnasiumCollector
from headstart.training.online.compiled_collector import (
    BatchedEpisodeState,
    CompiledCollector,
    create_episode_state,
    find_functional_environment,
)
from headstart.training.online.counters import OnlineCounters
from headstart.training.online.experience import (
    build_experience_log,
    create_replay_buffer,
    initialize_algorithm_state,
)
from headstart.training.online.learner import CompiledLearner, disable_async_dispatch, iterate_workloads
from headstart.training.online.loop import OnlineLoop
from headstart.training.online.result import OnlineResult, OnlineTotals
from headstart.training.online.run_setup import resolve_setup
from headstart.training.online.video import EpisodeVideoRecorder
from headstart.training.online.warm_start import inherit_world_model, prepare_base_policy
from headstart.training.options import TrainingBudget
from headstart.training.runner import Publisher, Trainer

VERIFICATION_STEP_COUNT = 200  # the latest steps, on which the export is verified
TRAINED_ONLINE = SkipReason(
    "Training continued in the environment, so the log can't evaluate the policy.",
    "`headstart evaluate --env` can.",
    verdict_applies=False,
)


@register_schema("online.experience")
class StoredExperience(NamedTuple):
    """The paged part of a checkpoint."""

    buffer: ReplayBuffer
    compiled_episodes: BatchedEpisodeState | None


@dataclass
class _HostState:
    """The new or restored state of a run, before it is moved to the device."""

    algorithm_state: Any
    buffer: ReplayBuffer
    compiled_episodes: BatchedEpisodeState | None
    progress: dict[str, Any]  # empty until the run has started


@contextmanager
def open_online_trainer(
    config: RunConfig, publish_offline_result: Publisher[OfflineResult] | None = None
) -> Iterator[OnlineTrainer]:
    """Open the environments for a trainer. The publisher is for the run that pretrains on a log, if any."""
    options, process_group = config.environment, config.process_group
    external_inputs = ExternalInputs.from_options(config.controller, config.features)
    if options.is_hardware and config.budget.steps is None:
        raise InputError("--rig needs --steps, the number of steps that the machine may be given.")
    if external_inputs.has_controller and (options.initial_run or options.pretraining_method):
        raise InputError("--controller is the initial policy, so leave out --init and --start-with.")
    if config.directory and not process_group.is_primary:  # the other processes store only their experience
        directory = RunDirectory(config.directory.path / "checkpoint" / f"process-{process_group.rank}")
        config = replace(config, directory=directory, output=config.output.replace_options(tensorboard=False))
    with open_environment_batch(
        config.env, options.environment_count or 1, options.is_hardware, bool(options.video_interval)
    ) as environments:
        if config.log is not None:
            config = replace(config, log=adopt_environment_actions(environments.env, config.log))
        trainer = OnlineTrainer(config, environments, external_inputs, publish_offline_result)
        with jax.default_device(trainer.device):
            yield trainer


@final
class OnlineTrainer(Trainer[OnlineResult]):
    """However a run ends, its checkpoint has all the experience and the last finite algorithm state."""

    defers_interrupts = True
    _loop: OnlineLoop  # set by `prepare_training`

    def __init__(
        self,
        config: RunConfig,
        environments: EnvironmentBatch,
        external_inputs: ExternalInputs,
        publish_offline_result: Publisher[OfflineResult] | None,
    ) -> None:
        setup = resolve_setup(config, environments, external_inputs)
        super().__init__(config, setup.identity)
        self.directory = config.directory  # every process has one
        self.algorithm, self.task = algorithm, task = setup.algorithm, setup.task
        self._initial_policy, self._environments = setup.initial_policy, environments
        self._publish_offline_result = publish_offline_result
        self._notes: list[str] = []
        self._functional_spec = find_functional_environment(environments, algorithm, task)
        buffer = create_replay_buffer(algorithm, task, config.log)
        self._host_state: _HostState | None = _HostState(
            initialize_algorithm_state(algorithm, task, buffer),
            buffer,
            create_episode_state(self._functional_spec, task) if self._functional_spec else None,
            progress={},
        )
        disable_async_dispatch()  # before the search for a GPU starts JAX's backends
        workloads = iterate_workloads(
            algorithm, self._estimate_update_count(), self._host_state.algorithm_state, buffer
        )
        self.device = select_device(config.device.choice, workloads, config.process_group)

    def restore_checkpoint(self, stored: StoredCheckpoint) -> None:
        state = self._host_state
        assert state is not None
        state.algorithm_state = stored.restore_state(state.algorithm_state)
        stored.restore_paged_state(_build_stored_experience(state.buffer, state.compiled_episodes))
        is_legacy = stored.format_version == 1
        state.progress = migrate_online_progress(stored.progress) if is_legacy else stored.progress

    def prepare_training(self) -> None:
        """Obtain any base policy or initial model, move the state to the device, and build the loop."""
        config, state = self.config, self._host_state
        assert state is not None
        if self.task.augmenter.base_policy is not None:
            policy, self._notes = prepare_base_policy(
                config, self._initial_policy, self._publish_offline_result
            )
            self.task = self.task.replace_base_policy(policy, self.algorithm.action_repeat)
        elif self._initial_policy:  # only a world model takes --init without a base policy
            if not state.progress:
                state.algorithm_state = inherit_world_model(
                    config, self._initial_policy, state.algorithm_state
                )
            self._notes = [f"It started from the model and the policy of {config.environment.initial_run}."]
        counters = OnlineCounters.from_progress(state.progress)
        if config.process_group.is_distributed:
            self._synchronize_processes(state, counters)
        learner = CompiledLearner(
            self.algorithm, self.task, state.algorithm_state, state.buffer, state.compiled_episodes
        )
        self._host_state = state = None  # frees the host's copy of the buffer
        collector = self._create_collector(learner, counters)
        self._loop = OnlineLoop(learner, collector, counters, self.metrics, config.start_time)

    def get_training_budget(self) -> TrainingBudget:
        if self.config.budget.get_active_options():
            return self.config.budget
        return TrainingBudget(updates=self.algorithm.get_planned_update_count(self.task.spec))

    def iterate_training(self, budget: TrainingBudget) -> Generator[ProgressEvent | None]:
        return self._loop.iterate_training(budget, self.config.output.callback_interval)

    def create_checkpoint(self) -> Checkpoint | None:
        if state := self._host_state:
            experience = _build_stored_experience(state.buffer, state.compiled_episodes)
            return Checkpoint(state.algorithm_state, state.progress, experience)
        loop = self._loop
        if loop.learner.is_state_invalid:
            return None
        if not loop.is_closed:
            loop.validate_state()
        device_state = loop.learner.state
        experience = _build_stored_experience(device_state.buffer, device_state.compiled_episodes)
        return Checkpoint(loop.last_finite_state, loop.counters.to_progress(), experience)

    def write_artifacts(self, directory: RunDirectory, is_final: bool) -> None:
        task, counters = self.task, self._loop.counters
        directory.write_table(EPISODES_FILE, counters.build_episode_table())
        # Images stay in the checkpoint alone, where each frame is stored once.
        if is_final and counters.decision_count and not has_images(task.observation_space):
            log = build_experience_log(self._loop.learner.state.buffer, task.augmenter)
            log = replace(
                task.external_inputs.remove_from_log(log), action_repeat=self.algorithm.action_repeat
            )
            directory.write_file(EXPERIENCE_FILE, encode_log(log))

    def get_config_options(self) -> dict[str, Any]:
        config = self.config
        options = get_environment_options(config.env) | dict(config.log.read_options if config.log else {})
        if config.action_bounds:  # they are not settings: resuming compares them as part of the action space
            options["bounds"] = {**options.get("bounds", {}), **config.action_bounds}
        if config.environment.allow_undelivered_run:
            options["force"] = True
        settings = {key: value for key, value in self.identity.settings.items() if value != {}}
        return options | config.get_repeatable_options() | settings

    def build_policy(self) -> DeployedPolicy:
        settings, external_inputs = self.identity.settings, self.task.external_inputs
        policy = self.algorithm.build_policy(self._loop.last_finite_state)
        metadata = {"method": settings["method"], "settings": settings, "period": None}
        return DeployedPolicy(
            self.task.wrap_policy(policy, self.algorithm.action_repeat),
            metadata | external_inputs.get_metadata(),
        ).with_external_inputs(external_inputs)

    def build_result(self) -> OnlineResult:
        config, loop, policy = self.config, self._loop, self.build_policy()
        verdict = create_skipped_verdict(TRAINED_ONLINE, bool(config.log and config.log.limits))
        delivery = Delivery.from_verdict(verdict, is_auto_on_log=False, force_onnx=config.output.force_onnx)
        policy.metadata["delivery"] = delivery.to_dict()
        return OnlineResult(
            method_name=config.algorithm.name,
            selected_name=self.algorithm.name,
            policy=policy,
            delivery=delivery,
            metrics=self.metrics,
            log=build_experience_log(loop.learner.state.buffer, self.task.augmenter, VERIFICATION_STEP_COUNT),
            seed=config.learning.seed,
            platform=self.device.platform,
            notes=self._notes + self._collect_warnings(),
            episodes=loop.counters.build_episode_table(),
            totals=OnlineTotals.from_counters(loop.counters, config.process_group),
            trial_summary=self.algorithm.summarize_trials(
                loop.last_finite_state, loop.counters.finished_episodes
            ),
            verdict=verdict if config.log else None,
        )

    def _estimate_update_count(self) -> int:
        """Return the updates that the budget of steps or updates allows, or else the planned number."""
        budget = self.config.budget
        if budget.steps is None:
            return budget.updates or self.algorithm.get_planned_update_count(self.task.spec)
        schedule = self.algorithm.update_schedule
        decision_count = max(budget.steps / self.algorithm.action_repeat - schedule.warmup_steps, 0)
        update_count = int(decision_count * schedule.updates_per_step)
        return min(update_count, budget.updates or update_count)

    def _synchronize_processes(self, state: _HostState, counters: OnlineCounters) -> None:
        """Continue from the primary process's state: after a crash, checkpoints may differ in age."""
        process_group = self.config.process_group
        counts = process_group.gather_scalars(
            counters.update_count, counters.scheduled_update_count, counters.decision_count
        ).astype(int)
        counters.update_count, counters.scheduled_update_count, _ = counts[0].tolist()
        if not counts[:, 2].all():  # no update is possible while any replay buffer is empty
            counters.scheduled_update_count = counters.update_count
        state.algorithm_state = process_group.broadcast_arrays(state.algorithm_state)

    def _create_collector(self, learner: CompiledLearner, counters: OnlineCounters) -> Collector:
        interval, video = self.config.environment.video_interval, None
        if self._functional_spec:
            if interval:
                raise InputError("--video can't record an environment that is compiled with the learner.")
            return CompiledCollector(learner, self._functional_spec, counters)
        if interval and self.directory:
            video_directory, space = self.directory.path / "videos", self.task.observation_space
            video = EpisodeVideoRecorder(video_directory, interval, self._environments, space)
        return GymnasiumCollector(OnlineAgent(learner, counters, self.config.log), self._environments, video)

    def _collect_warnings(self) -> list[str]:
        algorithm, loop, counters, warnings = self.algorithm, self._loop, self._loop.counters, []
        if not counters.update_count:
            warmup_steps = algorithm.update_schedule.warmup_steps * algorithm.action_repeat
            warnings.append(f"No update was made: learning starts after {warmup_steps} steps.")
        has_unfinished_first_episode = counters.real_step_count and not counters.finished_episodes
        if loop.collector.scheduler.updates_between_episodes and has_unfinished_first_episode:
            warnings.append("No episode ended, and updates wait for that. --max-steps truncates episodes.")
        has_goal = DESIRED_GOAL in get_subspaces(self.task.observation_space)
        if algorithm.replay.hindsight_ratio and has_goal and not self.task.goal_relabeler:
            warnings.append("The environment has no compute_reward, so no goals were relabeled.")
        if counters.update_count and (
            names := loop.last_finite_state.normalizer.find_constant_observations()
        ):
            warnings.append(f"{format_names(names)} never changed, so nothing was learned of their effect.")
        return warnings


def _build_stored_experience(buffer: ReplayBuffer, episodes: BatchedEpisodeState | None) -> StoredExperience:
    """It shares the arrays. An environment's state may be any pytree, so its leaves are keyed by path."""
    if episodes is not None:
        leaves = jax.tree.leaves_with_path(episodes.environment_state)
        episodes = episodes._replace(
            environment_state={jax.tree_util.keystr(path): leaf for path, leaf in leaves}
        )
    return StoredExperience(buffer, episodes)
