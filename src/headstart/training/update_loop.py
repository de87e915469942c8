"""The offline training loop: phases of updates, run in compiled blocks.

An update depends only on the state, the seed and its own index. So the result is the same wherever
blocks end, and whether or not the process restarts between them.
"""

import math
import time
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from headstart.core.updates import TrainingPhase
from headstart.parallel.devices import bind_device
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from headstart.replay.samplers import Sampler
from headstart.replay.streaming import create_sampler_source
from headstart.training.compiled_phase import (
    MAX_BLOCK_UPDATES,
    BlockMetrics,
    CompiledPhase,
    iterate_workloads,
)
from headstart.training.device_selection import select_device
from headstart.training.events import ProgressEvent
from headstart.training.options import DeviceChoice, TrainingBudget

BLOCK_SECONDS = 0.5  # slow updates get shorter blocks, so that time limits and Ctrl-C take effect promptly


@dataclass(frozen=True)
class LoopState:
    """With the options and the data, this determines the rest of a run."""

    algorithm_state: Any
    phase_index: int = 0
    update_count: int = 0  # within that phase
    is_phase_complete: bool = False  # whether that phase has used up its updates or its time
    seconds: float = 0.0
    platform: str = "cpu"  # of the device that made the last update

    def to_progress(self) -> dict[str, Any]:
        """Return the counters under their stored keys."""
        return {
            "phase_index": self.phase_index,
            "update_count": self.update_count,
            "is_phase_complete": self.is_phase_complete,
            "seconds": self.seconds,
            "device": self.platform,
        }

    @classmethod
    def from_progress(cls, algorithm_state: Any, progress: Mapping[str, Any]) -> Self:
        return cls(
            algorithm_state,
            phase_index=progress["phase_index"],
            update_count=progress["update_count"],
            is_phase_complete=progress["is_phase_complete"],
            seconds=progress["seconds"],
            platform=progress.get("device", "cpu"),
        )


class BlockResult(NamedTuple):
    loop_state: LoopState
    event: ProgressEvent
    mean_metrics: dict[str, Any] | None  # since they were last reported, if due: a float, or one per seed


def run_phases(
    phases: Sequence[TrainingPhase[Any]],
    start: LoopState,
    sampler: Sampler,
    seed: int | tuple[int, ...],
    budget: TrainingBudget,
    report_interval: int = MAX_BLOCK_UPDATES,
    process_group: ProcessGroup = SINGLE_PROCESS,
    device_choice: DeviceChoice = "cpu",
) -> Generator[BlockResult]:
    """Train from `start`, yielding after each block. Under a time budget, phases get equal time.

    Metrics are reported every `MAX_BLOCK_UPDATES` and `report_interval` updates, and when a phase ends.
    A tuple of seeds is trained as one vectorized program, and each leaf of the state has a leading seed axis.
    """
    start_time, last_index = time.monotonic() - start.seconds, len(phases) - 1
    target_counts = get_target_counts(phases, budget)
    is_out_of_time = process_group.gather_scalars(start.seconds >= budget.seconds)[0, 0]
    if start.phase_index == last_index and (start.update_count >= target_counts[-1] or is_out_of_time):
        return
    phase_indices = range(min(start.phase_index + start.is_phase_complete, last_index), len(phases))
    workloads = iterate_workloads(phases, target_counts, start.algorithm_state, sampler)
    device = select_device(device_choice, workloads, process_group)
    state = jax.device_put(start.algorithm_state, device)
    max_batch_rows = process_group.size * max(math.prod(phase.batch_shape) for phase in phases)
    with jax.default_device(device):
        first_seed = seed[0] if isinstance(seed, tuple) else seed
        get_sampler = create_sampler_source(sampler, MAX_BLOCK_UPDATES * max_batch_rows, first_seed)

    compiler = ThreadPoolExecutor(1)  # later phases compile on a spare core while earlier ones train
    compile_phase = bind_device(CompiledPhase, device)
    compilations = [
        compiler.submit(compile_phase, phases[index], index, seed, state, get_sampler(0, 0), process_group)
        for index in phase_indices
    ]
    try:
        for index, compilation in zip(phase_indices, compilations, strict=True):
            compiled_phase, target_count = compilation.result(), target_counts[index]
            update_count = start.update_count if index == start.phase_index else 0
            phase_start_time = time.monotonic()
            phase_seconds = (budget.seconds - (phase_start_time - start_time)) / (len(phases) - index)
            unreported: list[BlockMetrics] = []
            max_block_size, time_fraction, is_complete = 1, 0.0, False
            while not is_complete:
                block_start_time = time.monotonic()
                updates_until_report = min(
                    target_count - update_count,
                    MAX_BLOCK_UPDATES - update_count % MAX_BLOCK_UPDATES,
                    report_interval - update_count % report_interval,
                )
                block_size = min(max_block_size, updates_until_report)
                process_group.gather_scalars()  # no process may enter a block that another has abandoned
                # A phase that runs late advances its schedules by time, to finish them within its share.
                state, metrics = compiled_phase.run_updates(
                    state,
                    get_sampler(index, update_count // MAX_BLOCK_UPDATES),
                    update_count,
                    block_size,
                    min_progress=2 * time_fraction - 1,
                )
                unreported.append(metrics)
                update_count, now = update_count + block_size, time.monotonic()
                rate = block_size / max(now - block_start_time, 1e-6)
                # Every process follows the clock of the primary one.
                timing = process_group.gather_scalars(
                    BLOCK_SECONDS * rate, (now - phase_start_time) / max(phase_seconds, 1e-9)
                )[0]
                max_block_size, time_fraction = max(1, int(timing[0])), float(timing[1])
                fraction = min(max(update_count / target_count, time_fraction), 1)
                is_complete, mean_metrics = fraction == 1, None
                if is_complete or block_size == updates_until_report:
                    mean_metrics, unreported = _average_metrics(unreported), []
                yield BlockResult(
                    LoopState(state, index, update_count, is_complete, now - start_time, device.platform),
                    ProgressEvent(phases[index].name, fraction, update_count, rate),
                    mean_metrics,
                )
    finally:
        compiler.shutdown(wait=False, cancel_futures=True)


def get_target_counts(phases: Sequence[TrainingPhase[Any]], budget: TrainingBudget) -> list[int]:
    """Return the number of updates of each phase. The budget applies to the last."""
    return [*(phase.update_count for phase in phases[:-1]), budget.updates or phases[-1].update_count]


def _average_metrics(blocks: Sequence[BlockMetrics]) -> dict[str, Any]:
    return {name: np.hstack([block[name] for block in blocks]).mean(-1).tolist() for name in blocks[0]}
