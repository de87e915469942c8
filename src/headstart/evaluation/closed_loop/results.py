"""The types of a closed-loop verdict. All intervals are 90% intervals, in user units and seconds."""

from dataclasses import dataclass
from enum import StrEnum

from headstart.dynamics.transfer_function import FloatArray
from headstart.evaluation.decision import Outcome


class Cause(StrEnum):
    """Why the outcome is what it is. The first that applies, in this order."""

    UNIDENTIFIED_CHANNEL = "unidentified_channel"
    UNSTABLE = "unstable"  # diverges or cycles on nearly all models
    POSSIBLY_UNSTABLE = "possibly_unstable"  # on some models
    INSUFFICIENT_MARGIN = "insufficient_margin"  # on some model with a changed gain or dead time
    NO_BASELINE = "no_baseline"  # too few rows in automatic mode
    HIGHER_COST = "higher_cost"
    NO_GAIN = "no_gain"  # the present controller is about as good
    UNCERTAIN_GAIN = "uncertain_gain"
    OUTPUT_DEGRADED = "output_degraded"  # the total improves at the expense of one output
    LIMIT_VIOLATED = "limit_violated"  # in rows where the log kept it
    LOWER_COST = "lower_cost"

    @property
    def outcome(self) -> Outcome:
        if self is Cause.LOWER_COST:
            return Outcome.BETTER
        return Outcome.WORSE if self in (Cause.UNSTABLE, Cause.HIGHER_COST) else Outcome.UNPROVEN


@dataclass(frozen=True)
class Estimate:
    value: float
    lower: float
    upper: float


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One mean over the log's automatic rows: measured for the old controller, simulated for the new.

    Attributes:
        change: new − old. The rows are paired, so its interval determines significance.
        ratio: new / old; None unless old is positive.
    """

    old: Estimate
    new: Estimate
    change: Estimate
    ratio: Estimate | None


@dataclass(frozen=True, kw_only=True)
class Performance:
    """The two controllers in the log's own setpoints, loads and noise.

    Attributes:
        cost: The weighted error, plus the costs of action changes and `compute_extra_cost`.
        errors: Mean absolute error, by the index of each output that has a setpoint.
        travels: Mean absolute change per step, for each action.
        time_within_limits: A fraction; None without limits.
        keeps_limits: Whether the policy stays within the limits on nearly all rows where the log does.
        row_count: The number of rows compared.
    """

    cost: Comparison
    errors: dict[int, Comparison]
    travels: tuple[Comparison, ...]
    time_within_limits: Comparison | None
    keeps_limits: bool
    row_count: int


@dataclass(frozen=True, kw_only=True)
class Stability:
    """The result of load steps on every model.

    Attributes:
        stable_count: The models on which the loop settles.
        robust_count: Those on which it also settles with the gain multiplied or divided by
            `gain_factor`, and with `extra_dead_times` added to the actions.
        duration: The simulated time.
    """

    model_count: int
    stable_count: int
    robust_count: int
    gain_factor: float
    extra_dead_times: tuple[float, ...]
    duration: float


@dataclass(frozen=True, kw_only=True, eq=False)
class StepResponse:
    """The noise-free response to a step in one setpoint, as changes from the operating point.

    Attributes:
        overshoot: A fraction of `step_size`.
        settling_time: To within 5% of `step_size`; infinite if that is not reached.
        times: [step_count].
        outputs: The 5%, 50% and 95% quantiles over the models, [3, step_count, output_count].
        actions: The same, [3, step_count, action_count].
    """

    output_index: int
    step_size: float
    overshoot: Estimate
    settling_time: Estimate
    times: FloatArray
    outputs: FloatArray
    actions: FloatArray


@dataclass(frozen=True, kw_only=True)
class MarginEstimates:
    """The `LoopMargins` of one PID loop, over the models."""

    output_index: int
    max_sensitivity: Estimate
    gain_margin: Estimate
    phase_margin: Estimate
    delay_margin: Estimate


@dataclass(frozen=True, kw_only=True)
class ControllerProfile:
    """A controller's behavior on the models. `margins` is empty unless it is a PID."""

    step_responses: tuple[StepResponse, ...]
    margins: tuple[MarginEstimates, ...]


@dataclass(frozen=True, kw_only=True)
class ClosedLoopVerdict:
    """The decision and its evidence.

    Attributes:
        performance: None if too few rows are in automatic mode.
        old: None unless the old controller was identified.
    """

    cause: Cause
    stability: Stability
    performance: Performance | None
    old: ControllerProfile | None
    new: ControllerProfile

    @property
    def outcome(self) -> Outcome:
        return self.cause.outcome
