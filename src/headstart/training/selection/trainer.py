"""`SelectionTrainer`: a PID design, then two rounds of learned candidates and one test of their leader."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, final

from headstart.algorithms.auto import Auto
from headstart.algorithms.pid.config import PIDConfig
from headstart.core.errors import DivergedError, InputError
from headstart.core.history import HistoryLengths
from headstart.evaluation.checks import CheckName
from headstart.evaluation.closed_loop.report import ClosedLoopReport
from headstart.evaluation.decision import Outcome
from headstart.evaluation.evaluator import OfflineEvaluator
from headstart.evaluation.evidence import Evidence
from headstart.evaluation.model_fitting import FitTimeoutError
from headstart.evaluation.prediction import PredictionValidation
from headstart.export.deployed_policy import DeployedPolicy
from headstart.parallel.executors import Executor, open_executor
from headstart.training.checkpoint import Checkpoint, StoredCheckpoint
from headstart.training.config import RunConfig
from headstart.training.events import CheckpointPermission, ProgressEvent
from headstart.training.offline.evaluation import (
    EVALUATION_TIMEOUT_FACTOR,
    collect_evidence,
    create_evaluator,
)
from headstart.training.offline.result import OfflineResult, create_offline_result
from headstart.training.offline.task import OfflineTask, get_source_options
from headstart.training.offline.trainer import OfflineTrainer
from headstart.training.options import TrainingBudget
from headstart.training.pid.candidate import REDESIGN_NOTE, PIDCandidate, design_pid_candidate
from headstart.training.pid.trainer import validate_pid_task
from headstart.training.runner import Trainer, open_run
from headstart.training.selection import candidates, pid_rules
from headstart.training.selection.candidates import CandidateProgress
from headstart.training.selection.ranking import (
    BASELINE,
    CandidateRanking,
    CandidateResult,
    Disqualification,
    SelectionStatus,
)

DEFAULT_MINUTES = 5.0
# The final test is reserved the lesser of this time and this fraction of the budget.
TEST_SECONDS, TEST_TIME_FRACTION = 25.0, 0.25
BASELINE_TIME_FRACTION = 0.25
DISQUALIFYING_CHECKS = {
    CheckName.SUPPORT: Disqualification.LEAVES_SUPPORT,
    CheckName.TERMINATION_RATE: Disqualification.TERMINATES_EARLY,
}


@final
class SelectionTrainer(Trainer[OfflineResult]):
    """Its checkpoint holds the first round's results. Each candidate has a checkpoint of its own."""

    def __init__(self, config: RunConfig) -> None:
        assert isinstance(config.algorithm, Auto)
        self._auto, self._task = config.algorithm, OfflineTask.from_config(config)
        super().__init__(config, self._task.build_identity(config))
        if not config.learning.enable_offline_evaluation:
            raise InputError("--no-judge: auto selects by evaluating. Train a method by itself instead.")
        problem = self._task.control_problem
        if "pi" in self._auto.candidates or self._auto.pid != PIDConfig():
            validate_pid_task(self._task)
        is_pid_allowed = "pi" in self._auto.candidates or not self._auto.candidates
        self._designs_pid = is_pid_allowed and problem is not None and problem.has_enough_rows
        self._pid: PIDCandidate | None = None
        self._is_redesign = False
        self._algorithms = list(candidates.iterate_candidates(self._auto, self._task))
        self._total_seconds = 60 * (config.budget.minutes or DEFAULT_MINUTES)
        self._start_time = config.start_time  # moved back by the time of earlier invocations
        self._trainers = {BASELINE: self._create_baseline_trainer()}
        self._first_round_results: dict[str, CandidateResult] = {}
        self._worker_results: dict[str, CandidateProgress | DivergedError] = {}  # not yet evaluated
        self._ranking, self._leader = CandidateRanking(), BASELINE
        self._executor: Executor | None = None
        self._evidence = Evidence()

    def iterate_training(self, budget: TrainingBudget) -> Generator[ProgressEvent]:
        if self._designs_pid:
            self._pid = yield from design_pid_candidate(self._task, self.identity.settings)
        if self._pid_report is None or pid_rules.needs_learned_candidates(self._auto, self._pid_report):
            yield from self._select_learned_policy()

    def _select_learned_policy(self) -> Iterator[ProgressEvent]:
        with ExitStack() as stack:
            if self.config.execution.get_active_options():
                task_count = len(candidates.FIRST_ROUND_FRACTIONS)
                self._executor = stack.enter_context(open_executor(self.config.execution, task_count))
            self._train_baseline()
            if not self._task.skip_reason and self._fit_evaluator():
                yield from self._run_first_round()
                self._run_final_round()
                self._test_leader()
        self.metrics = self._trainers[self._leader].metrics

    def create_checkpoint(self) -> Checkpoint:
        results = [result.to_progress() for result in self._first_round_results.values()]
        return Checkpoint(progress={"seconds": time.monotonic() - self._start_time, "candidates": results})

    def restore_checkpoint(self, stored: StoredCheckpoint) -> None:
        results = map(CandidateResult.from_progress, stored.progress["candidates"])
        self._first_round_results = {result.method_name: result for result in results}
        self._is_redesign = self._first_round_results.pop("pi", None) is not None  # format 1 trained it
        self._start_time -= stored.progress["seconds"]
        self.metrics = []  # the leader may change

    def get_config_options(self) -> dict[str, Any]:
        return get_source_options(self.config) | dict(super().get_config_options())

    def build_result(self) -> OfflineResult:
        if report := self._pid_report:
            self._ranking["pi"] = pid_rules.create_pid_result(report, self._evidence)
        if self._pid and self._is_pid_selected():
            name, policy, evidence, update_count = "pi", self._pid.policy, self._pid.evidence, 0
        else:
            name, leader, evidence = self._leader, self._trainers[self._leader], self._evidence
            policy, update_count = leader.build_policy(), leader.loop_state.update_count
        if verdict := evidence.verdict:
            is_better = verdict.outcome is Outcome.BETTER
            status = SelectionStatus.SELECTED if is_better else SelectionStatus.FAILED_TEST
            self._ranking.update_result(name, status=status)
            if not is_better and name != "pi":
                evidence = replace(evidence, preface=self._ranking.explain_failure(name))
        seconds = time.monotonic() - self._start_time
        result = create_offline_result(
            self.config,
            self._task,
            policy,
            evidence,
            metrics=self.metrics,
            update_count=update_count,
            seconds=seconds,
        )
        return replace(
            result,
            platform=self._trainers[self._leader].loop_state.platform,
            candidates=[] if result.is_retained else list(self._ranking.values()),
            build_clone_policy=self._build_clone_policy,
            notices=[REDESIGN_NOTE] * self._is_redesign + (self._pid.notices if self._pid else []),
        )

    @property
    def _pid_report(self) -> ClosedLoopReport | None:
        return self._pid.evidence.closed_loop_report if self._pid else None

    def _is_pid_selected(self) -> bool:
        report = self._pid_report
        assert report is not None
        if not pid_rules.needs_learned_candidates(self._auto, report):
            return True
        return not pid_rules.is_learned_policy_preferred(self._evidence, report)

    def _train_baseline(self) -> None:
        seconds = max(BASELINE_TIME_FRACTION * self._get_remaining_seconds(), 1e-3)
        candidates.train_candidate(self._trainers[BASELINE], 1, seconds)

    def _build_clone_policy(self) -> DeployedPolicy:
        if not self._trainers[BASELINE].loop_state.update_count:  # the PID design ended the selection
            self._train_baseline()
        return self._trainers[BASELINE].build_policy()

    @cached_property
    def _evaluator(self) -> OfflineEvaluator:
        deadline = self.config.start_time + EVALUATION_TIMEOUT_FACTOR * self._total_seconds
        return create_evaluator(self._task, True, deadline, self.config.on_progress)

    @cached_property
    def _prediction_validation(self) -> PredictionValidation:
        return self._evaluator.validate_predictions(self._evaluator.split.validation_blocks)

    def _get_remaining_seconds(self) -> float:
        """Return the time that is left for training candidates."""
        test_seconds = min(TEST_SECONDS, TEST_TIME_FRACTION * self._total_seconds)
        return self._start_time + self._total_seconds - test_seconds - time.monotonic()

    def _create_baseline_trainer(self) -> OfflineTrainer:
        algorithm = candidates.configure_candidate(self._auto, BASELINE)
        config = candidates.create_candidate_config(self.config, algorithm)
        if self.config.learning.history:  # refuse an invalid --history before any work is done
            OfflineTrainer(config, self._task, self._task.get_history_lengths(), None)
        return OfflineTrainer(
            config, self._task, HistoryLengths(), self._task.get_split(has_validation=False)
        )

    def _fit_evaluator(self) -> bool:
        """Fit the evaluator's models in full before any candidate gets time. Return False on a timeout."""
        try:
            self._ranking[BASELINE] = self._evaluate_candidate(BASELINE)
        except FitTimeoutError:
            return False
        return True

    def _run_first_round(self) -> Iterator[ProgressEvent]:
        task, fractions = self._task, candidates.FIRST_ROUND_FRACTIONS
        checks = [*self._evaluator.dataset_checks, self._prediction_validation.to_check()]
        # If a check fails no candidate can pass the test, so only the first is trained, for use with --force.
        algorithms = self._algorithms if all(check.passed for check in checks) else self._algorithms[:1]
        for algorithm in algorithms:
            config = candidates.create_candidate_config(self.config, algorithm)
            lengths = task.get_history_lengths(defaults_to_auto=task.log.steps_per_period == 1)
            split = task.get_split(has_validation=True)
            self._trainers[algorithm.name] = OfflineTrainer(config, task, lengths, split)
        names = [algorithm.name for algorithm in algorithms]
        self._train_on_workers(
            {name: fractions[name] for name in names if name not in self._first_round_results}
        )
        for position, name in enumerate(names, start=1):
            remaining_seconds = self._get_remaining_seconds()
            if name in self._first_round_results:
                self._ranking[name] = self._first_round_results[name]
            elif remaining_seconds < candidates.MIN_CANDIDATE_SECONDS and name not in self._worker_results:
                self._ranking[name] = CandidateResult(name, 0, None, (Disqualification.NOT_STARTED,))
            else:
                seconds = candidates.CANDIDATE_TIME_FRACTION * remaining_seconds
                self._train_and_rank(name, fractions[name], seconds)
                self._first_round_results[name] = replace(self._ranking[name], status=None)
                yield ProgressEvent(
                    "candidates", position / len(names), checkpoint=CheckpointPermission.REQUIRED
                )

    def _run_final_round(self) -> None:
        """Finish training the best few candidates that could still overtake the leader."""
        ranked = [name for name in self._ranking.list_ranked_names() if name != BASELINE]
        unfinished = [name for name in ranked if candidates.FIRST_ROUND_FRACTIONS[name] < 1]
        finalists = self._ranking.select_finalists(unfinished)
        self._train_on_workers(dict.fromkeys(finalists, 1))
        for rank, name in enumerate(ranked):
            if name in unfinished and name not in finalists:
                self._ranking.update_result(name, disqualifications=(Disqualification.ELIMINATED,))
            else:  # this also restores a candidate that an earlier invocation finished
                waiting_count = sum(other in finalists for other in ranked[rank + 1 :])
                self._train_and_rank(name, 1, self._get_remaining_seconds() / (1 + waiting_count))

    def _test_leader(self) -> None:
        self._leader = self._ranking.select_leader()
        controller = self._trainers[self._leader].build_policy().create_controller()
        self._evidence = collect_evidence(controller, self._task, self._evaluator)

    def _train_and_rank(self, name: str, fraction: float, seconds: float) -> None:
        trainer, worker_result = self._trainers[name], self._worker_results.pop(name, None)
        initial_update_count = trainer.loop_state.update_count
        try:
            if isinstance(worker_result, DivergedError):
                raise worker_result
            candidates.train_candidate(trainer, fraction, 0 if worker_result else seconds)
        except DivergedError:
            self._ranking[name] = CandidateResult(
                name, initial_update_count, None, (Disqualification.DIVERGED,)
            )
            return
        update_count = trainer.loop_state.update_count
        if name not in self._ranking or update_count != self._ranking[name].update_count:
            self._ranking[name] = self._evaluate_candidate(name)
        is_cut_short = update_count < candidates.count_target_updates(trainer, fraction)
        if is_cut_short and not self._ranking[name].disqualifications:
            self._ranking.update_result(name, status=SelectionStatus.OUT_OF_TIME)

    def _evaluate_candidate(self, name: str) -> CandidateResult:
        trainer, evaluator = self._trainers[name], self._evaluator
        evaluation = evaluator.simulate_controller(
            trainer.build_policy().create_controller(),
            evaluator.split.validation_blocks,
            self._prediction_validation,
        )
        checks = evaluation.diagnostics.get_checks()
        reasons = tuple(DISQUALIFYING_CHECKS[check.name] for check in checks if not check.passed)
        if evaluation.diagnostics.broken_limits:
            reasons = (Disqualification.BREAKS_LIMIT,)
        return CandidateResult(name, trainer.loop_state.update_count, evaluation.estimate, reasons)

    def _train_on_workers(self, fractions: Mapping[str, float]) -> None:
        """Train candidates in parallel, if there are workers. One whose worker fails is trained locally."""
        if self._executor is None or not fractions:
            return
        task, deadline = self._executor.share_value(self._task), time.time() + self._get_remaining_seconds()
        calls = {}
        for name, fraction in fractions.items():
            with open_run(trainer := self._trainers[name]):
                config = candidates.create_worker_config(trainer.config)
                progress = CandidateProgress(trainer.loop_state, trainer.metrics)
                calls[name] = config, task, trainer.history_lengths, progress, fraction, deadline
        for name, result in self._executor.map_unordered(candidates.train_on_worker, calls):
            if isinstance(result, CandidateProgress | DivergedError):
                self._worker_results[name] = result
            if isinstance(result, CandidateProgress):
                with open_run(trainer := self._trainers[name]) as session:
                    trainer.loop_state, trainer.metrics = result
                    session.save_checkpoint()
