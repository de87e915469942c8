"""Detection of the values that a historian held or interpolated between its stored samples."""

import numpy as np
from numpy.typing import NDArray

from headstart.core.spaces import flatten_observation, get_observation_names
from headstart.data.log import Log

type Mask = NDArray[np.bool_]
type Floats = NDArray[np.float64]

MIN_STORED_COUNT = 20
MIN_FILLED_FRACTION = 0.5
MIN_DEADBAND_RATIO = 4.0  # of a stored change to the spacing of the values; quantization gives 1
MAX_DEADBAND_FRACTION = 0.15  # of a signal's range; larger changes are steps, between which it is constant
MAX_DECIMAL_COUNT = 6


def find_measured_values(log: Log) -> Mask:
    """Return [row, observations + actions], false where a value was filled in instead of measured.

    A --long export states this. In any other log it is inferred, if an output shows compression.
    """
    observations = flatten_observation(log.observation_space, log.obs)
    columns = np.hstack([observations, log.action.reshape(len(log), -1)]).astype(float).T
    names = get_observation_names(log.observation_space)
    if log.is_measured is not None:
        masks = list(log.is_measured.T)
    else:
        masks = [_find_held_samples(column) & _find_interpolation_knots(column) for column in columns]
        if all(mask.all() for name, mask in zip(names, masks, strict=False) if name not in log.exogenous):
            return np.ones(columns.T.shape, bool)
    return np.column_stack([mask | _is_stepwise(column) for column, mask in zip(columns, masks, strict=True)])


def _is_stepwise(values: Floats) -> bool:
    changes = abs(np.diff(values))
    return not changes.any() or bool(np.median(changes[changes > 0]) > MAX_DEADBAND_FRACTION * np.ptp(values))


def _find_held_samples(values: Floats) -> Mask:
    """Return the rows that change, if `values` were stored by deadband or at a slower rate; otherwise all."""
    has_changed = np.append(True, np.diff(values) != 0)
    if MIN_STORED_COUNT <= has_changed.sum() <= (1 - MIN_FILLED_FRACTION) * len(values):
        small_change = np.quantile(abs(np.diff(values[has_changed])), 0.1)
        if small_change > MIN_DEADBAND_RATIO * np.median(np.diff(np.unique(values))):
            return has_changed | _is_stepwise(values)
    return np.ones(len(values), bool)


def _find_interpolation_knots(values: Floats) -> Mask:
    """Return the rows at which the slope changes, if `values` are piecewise linear; otherwise all rows."""
    is_knot = np.ones(len(values), bool)
    if len(values) < MIN_STORED_COUNT:
        return is_knot
    tolerance = 2.5 * _estimate_rounding(values)
    curvatures = abs(np.diff(values, 2))
    is_straight = curvatures <= tolerance
    is_ramp = is_straight & (np.diff(values)[1:] != 0)
    knot_count = int((~is_straight).sum())
    # A smooth signal has runs of curved rows, and a quantized or held one is flat between its changes.
    isolated_count = (~is_straight[1:-1] & is_straight[2:] & is_straight[:-2]).sum()
    if (
        knot_count >= MIN_STORED_COUNT
        and is_ramp.mean() >= MIN_FILLED_FRACTION
        and isolated_count >= knot_count / 4
        and np.median(curvatures[~is_straight]) > MIN_DEADBAND_RATIO * tolerance
    ):
        is_knot[1:-1] = ~is_straight
    return is_knot


def _estimate_rounding(values: Floats) -> float:
    """Return the last decimal place that `values` use, or the precision of float32 if that is coarser."""
    precision = float(np.spacing(np.float32(abs(values).max())))
    for decimal_count in range(MAX_DECIMAL_COUNT + 1):
        if (abs(values - values.round(decimal_count)) <= precision).all():
            return max(10.0**-decimal_count, precision)
    return precision
