"""The order of a planning run: training epochs if the planner is episodic, then the goal episodes."""

import math
from contextlib import suppress
from typing import Any

from headstart.algorithms.planning.base import EpisodeOutcome, EpisodePurpose, PlanningEpisode
from headstart.algorithms.planning.episodic import EpisodicAgent, Resumable
from headstart.parallel.process_group import ProcessGroup
from headstart.training.planning.episode_runner import BudgetExhaustedError, EpisodeRunner


def iterate_run(
    runner: EpisodeRunner,
    repetition_count: int,
    max_steps: int,
    first_episode_index: int,
    process_group: ProcessGroup,
) -> Resumable[None]:
    """Finish training, and then run goal episodes on the primary process, until done or out of budget.

    Stored goal episodes from `first_episode_index` on count toward `repetition_count`.
    """
    history = runner.history
    initial_epoch_count = history.completed_epoch_count
    with suppress(BudgetExhaustedError):
        if isinstance(runner.agent, EpisodicAgent):
            yield from _iterate_training(runner, runner.agent, process_group)
        if not process_group.is_primary:
            return
        if history.goal_episodes[first_episode_index:]:
            last = history.episodes[-1]
            if last.outcome is EpisodeOutcome.STEP_LIMIT and last.steps < max_steps:  # the limit was raised
                history.episodes[-1] = last._replace(outcome=EpisodeOutcome.STOPPED)
        if history.completed_epoch_count != initial_epoch_count:  # stored episodes used an older network
            first_episode_index = len(history.goal_episodes)
        yield from _iterate_goal_episodes(runner, repetition_count, max_steps, first_episode_index)


def _iterate_training(
    runner: EpisodeRunner, agent: EpisodicAgent[Any], process_group: ProcessGroup
) -> Resumable[None]:
    """Run the remaining epochs. The processes share their updates, and divide the episodes and the budget."""
    history = runner.history
    initial_step_count, max_real_steps = history.real_step_count, runner.max_real_steps
    if max_real_steps < math.inf:
        remaining_steps = max(int(max_real_steps) - initial_step_count, 0)
        runner.max_real_steps = initial_step_count + process_group.divide_count(remaining_steps)
    if process_group.is_distributed:
        agent.join_process_group(process_group)
        bit_generator: Any = runner.rng.bit_generator
        bit_generator.state = bit_generator.jumped(process_group.rank).state
    try:
        with process_group.stop_together(), suppress(BudgetExhaustedError):
            yield from _iterate_epochs(runner, agent)
    finally:
        agent.finish_training()
    step_counts = process_group.gather_scalars(history.real_step_count - initial_step_count)
    history.real_step_count = initial_step_count + int(step_counts.sum())
    runner.max_real_steps = max_real_steps
    if history.completed_epoch_count is None or history.completed_epoch_count < agent.planner.epoch_count:
        raise BudgetExhaustedError


def _iterate_epochs(runner: EpisodeRunner, agent: EpisodicAgent[Any]) -> Resumable[None]:
    def run_episode(seed: int, purpose: EpisodePurpose) -> Resumable[PlanningEpisode]:
        start = yield from runner.reset_system(seed)
        return (yield from runner.iterate_episode(start, agent.planner.max_episode_steps, purpose))

    history = runner.history
    if history.completed_epoch_count is None:
        metrics = yield from agent.start_training(run_episode)
        history.completed_epoch_count = 0
        runner.add_metric_row("epoch", 0, metrics)
    while history.completed_epoch_count < agent.planner.epoch_count:
        metrics = yield from agent.run_epoch(run_episode)
        history.completed_epoch_count += 1
        runner.add_metric_row("epoch", history.completed_epoch_count, metrics)


def _iterate_goal_episodes(
    runner: EpisodeRunner, repetition_count: int, max_steps: int, first_episode_index: int
) -> Resumable[None]:
    history, problem, is_episodic = runner.history, runner.problem, runner.planner.is_episodic
    is_at_start = not is_episodic  # training moves the system
    if (
        problem.system.set_state
        and is_at_start
        and history.goal_episodes[first_episode_index:]
        and history.episodes[-1].outcome is EpisodeOutcome.STOPPED
    ):
        state = history.last_trajectory[-1]
        problem.system.set_state(state)
        yield from runner.iterate_episode(
            problem.start._replace(state=state), max_steps, is_continuation=True
        )
        is_at_start = False
    while len(history.get_completed_goal_episodes(first_episode_index)) < repetition_count:
        if is_at_start:
            start = problem.start
        else:
            start = yield from runner.reset_system(runner.seed if is_episodic else None)
        yield from runner.iterate_episode(start, max_steps)
        is_at_start = False
