"""Identifies a linear plant, with its uncertainty, from open-loop or closed-loop recordings."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headstart.core.errors import InputError
from headstart.dynamics.identification.alignment import advance_outputs, estimate_output_delay
from headstart.dynamics.identification.decimation import compute_averaging_delay, restore_channel
from headstart.dynamics.identification.excitation import MIN_INFORMATION, measure_information
from headstart.dynamics.identification.historian import reconstruct_inputs
from headstart.dynamics.identification.intervals import summarize_channel
from headstart.dynamics.identification.linear_model import ChannelMatrix, LinearPlantModel, NoiseModel
from headstart.dynamics.identification.optimizer import orthonormalize_rows, remove_span
from headstart.dynamics.identification.output_data import Signal
from headstart.dynamics.identification.prediction_error import OutputFit, compute_error_features, refine_fit
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.result import (
    CandidateMatrix,
    IdentificationResult,
    sample_channel_matrix,
)
from headstart.dynamics.identification.sampled_log import (
    MIN_SEGMENT_SAMPLE_COUNT,
    SampledLog,
    compute_max_factor,
    count_required_samples,
    count_samples,
    create_sampled_log,
    sample_log,
)
from headstart.dynamics.identification.selection import (
    MAX_BIC_DIFFERENCE,
    ChannelProblem,
    build_candidates,
    search_structures,
)
from headstart.dynamics.identification.step_test import propose_step_test
from headstart.dynamics.identification.structures import ChannelParameters
from headstart.dynamics.identification.uncertainty import Candidate
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.identification.valve_fit import fit_valves, list_valve_sensitivities
from headstart.dynamics.identification.whitening import build_whitening_filter
from headstart.dynamics.transfer_function import TransferFunction

INTERVAL_DRAW_COUNT = 400
# The 90% interval of a determined response stays within this fraction of the nominal one.
MAX_RELATIVE_ERROR = 0.5
MIN_TRACKING_CORRELATION = 0.4
MIN_TRACKED_FRACTION = 0.3
CROSSTALK_DECIMATION_FACTOR = 4

# [output_index][input_index]: the fitted structures that are worth refitting.
type Shortlist = list[list[list[ChannelParameters]]]


def identify_plant(recordings: Sequence[Recording], period: float) -> IdentificationResult:
    """Fit a transfer function from every input to every output, by prediction error. Deterministic.

    Outputs that were logged late are realigned, and a long log is reduced to 30,000 rows.

    Args:
        recordings: Stretches of one plant's log, with the same columns. Those with fewer than five
            measured rows of an output are skipped.
        period: The time between rows, in seconds.

    Returns:
        The nominal model and its uncertainty. Check `is_identifiable` before using it.
    """
    recordings = select_usable_recordings(recordings, period)
    if output_delay := estimate_output_delay(recordings):
        recordings = select_usable_recordings(
            [advance_outputs(item, output_delay) for item in recordings], period
        )
    recordings = [reconstruct_inputs(item) for item in recordings]
    sampled = sample_log(recordings, period)
    result, explains_tracking = _identify_sampled_log(sampled)
    # A prediction-error fit weights high frequencies, so it can settle on crosstalk from an actuator to a
    # sensor and leave the process to the noise model. Averaging attenuates the crosstalk.
    factor = sampled.factor
    while not explains_tracking and CROSSTALK_DECIMATION_FACTOR * factor <= compute_max_factor(recordings):
        factor *= CROSSTALK_DECIMATION_FACTOR
        trial, explains_tracking = _identify_sampled_log(create_sampled_log(recordings, period, factor))
        result = trial if explains_tracking else result
    return replace(result, output_delay=output_delay)


def _identify_sampled_log(sampled: SampledLog) -> tuple[IdentificationResult, bool]:
    """Return the result, and whether its model explains the setpoint tracking."""
    recordings, factor, period = sampled.recordings, sampled.factor, sampled.period
    action_count = recordings[0].actions.shape[1]
    fits = sampled.initial_fits
    inputs = fits[0].inputs
    actions = inputs[:action_count]
    fits, valves = fit_valves(fits, actions, (ValveModel(),) * action_count)
    fits, shortlist = _select_structures(fits)
    previous_cost = sum(fit.cost for fit in fits)
    fits, valves = fit_valves(fits, actions, valves)
    if previous_cost - sum(fit.cost for fit in fits) > MAX_BIC_DIFFERENCE:
        fits, shortlist = _select_structures(fits)

    sensitivities = list(map(list_valve_sensitivities, actions, valves, strict=True))
    candidates = tuple(
        _weigh_structures(*pair, fits, sensitivities) for pair in zip(fits, shortlist, strict=True)
    )
    fits = [
        replace(fit, channels=tuple(entry[0].channel for entry in row))
        for fit, row in zip(fits, candidates, strict=True)
    ]
    candidates = tuple(
        tuple(
            tuple(replace(item, channel=restore_channel(item.channel, factor, period)) for item in entry)
            for entry in row
        )
        for row in candidates
    )
    model = _build_model(sampled.restore_fits(fits, valves), valves, recordings, period)
    rng = np.random.default_rng(0)
    draws = [sample_channel_matrix(candidates, rng) for _ in range(INTERVAL_DRAW_COUNT)]
    information = measure_information(recordings, fits, factor)
    if not (explains_tracking := _explains_tracking(model, recordings)):
        information[:] = 0
    is_identifiable = [
        bool(information[index] >= MIN_INFORMATION) and _is_determined(candidates, draws, index)
        if index < action_count
        else _is_independent(fits[0], index)
        for index in range(len(inputs))
    ]
    # Other channels take over the effect of an action that moves and is not identified.
    is_confounded = any(any(map(np.ptp, actions[j])) and not is_identifiable[j] for j in range(action_count))
    result = IdentificationResult(
        model=model,
        channels=tuple(
            summarize_channel(
                i,
                j,
                channel,
                [draw[i][j] for draw in draws],
                factor * period,
                is_identifiable[j] and not is_confounded,
                compute_averaging_delay(factor, period),
            )
            for i, row in enumerate(model.channels)
            for j, channel in enumerate(row)
        ),
        proposed_tests=tuple(
            propose_step_test(sampled.decimated_recordings, fits, index, information[index])
            for index in range(action_count)
            if not is_identifiable[index]
        ),
        candidates=candidates,
        decimation_factor=factor,
        fitted_fraction=sampled.fitted_fraction,
    )
    return result, explains_tracking


def select_usable_recordings(recordings: Sequence[Recording], period: float) -> list[Recording]:
    """Return the recordings that are long enough to fit. Raise `InputError` if they can't be fitted."""
    if not 0 < period < math.inf:
        raise InputError(f"Expected a finite period > 0; got {period}.")
    shapes = {
        (item.outputs.shape[1], item.actions.shape[1], item.disturbances.shape[1]) for item in recordings
    }
    if len(shapes) != 1:
        raise InputError(
            "Expected at least one recording, all with the same (output, action, disturbance) counts; "
            f"got {sorted(shapes)}."
        )
    counts = list(map(count_samples, recordings))
    sample_count = sum(count for count in counts if count >= MIN_SEGMENT_SAMPLE_COUNT)
    if sample_count < (min_sample_count := count_required_samples(recordings[0])):
        raise InputError(
            f"Expected at least {min_sample_count} measured rows of each output, in recordings of "
            f"{MIN_SEGMENT_SAMPLE_COUNT} or more; got {sample_count}."
        )
    return [item for item, count in zip(recordings, counts, strict=True) if count >= MIN_SEGMENT_SAMPLE_COUNT]


