"""Validating the evaluator's model by open-loop prediction of held-out windows."""

from dataclasses import dataclass

import numpy as np

from headstart.data.splits import Blocks, Windows
from headstart.evaluation.checks import Check, CheckName
from headstart.evaluation.model_fitting import FloatArray
from headstart.evaluation.simulator import PlantSimulator, SimulatedTrajectories

PREDICTION_STEPS = 25
MAX_WINDOW_COUNT = 300
MIN_SKILL = 0.3


@dataclass(frozen=True)
class PredictionValidation:
    windows: Windows
    trajectories: SimulatedTrajectories
    skill: float  # the fraction of the best baseline's squared error that the model removes
    reward_bias: float  # the mean error in the reward of one step

    def to_check(self) -> Check:
        passed = self.skill >= MIN_SKILL
        return Check(
            CheckName.PREDICTION,
            passed,
            f"Predicting {self.windows.horizon} steps of held-out log in open loop, the models remove "
            f"{'' if passed else 'only '}{max(self.skill, 0):.0%} of the error "
            "of a forecast that ignores the actions.",
            "Log larger steps in each action, held until the observations respond, "
            "and add to --obs whatever else affects the plant.",
        )


def validate_open_loop_predictions(
    simulator: PlantSimulator, blocks: Blocks, max_horizon: int
) -> PredictionValidation:
    """Compare the model with three baselines: no change, the mean, and itself under mismatched actions."""
    log, statistics, monitored = simulator.log, simulator.statistics, simulator.monitored_mask
    assert log.reward is not None
    horizon = min(max_horizon, max(PREDICTION_STEPS, 2 * log.steps_per_period))
    padded_steps = np.zeros_like(blocks.lengths)  # at the start of a block, whose history is not logged
    if log.history:
        padded_steps = (max(log.history.lengths) - log.compute_segment_offsets()[blocks.start_indices]).clip(
            0
        )
    usable_blocks = blocks.skip_initial_steps(np.minimum(padded_steps, (blocks.lengths - horizon).clip(0)))
    windows = usable_blocks.create_windows(horizon, MAX_WINDOW_COUNT)
    rows, is_valid = windows.get_row_indices(), windows.get_valid_mask()
    predicted = simulator.simulate_open_loop(windows, log.action[rows])
    mismatched = simulator.simulate_open_loop(windows, np.roll(log.action[rows], rows.shape[1] // 2, 1))
    logged_obs, has_next_obs = simulator.drop_history(log.next_obs[rows]), is_valid & ~log.terminated[rows]
    reward_errors = predicted.reward.mean(1) - log.reward[rows]

    def compute_squared_error(forecast: FloatArray) -> float:
        errors = (forecast - logged_obs)[..., monitored] / statistics.obs_std[monitored]
        return float((errors[has_next_obs] ** 2).sum())

    if windows.horizon == 1:  # in one-step episodes only the reward matters
        mismatched_errors = mismatched.reward.mean(1) - log.reward[rows]
        skill = 1 - float(np.mean(reward_errors**2) / (np.mean(mismatched_errors**2) + 1e-30))
    else:
        baselines = predicted.obs[0, 0], statistics.obs_mean, mismatched.obs[1:].mean(1)
        baseline_error = min(map(compute_squared_error, baselines))
        skill = (
            1 - compute_squared_error(predicted.obs[1:].mean(1)) / baseline_error if baseline_error else 0.0
        )
    return PredictionValidation(windows, predicted, skill, float(reward_errors[is_valid].mean()))
