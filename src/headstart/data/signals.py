"""Diagnostics of logged signals: sentinel values, saturation, excitation, feedback and operating regimes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.core.spaces import (
    ActionKind,
    Box,
    flatten_observation,
    get_observation_names,
    get_subspaces,
    is_numeric,
    split_observation,
)
from headstart.core.task_spec import find_hold_targets
from headstart.data.log import Log

type Indices = NDArray[np.intp]

# What loggers write for a failed sensor: runs of nines or eights, and the limits of integer types.
SENTINEL_PATTERN = re.compile(
    r"-?(99+\.?9+|88+\.?8+|999\.25|327\.6[78]|3276\.?[78]|6553\.?5|2147483\d+)|-127"
)
MAX_FITTED_ROWS = 20_000

# The thresholds on residuals below are ratios of standard deviations.
TRACKING_RESIDUAL = 0.9  # an action tracks the observations if they leave less than this of it unexplained
# In open loop, adding the observations to a regression of action changes leaves at least this residual.
MIN_OPEN_LOOP_RESIDUAL = 0.96
MIN_OPEN_LOOP_RESIDUAL_IF_TRACKING = 0.995
FAST_LOOP_RESIDUAL = 0.7
AUTOREGRESSION_ORDER = 8  # past actions that predict an open-loop signal, such as a sum of sines

MAX_SETPOINT_CHANGE_RATE = 0.1  # fraction of steps
MIN_SETPOINT_CHANGE = 0.5  # mean step size, in standard deviations of the observation

REGIME_WINDOW_STEPS = 30  # action changes are counted in windows of this length
MIN_REGIME_WINDOWS = 10
MIN_REGIME_FRACTION = 0.1


class Regime(NamedTuple):
    fraction: float  # of the windows
    change_rate: float  # action changes per step


def find_sentinels(values: NDArray[Any]) -> list[float]:
    """Return the extreme values that look like fault codes and lie far from the other values, if any."""
    candidates: list[float] = []
    while extremes := [x for x in _get_extremes(values) if SENTINEL_PATTERN.fullmatch(f"{x:.7g}")]:
        candidates += extremes
        values = values[~np.isin(values, extremes)]
    if candidates and not np.isnan(values).all():
        low, high = np.nanmin(values), np.nanmax(values)
        candidates = [value for value in candidates if max(low - value, value - high) > high - low > 0]
    return [float(f"{value:.7g}") for value in candidates]


def collect_sentinel_warnings(columns: Mapping[str, NDArray[Any]], names: Sequence[str]) -> list[str]:
    """Warn about the columns in `names` that contain fault codes. Constant ones are ignored in any case."""
    warnings = []
    for name in names:
        if len(_get_extremes(columns[name])) > 1 and (sentinels := find_sentinels(columns[name])):
            text = " ".join(f"{value:g}" for value in sentinels)
            warnings.append(
                f"{name!r} jumps to {text}, which looks like a sentinel for a sensor fault. Confirm that "
                f"with --missing {text}, or give --missing none if it is a real measurement."
            )
    return warnings


def compute_saturation(log: Log) -> dict[str, float]:
    """Return the fraction of steps that each continuous action spends at one of its bounds."""
    space = log.action_space
    if space.kind is ActionKind.DISCRETE:
        return {}
    fractions = (abs(space.encode_action(log.action)) > 0.999).mean(0)
    return dict(zip(space.names, fractions.tolist(), strict=True))


def compute_action_independence(log: Log) -> dict[str, float]:
    """Return the fraction of each action's standard deviation that the observations do not explain.

    It is the lower residual of two regressions: of the action, and of its change, which reveals a controller
    with integral action. Saturated steps are excluded, because clipping is not excitation.

    A setpoint affects only the controller, so setpoint steps excite the plant as dither does, and their
    contribution to the action may replace the second residual. An observation that merely looks like a
    setpoint may affect the plant too, so it remains a regressor in the first regression.
    """
    log = _get_native_rate_log(log)
    targets = find_hold_targets(log.reward_expression, log.observation_space, log.exogenous).values()
    setpoints = [name for name in log.exogenous if name in targets]
    rows = _sample_continuing_rows(log)
    get_measurements = _create_observation_getter(log, setpoints)
    get_all_observations = _create_observation_getter(log)
    get_smooth_measurements = _create_observation_getter(log, setpoints + _find_stepwise_columns(log, rows))
    previous_rows = rows - 1
    if not len(rows):  # every episode has one step
        rows = previous_rows = np.arange(min(len(log), MAX_FITTED_ROWS))
    offsets = log.compute_segment_offsets()
    actions = log.action.reshape(len(log), -1).astype(float)
    independence = {}
    for name, action in zip(log.action_space.names, actions.T, strict=True):
        is_unsaturated = (action > action.min()) & (action < action.max())
        is_usable = is_unsaturated[rows] & is_unsaturated[previous_rows]
        if is_usable.sum() <= len(rows) / 10 or np.ptp(action[rows[is_usable]]) == 0:
            is_usable[:] = True  # an on/off actuator is always at a bound
        current, previous = rows[is_usable], previous_rows[is_usable]
        second_previous = previous - (offsets[previous] > 0)  # for a derivative term
        level_residual, residual_with_setpoints, residual_without_setpoints = (
            _compute_residual_ratio(action[current], add_hinge_features(get_observations(current)))
            for get_observations in (get_measurements, get_all_observations, get_smooth_measurements)
        )
        recent_measurements = map(get_measurements, (current, previous, second_previous))
        change_residual = _compute_residual_ratio(
            action[current] - action[previous], np.c_[*recent_measurements, action[previous]]
        )
        setpoint_contribution = max(residual_without_setpoints**2 - residual_with_setpoints**2, 0) ** 0.5
        residual = min(level_residual, max(change_residual, setpoint_contribution))
        independence[name] = residual if np.ptp(action) else 0.0
    return independence


def is_open_loop(log: Log) -> bool:
    """Whether the observations add almost nothing to an autoregressive prediction of each action's change."""
    log = _get_native_rate_log(log)
    rows = _sample_continuing_rows(log)
    previous_rows = rows - 1
    get_observations = _create_observation_getter(log)
    actions = log.action.reshape(len(log), -1).astype(float)
    offsets = log.compute_segment_offsets()[previous_rows]
    past_actions = np.hstack(
        [actions[previous_rows - np.minimum(offsets, lag)] for lag in range(AUTOREGRESSION_ORDER)]
    )
    observation_features = add_hinge_features(get_observations(rows))
    all_features = np.c_[past_actions, observation_features, get_observations(previous_rows)]
    for change, action in zip((actions[rows] - actions[previous_rows]).T, actions[rows].T, strict=True):
        # An on/off controller switches too rarely to be detected from its changes alone.
        is_tracking = _compute_residual_ratio(action, observation_features) < TRACKING_RESIDUAL
        threshold = MIN_OPEN_LOOP_RESIDUAL_IF_TRACKING if is_tracking else MIN_OPEN_LOOP_RESIDUAL
        autoregression_residual = _compute_residual_ratio(change, past_actions)
        if _compute_residual_ratio(change, all_features) < threshold * autoregression_residual:
            return False
    return True


