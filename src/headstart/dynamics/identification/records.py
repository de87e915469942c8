"""Identification results as the JSON records of `headstart identify`. Every key is public."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headstart.dynamics.identification.controller import IdentifiedPID
from headstart.dynamics.identification.diagnostics import LoopDiagnostics
from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.dynamics.identification.result import IdentificationResult, Interval

type Record = dict[str, Any]


def create_channel_records(result: IdentificationResult, roles: SignalRoles) -> list[Record]:
    input_names = roles.action_names + roles.disturbance_names
    records = []
    for channel in result.channels:
        nominal = channel.transfer_function
        has_oscillation = nominal.oscillation_time_constant > 0
        records.append(
            {
                "input": input_names[channel.input_index],
                "output": roles.output_names[channel.output_index],
                "gain": channel.gain.value,
                "gain_interval": _get_bounds(channel.gain),
                "time_constants": [interval.value for interval in channel.time_constants],
                "time_constant_intervals": list(map(_get_bounds, channel.time_constants)),
                "dead_time": channel.dead_time.value,
                "dead_time_interval": _get_bounds(channel.dead_time),
                "is_integrating": nominal.is_integrating,
                "integrating_probability": channel.integrating_probability,
                "lead_time": channel.lead_time.value,
                "lead_time_interval": _get_bounds(channel.lead_time),
                "oscillation": {
                    "time_constant": channel.oscillation_time_constant.value,
                    "time_constant_interval": _get_bounds(channel.oscillation_time_constant),
                    "damping": channel.damping.value,
                    "damping_interval": _get_bounds(channel.damping),
                }
                if has_oscillation
                else None,
                "is_identifiable": channel.is_identifiable,
            }
        )
    return records


def create_step_test_records(result: IdentificationResult, roles: SignalRoles) -> list[Record]:
    return [
        {
            "action": roles.action_names[test.action_index],
            "step_size": test.step_size,
            "step_duration": test.step_duration,
            "step_count": test.step_count,
        }
        for test in result.proposed_tests
    ]


def create_controller_records(
    controllers: Sequence[IdentifiedPID | None], roles: SignalRoles
) -> list[Record]:
    """Return one record for each action that a PID loop drives, in the ISA standard form."""
    return [
        {
            "observation": roles.output_names[pid.output_index],
            "action": roles.action_names[pid.action_index],
            "kc": pid.kc,
            "ti": pid.ti,
            "td": pid.td,
            "filter_time": pid.filter_time,
            "proportional_weight": pid.proportional_weight,
            "derivative_weight": pid.derivative_weight,
            "feedforward_gains": dict(zip(roles.disturbance_names, pid.feedforward_gains, strict=True)),
            "fit": pid.fit,
        }
        for pid in controllers
        if pid
    ]


def create_diagnostic_records(
    diagnostics: LoopDiagnostics, roles: SignalRoles, is_identifiable: bool
) -> Record:
    """The valve's entries are None unless `is_identifiable`, because they rest on the plant model."""
    actuators = []
    for item in diagnostics.actuators:
        valve = {"has_stiction": item.has_stiction, "deadband": item.deadband, "slip_jump": item.slip_jump}
        actuators.append(
            {
                "action": roles.action_names[item.action_index],
                "manual_fraction": item.manual_fraction,
                "saturated_fraction": item.saturated_fraction,
                **(valve if is_identifiable else dict.fromkeys(valve)),
            }
        )
    oscillations = [
        {
            "output": roles.output_names[item.output_index],
            "period": item.period,
            "amplitude": item.amplitude,
            "decay_ratio": item.decay_ratio,
        }
        for item in diagnostics.oscillations
    ]
    return {"actuators": actuators, "oscillations": oscillations}


def convert_to_json(value: Any) -> Any:
    """Return `value` in built-in types, with None for NaN and infinities."""
    match value:
        case dict():
            return {key: convert_to_json(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(convert_to_json, value))
        case np.generic():
            return convert_to_json(value.item())
        case float() if not math.isfinite(value):
            return None
    return value


def _get_bounds(interval: Interval) -> list[float]:
    return [interval.lower, interval.upper]
