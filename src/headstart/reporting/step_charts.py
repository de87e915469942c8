"""Charts of the old and the new controller's setpoint step responses."""

import math
from typing import NamedTuple

import numpy as np

from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.dynamics.transfer_function import FloatArray
from headstart.evaluation.closed_loop.results import ClosedLoopVerdict, StepResponse
from headstart.reporting.line_charts import LineChart, Series, SeriesStyle, create_line_chart

DURATION_FACTOR = 1.5  # times the longest settling time
MIN_STEP_COUNT = 20
MAX_RELATIVE_MAGNITUDE = 3  # in step sizes; a diverging output leaves the chart there


class StepCharts(NamedTuple):
    """The response of every output and action to a step in the setpoint of `output_name`."""

    output_name: str
    step_size: float
    output_charts: list[LineChart]
    action_charts: list[LineChart]


def create_step_charts(result: ClosedLoopVerdict, roles: SignalRoles, has_period: bool) -> list[StepCharts]:
    old = {item.output_index: item for item in result.old.step_responses} if result.old else {}
    return [
        _create_charts(old.get(new.output_index), new, roles, has_period) for new in result.new.step_responses
    ]


def _create_charts(
    old: StepResponse | None, new: StepResponse, roles: SignalRoles, has_period: bool
) -> StepCharts:
    responses = ({SeriesStyle.OLD: old} if old else {}) | {SeriesStyle.NEW: new}
    duration = max(
        min(max(DURATION_FACTOR * item.settling_time.value, MIN_STEP_COUNT * item.times[1]), item.times[-1])
        for item in responses.values()
    )

    def create_series(style: SeriesStyle, quantiles: FloatArray) -> Series:
        """`quantiles` is [3, step_count]. A response that settled on all models keeps its final value."""
        times = responses[style].times
        quantiles, times = quantiles[:, times <= duration], times[times <= duration]
        if math.isfinite(responses[style].settling_time.upper):
            quantiles, times = np.hstack([quantiles, quantiles[:, -1:]]), np.append(times, duration)
        # The first point is the operating point, so that an action's initial jump is drawn.
        quantiles, times = np.hstack([np.zeros((3, 1)), quantiles]), np.append(0.0, times)
        return Series(style, times, quantiles[1], quantiles[::2])

    output_charts = []
    for index, name in enumerate(roles.output_names):
        series = [create_series(style, item.outputs[..., index]) for style, item in responses.items()]
        is_stepped = index == new.output_index
        if name in roles.setpoints:
            setpoints = np.full(2, new.step_size if is_stepped else 0.0)
            series.append(Series(SeriesStyle.SETPOINT, np.array([0, duration]), setpoints))
        max_magnitude = MAX_RELATIVE_MAGNITUDE * abs(new.step_size) if is_stepped else math.inf
        output_charts.append(create_line_chart(f"Change in {name}", series, has_period, max_magnitude))
    action_charts = [
        create_line_chart(
            f"Change in {name} (action)",
            [create_series(style, item.actions[..., index]) for style, item in responses.items()],
            has_period,
        )
        for index, name in enumerate(roles.action_names)
    ]
    return StepCharts(roles.output_names[new.output_index], new.step_size, output_charts, action_charts)
