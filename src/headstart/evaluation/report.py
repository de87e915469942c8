"""The results of an offline evaluation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from headstart.data.splits import Windows
from headstart.evaluation.checks import Check
from headstart.evaluation.decision import Verdict
from headstart.evaluation.diagnostics import TrajectoryDiagnostics
from headstart.evaluation.estimate import ReturnEstimate
from headstart.evaluation.prediction import PredictionValidation
from headstart.evaluation.simulator import PlantSimulator, SimulatedTrajectories


class ModelBasedEvaluation(NamedTuple):
    """A controller, simulated from held-out windows."""

    estimate: ReturnEstimate
    diagnostics: TrajectoryDiagnostics
    windows: Windows
    trajectories: SimulatedTrajectories


class ConstantBaseline(NamedTuple):
    label: str  # such as "valve=42"
    evaluation: ModelBasedEvaluation


class StuckSensorResult(NamedTuple):
    estimate: ReturnEstimate
    broken_limits: list[str]


@dataclass(frozen=True, kw_only=True)
class EvaluationReport:
    """A verdict with all of its evidence."""

    verdict: Verdict
    checks: list[Check]
    model_based: ModelBasedEvaluation
    fitted_q_estimate: ReturnEstimate | None  # None if its fit timed out
    best_constant: ConstantBaseline
    stuck_sensors: dict[str, StuckSensorResult]  # by observation name
    prediction_validation: PredictionValidation
    simulator: PlantSimulator

    def to_summary(self) -> dict[str, Any]:
        """Return this report's entries of summary.json, apart from the verdict."""
        estimates = {
            "models": self.model_based.estimate,
            "fitted_q": self.fitted_q_estimate,
            "best_constant": self.best_constant.evaluation.estimate,
        }
        violations = self.model_based.diagnostics.support_violations
        return {
            "estimates": {name: estimate and estimate._asdict() for name, estimate in estimates.items()},
            "checks": [check.to_dict() for check in self.checks],
            "departures": [violation.format_finding() for violation in violations],
        }
