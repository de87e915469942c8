"""The roles of a log's observations where no objective states them."""

import re
from dataclasses import replace

import numpy as np

from headstart.core.names import format_names, strip_unit
from headstart.core.spaces import flatten_observation
from headstart.data.log import Log
from headstart.dynamics.identification.plant_log import SignalRoles, assign_signal_roles
from headstart.dynamics.transfer_function import FloatArray

# Matches SP, TIC101.SP, T_sp, SP1, spD and TempSP, but not speed.
SETPOINT_NAME_PATTERN = re.compile(
    r"(?i:set[\W_]?point|sollwert|(?<![a-z])(sp|sv|setpt)(?![a-z]))|^sp[A-Z]|[a-z]SP(?![A-Za-z])"
)
# A column with one of these names is a setpoint only if it is also stepwise.
AMBIGUOUS_NAME_PATTERN = re.compile(r"(?i)target|reference|(?<![a-z])(ref|set)(?![a-z])")
MAX_CHANGE_RATE = 0.05  # the fraction of rows in which a stepwise column changes
MIN_CHANGE_RATE_RATIO = 3.0  # of an output to its setpoint
MAX_TRACKING_ERROR = 0.6  # relative to the setpoint's mean absolute deviation


def infer_signal_roles(log: Log) -> tuple[SignalRoles, list[str]]:
    """Return the roles, with recognized setpoints and without constant outputs, and notes on them."""
    roles, log = assign_signal_roles(log), log.identification_log or log
    observations = flatten_observation(log.observation_space, log.obs).astype(float)
    columns = dict(zip(roles.observation_names, observations.T, strict=True))
    recognized = {} if roles.setpoints else _find_setpoints(columns, roles.output_names)
    notes = [f"{name!r} is taken as the setpoint of {output!r}." for output, name in recognized.items()]
    output_names = tuple(name for name in roles.output_names if name not in recognized.values())
    output_names = tuple(name for name in output_names if np.ptp(columns[name])) or output_names
    if not log.exogenous and len(output_names) > 1:
        notes.append(
            f"{format_names(output_names)} are taken as outputs. Name setpoints with --hold OUTPUT=SETPOINT, "
            "and measured disturbances with --exogenous."
        )
    setpoints = {**roles.setpoints, **recognized}
    return replace(
        roles,
        output_names=output_names,
        disturbance_names=tuple(name for name in roles.disturbance_names if name not in recognized.values()),
        setpoints={name: target for name, target in setpoints.items() if name in output_names},
    ), notes


def _find_setpoints(columns: dict[str, FloatArray], output_names: tuple[str, ...]) -> dict[str, str]:
    """Return {output: setpoint}. The pairs with the smallest mean absolute error are assigned first."""
    rates = {
        name: float(np.mean(np.diff(values, prepend=values[0]) != 0)) for name, values in columns.items()
    }
    named = {
        name
        for name in columns
        if SETPOINT_NAME_PATTERN.search(strip_unit(name))
        or (AMBIGUOUS_NAME_PATTERN.search(name) and rates[name] < MAX_CHANGE_RATE)
    }
    pairs = []
    for name, values in columns.items():
        deviation = np.mean(abs(values - np.median(values)))
        for output in output_names:
            if output == name or output in named or not rates[output]:
                continue
            error = float(np.mean(abs(columns[output] - values)))
            is_stepwise = rates[name] < min(MAX_CHANGE_RATE, rates[output] / MIN_CHANGE_RATE_RATIO)
            if name in named or (is_stepwise and error < MAX_TRACKING_ERROR * deviation):
                pairs.append((error, output, name))
    setpoints: dict[str, str] = {}
    for _, output, name in sorted(pairs):
        if not {output, name} & {*setpoints, *setpoints.values()}:
            setpoints[output] = name
    return setpoints
