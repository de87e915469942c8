"""Training several seeds of an offline method as one vectorized program.

This only advances each seed's checkpoint. An ordinary run then resumes from it, finds no update left to
make, and evaluates and publishes the policy.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from operator import itemgetter

import jax
import numpy as np

from headstart.storage.run_directory import RunDirectory
from headstart.training.compiled_phase import iterate_workloads
from headstart.training.device_selection import select_device
from headstart.training.offline.trainer import OfflineTrainer
from headstart.training.runner import TrainingSession, get_checkpoint_interval, open_run
from headstart.training.update_loop import BlockResult, get_target_counts, run_phases

MAX_VECTORIZED_SEEDS = 64  # in one program. Each holds an open lock file


def is_gpu_selected(trainer: OfflineTrainer, seed_count: int) -> bool:
    """Whether --device selects the GPU for `seed_count` seeds of `trainer`'s run."""
    phases, config = trainer.algorithm.get_phases(), trainer.config
    state, counts = trainer.loop_state.algorithm_state, get_target_counts(phases, config.budget)
    workloads = iterate_workloads(phases, counts, state, trainer.create_sampler())
    seed_count = min(seed_count, MAX_VECTORIZED_SEEDS)
    return bool(select_device(config.device.choice, workloads, seed_count=seed_count).platform == "gpu")


def train_vectorized_seeds(template: OfflineTrainer, directories: Mapping[int, RunDirectory]) -> None:
    """Make all remaining updates of `template`'s run on the GPU, for each seed in `directories`."""
    for seeds in itertools.batched(directories, MAX_VECTORIZED_SEEDS, strict=False):
        with ExitStack() as stack:
            # Resumed seeds may be at different updates, and one program has one update counter.
            groups: dict[tuple[int, int], dict[OfflineTrainer, TrainingSession]] = defaultdict(dict)
            for seed in seeds:
                trainer = _create_seed_trainer(template, seed, directories[seed])
                session = stack.enter_context(open_run(trainer))
                groups[trainer.loop_state.phase_index, trainer.loop_state.update_count][trainer] = session
            for sessions in groups.values():
                _train_group(sessions)


def _create_seed_trainer(template: OfflineTrainer, seed: int, directory: RunDirectory) -> OfflineTrainer:
    task = template.task.replace_seed(seed)
    config = replace(template.config, learning=task.learning, directory=directory)
    return OfflineTrainer(config, task, template.history_lengths, task.get_split(has_validation=False))


def _train_group(sessions: Mapping[OfflineTrainer, TrainingSession]) -> None:
    """However this ends, each directory holds its seed's last valid state."""
    first = next(iter(sessions))
    states = [trainer.loop_state.algorithm_state for trainer in sessions]
    start = replace(first.loop_state, algorithm_state=jax.tree.map(lambda *leaves: np.stack(leaves), *states))
    blocks = run_phases(
        first.algorithm.get_phases(),
        start,
        first.create_sampler(),
        tuple(trainer.task.learning.seed for trainer in sessions),
        first.config.budget,
        first.config.output.callback_interval,
        device_choice="gpu",
    )
    unsaved: list[BlockResult] = []
    next_checkpoint_time = time.monotonic() + get_checkpoint_interval(0)
    try:
        with closing(blocks):
            for block in blocks:
                # Only the latest state is needed, and each occupies the device's memory.
                unsaved[-1:] = [*map(_drop_state, unsaved[-1:]), block]
                if (start_time := time.monotonic()) > next_checkpoint_time:
                    saved, unsaved = unsaved, []
                    _save_blocks(sessions, saved)
                    end_time = time.monotonic()
                    next_checkpoint_time = end_time + get_checkpoint_interval(end_time - start_time)
    finally:
        if unsaved:
            _save_blocks(sessions, unsaved)


def _drop_state(block: BlockResult) -> BlockResult:
    return block._replace(loop_state=replace(block.loop_state, algorithm_state=None))


def _save_blocks(sessions: Mapping[OfflineTrainer, TrainingSession], blocks: Sequence[BlockResult]) -> None:
    """Give each trainer its slice of the metrics and of the last state, and write its checkpoint."""
    stacked_state = jax.device_get(blocks[-1].loop_state.algorithm_state)
    for index, (trainer, session) in enumerate(sessions.items()):
        state = jax.tree.map(itemgetter((index, ...)), stacked_state)
        for loop_state, event, stacked_metrics in blocks:
            metrics = stacked_metrics and {name: values[index] for name, values in stacked_metrics.items()}
            trainer.record_block(BlockResult(replace(loop_state, algorithm_state=state), event, metrics))
        session.save_checkpoint()
