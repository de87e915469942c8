"""report.html of `headstart identify`. Nothing here imports JAX."""

from collections.abc import Mapping, Sequence
from typing import Any

from headstart.dynamics.identification.diagnostics import LoopDiagnostics
from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.result import IdentificationResult
from headstart.reporting.model_fit import OutputSimulator
from headstart.reporting.plant_sections import create_plant_sections
from headstart.reporting.templating import render_template


def render_identification_report(
    roles: SignalRoles,
    recordings: Sequence[Recording],
    identification: IdentificationResult,
    diagnostics: LoopDiagnostics,
    summary: Mapping[str, Any],
    simulator: OutputSimulator,
) -> str:
    """Return the page.

    Args:
        summary: The content of summary.json. If its `period` is None, times are in steps.
        simulator: What `select_simulator` returned.
    """
    model = identification.model
    plant = create_plant_sections(
        roles,
        recordings,
        identification,
        diagnostics,
        model=model,
        simulator=simulator,
        has_period=summary.get("period", model.period) is not None,
    )
    return render_template("identification.html", plant=plant, recordings=recordings, summary=summary)
