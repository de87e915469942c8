"""The table that leads a closed-loop report: the old controller beside the new, in engineering units."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.evaluation.closed_loop.results import (
    ClosedLoopVerdict,
    Comparison,
    ControllerProfile,
    Estimate,
    Performance,
)
from headstart.reporting.formatting import (
    Quantity,
    format_number,
    format_percentage,
    format_quantity,
    select_time_unit,
)

DIVERGED_RATIO = 1000  # a simulated mean above this multiple of the logged one is shown as diverged
MAX_OVERSHOOT = 10  # a fraction of the step; the same
MIN_MULTIPLE = 2  # from this ratio on, a change is shown as a multiple instead of a percentage


class MetricRow(NamedTuple):
    signal_name: str
    old: Quantity | None
    new: Quantity | None
    change: Quantity | None = None  # relative to the old value
    is_multiple: bool = False  # whether `change` is a ratio of at least MIN_MULTIPLE


class Metric(NamedTuple):
    name: str
    explanation: str
    rows: list[MetricRow]


def list_replay_metrics(performance: Performance, roles: SignalRoles) -> list[Metric]:
    """Return the means over the log's rows: measured for the old controller, simulated for the new."""
    errors = [_compare_means(roles.output_names[index], item) for index, item in performance.errors.items()]
    travels = list(map(_compare_means, roles.action_names, performance.travels, strict=True))
    metrics = [
        Metric("Mean error", "Distance from the setpoint, in the output's units.", errors),
        Metric("Actuator travel", "Mean movement per step. More means more wear.", travels),
    ]
    if within := performance.time_within_limits:
        old, new = (
            format_quantity(estimate.value, max(estimate.lower, 0), min(estimate.upper, 1), "{:.1%}".format)
            for estimate in (within.old, within.new)
        )
        metrics.append(Metric("Time within limits", "With every --limit kept.", [MetricRow("all", old, new)]))
    return metrics


def list_model_metrics(result: ClosedLoopVerdict, roles: SignalRoles, has_period: bool) -> list[Metric]:
    """Return the metrics of the step responses and, for PID loops, the margins."""

    def create_metric(
        name: str,
        explanation: str,
        get_estimates: Callable[[ControllerProfile], Mapping[int, Estimate]],
        format_value: Callable[[float, float], str],
    ) -> Metric:
        """`format_value` takes the row's largest finite value, which selects a unit, and a value."""
        profiles = [get_estimates(profile) if profile else {} for profile in (result.old, result.new)]
        rows = []
        for index in sorted({index for estimates in profiles for index in estimates}):
            pair = [estimates.get(index) for estimates in profiles]
            scale = max((item.value for item in pair if item and math.isfinite(item.value)), default=0)
            format_in_row = partial(format_value, scale)
            old, new = (
                format_quantity(item.value, item.lower, item.upper, format_in_row) if item else None
                for item in pair
            )
            rows.append(MetricRow(roles.output_names[index], old, new))
        return Metric(name, explanation, rows)

    def format_time(infinite_text: str, scale: float, value: float) -> str:
        unit = select_time_unit(scale, has_period)
        return unit.format_duration(value) if math.isfinite(value) else infinite_text

    metrics = [
        create_metric(
            "Overshoot",
            "How far the output passes a new setpoint.",
            lambda profile: {item.output_index: item.overshoot for item in profile.step_responses},
            lambda _, value: format_percentage(value) if value <= MAX_OVERSHOOT else "diverges",
        ),
        create_metric(
            "Settling time",
            "Until it stays within 5% of a setpoint step.",
            lambda profile: {item.output_index: item.settling_time for item in profile.step_responses},
            partial(format_time, "not settled"),
        ),
        create_metric(
            "Maximum sensitivity",
            "Lower is more robust. Above 2, a loop oscillates easily.",
            lambda profile: {item.output_index: item.max_sensitivity for item in profile.margins},
            lambda _, value: format_number(value) if math.isfinite(value) else "unstable",
        ),
        create_metric(
            "Gain margin",
            "The rise in plant gain that destabilizes. 2× or more is usual.",
            lambda profile: {item.output_index: item.gain_margin for item in profile.margins},
            lambda _, value: f"{format_number(value, 2)}×" if math.isfinite(value) else "unlimited",
        ),
        create_metric(
            "Phase margin",
            "The added lag that destabilizes. 45° or more is usual.",
            lambda profile: {item.output_index: item.phase_margin for item in profile.margins},
            lambda _, value: f"{value:.0f}°" if math.isfinite(value) else "unlimited",
        ),
        create_metric(
            "Delay margin",
            "The added dead time that destabilizes.",
            lambda profile: {item.output_index: item.delay_margin for item in profile.margins},
            partial(format_time, "unlimited"),
        ),
    ]
    return [metric for metric in metrics if metric.rows]


def _compare_means(signal_name: str, comparison: Comparison) -> MetricRow:
    """Format a mean that can't be negative. The lower end of its Student-t interval can."""
    max_value = DIVERGED_RATIO * comparison.old.value or math.inf
    is_multiple = comparison.ratio is not None and comparison.ratio.value >= MIN_MULTIPLE

    def format_mean(value: float) -> str:
        return format_number(max(value, 0)) if value < max_value else "diverges"

    def format_change(ratio: float) -> str:
        if is_multiple or ratio >= DIVERGED_RATIO:
            return f"{format_number(max(ratio, 0), 2)}×" if ratio < DIVERGED_RATIO else "diverges"
        return f"{max(ratio, 0) - 1:+z.0%}".replace("-", "−")

    old, new, ratio = comparison.old, comparison.new, comparison.ratio
    return MetricRow(
        signal_name,
        format_quantity(old.value, old.lower, old.upper, format_mean),
        format_quantity(new.value, new.lower, new.upper, format_mean),
        format_quantity(ratio.value, ratio.lower, ratio.upper, format_change) if ratio else None,
        is_multiple,
    )
