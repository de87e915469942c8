"""The loop that runs a planning agent on the real system."""

import math
import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from headstart.algorithms.planning.base import EpisodeOutcome, EpisodePurpose, Planner, PlanningEpisode
from headstart.algorithms.planning.episodic import Resumable
from headstart.core.errors import InputError
from headstart.core.initial_condition import Start
from headstart.search.discrepancies import create_discrepancy_test
from headstart.search.graph import GraphCache, Node, SearchTransition
from headstart.search.model import ValidatedModel, validate_cost
from headstart.storage.run_directory import TableRow
from headstart.training.options import TrainingBudget
from headstart.training.planning.history import PlanningHistory
from headstart.training.planning.problem import PlanningProblem, convert_to_start

STALL_TIMEOUT_STEPS = 16  # before the first reachability check; the later ones follow at doubling steps
YIELD_INTERVAL_SECONDS = 0.25


class BudgetExhaustedError(Exception):
    """Unwinds the nested training loops when the step, update or time budget is reached."""


class EpisodeRunner:
    """Owns the agent, the graph cache and the history of one run.

    Its generators yield between real steps, a few times per second, and raise `BudgetExhaustedError`.

    Attributes:
        discrepancies: The latest mispredicted transition of each (state key, action).
        reference_nodes: The first node of the first goal episode and the last node of the latest. They
            reveal whether a stored run had the same goal and heuristic.
        on_state: Receives each state of the goal episodes.
        max_real_steps: The step budget of this process.
    """

    def __init__(self, planner: Planner, problem: PlanningProblem, seed: int) -> None:
        self.planner, self.problem, self.seed = planner, problem, seed
        self.history = PlanningHistory()
        self.metrics: list[TableRow] = []
        self.graph_cache = GraphCache(ValidatedModel(problem.model), problem.start)
        self.rng = np.random.default_rng(seed)
        self.agent = planner.create_agent(self.graph_cache, self.rng)
        self._do_nodes_differ = create_discrepancy_test(self.graph_cache, planner.tolerance)
        self.discrepancies: dict[tuple[Hashable, int], SearchTransition] = {}
        self.reference_nodes: list[Node] = []
        self.on_state: Callable[[Any], None] | None = None
        self.set_budget(TrainingBudget())
        if planner.is_episodic and not problem.system.reset:
            raise InputError(f"{planner.name} trains over many episodes, so it needs reset=.")

    def set_budget(self, budget: TrainingBudget) -> None:
        """Set the limits, which apply to the totals in `history`, and start the clock."""
        self._start_time = time.monotonic() - self.history.elapsed_seconds
        self._next_yield_seconds = 0.0
        self.max_real_steps = math.inf if budget.steps is None else budget.steps
        self._max_updates, self._max_seconds = budget.updates, budget.seconds

    def record_discrepancy(self, transition: SearchTransition) -> None:
        self.discrepancies[transition.node.key, transition.action] = transition
        self.agent.record_discrepancy(transition)

    def reset_system(self, seed: int | None) -> Resumable[Start]:
        """Reset the real system. A start without a goal keeps the goal of the run's first start."""
        assert self.problem.system.reset is not None
        if self._is_yield_due():
            yield
        self._check_budget()
        start = convert_to_start(self.problem.system.reset(seed), "reset")
        return start._replace(goal=self.graph_cache.start_node.graph.goal) if start.goal is None else start

    def run_episode(
        self, start: Start, max_steps: int, purpose: EpisodePurpose = EpisodePurpose.GOAL
    ) -> PlanningEpisode:
        """Run `iterate_episode` to its end."""
        for _ in self.iterate_episode(start, max_steps, purpose):
            pass
        return self.history.episodes[-1]

    def iterate_episode(
        self,
        start: Start,
        max_steps: int,
        purpose: EpisodePurpose = EpisodePurpose.GOAL,
        is_continuation: bool = False,
    ) -> Resumable[PlanningEpisode]:
        """Run one episode from `start`, and add it to `history` even if it is interrupted.

        With `is_continuation`, the system is where the latest episode was stopped, and that one continues.
        """
        agent, history = self.agent, self.history
        is_episode_over = self.problem.system.is_episode_over
        is_goal_episode = purpose is EpisodePurpose.GOAL
        on_state = self.on_state if is_goal_episode else None
        step_count, cost, discrepancy_count, trajectory = 0, 0.0, 0, []
        if is_continuation:
            stopped = history.episodes.pop()
            step_count, cost, discrepancy_count = stopped.steps, stopped.cost, stopped.discrepancy_count
            trajectory = history.last_trajectory[:-1]
        elif is_goal_episode and not history.first_trajectory:
            history.first_trajectory = history.last_trajectory

        node = self.graph_cache.observe_state(self.graph_cache.get_goal_graph(start.goal), start.state)
        trajectory.append(node.state)
        if on_state:
            on_state(node.state)
        if is_goal_episode:
            history.last_trajectory = trajectory
            self.reference_nodes = self.reference_nodes[:1] or [node]
        agent.start_episode(history.get_completed_goal_episodes() if is_goal_episode else ())

        outcome = EpisodeOutcome.STOPPED
        last_checked_heuristic, next_check_step = node.heuristic, step_count + STALL_TIMEOUT_STEPS
        try:
            while not node.is_terminal and step_count < max_steps:
                if self._is_yield_due():
                    yield
                self._check_budget()
                if step_count == next_check_step:
                    is_stalled = node.heuristic >= last_checked_heuristic
                    if is_stalled and agent.search_graph.is_goal_unreachable(node, 4 * step_count):
                        outcome = EpisodeOutcome.UNREACHABLE
                        break
                    last_checked_heuristic, next_check_step = node.heuristic, 2 * step_count
                if (action := agent.select_action(node)) is None:
                    outcome = EpisodeOutcome.UNREACHABLE
                    break
                predicted_edge = (node.edges or self.graph_cache.expand_nodes([node])[0])[action]
                step_count += 1  # before the step, which counts even if the system raises
                history.real_step_count += 1
                transition = self._execute_action(node, *predicted_edge)
                node = transition.next_node
                cost += transition.cost
                trajectory.append(node.state)
                if transition.is_discrepancy:
                    discrepancy_count += 1
                    self.record_discrepancy(transition)
                agent.observe_transition(transition)
                if on_state:
                    on_state(node.state)
                if is_episode_over and is_episode_over() and not node.is_terminal:
                    outcome = EpisodeOutcome.ENDED
                    break
            else:
                outcome = EpisodeOutcome.REACHED if node.is_terminal else EpisodeOutcome.STEP_LIMIT
        finally:
            episode = PlanningEpisode(outcome, step_count, cost, node.heuristic, discrepancy_count, purpose)
            history.episodes.append(episode)
            history.elapsed_seconds = time.monotonic() - self._start_time
            if is_goal_episode:
                self.reference_nodes.append(node)
        if is_goal_episode:
            self._add_episode_metrics(episode)
        return episode

    def _execute_action(self, node: Node, action: int, cost: float, predicted_node: Node) -> SearchTransition:
        """Execute `action` on the real system. `cost` and `predicted_node` are the model's prediction."""
        graph_cache, system = self.graph_cache, self.problem.system
        state = node.state  # `observe_state` replaces it if the next state has the same key
        if (next_state := system.execute(graph_cache.actions[action])) is None:
            raise InputError("execute returned None; expected the system's new state.")
        next_node = graph_cache.observe_state(node.graph, next_state)
        is_discrepancy = next_node is not predicted_node and self._do_nodes_differ(predicted_node, next_node)
        if system.is_terminated and system.is_terminated() and not next_node.is_terminal:
            is_discrepancy = True
        if system.real_cost:
            real_cost = system.real_cost(state, graph_cache.actions[action], next_node.state)
            cost = validate_cost(real_cost, "real_cost", state, graph_cache.actions[action])
        elif next_node is not predicted_node:
            cost = graph_cache.compute_cost(node, action, next_node)
        return SearchTransition(node, action, cost, next_node, predicted_node, is_discrepancy)

    def _is_yield_due(self) -> bool:
        """Update the elapsed time, and return True at most once per `YIELD_INTERVAL_SECONDS`."""
        self.history.elapsed_seconds = seconds = time.monotonic() - self._start_time
        if seconds < self._next_yield_seconds:
            return False
        self._next_yield_seconds = seconds + YIELD_INTERVAL_SECONDS
        return True

    def _check_budget(self) -> None:
        if (
            self.history.real_step_count >= self.max_real_steps
            or self.history.elapsed_seconds >= self._max_seconds
            or (self._max_updates and self.agent.update_count >= self._max_updates)
        ):
            raise BudgetExhaustedError

    def _add_episode_metrics(self, episode: PlanningEpisode) -> None:
        metrics = {
            "steps": episode.steps,
            "cost": episode.cost,
            "mistakes": episode.discrepancy_count,
            "reached": int(episode.reached),
        }
        self.add_metric_row("attempt", len(self.history.goal_episodes), metrics | self.agent.get_metrics())

    def add_metric_row(self, phase: str, number: int, metrics: dict[str, Any]) -> None:
        """`number` counts the epochs or the goal episodes, and is stored in the column "update"."""
        row: TableRow = {
            "phase": phase,
            "update": number,
            "seconds": round(self.history.elapsed_seconds, 2),
            "real_steps": self.history.real_step_count,
        }
        self.metrics.append(row | metrics)
