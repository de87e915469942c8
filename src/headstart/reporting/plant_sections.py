"""The content of plant.html: the loop diagnostics, the identified model and its fit."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from headstart.dynamics.identification.diagnostics import LoopDiagnostics
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.result import ChannelEstimate, IdentificationResult, Interval
from headstart.dynamics.transfer_function import TransferFunction
from headstart.reporting.formatting import Quantity, format_number, format_quantity, select_time_unit
from headstart.reporting.model_fit import ModelFit, OutputSimulator, measure_model_fit

SUPERSCRIPT_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Formula(NamedTuple):
    """numerator / denominator · exp(exponent). The last two may be empty."""

    numerator: str
    denominator: str
    exponent: str


class ChannelDescription(NamedTuple):
    input_name: str
    output_name: str
    estimate: ChannelEstimate
    formula: Formula
    parameters: list[tuple[str, Quantity]]


class PlantSections(NamedTuple):
    roles: SignalRoles
    has_period: bool
    identification: IdentificationResult
    diagnostics: LoopDiagnostics
    channels: list[ChannelDescription]
    identified_action_indices: set[int]  # a valve model is trusted only for these
    fit: ModelFit | None  # None if no action has an identifiable effect
    is_nonlinear: bool


def create_plant_sections(
    roles: SignalRoles,
    recordings: Sequence[Recording],
    identification: IdentificationResult,
    diagnostics: LoopDiagnostics,
    *,
    model: LinearPlantModel,
    simulator: OutputSimulator,
    has_period: bool,
) -> PlantSections:
    """`model` is the nominal model at the period of `recordings`, and `simulator` the one to score."""
    input_names = roles.action_names + roles.disturbance_names
    channels = [
        ChannelDescription(
            input_names[item.input_index],
            roles.output_names[item.output_index],
            item,
            _format_formula(item.transfer_function),
            _list_parameters(item, has_period),
        )
        for item in identification.channels
    ]
    identified = {item.input_index for item in identification.channels if item.is_identifiable}
    identified &= set(range(len(roles.action_names)))
    fit = measure_model_fit(roles, recordings, model, simulator, has_period) if identified else None
    is_nonlinear = not isinstance(simulator, LinearPlantModel)
    return PlantSections(
        roles, has_period, identification, diagnostics, channels, identified, fit, is_nonlinear
    )


def _format_formula(channel: TransferFunction) -> Formula:
    numerator = format_number(channel.gain)
    if channel.lead_time:
        numerator += f" (1 {'+' if channel.lead_time > 0 else '−'} {format_number(abs(channel.lead_time))}·s)"
    factors = ["s"] if channel.is_integrating else []
    for value, count in Counter(channel.time_constants).items():
        power = str(count).translate(SUPERSCRIPT_DIGITS) if count > 1 else ""
        factors.append(f"(1 + {format_number(value)}·s){power}")
    if time_constant := channel.oscillation_time_constant:
        linear, quadratic = 2 * channel.damping * time_constant, time_constant**2
        factors.append(f"(1 + {format_number(linear)}·s + {format_number(quadratic)}·s²)")
    exponent = f"−{format_number(channel.dead_time)}·s" if channel.dead_time else ""
    return Formula(numerator, " ".join(factors), exponent)


def _list_parameters(estimate: ChannelEstimate, has_period: bool) -> list[tuple[str, Quantity]]:
    channel, time_symbol = estimate.transfer_function, select_time_unit(0, has_period).symbol
    gain_name = f"Gain per {'second' if has_period else 'step'}" if channel.is_integrating else "Gain"
    intervals: list[tuple[str, Interval]] = [(gain_name, estimate.gain)]
    if channel.gain:
        intervals += [(f"Time constant, {time_symbol}", item) for item in estimate.time_constants]
        if channel.lead_time:
            name = "Lead time" if channel.lead_time > 0 else "Lead time (inverse response)"
            intervals.append((f"{name}, {time_symbol}", estimate.lead_time))
        if channel.oscillation_time_constant:
            intervals.append((f"1 / natural frequency, {time_symbol}", estimate.oscillation_time_constant))
            intervals.append(("Damping ratio", estimate.damping))
        intervals.append((f"Dead time, {time_symbol}", estimate.dead_time))
    return [(name, format_quantity(item.value, item.lower, item.upper)) for name, item in intervals]
