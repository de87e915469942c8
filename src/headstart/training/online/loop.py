"""The online training loop: it alternates steps and updates, records metrics and detects divergence."""

import math
import time
from collections.abc import Generator, Iterator
from typing import Any

import jax
import numpy as np

from headstart.core.errors import DivergedError
from headstart.storage.run_directory import TableRow
from headstart.training.compiled_phase import MAX_BLOCK_UPDATES
from headstart.training.events import CheckpointPermission, ProgressEvent
from headstart.training.online.collector import Collector
from headstart.training.online.counters import OnlineCounters
from headstart.training.online.learner import CompiledLearner
from headstart.training.options import TrainingBudget
from headstart.training.update_loop import BLOCK_SECONDS

PHASE_NAME = "policy"


class OnlineLoop:
    """Appends rows to `metrics`. `start_time` is when this invocation started, by `time.monotonic`."""

    def __init__(
        self,
        learner: CompiledLearner,
        collector: Collector,
        counters: OnlineCounters,
        metrics: list[TableRow],
        start_time: float,
    ) -> None:
        self.learner, self.collector, self.counters = learner, collector, counters
        self._task, self._metrics = learner.task, metrics
        # The latest algorithm state in which every number was finite.
        self.last_finite_state: Any = learner.copy_algorithm_state()
        self._last_finite_update_count = counters.update_count
        self._start_time = start_time - counters.seconds
        self._last_event_time, self._last_event_update_count = time.monotonic(), counters.update_count
        self._reported_episode_count = len(counters.finished_episodes)  # whose returns are in the metrics
        self.is_closed = False

    def iterate_training(
        self, budget: TrainingBudget, callback_interval: int
    ) -> Generator[ProgressEvent | None]:
        """Yield after each step and each block of updates: an event if one is due, and otherwise None."""
        try:
            operations = self._iterate_operations(budget, callback_interval)
            with self._task.process_group.stop_together():
                while time.monotonic() - self._start_time < budget.seconds:
                    if (has_updated := next(operations, None)) is None:
                        break
                    yield self._report_progress(has_updated, budget, callback_interval)
            self.validate_state()
            # The budget may end before any episode does.
            self.collector.fallback_monitor.check_fallback_fraction(has_episode_ended=True)
            yield self._create_event(1.0, CheckpointPermission.FORBIDDEN)  # the final checkpoint follows
        finally:
            self.is_closed = True
            if not self.learner.is_state_invalid:
                self.validate_state()
                self.collector.close_episodes()  # last, since it may call the user's code again

    def validate_state(self) -> None:
        """Finish deferred work, record the metrics, and keep the algorithm's state as the last finite one.

        If it is not finite, roll back to the last one that was, and raise `DivergedError`.
        """
        self.collector.flush_pending_work()
        counters, state = self.counters, self.learner.copy_algorithm_state()
        metrics = self.learner.collect_metrics()
        nonfinite_names = [name for name, value in metrics.items() if not math.isfinite(value)]
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            nonfinite_names.append("a weight")
        if nonfinite_names:
            failed_update_count, counters.update_count = counters.update_count, self._last_finite_update_count
            self.learner.set_algorithm_state(self.last_finite_state)
            raise DivergedError(
                f"Training diverged: {nonfinite_names[0]} is not finite by update {failed_update_count}. "
                "The usual cause is a learning rate that is too high."
            )
        counters.seconds = time.monotonic() - self._start_time
        self.last_finite_state, self._last_finite_update_count = state, counters.update_count
        if metrics:
            self._append_metrics(metrics)

    def _iterate_operations(self, budget: TrainingBudget, callback_interval: int) -> Iterator[bool]:
        """Run steps and updates until either budget is spent. Yield whether each operation was updates."""
        collector, counters, process_group = self.collector, self.counters, self._task.process_group
        steps_per_decision = self._task.environment_count * self.learner.algorithm.action_repeat
        max_updates = budget.updates or math.inf
        max_steps = math.inf if budget.steps is None else process_group.divide_count(budget.steps)
        while (update_count := counters.update_count) < max_updates:
            if pending_count := collector.scheduler.pending_update_count:
                # A block ends wherever metrics or the callback are due.
                block_limits = (n - update_count % n for n in (MAX_BLOCK_UPDATES, callback_interval))
                count = int(min(pending_count, max_updates - update_count, *block_limits))
                if process_group.is_distributed:
                    count = int(process_group.gather_scalars(count).min())
                collector.run_updates(count)
            elif counters.real_step_count + steps_per_decision <= max_steps:
                collector.collect_step()
            elif self._task.environment.is_hardware and not collector.is_between_episodes:
                collector.close_episodes()
                collector.scheduler.schedule_updates(has_episode_ended=True)
            else:
                return
            yield counters.update_count > update_count

    def _report_progress(
        self, has_updated: bool, budget: TrainingBudget, callback_interval: int
    ) -> ProgressEvent | None:
        """Record the metrics if they are due, and return an event if one is."""
        counters, is_hardware = self.counters, self._task.environment.is_hardware
        if is_hardware and not self.collector.is_between_episodes:
            return None
        has_hardware_episode_ended = is_hardware and not has_updated
        is_callback_due = has_updated and counters.update_count % callback_interval == 0
        now = time.monotonic()
        if is_callback_due or (has_updated and counters.update_count % MAX_BLOCK_UPDATES == 0):
            self.validate_state()
        elif not has_hardware_episode_ended and now - self._last_event_time <= BLOCK_SECONDS:
            return None
        usage = (
            (counters.update_count, budget.updates),
            (counters.real_step_count * self._task.process_group.size, budget.steps),
            (now - self._start_time, budget.seconds),
        )
        fraction = min(max(used / limit for used, limit in usage if limit), 1)
        permission = (
            CheckpointPermission.REQUIRED if has_hardware_episode_ended else CheckpointPermission.ALLOWED
        )
        return self._create_event(fraction, permission, is_callback_due)

    def _create_event(
        self, fraction: float, permission: CheckpointPermission, is_callback_due: bool = False
    ) -> ProgressEvent:
        counters, now = self.counters, time.monotonic()
        rate = (counters.update_count - self._last_event_update_count) / max(
            now - self._last_event_time, 1e-6
        )
        self._last_event_time, self._last_event_update_count = now, counters.update_count
        return ProgressEvent(
            phase_name=PHASE_NAME,
            fraction=fraction,
            update_count=self._last_finite_update_count,
            updates_per_second=rate,
            real_steps=counters.real_step_count,
            recent_return=counters.recent_return,
            checkpoint=permission,
            is_callback_due=is_callback_due,
        )

    def _append_metrics(self, metrics: dict[str, float]) -> None:
        counters = self.counters
        row: TableRow = {
            "phase": PHASE_NAME,
            "update": counters.update_count,
            "seconds": round(counters.seconds, 2),
            "real_steps": counters.real_step_count,
        }
        if new_episodes := counters.finished_episodes[self._reported_episode_count :]:
            row["episode_return"] = sum(episode.total_reward for episode in new_episodes) / len(new_episodes)
            self._reported_episode_count = len(counters.finished_episodes)
        self._metrics.append(row | metrics)
