"""What identification returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from headstart.core.errors import InputError
from headstart.dynamics.identification.linear_model import ChannelMatrix, LinearPlantModel
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.uncertainty import CLUSTER_COUNT, Candidate, sample_channel
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import FloatArray, TransferFunction

# [output_index][input_index][candidate_index]
type CandidateMatrix = tuple[tuple[tuple[Candidate, ...], ...], ...]


@dataclass(frozen=True)
class Interval:
    """An estimate with its 90% interval. A bound is infinite where the data give none."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True, kw_only=True)
class ChannelEstimate:
    """The nominal transfer function of one channel, with intervals over all plausible structures.

    Attributes:
        input_index: Counts the actions, then the measured disturbances.
        time_constants: The nominal model's lags, largest first.
        integrating_probability: The fraction of plausible models that integrate.
        is_identifiable: Whether the input was excited enough to trust the rest.
    """

    output_index: int
    input_index: int
    transfer_function: TransferFunction
    gain: Interval
    time_constants: tuple[Interval, ...]
    lead_time: Interval
    oscillation_time_constant: Interval
    damping: Interval
    dead_time: Interval
    integrating_probability: float
    is_identifiable: bool


@dataclass(frozen=True, kw_only=True)
class StepTest:
    """In manual, step an action alternately up and down by `step_size`, holding for `step_duration` s."""

    action_index: int
    step_size: float
    step_duration: float
    step_count: int


@dataclass(frozen=True, kw_only=True, eq=False)
class IdentificationResult:
    """A nominal model, and how far it can be trusted.

    Attributes:
        model: The nominal model.
        channels: Estimates by output, then by input.
        proposed_tests: One for each action that the recordings don't identify.
        candidates: The plausible structures that `sample_models` draws from.
        output_delay: The number of rows by which the logged outputs trailed the actions. The fit undid it.
        decimation_factor: The number of rows that were averaged into each fitted row. The model is at the
            log's period all the same.
        fitted_fraction: The fraction of the log's rows that the fit used.
    """

    model: LinearPlantModel
    channels: tuple[ChannelEstimate, ...]
    proposed_tests: tuple[StepTest, ...]
    candidates: CandidateMatrix
    output_delay: int = 0
    decimation_factor: int = 1
    fitted_fraction: float = 1.0

    @property
    def is_identifiable(self) -> bool:
        """Whether every action was excited and has a determined effect. If not, design nothing on it."""
        return not self.proposed_tests

    @property
    def valves(self) -> tuple[ValveModel, ...]:
        """One for each action."""
        return self.model.valves

    def sample_models(self, count: int, seed: int) -> list[LinearPlantModel]:
        """Return `count` plausible linear models. Different seeds give independent sets.

        They differ in structure, in parameters and, if a valve is curved, in the operating point that
        their gains belong to. Their valves keep the stiction and are otherwise linear.
        """
        if count < 0:
            raise InputError(f"Expected count >= 0; got {count}.")
        rng, action_count = np.random.default_rng(seed), len(self.valves)
        valves = tuple(replace(valve, curvature=0.0) for valve in self.valves)
        models = []
        for _ in range(count):
            rows = sample_channel_matrix(self.candidates, rng)
            factors = [item.compute_relative_gain(_sample_position(item, rng)) for item in self.valves]
            models.append(
                replace(
                    self.model,
                    action_channels=tuple(_scale_gains(row[:action_count], factors) for row in rows),
                    disturbance_channels=tuple(row[action_count:] for row in rows),
                    valves=valves,
                )
            )
        return models

    def reconstruct_loads(self, recording: Recording) -> FloatArray:
        """Return the unlogged load plus noise at the outputs, [row_count, output_count].

        It is the outputs less the nominal model's response. Rows that were not measured are interpolated.
        """
        loads = recording.outputs - self.model.simulate_from_rest(recording.actions, recording.disturbances)
        rows = np.arange(recording.row_count)
        for column, is_measured in zip(loads.T, recording.is_output_measured.T, strict=True):
            if is_measured.any():
                column[:] = np.interp(rows, rows[is_measured], column[is_measured])
        return loads


def sample_channel_matrix(candidates: CandidateMatrix, rng: np.random.Generator) -> ChannelMatrix:
    """Draw every channel once, with shared multipliers."""
    multipliers = rng.standard_normal(CLUSTER_COUNT)
    return tuple(tuple(sample_channel(entry, multipliers, rng) for entry in row) for row in candidates)


def _sample_position(valve: ValveModel, rng: np.random.Generator) -> float:
    lower, upper = valve.position_range
    return (
        float(rng.triangular(lower, np.clip(valve.center, lower, upper), upper)) if upper > lower else lower
    )


def _scale_gains(row: Sequence[TransferFunction], factors: Sequence[float]) -> tuple[TransferFunction, ...]:
    return tuple(replace(item, gain=item.gain * factor) for item, factor in zip(row, factors, strict=True))
