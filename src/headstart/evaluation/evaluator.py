"""Offline evaluation: estimating a controller's return from a log alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.controller import Controller
from headstart.core.history import HistoryLengths
from headstart.core.spaces import ActionKind, is_numeric
from headstart.core.task_spec import find_hold_targets
from headstart.data.history import add_history
from headstart.data.log import Log
from headstart.data.signals import is_open_loop
from headstart.data.splits import Blocks, DataSplit, Windows
from headstart.evaluation.checks import Check, CheckName, create_not_run_check
from headstart.evaluation.confounding import check_confounding
from headstart.evaluation.dataset_checks import check_coverage, check_excitation
from headstart.evaluation.decision import TIMEOUT_ADVICE, SkipReason, decide_verdict
from headstart.evaluation.diagnostics import diagnose_trajectories, find_broken_limits
from headstart.evaluation.estimate import ReturnEstimate
from headstart.evaluation.fitted_q import estimate_fitted_q_returns
from headstart.evaluation.model_fitting import (
    FitTimeoutError,
    ModelStatistics,
    PhaseFitter,
    fit_evaluation_ensemble,
)
from headstart.evaluation.prediction import PredictionValidation, validate_open_loop_predictions
from headstart.evaluation.report import (
    ConstantBaseline,
    EvaluationReport,
    ModelBasedEvaluation,
    StuckSensorResult,
)
from headstart.evaluation.simulator import PlantSimulator
from headstart.runtime.controllers import ConstantController, StuckSensorController

MAX_WINDOW_COUNT, MAX_UNBATCHED_WINDOW_COUNT = 200, 30
MAX_TRAINING_STEPS = 60_000  # for the confounding check and fitted Q evaluation
MAX_STUCK_SENSOR_COUNT = 3
MAX_CONSTANT_CHOICES, CONSTANT_GRID_SIZE, CONSTANT_SEARCH_WINDOW_COUNT = 32, 21, 8
# How far a converged estimate may still move, as a fraction of its improvement or its interval's width.
CONVERGENCE_TOLERANCE = 0.5
# Streams of random numbers. The last is followed by one for each further action.
MODEL_STREAM, FITTED_Q_STREAM, CONSTANT_GRID_STREAM = range(3)


def get_skip_reason(log: Log, split: DataSplit | None) -> SkipReason | None:
    """Return why no estimate can be made from `log`, or None if one can."""
    if log.reward is None:
        return SkipReason(
            "The log has no reward, so there is nothing to estimate.",
            "Give --hold or --reward for a verdict.",
            verdict_applies=False,
        )
    if not is_numeric(log.observation_space):
        return SkipReason(
            "Offline evaluation needs continuous observations, not images or choices: no estimate is made.",
            verdict_applies=False,
        )
    if split is None:
        return SkipReason(
            "The log is too short or too fragmented to hold out a test set.",
            "Log several hundred consecutive steps.",
        )
    return None


@dataclass(frozen=True)
class OfflineEvaluator:
    """Its models are fitted on first use, on the training blocks only. No policy is trained on them."""

    log: Log
    split: DataSplit
    history_lengths: HistoryLengths  # of its models
    seed: int
    fit_phase: PhaseFitter
    inferred_range_names: Sequence[str]  # exogenous observations whose valid range comes from the log
    has_disturbance_model: bool = False  # whether a closed-loop evaluation accounts for unlogged loads

    @cached_property
    def simulator(self) -> PlantSimulator:
        log, rng = add_history(self.log, self.history_lengths), self._create_rng(MODEL_STREAM)
        ensemble = fit_evaluation_ensemble(log, self.split.training_blocks, rng, self.fit_phase)
        return PlantSimulator(
            log, self.log.observation_space, ensemble, ModelStatistics.from_ensemble(ensemble)
        )

    @cached_property
    def dataset_checks(self) -> list[Check]:
        """The checks that need neither a controller nor held-out blocks."""
        log = self.log
        checks = [check_excitation(log), *check_coverage(log, self.inferred_range_names)]
        if self.has_disturbance_model:
            return checks
        confounding = check_confounding(
            log, self.simulator, self._create_training_windows(MAX_TRAINING_STEPS)
        )
        return [*checks, confounding] if confounding else checks

    def validate_predictions(self, blocks: Blocks) -> PredictionValidation:
        return validate_open_loop_predictions(self.simulator, blocks, self.split.horizon)

    def simulate_controller(
        self, controller: Controller, blocks: Blocks, prediction_validation: PredictionValidation
    ) -> ModelBasedEvaluation:
        """Estimate the return on the held-out `blocks`, whose `prediction_validation` gives the bias."""
        max_count = MAX_WINDOW_COUNT if controller.supports_batches else MAX_UNBATCHED_WINDOW_COUNT
        windows = blocks.create_windows(self.split.horizon, max_count)
        return self._simulate_windows(controller, windows, prediction_validation)

    def evaluate_test_split(self, controller: Controller) -> EvaluationReport:
        """Run both estimators and all checks, and decide the verdict."""
        validation = self.validate_predictions(self.split.test_blocks)
        model_based = self.simulate_controller(controller, self.split.test_blocks, validation)
        windows, diagnostics = model_based.windows, model_based.diagnostics
        fitted_q, convergence = self._run_fitted_q(controller, windows)
        checks = [*self.dataset_checks, validation.to_check(), *diagnostics.get_checks(), convergence]
        horizon = self.split.horizon // self.log.steps_per_period
        verdict = decide_verdict(model_based.estimate, fitted_q, checks, diagnostics.broken_limits, horizon)
        best_constant = self._find_best_constant(windows, validation)
        if is_open_loop(self.log):
            note = (
                "The log is an open-loop test: its actions didn't depend on the observations, so beating it "
                f"means little. The best constant action, {best_constant.label}, is estimated to return "
                f"{best_constant.evaluation.estimate.value:.4g}."
            )
            verdict = replace(verdict, reason=f"{verdict.reason} {note}")
        return EvaluationReport(
            verdict=verdict,
            checks=checks,
            model_based=model_based,
            fitted_q_estimate=fitted_q,
            best_constant=best_constant,
            stuck_sensors=self._simulate_stuck_sensors(controller, windows),
            prediction_validation=validation,
            simulator=self.simulator,
        )

    def _simulate_windows(
        self, controller: Controller, windows: Windows, validation: PredictionValidation
    ) -> ModelBasedEvaluation:
        simulator = self.simulator
        trajectories = simulator.simulate_closed_loop(controller, windows)
        bias = validation.reward_bias * windows.lengths.mean()
        estimate = self._estimate_return(simulator.compute_returns(trajectories), windows, bias)
        diagnostics = diagnose_trajectories(simulator, trajectories, windows, self.split.training_blocks)
        return ModelBasedEvaluation(estimate, diagnostics, windows, trajectories)

    def _run_fitted_q(self, controller: Controller, windows: Windows) -> tuple[ReturnEstimate | None, Check]:
        """Return the estimate on `windows`, and the check of its convergence."""
        step_count = MAX_TRAINING_STEPS if controller.supports_batches else MAX_TRAINING_STEPS // 3
        training_windows, rng = self._create_training_windows(step_count), self._create_rng(FITTED_Q_STREAM)
        try:
            returns = estimate_fitted_q_returns(
                self.simulator, controller, training_windows, windows, rng, self.fit_phase
            )
        except FitTimeoutError:
            finding = "Fitted Q evaluation did not finish in the time that --minutes allows."
            return None, create_not_run_check(CheckName.CONVERGENCE, finding, TIMEOUT_ADVICE)
        estimate = self._estimate_return(returns.final, windows)
        drift = abs(estimate.value - self._estimate_return(returns.snapshot, windows).value)
        scale = max(abs(estimate.value - estimate.logged), estimate.high - estimate.low)
        has_converged = drift <= CONVERGENCE_TOLERANCE * scale
        finding = (
            f"Fitted Q evaluation {'converged' if has_converged else 'did not converge'}: "
            f"its estimate moved by {drift:.3g} over the last part of its fit."
        )
        next_step = "Log more runs near where the policy goes."
        return estimate, Check(CheckName.CONVERGENCE, has_converged, finding, next_step)

    def _simulate_stuck_sensors(
        self, controller: Controller, windows: Windows
    ) -> dict[str, StuckSensorResult]:
        if not controller.supports_batches:  # too slow
            return {}
        simulator, results = self.simulator, {}
        for index in np.flatnonzero(simulator.monitored_mask)[:MAX_STUCK_SENSOR_COUNT].tolist():
            stuck_controller = StuckSensorController(controller, self.log.observation_space, index)
            trajectories = simulator.simulate_closed_loop(stuck_controller, windows)
            results[simulator.observation_names[index]] = StuckSensorResult(
                self._estimate_return(simulator.compute_returns(trajectories), windows),
                find_broken_limits(simulator, trajectories, windows),
            )
        return results

    def _find_best_constant(self, windows: Windows, validation: PredictionValidation) -> ConstantBaseline:
        """Select among constant actions on a few of `windows`, and evaluate the best on all of them."""
        simulator, candidates = self.simulator, self._list_constant_actions()
        window_count = len(windows.start_indices)
        indices = np.arange(0, window_count, window_count // CONSTANT_SEARCH_WINDOW_COUNT + 1)
        # One batch holds every combination of (member, candidate, window).
        actions = np.concatenate([candidates.repeat(len(indices), 0)] * simulator.model.member_count)
        repeated_windows = windows.select_windows(np.tile(indices, len(candidates)))
        trajectories = simulator.simulate_closed_loop(ConstantController(actions), repeated_windows)
        mean_returns = simulator.compute_returns(trajectories).mean(0).reshape(len(candidates), -1).mean(1)
        best_action = candidates[mean_returns.argmax()]
        named_values = zip(self.log.action_space.names, best_action.ravel(), strict=True)
        label = " ".join(f"{name}={value:.3g}" for name, value in named_values)
        evaluation = self._simulate_windows(ConstantController(best_action), windows, validation)
        return ConstantBaseline(label, evaluation)

    def _list_constant_actions(self) -> NDArray[Any]:
        """Return the first choices, or a Latin hypercube of continuous actions plus the log's mean."""
        space = self.log.action_space
        if space.kind is ActionKind.DISCRETE:
            return space.get_domain_arrays()[0][:MAX_CONSTANT_CHOICES]
        levels = np.linspace(-1, 1, CONSTANT_GRID_SIZE)
        columns = [self._create_rng(CONSTANT_GRID_STREAM + i).permutation(levels) for i in range(space.size)]
        encoded_actions = np.vstack([np.stack(columns, 1), space.encode_action(self.log.action.mean(0))])
        return space.decode_action(encoded_actions).astype(np.float32)

    def _estimate_return(self, returns: NDArray[Any], windows: Windows, bias: float = 0) -> ReturnEstimate:
        log, logged_returns = self.log, self.simulator.compute_logged_returns(windows)
        estimate = ReturnEstimate.from_returns(returns, logged_returns, windows.block_indices, bias)
        has_targets = find_hold_targets(log.reward_expression, log.observation_space, log.exogenous)
        if has_targets and returns.max() <= 0:
            estimate = estimate._replace(high=min(estimate.high, 0.0))  # a control error is never negative
        # A reward expression is evaluated at every step of a period, whereas a logged reward is a sum.
        return estimate.scale_returns(1 / log.steps_per_period if log.reward_expression else 1)

    def _create_training_windows(self, step_count: int) -> Windows:
        blocks, horizon = self.split.training_blocks, self.split.horizon
        return blocks.create_windows(horizon, step_count // min(horizon, int(blocks.lengths.mean())))

    def _create_rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, 1, stream])
