"""A stability test for any policy: load steps on every model, with changed gains and dead times too."""

from collections.abc import Sequence

import numpy as np

from headstart.algorithms.pid.tuning import ActionLimits
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.transfer_function import FloatArray
from headstart.evaluation.closed_loop.operating_points import select_operating_points
from headstart.evaluation.closed_loop.perturbation import perturb_model
from headstart.evaluation.closed_loop.results import Stability
from headstart.evaluation.closed_loop.simulator import BatchedPolicy, ClosedLoopSimulator

GAIN_FACTOR = 1.5
EXTRA_PHASE_LAG = 0.3  # radians at the critical frequency
SETPOINT_QUANTILES = 0.05, 0.5, 0.95
LOAD_FRACTIONS = 0.002, 0.02  # the smallest and largest load step, of an action's range
INITIAL_DURATION = 100.0  # in units of 1 / critical frequency
MIN_STEP_COUNT, MAX_STEP_COUNT = 200, 16_000
MAX_DOUBLING_COUNT = 4
# Movement in the last quarter of the simulation, as a fraction of the signal's whole range:
NEGLIGIBLE_MOVEMENT = 1e-3  # rounding
SETTLED_MOVEMENT = 0.02  # settled, if it is also decaying
MAX_DECAY_RATIO = 0.7  # of that movement to the previous quarter's
# A float32 policy keeps cycling at the resolution of its inputs. That counts as settled within these bounds:
RESOLUTION = 16 * float(np.finfo(np.float32).eps)  # of an output's magnitude
MAX_ROUNDING_TRAVEL = 0.005  # of an action's range
MAX_CHUNK_STEP_COUNT = 2000


def check_stability(
    policy: BatchedPolicy,
    models: Sequence[LinearPlantModel],
    recordings: Sequence[Recording],
    limits: ActionLimits,
    frequencies: FloatArray,
) -> Stability:
    """Simulate without noise or stiction until every run has settled, or has had ample time to.

    A run fails if it diverges, keeps cycling, or ends with an action at a bound.

    Args:
        frequencies: The critical frequency of each action, in rad/s.
    """
    extra_dead_times, ones = EXTRA_PHASE_LAG / frequencies, np.ones_like(frequencies)
    perturbations = [(factor * ones, 0 * ones) for factor in (1, GAIN_FACTOR, 1 / GAIN_FACTOR)]
    perturbations.append((ones, extra_dead_times))
    variants = [perturb_model(model, *perturbation) for perturbation in perturbations for model in models]
    points = select_operating_points(recordings, limits, SETPOINT_QUANTILES)
    deviations = np.vstack([recording.actions for recording in recordings]).std(axis=0)
    # Each point has other signs, so that every direction of a multivariable plant is excited.
    signs = np.sign(np.cos(np.outer(np.arange(len(points.actions)), 1.7 * np.arange(len(deviations)) + 2)))
    loads = signs * np.clip(deviations / 2, *np.outer(LOAD_FRACTIONS, limits.span)) / len(deviations)
    simulator = ClosedLoopSimulator(policy, variants, limits, points.actions)

    def run_steps(count: int) -> FloatArray:
        baselines = (
            np.broadcast_to(row, (count, *row.shape)) for row in (points.observations, points.actions - loads)
        )
        outputs, actions = simulator.run_steps(*baselines)
        is_held = np.isfinite(points.observations[0, outputs.shape[-1] : 2 * outputs.shape[-1]])
        return np.concatenate([outputs[..., is_held], actions], axis=-1)

    def measure_steps(count: int) -> FloatArray:
        """Return each signal's minimum, maximum and last value over `count` more steps."""
        lower, upper = np.array(np.inf), np.array(-np.inf)
        for start in range(0, count, MAX_CHUNK_STEP_COUNT):
            signals = run_steps(min(count - start, MAX_CHUNK_STEP_COUNT))
            lower, upper = np.minimum(lower, signals.min(axis=0)), np.maximum(upper, signals.max(axis=0))
        return np.array([lower, upper, signals[-1]])

    period = models[0].period
    step_count = (
        int(np.clip(INITIAL_DURATION / frequencies.min() / period, MIN_STEP_COUNT, 2 * MAX_STEP_COUNT))
        // 4
        * 4
    )
    segments = [measure_steps(step_count // 2)]
    for doubling_count in range(MAX_DOUBLING_COUNT + 1):
        segments += [measure_steps(step_count // 4), measure_steps(step_count // 4)]
        is_settled, is_decaying, has_failed = _classify_runs(np.array(segments), limits)
        is_decided = (is_settled | has_failed).all() or has_failed.mean() > 0.5
        if is_decided or doubling_count == MAX_DOUBLING_COUNT or 2 * step_count > MAX_STEP_COUNT:
            break
        step_count *= 2
    is_stable = is_decaying.all(axis=1).reshape(len(perturbations), len(models))
    return Stability(
        model_count=len(models),
        stable_count=int(is_stable[0].sum()),
        robust_count=int(is_stable.all(axis=0).sum()),
        gain_factor=GAIN_FACTOR,
        extra_dead_times=tuple(extra_dead_times.tolist()),
        duration=step_count * period,
    )


def _classify_runs(segments: FloatArray, limits: ActionLimits) -> tuple[BoolArray, BoolArray, BoolArray]:
    """Return whether each [model, run] has settled, whether it decays, and whether more time is futile.

    `segments` is [segment, (minimum, maximum, last), model, run, signal]; the last two are equally long.
    """
    lower, upper, last = np.moveaxis(segments, 1, 0)
    signal_range = upper.max(axis=0) - lower.min(axis=0) + 1e-300
    earlier, later = ((upper[-2:] - lower[-2:]) / signal_range).max(axis=-1)
    actions = last[-1, ..., -len(limits.span) :]
    is_saturated = ((actions <= limits.lower) | (actions >= limits.upper)).any(axis=-1)
    tolerances = RESOLUTION * abs(last[-1])
    tolerances[..., -len(limits.span) :] = MAX_ROUNDING_TRAVEL * limits.span
    is_still = (later < NEGLIGIBLE_MOVEMENT) | (upper[-1] - lower[-1] <= tolerances).all(axis=-1)
    is_decaying = ~is_saturated & (is_still | (later < MAX_DECAY_RATIO * earlier))
    is_cycling = (upper[-1] - lower[-1] > 2 * abs(last[-1] - last[-2])).any(axis=-1) & (
        later >= 0.99 * earlier
    )
    has_failed = ~is_decaying & (is_saturated | is_cycling | np.isnan(later))
    return is_decaying & (is_still | (later < SETTLED_MOVEMENT)), is_decaying, has_failed
