"""The sections that lead report.html of a run on a setpoint-control problem."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from headstart.data.signals import is_open_loop
from headstart.evaluation.checks import Check
from headstart.evaluation.closed_loop.report import ClosedLoopReport
from headstart.reporting.performance_table import Metric, list_model_metrics, list_replay_metrics
from headstart.reporting.plant_sections import PlantSections, create_plant_sections
from headstart.reporting.step_charts import StepCharts, create_step_charts
from headstart.reporting.tuning_table import LoopTable, create_loop_tables


class ClosedLoopSections(NamedTuple):
    """The content of closed_loop.html."""

    report: ClosedLoopReport
    failed_check: Check | None  # the first
    is_open_loop: bool
    replay_metrics: list[Metric]
    model_metrics: list[Metric]
    plant: PlantSections | None  # None if the log has too few rows to fit
    steps: list[StepCharts]
    loops: list[LoopTable]


def create_closed_loop_sections(report: ClosedLoopReport, summary: Mapping[str, Any]) -> ClosedLoopSections:
    """The new tuning is included only if `summary` has it: `auto` withholds one that is not better."""
    problem, result, plant = report.problem, report.result, None
    roles, has_period = problem.roles, bool(problem.log.period)
    if problem.has_enough_rows:
        plant = create_plant_sections(
            roles,
            problem.recordings,
            problem.identification,
            problem.diagnostics,
            model=problem.nominal_model,
            simulator=problem.nominal_model,
            has_period=has_period,
        )
    performance = result.performance if result else None
    return ClosedLoopSections(
        report=report,
        failed_check=next((check for check in report.checks if not check.passed), None),
        is_open_loop=bool(result and not result.old and is_open_loop(problem.log)),
        replay_metrics=list_replay_metrics(performance, roles) if performance else [],
        model_metrics=list_model_metrics(result, roles, has_period) if result else [],
        plant=plant,
        steps=create_step_charts(result, roles, has_period) if result else [],
        loops=create_loop_tables(problem, report.tuning if "tuning" in summary else None),
    )
