"""The report of a planning run: its trajectory, and where the model was wrong."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.reporting import plots
from headstart.reporting.figures import (
    MEASURED_COLOR,
    SIMULATED_COLOR,
    WARNING_COLOR,
    create_figure,
    encode_data_url,
    label_axes,
)
from headstart.reporting.templating import render_template
from headstart.training.planning.result import Journey

MAX_LISTED_DISCREPANCIES = 30
MAX_PLOTTED_STATES = 3000
GOAL_COLOR = "#2e7d32"


def render_planning_report(result: Journey) -> str:
    images = {}
    if result.route:
        with suppress(InputError):  # states that hold no numbers have no projection
            images["map"] = _plot_map(result)
    for phase in ("epoch", "attempt"):
        if len(rows := [row for row in result.metrics if row["phase"] == phase]) > 1:
            images[f"{phase}s"] = plots.plot_learning_curves(rows, "{}s")
    graph_cache, discrepancies = result.graph_cache, []
    for transition in result.discrepancy_transitions[:MAX_LISTED_DISCREPANCIES]:
        nodes = transition.node, transition.predicted_node, transition.next_node
        state, predicted, actual = (
            node.projection if graph_cache.is_continuous else node.state for node in nodes
        )
        cells = state, graph_cache.actions[transition.action], predicted, actual
        discrepancies.append(list(map(_format_cell, cells)))
    return render_template(
        "planning.html",
        summary=result.summary,
        images=images,
        discrepancies=discrepancies,
        settings=result.settings,
    )


def _plot_map(result: Journey) -> str:
    """Plot on the map of one of our environments, or else the first two coordinates of the projection."""
    environment, model = result.environment, result.graph_cache.model

    def project_states(states: Sequence[Any]) -> NDArray[np.float64]:
        sampled = [*states[:: 1 + len(states) // MAX_PLOTTED_STATES], *states[-1:]]
        points = (
            environment.get_marker_positions(x)[-1] if environment else model.compute_projection(x)
            for x in sampled
        )
        return np.array([[*point, 0, 0][:2] for point in points], float).reshape(-1, 2)

    route, discrepancies = (
        project_states(result.route),
        project_states([state for state, _ in result.mistakes]),
    )
    figure, (axes,) = create_figure(1, 7, column_count=1)
    if environment:
        map_image = environment.render_map()
        axes.imshow(map_image.pixels, extent=map_image.extent, origin="lower", interpolation="none")
        axes.plot(*environment.get_goal_position(), "*", color=GOAL_COLOR, markersize=14)
    axes.plot(*project_states(result.first_route).T, color=MEASURED_COLOR, linewidth=1)
    axes.plot(*route.T, color=SIMULATED_COLOR, linewidth=1.6)
    axes.plot(*discrepancies.T, "x", color=WARNING_COLOR, markersize=5)
    axes.plot(*route[0], "o", color=SIMULATED_COLOR, fillstyle="none", markersize=9)
    axes.plot(*route[-1], "o", color=SIMULATED_COLOR)
    label_axes(
        axes, "The real world" if environment else "The first two coordinates of each state's projection"
    )
    return encode_data_url(figure)


def _format_cell(value: Any) -> str:
    with np.printoptions(precision=3, suppress=True, threshold=8, edgeitems=4):
        return f"{value!s:.80}"
