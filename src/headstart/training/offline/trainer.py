"""`OfflineTrainer`: one algorithm on one log."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any, Self, final

import numpy as np

from headstart.algorithms.base import Algorithm
from headstart.core.errors import InputError
from headstart.core.history import HistoryLengths
from headstart.data.history import add_history
from headstart.data.log import Log
from headstart.data.prepare import add_constraint_penalty
from headstart.data.splits import DataSplit
from headstart.evaluation.decision import SkipReason, create_skipped_verdict
from headstart.evaluation.evidence import Evidence
from headstart.evaluation.model_fitting import FitTimeoutError
from headstart.export.deployed_policy import DeployedPolicy
from headstart.policies.guards import GuardedPolicy, create_guarded_policy
from headstart.policies.history import HistoryPolicy
from headstart.replay.samplers import Sampler, SubsetSampler, UniformSampler
from headstart.replay.sequences import LogSequenceSampler
from headstart.storage.policy_file import encode_policy
from headstart.storage.run_directory import TableRow
from headstart.training.checkpoint import Checkpoint, StoredCheckpoint
from headstart.training.config import RunConfig
from headstart.training.events import CheckpointPermission, ProgressEvent
from headstart.training.offline.evaluation import (
    EVALUATION_TIMEOUT_FACTOR,
    collect_evidence,
    create_evaluator,
)
from headstart.training.offline.result import (
    OfflineResult,
    create_offline_result,
    load_evaluated_policy,
    record_verdict,
)
from headstart.training.offline.task import OfflineTask, get_source_options
from headstart.training.options import TrainingBudget
from headstart.training.runner import Trainer
from headstart.training.update_loop import BlockResult, LoopState, run_phases

# The part of --minutes that is reserved for the evaluation, which is skipped if that is below the minimum.
EVALUATION_TIME_FRACTION = 0.4
MIN_EVALUATION_SECONDS, MAX_EVALUATION_SECONDS = 8.0, 30.0
EVALUATION_UNFINISHED = SkipReason("The evaluation has not finished.", "Repeat the command.")


@final
class OfflineTrainer(Trainer[OfflineResult]):
    """Updates use only the training blocks of `split`. Scales and guards come from the whole log."""

    def __init__(
        self, config: RunConfig, task: OfflineTask, history_lengths: HistoryLengths, split: DataSplit | None
    ) -> None:
        super().__init__(config, task.build_identity(config))
        assert isinstance(config.algorithm, Algorithm)
        self.algorithm: Algorithm[Any] = config.algorithm
        self.task, self.history_lengths, self._split = task, history_lengths, split
        self._start_time = config.start_time
        if any(history_lengths) and task.log.steps_per_period > 1:
            raise InputError(
                "--history needs steps of one --period, but the logged actions change faster. Leave one out."
            )
        log = self._build_training_log()
        spec = task.spec if log is task.log else log.build_task_spec()
        self.algorithm.validate_task(spec)
        self._history = spec.history
        rng = np.random.default_rng(task.learning.seed)
        state = self.algorithm.initialize_state(spec, rng)
        # The closed-loop evaluation tests on other plausible models, not on held-out rows.
        rows = (
            np.sort(split.training_blocks.get_row_indices())
            if split and not task.regulation_problem
            else None
        )
        self.loop_state = LoopState(
            self.algorithm.fit_initial_models(state, task.log, rows, task.learning.seed)
        )
        self._build_guarded_policy()  # refuses invalid guards before any work is done

    @classmethod
    def from_config(cls, config: RunConfig) -> Self:
        task = OfflineTask.from_config(config)
        lengths = task.get_history_lengths()
        return cls(config, task, lengths, task.get_split(has_validation=False))

    def iterate_training(self, budget: TrainingBudget) -> Generator[ProgressEvent]:
        phases, process_group = self.algorithm.get_phases(), self.config.process_group
        interval = self.config.output.callback_interval
        self.loop_state = LoopState.from_progress(  # only the primary process has the checkpoint
            process_group.broadcast_arrays(self.loop_state.algorithm_state),
            process_group.gather_objects(self.loop_state.to_progress())[0],
        )
        sampler, seed = self.create_sampler(), self.task.learning.seed
        blocks = run_phases(
            phases, self.loop_state, sampler, seed, budget, interval, process_group, self.config.device.choice
        )
        with closing(blocks):
            for block in blocks:
                self.record_block(block)
                state, event = block.loop_state, block.event
                is_due = state.phase_index == len(phases) - 1 and state.update_count % interval == 0
                if is_due or state.is_phase_complete:
                    event = event._replace(checkpoint=CheckpointPermission.REQUIRED)
                yield event._replace(is_callback_due=is_due)

    def record_block(self, block: BlockResult) -> None:
        self.loop_state = state = block.loop_state
        if block.mean_metrics is not None:
            row: TableRow = {"phase": block.event.phase_name, "update": state.update_count}
            self.metrics.append(row | {"seconds": round(state.seconds, 2)} | block.mean_metrics)

    def create_checkpoint(self) -> Checkpoint:
        return Checkpoint(self.loop_state.algorithm_state, self.loop_state.to_progress())

    def restore_checkpoint(self, stored: StoredCheckpoint) -> None:
        state = stored.restore_state(self.loop_state.algorithm_state)
        self.loop_state = LoopState.from_progress(state, stored.progress)
        self._start_time -= self.loop_state.seconds

    def get_training_budget(self) -> TrainingBudget:
        budget = self.config.budget
        if budget.minutes is None or not self._is_evaluated():
            return budget
        reserved_seconds = self._get_evaluation_seconds() + time.monotonic() - self.config.start_time
        return budget.replace_options(minutes=max(budget.seconds - reserved_seconds, 1) / 60)

    def get_config_options(self) -> dict[str, Any]:
        options = get_source_options(self.config) | dict(super().get_config_options())
        *earlier_phases, policy_phase = self.algorithm.get_phases()
        state, target_count = self.loop_state, self.config.budget.updates or policy_phase.update_count
        if state.phase_index == len(earlier_phases) and state.update_count > target_count:
            options["updates"] = state.update_count  # lowering a budget undoes no update
        return options

    def build_policy(self) -> DeployedPolicy:
        metadata = {
            "method": self.algorithm.name,
            "settings": self.identity.settings,
            "period": self.task.log.period,
        }
        return DeployedPolicy(self._build_guarded_policy(), metadata)

    def build_result(self) -> OfflineResult:
        policy = self.build_policy()
        result = create_offline_result(
            self.config,
            self.task,
            policy,
            self._evaluate_policy(policy) if self._is_evaluated() else Evidence(),
            metrics=self.metrics,
            update_count=self.loop_state.update_count,
            seconds=time.monotonic() - self._start_time,
        )
        return replace(result, platform=self.loop_state.platform)

    def _get_evaluation_seconds(self) -> float:
        return min(EVALUATION_TIME_FRACTION * self.config.budget.seconds, MAX_EVALUATION_SECONDS)

    def _is_evaluated(self) -> bool:
        has_time = self._get_evaluation_seconds() >= MIN_EVALUATION_SECONDS
        return has_time and not self.task.skip_reason and self.config.process_group.is_primary

    def _evaluate_policy(self, policy: DeployedPolicy) -> Evidence:
        """The evidence is empty if the evaluator's models can't be fitted in time."""
        config, task = self.config, self.task
        if self.directory and not load_evaluated_policy(self.directory, task):
            # The policy then loads even if the evaluation is interrupted. It has no policy.onnx yet.
            verdict = create_skipped_verdict(EVALUATION_UNFINISHED, bool(task.log.limits))
            record_verdict(policy, verdict, config, task)
            self.directory.write_policy(encode_policy(policy.guarded_policy, policy.metadata))
        # The timeout starts now, so that training which overran takes no time from the evaluation.
        timeout = self._get_evaluation_seconds() + (EVALUATION_TIMEOUT_FACTOR - 1) * config.budget.seconds
        evaluator = create_evaluator(task, False, time.monotonic() + timeout, config.on_progress)
        try:
            return collect_evidence(policy.create_controller(), task, evaluator)
        except FitTimeoutError:
            return Evidence()

    def _build_training_log(self) -> Log:
        """It is not cached: a history makes it large, and several candidates may be waiting to train."""
        log = add_constraint_penalty(self.task.log)
        return add_history(log, self.history_lengths) if any(self.history_lengths) else log

    def create_sampler(self) -> Sampler:
        log, transitions = self.task.log, self._build_training_log().build_transitions()
        rows = self._split.training_blocks.get_row_indices() if self._split else np.arange(len(log))
        if self.algorithm.capabilities.learns_from_sequences:
            return LogSequenceSampler.from_transitions(transitions, log.find_segment_ends(), rows)
        return (
            SubsetSampler(transitions, rows.astype(np.int32)) if self._split else UniformSampler(transitions)
        )

    def _build_guarded_policy(self) -> GuardedPolicy:
        policy, spec = self.algorithm.build_policy(self.loop_state.algorithm_state), self.task.spec
        if self._history:
            policy = HistoryPolicy(policy, self._history, spec.observation_space, spec.action_space)
        return create_guarded_policy(policy, self.task.safety, spec, self.task.log.sentinel_values)