def _select_structures(fits: Sequence[OutputFit]) -> tuple[list[OutputFit], Shortlist]:
    """Give each channel in turn its best structure."""
    selected: list[OutputFit] = []
    shortlist: Shortlist = [[] for _ in fits]
    for fit, row in zip(fits, shortlist, strict=True):
        nuisances = [compute_error_features(fit, source) for source in fits if source is not fit]
        for input_index in range(len(fit.inputs)):
            problem = ChannelProblem(fit, input_index, nuisances)
            best, *others = sorted(search_structures(problem), key=lambda solution: solution.bic)
            # The runner-up always stays: an absent channel's uncertainty comes from it.
            close = [item for item in others[1:] if item.bic < best.bic + MAX_BIC_DIFFERENCE]
            row.append([item.channel for item in (best, *others[:1], *close)])
            fit = refine_fit(fit.replace_channel(input_index, best.channel), 6)
        selected.append(fit)
    return selected, shortlist


def _weigh_structures(
    fit: OutputFit,
    shortlist: Sequence[Sequence[ChannelParameters]],
    fits: Sequence[OutputFit],
    valve_sensitivities: Sequence[Sequence[Signal]],
) -> tuple[tuple[Candidate, ...], ...]:
    nuisances = [
        fit.weight_increments(fit.simulate_input(action_index, signal))
        for action_index, signals in enumerate(valve_sensitivities)
        for signal in signals
    ]
    nuisances += [compute_error_features(fit, source) for source in fits]
    problems = [ChannelProblem(fit, index, nuisances) for index in range(len(shortlist))]
    return tuple(
        build_candidates(problem, [problem.optimize_channel(channel) for channel in channels])
        for problem, channels in zip(problems, shortlist, strict=True)
    )