def has_feedback_within_period(native_rate_log: Log, rows_per_period: int) -> bool:
    """Whether an action responds to the observations more often than once in `rows_per_period` rows."""
    rows = _sample_continuing_rows(native_rate_log)
    if rows_per_period < 2 or native_rate_log.action_space.kind is ActionKind.DISCRETE or not len(rows):
        return False
    get_observations = _create_observation_getter(native_rate_log)
    features = np.c_[get_observations(rows), get_observations(rows - 1)]
    for change in (native_rate_log.action[rows] - native_rate_log.action[rows - 1]).T.astype(float):
        changes_often = (change != 0).mean() > 1.5 / rows_per_period
        if changes_often and _compute_residual_ratio(change, features) < FAST_LOOP_RESIDUAL:
            return True
    return False


def find_regimes(log: Log) -> dict[str, list[Regime]]:
    """Return the regimes of each action that changes at distinctly different rates in parts of the log."""
    from headstart.data.dirichlet import StickBreaking  # SciPy is slow to import

    log = log.native_rate_log or log
    is_within_episode = ~(log.terminated | log.truncated)[:-1]
    has_changed = (np.diff(log.action.reshape(len(log), -1), axis=0) != 0)[is_within_episode]
    window_count = len(has_changed) // REGIME_WINDOW_STEPS
    if window_count < MIN_REGIME_WINDOWS:
        return {}
    windows = has_changed[: window_count * REGIME_WINDOW_STEPS].reshape(window_count, REGIME_WINDOW_STEPS, -1)
    regimes = {}
    for name, change_counts in zip(log.action_space.names, windows.sum(1).T, strict=True):
        prior = StickBreaking(concentration=1, shape=1, rate=1 / (change_counts.mean() + 1), truncation=6)
        mixture = prior.fit(change_counts)
        components = sorted(
            (rate, weight)
            for rate, weight in zip(mixture.rates, mixture.weights, strict=True)
            if weight > MIN_REGIME_FRACTION
        )
        rates = [rate for rate, _ in components]
        # Overdispersed counts from a single regime also split into components, but with similar rates.
        if rates and max(rates) > 4 * min(rates) + 2:
            regimes[name] = [
                Regime(float(weight), float(rate) / REGIME_WINDOW_STEPS) for rate, weight in components
            ]
    return regimes


