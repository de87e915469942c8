"""The evaluator's own dynamics model, which no policy is trained on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jax import Array
from numpy.typing import NDArray

from headstart.core.updates import TrainingPhase
from headstart.data.log import Log
from headstart.data.splits import Blocks
from headstart.dynamics.base import DynamicsModel
from headstart.dynamics.config import EnsembleConfig
from headstart.dynamics.ensemble import Ensemble
from headstart.networks.optimizer import OptimizerConfig
from headstart.replay.samplers import Sampler, SubsetSampler

type FloatArray = NDArray[np.float32]
# Runs a phase from an initial state and returns the final one, or raises `FitTimeoutError`.
type PhaseFitter = Callable[[TrainingPhase[Any], Any, Sampler], Any]

MEMBER_COUNT = 5
MIN_UPDATE_COUNT, MAX_UPDATE_COUNT = 2500, 7000
MAX_RESAMPLED_ROW_COUNT = 200_000


class FitTimeoutError(Exception):
    """A `PhaseFitter` reached its deadline before its last update, so it has no result."""


class EvaluationModel(DynamicsModel, Protocol):
    """A `DynamicsModel` whose state is a scaled observation, so that logged steps give its disturbances."""

    def drop_history(self, state: Any) -> Any:
        """Return the leading columns of a state or flat observation, which describe the current step."""

    def predict_change(self, state: Array, action: Array) -> Array:
        """Return the unclipped change of `drop_history(state)` over one model step."""


class ModelStatistics(NamedTuple):
    """The scales of a model. Each array has one element per observation, without the history."""

    obs_mean: FloatArray
    obs_std: FloatArray
    change_std: FloatArray  # per step, in the state's units; 0 for an observation that is not predicted
    input_mask: FloatArray  # 0 for setpoints, which don't affect the plant
    mean_reward: float
    min_reward: np.float32

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> Self:
        return cls(
            obs_mean=ensemble.drop_history(np.asarray(ensemble.state_scaler.mean)),
            obs_std=ensemble.drop_history(np.asarray(ensemble.state_scaler.std)),
            change_std=np.asarray(ensemble.change_scaler.std),
            input_mask=ensemble.drop_history(np.array(ensemble.input_mask, np.float32)),
            mean_reward=float(ensemble.reward_scaler.mean),
            min_reward=np.float32(ensemble.reward_bounds[0]),
        )


def fit_evaluation_ensemble(
    log: Log, blocks: Blocks, rng: np.random.Generator, fit_phase: PhaseFitter
) -> Ensemble:
    """Fit an ensemble on `blocks`. Each member has its own bootstrap weights for the blocks."""
    task, rows = replace(log.build_task_spec(), steps_per_period=1), blocks.get_row_indices()
    is_small = log.obs.shape[1] + log.action_space.size <= 12 or len(rows) < 20_000
    width = 64 if is_small else 96
    update_count = int(np.clip(len(rows), MIN_UPDATE_COUNT, MAX_UPDATE_COUNT))
    config = EnsembleConfig(members=MEMBER_COUNT, model_hidden=(width, width), model_updates=update_count)
    phase = TrainingPhase[Any](
        "judge's models",
        update_count,
        config.batch_shape,
        lambda state, batch, step, key: config.update_ensemble(state, batch, step),
    )
    block_indices = np.repeat(np.arange(len(blocks)), blocks.lengths)
    member_rows = rows[sample_bootstrap_indices(block_indices, MEMBER_COUNT, rng)]
    initial_state = config.create_train_state(task, OptimizerConfig(), rng, is_for_evaluation=True)
    return fit_phase(phase, initial_state, SubsetSampler(log.build_transitions(), member_rows)).network


def sample_bootstrap_indices(
    group_indices: NDArray[np.intp], member_count: int, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Return [member, sample] indices into `group_indices`, by a Bayesian bootstrap over the groups."""
    member_weights = rng.exponential(size=(member_count, group_indices.max() + 1))[:, group_indices]
    row_count = len(group_indices)
    sample_count = min(20 * row_count, MAX_RESAMPLED_ROW_COUNT)
    samples = [rng.choice(row_count, sample_count, p=weights / weights.sum()) for weights in member_weights]
    return np.stack(samples).astype(np.int32)
