"""Seeded generation of cases: a plant, its operating conditions and the tuning of its controller."""

from dataclasses import replace
from typing import Literal

import numpy as np

from tasks.process_plants.channels import (
    Array,
    Channel,
    compute_plant_response,
    create_channel,
    list_batch_processes,
)
from tasks.process_plants.pid import OldTuning, Pid
from tasks.process_plants.simulation import Case

type Split = Literal["tuning", "held_out"]

SPLITS: tuple[Split, ...] = ("tuning", "held_out")


def _sample_matrix_plant(rng: np.random.Generator, size: int) -> tuple[str, list[list[Channel]]]:
    """Return a plant that works with the diagonal pairing: its relative gains are between 0.6 and 3."""
    if size == 3 and rng.random() < 0.2:
        gains = [[4.05, 1.77, 5.88], [5.39, 5.72, 6.90], [4.38, 4.42, 7.20]]
        lags, delays = [[50, 60, 50], [50, 60, 40], [33, 44, 19]], [[27, 28, 27], [18, 14, 15], [20, 22, 0]]
        rows = [zip(*row, strict=True) for row in zip(gains, lags, delays, strict=True)]
        return "Shell", [[create_channel([lag], delay, gain) for gain, lag, delay in row] for row in rows]
    while True:
        matrix = np.where(np.eye(size), 1, rng.uniform(-0.9, 0.9, (size, size)))
        relative_gains = np.diag(np.linalg.inv(matrix))
        if np.linalg.det(matrix) > 0 and relative_gains.min() > 0.6 and relative_gains.max() < 3:
            break

    def sample_channel(gain: float) -> Channel:
        lag = rng.uniform(4, 12)
        return create_channel([lag, lag * rng.uniform(0.1, 0.4) * rng.integers(2)], rng.uniform(0.7, 3), gain)

    return f"{size}x{size}", [[sample_channel(gain) for gain in row] for row in matrix]


def _tune_old_controller(
    rng: np.random.Generator, channels: list[list[Channel]], tuning: OldTuning, template: Pid, scales: Array
) -> tuple[Pid, float]:
    """Return SIMC loops that are tightened until they reach a random Ms, and their closed-loop time."""
    curves = [
        row[action].estimate_reaction_curve() for row, action in zip(channels, template.pairing, strict=True)
    ]
    slopes, delays, lags = np.transpose(curves)
    delays = delays + template.period / 2
    td = delays / 3 * (tuning is OldTuning.WELL_TUNED) * rng.integers(2) * (lags > delays)
    frequencies = np.geomspace(1e-3 / delays.max(), np.pi / template.period, 400)
    plant = compute_plant_response(channels, template.period, frequencies)

    def create_pid(ratio: float) -> Pid:
        times = ratio * delays
        return replace(
            template, kc=1 / (slopes * times), ti=np.minimum(lags, 4 * times), td=td, filter_time=td / 5
        )

    def compute_peak(ratio: float) -> float:
        sensitivity = np.linalg.inv(
            np.eye(len(scales)) + plant @ create_pid(ratio).compute_response(frequencies)
        )
        return float(np.linalg.norm(sensitivity * scales / scales[:, None], 2, (1, 2)).max())

    ratio, limit = 40.0, rng.uniform(2.5, 4) if tuning is OldTuning.OSCILLATORY else rng.uniform(1.5, 1.9)
    while ratio > 0.3 and (compute_peak(0.93 * ratio) < limit or (ratio > 8 and compute_peak(ratio) < 2.5)):
        ratio *= 0.93
    ratio *= rng.uniform(2, 5) if tuning is OldTuning.DETUNED else 1
    return create_pid(ratio), max(ratio, 3) * float(delays.max())