def add_hinge_features(features: NDArray[Any]) -> NDArray[Any]:
    """Append hinges at each column's quartiles, for nonlinear fits, if there are 40 rows per column."""
    row_count, column_count = features.shape
    if row_count < 40 * column_count or not row_count:
        return features
    knots = np.quantile(features, [0.25, 0.5, 0.75], axis=0)
    return np.hstack([features, *(np.maximum(features, knot) for knot in knots)])


def _get_extremes(values: NDArray[Any]) -> set[float]:
    return {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))} if values.size else set()


def _get_native_rate_log(log: Log) -> Log:
    """Return the log before resampling, with the objective of `log`."""
    if log.native_rate_log is None:
        return log
    return replace(log.native_rate_log, reward_expression=log.reward_expression, exogenous=log.exogenous)


def _find_stepwise_columns(log: Log, rows: Indices) -> list[str]:
    """Return the observations that change rarely and in large steps, as setpoints do."""
    space = log.observation_space
    if not is_numeric(space) or not len(rows):
        return []
    sample = log.select_rows(rows)
    obs, next_obs = flatten_observation(space, sample.obs).T, flatten_observation(space, sample.next_obs).T
    return [
        name
        for name, values, changes in zip(get_observation_names(space), obs, abs(next_obs - obs), strict=True)
        if (changes > 0).mean() < MAX_SETPOINT_CHANGE_RATE
        and changes.sum() >= MIN_SETPOINT_CHANGE * values.std() * (changes > 0).sum()
    ]


def _sample_continuing_rows(log: Log) -> Indices:
    """Return a deterministic, sorted sample of the rows that do not start an episode."""
    rows = np.flatnonzero(~(log.terminated | log.truncated)[:-1]) + 1
    return np.sort(np.random.default_rng(0).permutation(rows)[:MAX_FITTED_ROWS])


def _create_observation_getter(log: Log, excluded_names: Sequence[str] = ()) -> Callable[[Indices], Any]:
    """Return a function from row indices to the continuous observations, without `excluded_names`."""
    obs = split_observation(log.observation_space, log.obs)
    arrays_and_masks = [
        (obs[key].reshape(len(log), -1), ~np.isin(subspace.names, np.array(excluded_names, str)))
        for key, subspace in get_subspaces(log.observation_space).items()
        if isinstance(subspace, Box)
    ]

    def get_observations(rows: Indices) -> NDArray[np.float64]:
        columns = (array[rows][:, is_included] for array, is_included in arrays_and_masks)
        return np.hstack([np.zeros((len(rows), 0)), *columns])

    return get_observations


def _compute_residual_ratio(target: NDArray[Any], features: NDArray[Any]) -> float:
    """Return the standard deviation of a linear regression's residual relative to the target's, in [0, 1]."""
    if len(target) < features.shape[1] + 3 or not np.ptp(target):
        return 1.0
    features = (features - features.mean(0)) / np.where(np.ptp(features, axis=0) > 0, features.std(0), 1)
    weights, _, rank, _ = np.linalg.lstsq(features, target - target.mean(), rcond=1e-6)
    residual = target - target.mean() - features @ weights
    return min(1.0, float(np.sqrt(residual @ residual / (len(target) - rank - 1)) / target.std(ddof=1)))
