"""The data that identification reads."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headstart.core.errors import InputError
from headstart.dynamics.transfer_function import FloatArray

type BoolArray = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording:
    """Contiguous, uniformly sampled rows. Row t holds the output measured before action t is applied.

    `create_recording` builds one from arrays and fills in the optional ones.

    Attributes:
        outputs: [row_count, output_count].
        actions: [row_count, action_count].
        disturbances: Measured disturbances, [row_count, disturbance_count]; the count may be 0.
        setpoints: [row_count, output_count]; a column is NaN if its output has no logged setpoint.
        is_manual: [row_count, action_count]; true where the controller did not set the action.
        is_output_measured: False where a historian held or interpolated the value; shaped like `outputs`.
        is_action_measured: The same for `actions`.
        is_disturbance_measured: The same for `disturbances`.
    """

    outputs: FloatArray
    actions: FloatArray
    disturbances: FloatArray
    setpoints: FloatArray
    is_manual: BoolArray
    is_output_measured: BoolArray
    is_action_measured: BoolArray
    is_disturbance_measured: BoolArray

    @property
    def row_count(self) -> int:
        return len(self.outputs)

    @property
    def inputs(self) -> FloatArray:
        """Actions, then measured disturbances: [row_count, action_count + disturbance_count]."""
        return np.hstack([self.actions, self.disturbances])

    def select_rows(self, start: int, stop: int | None) -> Recording:
        """Return rows `start` to `stop`, exclusive."""
        return Recording(**{field.name: getattr(self, field.name)[start:stop] for field in fields(self)})


def create_recording(
    *,
    outputs: ArrayLike,
    actions: ArrayLike,
    disturbances: ArrayLike | None = None,
    setpoints: ArrayLike | None = None,
    is_manual: ArrayLike = False,
    is_output_measured: ArrayLike = True,
    is_action_measured: ArrayLike = True,
    is_disturbance_measured: ArrayLike = True,
) -> Recording:
    """Validate arrays and return a `Recording`, which documents them.

    A one-dimensional signal is one column. A mask may be a scalar, or [row_count] for all columns.
    """
    row_count = len(np.atleast_1d(outputs))
    outputs = convert_signal("outputs", outputs, row_count)
    actions = convert_signal("actions", actions, row_count)
    if not (outputs.size and actions.size):
        raise InputError(f"Expected non-empty outputs and actions; got {outputs.shape} and {actions.shape}.")
    disturbances = np.zeros((row_count, 0)) if disturbances is None else disturbances
    disturbances = convert_signal("disturbances", disturbances, row_count)
    setpoints = np.full(outputs.shape, np.nan) if setpoints is None else np.asarray(setpoints, dtype=float)
    setpoints = setpoints[:, None] if setpoints.ndim == 1 else setpoints
    if setpoints.shape != outputs.shape:
        raise InputError(f"Expected setpoints of shape {outputs.shape}; got {setpoints.shape}.")
    convert_signal("setpoints", setpoints[:, ~np.isnan(setpoints).all(axis=0)], row_count)
    return Recording(
        outputs=outputs,
        actions=actions,
        disturbances=disturbances,
        setpoints=setpoints,
        is_manual=_convert_mask("is_manual", is_manual, actions),
        is_output_measured=_convert_mask("is_output_measured", is_output_measured, outputs),
        is_action_measured=_convert_mask("is_action_measured", is_action_measured, actions),
        is_disturbance_measured=_convert_mask(
            "is_disturbance_measured", is_disturbance_measured, disturbances
        ),
    )


def convert_signal(
    name: str, values: ArrayLike, row_count: int | None = None, column_count: int | None = None
) -> FloatArray:
    """Return `values` as a finite [row_count, column_count] array. A count of None accepts any."""
    signal = np.asarray(values, dtype=float)
    signal = signal[:, None] if signal.ndim == 1 else signal
    if (
        signal.ndim != 2
        or row_count not in (None, len(signal))
        or column_count not in (None, signal.shape[1])
    ):
        rows = "row_count" if row_count is None else row_count
        columns = "column_count" if column_count is None else column_count
        raise InputError(f"Expected {name} of shape [{rows}, {columns}]; got {np.shape(values)}.")
    if not np.isfinite(signal).all():
        row, column = np.argwhere(~np.isfinite(signal))[0]
        raise InputError(f"Expected finite {name}; got {signal[row, column]} at row {row}, column {column}.")
    return signal


def convert_simulation_arguments(
    actions: ArrayLike,
    initial_observations: ArrayLike,
    disturbances: ArrayLike | None,
    action_count: int,
    output_count: int,
    disturbance_offsets: ArrayLike,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Validate the arguments of `simulate_outputs`. Absent disturbances stay at `disturbance_offsets`."""
    actions = convert_signal("actions", actions, None, action_count)
    observations = convert_signal("initial_observations", initial_observations, None, output_count)
    if not 1 <= len(observations) <= len(actions):
        raise InputError(
            f"Expected 1 to {len(actions)} rows of initial_observations; got {len(observations)}."
        )
    if disturbances is None:
        disturbances = np.tile(disturbance_offsets, (len(actions), 1))
    disturbance_count = np.size(disturbance_offsets)
    return (
        actions,
        observations,
        convert_signal("disturbances", disturbances, len(actions), disturbance_count),
    )


def _convert_mask(name: str, values: ArrayLike, signal: FloatArray) -> BoolArray:
    mask = np.asarray(values, dtype=bool)
    if mask.shape not in ((), signal.shape[:1], signal.shape):
        raise InputError(f"Expected {name} of shape {signal.shape[:1]} or {signal.shape}; got {mask.shape}.")
    return np.broadcast_to(mask[:, None] if mask.ndim == 1 else mask, signal.shape)