def generate_case(split: Split, index: int) -> Case:
    """Return case `index` of `split`. Of every ten, eight are single loops, then a 2x2, then a 2x2 or 3x3.

    The splits share no seed and no process of the batch: `tuning` has every third process.
    """
    seed = (SPLITS.index(split), index)
    rng = np.random.default_rng(seed)
    size = 1 if index % 10 < 8 else 3 if index % 20 == 19 else 2
    if size == 1:
        pool = [
            entry for i, entry in enumerate(list_batch_processes()) if (i % 3 == 1) == (split == "tuning")
        ]
        order = np.random.default_rng(seed[0]).permutation(len(pool))
        name, process = pool[order[(index // 10 * 8 + index % 10) % len(pool)]]
        unit_channels = [[process]]
    else:
        name, unit_channels = _sample_matrix_plant(rng, size)

    def sample_log_uniform(low: float, high: float, count: int | None = None) -> Array:
        return np.exp(rng.uniform(np.log(low), np.log(high), count))

    delay = np.mean([unit_channels[i][i].estimate_reaction_curve()[1] for i in range(size)])
    period = float(rng.choice([0.1, 0.5, 1, 2, 5, 10, 30, 60]))
    time_scale = period * float(sample_log_uniform(2, 10 if size == 1 else 5)) / delay
    output_gains, signs = sample_log_uniform(0.05, 20, size), rng.choice([-1, 1], size)
    order = rng.permutation(size)
    channels = [
        [row[j].scale_units(gain * signs[j], time_scale) for j in order]
        for row, gain in zip(unit_channels, output_gains, strict=True)
    ]
    pairing, delay = np.argsort(order), delay * time_scale
    # The output change for 1% of action, on the time scale of a well-tuned loop.
    scales = np.array(
        [
            abs(row[j].compute_response(np.array([0.2 / delay]))[0])
            for row, j in zip(channels, pairing, strict=True)
        ]
    )

    initial_actions, amplitude = rng.uniform(35, 65, size), rng.uniform(4, 12) / size**0.5
    is_saturating = rng.random() < 0.15
    limits = initial_actions + np.array([[-100], [amplitude * rng.uniform(0.9, 1.4)]])
    bounds = np.clip(limits, 0, 100) if is_saturating else np.array([[0.0] * size, [100.0] * size])
    tuning = list(OldTuning)[rng.choice(3, p=[0.6, 0.2, 0.2])]
    template = Pid(scales, scales, scales, pairing, period, bounds)
    old_controller, closed_loop_time = _tune_old_controller(rng, channels, tuning, template, scales)

    if rng.random() < 0.3:
        for row, scale in zip(channels, scales, strict=True):
            gain = rng.choice([-1, 1]) * rng.uniform(0.3, 1) * amplitude * scale
            row.append(create_channel([delay * rng.uniform(1, 6)], delay * rng.uniform(0.3, 2), gain))
    band = amplitude * rng.uniform(0.05, 0.25) * (rng.random() < 0.2)
    row_count = int(rng.choice([3000, 4000, 6000]))
    has_load_steps, has_load_drift = [(True, False), (False, True), (True, True)][rng.integers(3)]
    return Case(
        name=name,
        seed=seed,
        period=period,
        row_count=row_count,
        channels=channels,
        initial_outputs=scales * amplitude * rng.uniform(3, 30, size),
        initial_actions=initial_actions,
        bounds=bounds,
        stiction_band=band,
        slip_jump=band * rng.uniform(0, 1),
        valve_curvature=rng.choice([-1, 1]) * rng.uniform(0.015, 0.04) * (rng.random() < 0.2),
        noise_deviation=scales * amplitude * sample_log_uniform(0.003, 0.04, size),
        setpoint_amplitude=scales * amplitude * (rng.random() > 0.12),
        load_step_amplitude=amplitude * rng.uniform(0.1, 0.6) * has_load_steps,
        load_drift_deviation=amplitude * rng.uniform(0.03, 0.2) * has_load_drift,
        output_drift_deviation=scales * amplitude * rng.uniform(0, 0.08) * rng.integers(2),
        hold_steps=int(
            np.clip(rng.uniform(6, 12) * closed_loop_time / period, row_count / 16, row_count / 6)
        ),
        old_tuning=tuning,
        old_controller=old_controller,
    )
