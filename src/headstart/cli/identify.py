"""headstart identify"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headstart.cli.parser import CommandParser
from headstart.cli.tables import format_notes, format_table
from headstart.data.options import LogOptions
from headstart.data.read import read_log
from headstart.storage.run_directory import REPORT_FILE

type Record = Mapping[str, Any]


def run_command(arguments: Sequence[str]) -> None:
    parser = CommandParser("identify")
    parser.add_argument("logs", nargs="+", metavar="LOG", help="Tables, directories of them, or data sets.")
    parser.add_argument("--out", metavar="DIR", required=True, help="Directory for the model and its report.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    parser.add_argument("--seed", type=int, metavar="N", help="Seed of the nonlinear model. Default: 0.")
    parser.add_config_group("more log options", LogOptions)
    options = parser.parse_options(arguments)
    log = read_log(options["logs"], **LogOptions.from_options(options).get_active_options())
    from headstart.experiments.identification import run_identification  # SciPy is slow to import

    output_directory = Path(options["out"])
    summary = run_identification(log, output_directory, options.get("seed", 0)).summary
    if options.get("json"):
        print(json.dumps(summary, allow_nan=False))
    else:
        print(f"{_format_summary(summary)}\n\nThe report is {output_directory / REPORT_FILE}.")


def _format_summary(summary: Record) -> str:
    unit = "s" if summary["period"] else "steps"
    rows = [["input", "output", "gain", f"time constants ({unit})", f"dead time ({unit})", ""]]
    rows += map(_format_channel, summary["channels"])
    lines = [f"Identified from {summary['rows']:,} rows, with 90% intervals:\n", format_table(rows), ""]
    lines += [
        f"The log does not determine the effect of {test['action']!r}. Log setpoint steps or, in manual "
        f"mode, step it up and down by {test['step_size']:.2g}, {test['step_count']} times, holding each "
        f"step for {_format_number(test['step_duration'])} {unit}."
        for test in summary["proposed_tests"]
    ]
    lines += [
        f"The {summary['simulator']} model simulates {fit['output']!r} with an RMSE of "
        f"{_format_number(fit['simulation_rmse'])} (fit {fit['simulation_fit']:.0%})."
        for fit in summary["fit"]
        if summary["is_identifiable"] and fit["simulation_fit"] is not None
    ]
    lines += [_format_controller(loop, unit) for loop in summary["old_tuning"]]
    lines += _format_diagnostics(summary["diagnostics"], unit)
    return "\n".join([*lines, *format_notes(summary["notes"])])


def _format_channel(channel: Record) -> list[str]:
    names = [channel["input"], channel["output"]]
    if not channel["is_identifiable"]:
        return [*names, "", "", "", "not identifiable"]
    if not channel["gain"]:
        return [*names, _format_estimate(0.0, channel["gain_interval"]), "", "", "no effect found"]
    remarks = ["integrating"] if channel["is_integrating"] else []
    if lead_time := channel["lead_time"]:
        remarks.append(f"{'lead' if lead_time > 0 else 'inverse response, lead'} {_format_number(lead_time)}")
    if oscillation := channel["oscillation"]:
        time_constant, damping = _format_number(oscillation["time_constant"]), oscillation["damping"]
        remarks.append(f"second order with time constant {time_constant} and damping {damping:.2g}")
    lags = map(_format_estimate, channel["time_constants"], channel["time_constant_intervals"], strict=True)
    return [
        *names,
        _format_estimate(channel["gain"], channel["gain_interval"]),
        ", ".join(lags),
        _format_estimate(channel["dead_time"], channel["dead_time_interval"]),
        "; ".join(remarks),
    ]


def _format_controller(loop: Record, unit: str) -> str:
    terms = [f"Kc {_format_number(loop['kc'])}"]
    terms += [
        f"{label} {_format_number(loop[key])} {unit}"
        for key, label in (("ti", "Ti"), ("td", "Td"), ("filter_time", "filter"))
        if loop[key]
    ]
    return f"The present controller of {loop['observation']!r} by {loop['action']!r} has {', '.join(terms)}."


def _format_diagnostics(diagnostics: Record, unit: str) -> list[str]:
    lines = []
    for actuator in diagnostics["actuators"]:
        if actuator["has_stiction"]:
            lines.append(
                f"The valve of {actuator['action']!r} sticks, with a deadband of {actuator['deadband']:.2g}. "
                "Retuning does not fix that: repair the valve."
            )
        for key, state in (("manual_fraction", "in manual mode"), ("saturated_fraction", "saturated")):
            if actuator[key] >= 0.005:
                lines.append(f"{actuator['action']!r} is {state} for {actuator[key]:.0%} of the time.")
    return lines + [
        f"{cycle['output']!r} oscillates with a period of {_format_number(cycle['period'])} {unit} and an "
        f"amplitude of {_format_number(cycle['amplitude'])}."
        for cycle in diagnostics["oscillations"]
    ]


def _format_number(value: float | None) -> str:
    return "unbounded" if value is None else f"{float(f'{value:.3g}'):zg}"


def _format_estimate(value: float, interval: Sequence[float | None]) -> str:
    return f"{_format_number(value)} ({' to '.join(map(_format_number, interval))})"
