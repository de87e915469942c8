"""CMAX++ (Vemula, Bagnell and Likhachev 2021; arXiv 2009.09942), for a repeated task.

At a discrepancy, the search ends in a leaf with a model-free value of that action. The adaptive variant
also runs CMAX, and follows it while its cost is within a decaying margin.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Literal, final

import numpy as np

from headstart.algorithms.planning.base import (
    ActionValueTableState,
    ComponentName,
    PlanningEpisode,
    drop_nan_metrics,
)
from headstart.algorithms.planning.presets import PAPER_REAL_TIME
from headstart.algorithms.planning.real_time import RealTimeAgent, RealTimePlanner
from headstart.core.config import declare_group, declare_option
from headstart.search.discrepancies import PenaltyConfig
from headstart.search.graph import Edge, GraphCache, Node, SearchTransition
from headstart.search.searcher import RealTimeSearcher
from headstart.search.value_functions import ActionValueFunction, NetworkResidual, stack_heuristics

PAPER_PRESET = PAPER_REAL_TIME | dict(
    rehearsals=3, rehearsal_steps=10, batch_size=32, action_batch_size=128, weight_decay=1e-3,
    target_rate=0.5, hindsight=7 / 3, residual_limit=20, raise_only=True, sweep=1000,
)  # fmt: skip
TRACK_PRESET = PAPER_PRESET | dict(expansions=100, rehearsals=0, adaptive="steps", margin=100)
ARM_PRESET = PAPER_PRESET | dict(values="network", radius=3, metric="manhattan", adaptive="halving", margin=4)


@final
class CMAXPP(RealTimePlanner):
    name = "cmax-pp"
    summary = "For a repeated task: learns the values of mispredicted actions, and improves with repetition."
    presets = {"paper": PAPER_PRESET, "track": TRACK_PRESET, "arm": ARM_PRESET}

    heuristic_weight: float = declare_option(
        1.0, "Weight of the heuristic. Above 1 the search is faster, but not optimal.", above=0
    )
    margin_schedule: Literal["off", "geometric", "linear", "harmonic", "steps", "halving"] = declare_option(
        "off", "Follow cmax while its cost is within a margin that decays on this schedule.", key="adaptive"
    )
    initial_margin: float = declare_option(
        4.0, "Initial margin, as a fraction of the cost that cmax-pp predicts.", key="margin", at_least=0
    )
    margin_decay: float = declare_option(
        0.9, "geometric: factor on the margin per repetition.", at_least=0, at_most=1
    )
    margin_repetitions: int = declare_option(
        200, "linear and steps: repetitions after which the margin is zero.", at_least=1
    )
    margin_step_interval: int = declare_option(
        5, "steps: repetitions between decreases of the margin.", key="margin_hold", at_least=1
    )
    raise_only: bool = declare_option(False, "Never decrease the value of a mispredicted action.")
    sweep_length: int = declare_option(
        0,
        "Recent mispredicted steps to back up again after each step, newest first.",
        key="sweep",
        at_least=0,
    )
    action_batch_size: int = declare_option(
        32, "Real transitions per update of the action-value network.", at_least=1
    )
    penalty: PenaltyConfig = declare_group(PenaltyConfig)

    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> CMAXPPAgent:
        return CMAXPPAgent(self, graph_cache, rng)

    def compute_margin(self, previous_episodes: Sequence[PlanningEpisode]) -> float:
        count = len(previous_episodes)
        fractions = {
            "off": 0,
            "geometric": self.margin_decay**count,
            "linear": 1 - count / self.margin_repetitions,
            "harmonic": 1 / (count + 1),
            "steps": 1 - (count - count % self.margin_step_interval) / self.margin_repetitions,
            "halving": 0.5 ** sum(episode.reached for episode in previous_episodes),
        }
        return self.initial_margin * max(fractions[self.margin_schedule], 0)


@final
class CMAXPPAgent(RealTimeAgent):
    def __init__(self, planner: CMAXPP, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        super().__init__(planner.create_searcher(graph_cache, rng, self._compute_edges))
        self._planner, self._graph_cache = planner, graph_cache
        self._discrepancies = planner.penalty.create_discrepancy_set(graph_cache)
        self._action_value_table: dict[tuple[Node, int], float] = {}  # of executed, mispredicted actions
        self._recent_transitions: deque[SearchTransition] = deque(maxlen=max(planner.sweep_length, 1))
        self.components[ComponentName.DISCREPANCY_VALUE_TABLE] = self

        self._margin = 0.0
        self._searchers = [self.searcher]
        self._cmax_searcher: RealTimeSearcher | None = None
        if planner.margin_schedule != "off":
            edge_function = partial(planner.penalty.compute_penalized_edges, graph_cache, self._discrepancies)
            self._cmax_searcher = planner.create_searcher(graph_cache, rng, edge_function)
            self._searchers.append(self._cmax_searcher)
            self.components[ComponentName.CMAX_VALUE_FUNCTION] = self._cmax_searcher
            self.components[ComponentName.CMAX_VALUE_BUFFER] = self._cmax_searcher.buffer

        self._action_loss = math.nan
        self._action_values: ActionValueFunction | None = None
        self._real_buffer = planner.value_network.create_buffer(graph_cache, rng)
        if isinstance(self.searcher.residual, NetworkResidual):
            network = planner.value_network.create_network(graph_cache, rng, len(graph_cache.actions))
            self._action_values = ActionValueFunction(network, stack_heuristics)
            self.components[ComponentName.DISCREPANCY_VALUE_NETWORK] = network
            self.components[ComponentName.REAL_BUFFER] = self._real_buffer

    def start_episode(self, previous_episodes: Sequence[PlanningEpisode]) -> None:
        self._margin = self._planner.compute_margin(previous_episodes)
        self._invalidate_caches(None)

    def select_action(self, node: Node) -> int | None:
        result = self.searcher.search_and_back_up(node)
        if self._cmax_searcher:
            cmax_result = self._cmax_searcher.search_and_back_up(node)
            if cmax_result.value <= (1 + self._margin) * result.value:
                return cmax_result.action
        return result.action

    def record_discrepancy(self, transition: SearchTransition) -> None:
        if self._discrepancies.add_transition(transition):
            self._invalidate_caches(None if self._discrepancies.radius else transition.node)

    def observe_transition(self, transition: SearchTransition) -> None:
        is_discrepancy = (
            transition.is_discrepancy
            or transition.action in self._discrepancies.find_actions([transition.node])[0]
        )
        if is_discrepancy:
            self._recent_transitions.appendleft(transition)
        if is_discrepancy or (self._planner.sweep_length and self._recent_transitions):
            self._back_up_action_values(self._recent_transitions)
        if self._action_values:
            if is_discrepancy:
                self._real_buffer.add_episode([transition])
            if self._real_buffer:
                self._update_action_value_network(self._action_values)
        for searcher in self._searchers:
            searcher.run_simulated_updates(transition.node)

    def _back_up_action_values(self, transitions: Sequence[SearchTransition]) -> None:
        next_values = self.searcher.compute_values([transition.next_node for transition in transitions])
        for transition, next_value in zip(transitions, next_values, strict=True):
            key = transition.node, transition.action
            value = self.search_graph.cost_scale * transition.cost + next_value
            if self._planner.raise_only:
                value = max(value, self._action_value_table.get(key, 0))
            if self._action_value_table.get(key) != value:
                self._action_value_table[key] = value
                self.search_graph.invalidate_cache(transition.node)

    def _update_action_value_network(self, action_values: ActionValueFunction) -> None:
        for _ in range(self.searcher.simulated_update_count):
            transitions = self._real_buffer.sample_transitions(self._planner.action_batch_size)
            next_nodes = [transition.next_node for transition in transitions]
            next_values = self.searcher.compute_values(next_nodes, use_target_network=True)
            backups = np.add([transition.cost for transition in transitions], next_values)
            targets = np.maximum(backups, [transition.node.heuristic for transition in transitions])
            max_residual = self._planner.value_network.compute_max_residual(self._graph_cache)
            self._action_loss = action_values.fit_targets(transitions, targets, max_residual)
        self.search_graph.invalidate_cache()

    def _compute_edges(self, nodes: Sequence[Node]) -> list[list[Edge]]:
        """Replace each edge with a discrepancy by a leaf with its action value.

        If the action was only executed from a nearby state, the value is the network's. Without a network,
        the model's edge stays.
        """
        edge_lists = [list(edges) for edges in self._graph_cache.expand_nodes(nodes)]
        action_sets = self._discrepancies.find_actions(nodes)
        estimates = self._action_values(nodes).tolist() if self._action_values and any(action_sets) else None
        for index, (node, actions) in enumerate(zip(nodes, action_sets, strict=True)):
            for action in actions:
                estimate = estimates[index][action] if estimates else None
                value = self._action_value_table.get((node, action), estimate)
                if value is not None and edge_lists[index][action][1] < math.inf:
                    edge_lists[index][action] = action, 0.0, Node.create_leaf(value)
        return edge_lists

    def _invalidate_caches(self, node: Node | None) -> None:
        for searcher in self._searchers:
            searcher.search_graph.invalidate_cache(node)

    def get_metrics(self) -> dict[str, float]:
        return super().get_metrics() | drop_nan_metrics(action_loss=self._action_loss)

    def get_state(self) -> ActionValueTableState:
        return ActionValueTableState(self._action_value_table, list(self._recent_transitions))

    def restore_state(self, state: ActionValueTableState, is_resuming: bool) -> None:
        self._action_value_table = state.table
        if is_resuming:
            self._recent_transitions.extend(state.recent_transitions)
