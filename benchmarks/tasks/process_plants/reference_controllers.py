"""Reference controllers: the best PID on the true plant, and two tuning rules."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize, signal

from headstart.algorithms.pid.config import PIDConfig
from headstart.algorithms.pid.controller import PIDController
from headstart.algorithms.pid.margins import SensitivityAnalysis, analyze_sensitivity
from headstart.algorithms.pid.tuning import PIDLoop, PIDTuning, create_action_limits
from tasks.process_plants.channels import (
    Array,
    compute_plant_response,
)
from tasks.process_plants.pid import ControllerFactory
from tasks.process_plants.simulation import (
    SCORE_SEEDS,
    Case,
    Trajectory,
    sample_scenario,
    simulate_case,
)


def create_factory(case: Case, tuning: PIDTuning) -> ControllerFactory:
    def start_controller(previous_actions: Array) -> Callable[[Array], Array]:
        limits = create_action_limits(*case.bounds)
        controller = PIDController(tuning, limits, case.output_count, case.disturbance_count)
        controller.reset_state(previous_actions)
        return controller.select_actions

    return start_controller


class TruePlantAnalysis:
    """Stability and sensitivity on the true plant, at the valve gains that `actions` [rows, actions] span."""

    def __init__(self, case: Case, actions: Array) -> None:
        self.angles = np.r_[0, np.geomspace(1e-8, 1e-3, 40, endpoint=False), np.geomspace(1e-3, np.pi, 260)]
        self._contour = (4e-8 + 1j * self.angles) / case.period
        channels = [row[: case.output_count] for row in case.channels]
        response = compute_plant_response(channels, case.period, self._contour / 1j).transpose(1, 2, 0)
        offsets = np.quantile(actions, [0.5, 0.02, 0.98] if case.valve_curvature else [0.5], axis=0)
        gains = np.exp(case.valve_curvature * (offsets - case.initial_actions))
        self._responses = response * gains[:, None, :, None]

    def analyze_tuning(self, tuning: PIDTuning) -> SensitivityAnalysis:
        return analyze_sensitivity(tuning, self._responses, self._contour)


def tune_oracle(case: Case, analysis: TruePlantAnalysis, output_weights: Array) -> PIDTuning:
    """Return the multi-loop PID with the least error in the scoring scenarios of the true linear plant.

    It has the design's default limits on sensitivity and noise travel, and setpoint weights.
    """
    config, old, count, period = PIDConfig(), case.old_controller, case.output_count, case.period
    scenario, rows = sample_scenario(case, SCORE_SEEDS), case.row_count
    window = np.exp(-9 * np.arange(rows) / rows)[:, None, None]
    s = (9 + 2j * np.pi * np.arange(rows // 2 + 1)) / rows / period
    plant, q = compute_plant_response(case.channels, period, s / 1j), (1 - np.exp(-s * period)) / period

    def transform_signals(values: Array) -> Array:
        return np.fft.rfft(values.transpose(1, 2, 0) * window, axis=0)

    setpoints = transform_signals(scenario.setpoints - case.initial_outputs)
    loads = plant @ transform_signals(np.concatenate([scenario.loads, scenario.disturbances], 2))
    errors, paired = setpoints - loads - transform_signals(scenario.output_errors), plant[:, :, old.pairing]
    curves = [row[j].estimate_reaction_curve() for row, j in zip(case.channels, old.pairing, strict=True)]
    slopes, delays, lags = np.transpose(curves)
    delays += period / 2
    noise_weights = np.outer(
        np.gradient(analysis.angles) * (2 - 2 * np.cos(analysis.angles)), case.noise_deviation**2
    )

    def build_tuning(variables: Array) -> PIDTuning:
        loops = tuple(
            PIDLoop(
                output_index=i,
                action_index=int(old.pairing[i]),
                kc=np.exp(kc) / slopes[i] / delays[i],
                ti=np.exp(ti) * min(lags[i], 8 * delays[i]),
                td=td * delays[i],
                filter_time=np.exp(filter_time) * delays[i],
                proportional_weight=weight,
            )
            for i, (kc, ti, td, filter_time, weight) in enumerate(variables.reshape(count, 5))
        )
        return PIDTuning(period=period, action_count=count, loops=loops)

    def compute_cost(variables: Array) -> float:
        gains, removed = np.transpose(
            [loop.compute_responses(q) for loop in build_tuning(variables).loops], (1, 2, 0)
        )
        right, left = errors + paired * removed[:, None] @ setpoints, np.eye(count) + paired * gains[:, None]
        spectra = right / left if count == 1 else np.linalg.solve(left, right)
        return np.log(abs(np.fft.irfft(spectra, axis=0) / window).mean((0, 2)) @ output_weights)

    def compute_slacks(variables: Array) -> Array:
        result = analysis.analyze_tuning(build_tuning(variables))
        distances = np.where(result.is_stable[:, None], 1, -1) / result.magnitudes
        variances = np.einsum("fal,fl->a", abs(result.feedback @ result.sensitivity[0]) ** 2, noise_weights)
        travel = np.sqrt(2 * variances) / np.pi / (config.max_noise_travel * np.ptp(case.bounds, axis=0))
        return np.r_[
            np.minimum.reduceat(distances.min(0), np.arange(0, 300, 15)) - 1 / config.max_sensitivity,
            1 - travel,
        ]

    starts = [(-1.5, 0.3, 0.2, -1.5, 0.7), (-2.5, 1, 0.02, -1, 1), (-3.5, 1.5, 0.3, 0, 0.5)]
    bounds = [(-9, 4), (-4, 8), (0, 5), (-5, 2), (0, 1)] * count
    best, options = (np.inf, np.tile(starts[-1], count)), {"maxiter": 50, "ftol": 2e-4, "eps": 1e-4}
    for index, start in enumerate(starts):
        if index < (2 if count == 1 else 1) or best[0] == np.inf:
            constraint = {"type": "ineq", "fun": compute_slacks}
            result = optimize.minimize(
                compute_cost,
                np.tile(start, count),
                method="SLSQP",
                bounds=bounds,
                constraints=constraint,
                options=options,
            )
            if compute_slacks(result.x).min() > -0.01 and result.fun < best[0]:
                best = result.fun, result.x
    return build_tuning(best[1])


def fit_first_order(log: Trajectory, period: float) -> tuple[float, float, float]:
    """Return the gain, lag and dead time of a single loop, by least squares on band-passed signals."""
    outputs, *inputs = (
        signal.lfilter([1, -1], [1, -0.95], column - column[0])
        for column in np.c_[log.outputs, log.actions, log.disturbances].T
    )

    def fit_gains(variables: Array) -> tuple[float, float]:
        pole, (delay, fraction) = np.exp(-np.exp(-variables[0])), divmod(np.exp(variables[1]), 1)
        numerator = np.r_[np.zeros(int(delay) + 1), 1 - fraction, fraction] * (1 - pole)
        regressors = signal.lfilter(numerator, [1, -pole], inputs).T
        gains = np.linalg.lstsq(regressors, outputs)[0]
        return float(np.log(np.sum((outputs - regressors @ gains) ** 2))), float(gains[0])

    starts = [np.log([lag, delay]) for lag in (1, 5, 25, 125) for delay in (1, 3, 6, 12)]
    start = min(starts, key=lambda variables: fit_gains(variables)[0])
    options = {"maxfev": 80, "initial_simplex": start + np.eye(3, 2) / 2}
    result = optimize.minimize(
        lambda variables: fit_gains(variables)[0],
        start,
        method="Nelder-Mead",
        bounds=[(-2, 9), (-2, 4.5)],
        options=options,
    )
    return fit_gains(result.x)[1], *(np.exp(result.x) * period)


def tune_by_rules(log: Trajectory, period: float) -> dict[str, PIDTuning]:
    """Return SIMC (PI, closed-loop time = dead time) and AMIGO (PID) for a single loop."""
    gain, lag, delay = fit_first_order(log, period)
    delay += period / 2
    td = 0.5 * delay * lag / (0.3 * delay + lag)
    loops = {
        "SIMC": PIDLoop(output_index=0, action_index=0, kc=lag / (2 * gain * delay), ti=min(lag, 8 * delay)),
        "AMIGO": PIDLoop(
            output_index=0,
            action_index=0,
            kc=(0.2 + 0.45 * lag / delay) / gain,
            ti=delay * (0.4 * delay + 0.8 * lag) / (delay + 0.1 * lag),
            td=td,
            filter_time=td / 10,
            proportional_weight=float(delay > lag),
        ),
    }
    return {name: PIDTuning(period=period, action_count=1, loops=(loop,)) for name, loop in loops.items()}


def simulate_true_step(case: Case, tuning: PIDTuning, size: float, row_count: int) -> Array:
    """Return the first output's noise-free response to a setpoint step, relative to `size`."""
    count, zeros = case.output_count, np.zeros(case.output_count)
    quiet = replace(
        case,
        row_count=row_count,
        hold_steps=row_count,
        channels=[row[:count] for row in case.channels],
        stiction_band=0,
        noise_deviation=zeros,
        setpoint_amplitude=zeros,
        load_step_amplitude=0,
        load_drift_deviation=0,
        output_drift_deviation=zeros,
    )

    def start_controller(previous_actions: Array) -> Callable[[Array], Array]:
        select_actions = create_factory(quiet, replace(tuning, feedforwards=()))(previous_actions)
        select_actions(np.tile(case.initial_outputs, (1, 2)))
        return lambda observations: select_actions(observations + size * np.eye(2 * count)[count])

    return (simulate_case(quiet, start_controller).outputs[0, :, 0] - case.initial_outputs[0]) / size