def _is_determined(candidates: CandidateMatrix, draws: Sequence[ChannelMatrix], action_index: int) -> bool:
    """Return whether the draws agree on some output's response, near the frequency of its time scale."""
    for output_index, row in enumerate(candidates):
        nominal = row[action_index][0].channel
        frequency = 1 / nominal.time_scale
        expected = nominal.build_transfer_function().compute_frequency_response(frequency)
        responses = [draw[output_index][action_index].compute_frequency_response(frequency) for draw in draws]
        if np.quantile(abs(np.array(responses) - expected), 0.9) < MAX_RELATIVE_ERROR * abs(expected):
            return True
    return False


def _explains_tracking(model: LinearPlantModel, recordings: Sequence[Recording]) -> bool:
    """Return whether the model's response is large enough to have moved the outputs with their setpoints."""
    pieces = [
        np.array(
            [
                item.outputs,
                np.nan_to_num(item.setpoints),
                model.simulate_from_rest(item.actions, item.disturbances),
            ]
        )
        for item in recordings
    ]
    outputs, setpoints, responses = np.hstack([item - item.mean(axis=1, keepdims=True) for item in pieces])
    tracked = (outputs * setpoints).mean(axis=0) / (
        setpoints.std(axis=0) + 1e-9 * outputs.std(axis=0) + 1e-150
    )
    is_tracking = tracked > MIN_TRACKING_CORRELATION * outputs.std(axis=0)
    return not (is_tracking & (responses.std(axis=0) < MIN_TRACKED_FRACTION * tracked)).any()


def _is_independent(fit: OutputFit, input_index: int) -> bool:
    """Return whether a measured disturbance varies, and not merely as a copy of the other inputs."""
    changes = np.array([fit.data.sample_increments(signal) for signal in fit.inputs])
    residuals = remove_span(
        changes[input_index], orthonormalize_rows(np.delete(changes, input_index, axis=0))
    )
    return bool(residuals @ residuals > 1e-4 * changes[input_index] @ changes[input_index])


def _build_model(
    fits: Sequence[OutputFit], valves: tuple[ValveModel, ...], recordings: Sequence[Recording], period: float
) -> LinearPlantModel:
    action_count = len(valves)
    rows = [tuple(channel.build_transfer_function() for channel in fit.channels) for fit in fits]
    input_offsets = _balance_integrators(fits, rows, period)
    model = LinearPlantModel(
        period=period,
        action_channels=tuple(row[:action_count] for row in rows),
        disturbance_channels=tuple(row[action_count:] for row in rows),
        noise_models=tuple(map(_build_noise_model, fits)),
        output_offsets=(0.0,) * len(fits),
        action_offsets=tuple(input_offsets[:action_count]),
        disturbance_offsets=tuple(input_offsets[action_count:]),
        valves=valves,
    )
    loads = [item.outputs - model.simulate_from_rest(item.actions, item.disturbances) for item in recordings]
    return replace(model, output_offsets=tuple(np.median(np.vstack(loads), axis=0).tolist()))


def _balance_integrators(
    fits: Sequence[OutputFit], rows: Sequence[Sequence[TransferFunction]], period: float
) -> list[float]:
    """Return the mean inputs, moved as little as possible to where integrating outputs don't drift."""
    means = np.array([np.concatenate(signal).mean() for signal in fits[0].inputs])
    slopes = np.array([[period * channel.gain * channel.is_integrating for channel in row] for row in rows])
    drifts = [(fit.data.increments - sum(fit.responses)).sum() / fit.data.gaps.sum() for fit in fits]
    return [float(value) for value in means - np.linalg.lstsq(slopes, drifts)[0]]


def _build_noise_model(fit: OutputFit) -> NoiseModel:
    numerator, denominator = build_whitening_filter(fit.noise_coefficients)
    # A root outside the unit circle is reflected, which keeps the spectrum's shape and makes it stable.
    roots = np.roots(numerator)
    roots = np.where(abs(roots) > 1, roots / np.maximum(abs(roots), 1) ** 2, roots)
    # Second differences cancel loads, and have six times the variance of white noise.
    curvatures = abs(np.diff(fit.load_increments))
    capped = np.minimum(curvatures, np.quantile(curvatures, 0.99))
    return NoiseModel(
        numerator=tuple(denominator.tolist()),
        denominator=tuple(np.poly([1.0, *roots]).real.tolist()),
        innovation_deviation=float(fit.errors.std()),
        measurement_deviation=float(np.sqrt(np.mean(capped**2) / 6)),
    )
