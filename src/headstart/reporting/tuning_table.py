"""The parameters of each PID loop, old beside new, in the forms that control systems use."""

import math
from typing import NamedTuple

import numpy as np

from headstart.algorithms.pid.forms import SeriesForm, convert_to_parallel, convert_to_series
from headstart.algorithms.pid.pairing import compute_relative_gains
from headstart.algorithms.pid.problem import ControlProblem
from headstart.algorithms.pid.tuning import PIDLoop, PIDTuning
from headstart.dynamics.transfer_function import FloatArray
from headstart.reporting.formatting import format_number

STEADY_STATE_FREQUENCY = 1e-4  # in units of 1 / the slowest residence time; finite, for integrators


class Setting(NamedTuple):
    value: str
    detail: str = ""  # such as the same time in minutes


type Settings = dict[str, Setting]  # by parameter name


class LoopSettings(NamedTuple):
    output_name: str
    structure: Settings
    standard: Settings
    parallel: Settings
    series: Settings  # empty if the controller's zeros are complex


class LoopTable(NamedTuple):
    """The loops that drive one action. A side is None if it has no such loop, or must not be shown."""

    action_name: str
    old: LoopSettings | None
    new: LoopSettings | None


def create_loop_tables(problem: ControlProblem, new_tuning: PIDTuning | None) -> list[LoopTable]:
    old, new = (
        {loop.action_index: _describe_loop(loop, tuning, problem) for loop in tuning.loops} if tuning else {}
        for tuning in (problem.old_tuning, new_tuning)
    )
    return [
        LoopTable(problem.roles.action_names[index], old.get(index), new.get(index))
        for index in sorted(old.keys() | new.keys())
    ]


def _describe_loop(loop: PIDLoop, tuning: PIDTuning, problem: ControlProblem) -> LoopSettings:
    has_period = bool(problem.log.period)

    def describe_time(value: float) -> Setting:
        if not 0 < value < math.inf:
            return Setting("off")
        if not has_period:
            return Setting(f"{format_number(value)} steps")
        return Setting(f"{format_number(value)} s", f"{format_number(value / 60)} min")

    def describe_gain(value: float, suffix: str, minute_suffix: str, minute_factor: float) -> Setting:
        if not value:
            return Setting("off")
        in_minutes = f"{format_number(value * minute_factor)} {minute_suffix}"
        return Setting(f"{format_number(value)} {suffix}", in_minutes if has_period else "")

    filter_setting = {"Filter Tf": describe_time(loop.filter_time if loop.td else 0)}

    def describe_form(form: PIDLoop | SeriesForm) -> Settings:
        times = {"Ti": describe_time(form.ti), "Td": describe_time(form.td)}
        return {"Kc": Setting(format_number(form.kc))} | times | filter_setting

    parallel, series = convert_to_parallel(loop), convert_to_series(loop)
    parallel_settings = {
        "Kp": Setting(format_number(parallel.kp)),
        "Ki": describe_gain(parallel.ki, "/s" if has_period else "/step", "/min", 60),
        "Kd": describe_gain(parallel.kd, "s" if has_period else "steps", "min", 1 / 60),
    }
    return LoopSettings(
        output_name=problem.roles.output_names[loop.output_index],
        structure=_describe_structure(loop, tuning, problem),
        standard=describe_form(loop),
        parallel=parallel_settings | filter_setting,
        series=describe_form(series) if series else {},
    )


def _describe_structure(loop: PIDLoop, tuning: PIDTuning, problem: ControlProblem) -> Settings:
    roles, time_symbol = problem.roles, "s" if problem.log.period else "steps"
    output_name, action_name = roles.output_names[loop.output_index], roles.action_names[loop.action_index]
    direction, response = ("reverse", "falls") if loop.kc > 0 else ("direct", "rises")
    settings = {"Controlled output": Setting(output_name)}
    if len(tuning.loops) > 1 and problem.is_identifiable:
        gains = _compute_steady_state_relative_gains(problem, tuning.output_indices)
        settings["Relative gain"] = Setting(format_number(gains[tuning.loops.index(loop), loop.action_index]))
    settings["Direction"] = Setting(direction, f"{action_name} {response} as {output_name} rises")
    settings["Setpoint weight b, on P"] = Setting(format_number(loop.proportional_weight, 2))
    if loop.td:
        settings["Setpoint weight c, on D"] = Setting(format_number(loop.derivative_weight, 2))
    for term in tuning.feedforwards:
        if term.action_index == loop.action_index:
            lead, lag = (f"{format_number(value)} {time_symbol}" for value in (term.lead_time, term.lag_time))
            detail = f"lead {lead}, lag {lag}" if term.lead_time or term.lag_time else "static"
            name = f"Feedforward from {roles.disturbance_names[term.disturbance_index]}"
            settings[name] = Setting(format_number(term.gain), detail)
    for action_index, factor in loop.decoupling:
        settings[f"Decoupler to {roles.action_names[action_index]}"] = Setting(format_number(factor))
    return settings


def _compute_steady_state_relative_gains(problem: ControlProblem, output_indices: list[int]) -> FloatArray:
    """Return [len(output_indices), action_count]."""
    channels = [problem.nominal_model.action_channels[index] for index in output_indices]
    slowest = max(channel.residence_time for row in channels for channel in row) + problem.period
    frequency = STEADY_STATE_FREQUENCY / slowest
    gains = np.array([[channel.compute_frequency_response(frequency) for channel in row] for row in channels])
    spans = problem.action_bounds[1] - problem.action_bounds[0]  # they matter only if gains is not square
    return compute_relative_gains(gains * spans).real
