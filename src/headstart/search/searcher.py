"""Action selection by search, and value learning from the results of searches."""

import math
import statistics
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple, final

import numpy as np

from headstart.core.schema import register_schema
from headstart.networks.regressor import RegressorState
from headstart.search.config import (
    DEEP_EXPANSIONS,
    FITTED_EXPANSIONS,
    SHALLOW_EXPANSIONS,
    RealTimeSearchConfig,
    ValueNetworkConfig,
)
from headstart.search.episode_buffer import EpisodeBuffer
from headstart.search.graph import GraphCache, Node, SearchTransition
from headstart.search.rtaa import EdgeFunction, SearchGraph, SearchResult, ValueTable
from headstart.search.value_functions import KernelResidual, NetworkResidual, ValueResidual

DEFAULT_SIMULATED_UPDATE_COUNTS = {"table": 0, "network": 2, "kernel": 1}
CALIBRATION_NODE_COUNT = 64  # nodes on which the slope of the heuristic is measured
MIN_HEURISTIC_SLOPE = 0.4  # change of the heuristic per unit of step cost, below which it is weighted


@register_schema("planning.searcher_state")
class SearcherState(NamedTuple):
    table: ValueTable
    network: RegressorState | None = None
    kernel_targets: dict[Node, float] | None = None
    cost_scale: float = 1.0  # the unit of the values in `table`
    is_calibration_pending: bool = True
    update_count: int = 0


class Searcher:
    """Searches with learned values: a node's entry in `table`, or else its heuristic plus `residual`.

    Args:
        edge_function: Modifies the model's edges for the search.
        max_expansions: Per search. By default it depends on the value function and the state space.
        backup_weight: Weight of the path cost in the residual's targets.
    """

    def __init__(
        self,
        graph_cache: GraphCache,
        value_config: ValueNetworkConfig,
        rng: np.random.Generator,
        edge_function: EdgeFunction | None = None,
        residual: ValueResidual | None = None,
        max_expansions: int | None = None,
        backup_weight: float = 1.0,
    ) -> None:
        self._graph_cache, self._value_config = graph_cache, value_config
        self._max_expansions, self._backup_weight = max_expansions, backup_weight
        self.search_graph = SearchGraph(graph_cache, edge_function)
        self.buffer = value_config.create_buffer(graph_cache, rng)
        self.table: ValueTable = {}
        self.residual = residual

    @property
    def max_expansions(self) -> int:
        if self._max_expansions:
            return self._max_expansions
        if self.residual:
            return FITTED_EXPANSIONS
        if self._graph_cache.is_continuous or self.search_graph.cost_scale < 1:
            return DEEP_EXPANSIONS
        return SHALLOW_EXPANSIONS

    def compute_values(self, nodes: Sequence[Node], use_target_network: bool = False) -> list[float]:
        residuals = self.residual(nodes, use_target_network).tolist() if self.residual else [0.0] * len(nodes)
        return [
            0.0 if node.is_terminal else self.table.get(node, node.heuristic + residual)
            for node, residual in zip(nodes, residuals, strict=True)
        ]

    def run_searches(self, roots: Sequence[Node], use_target_network: bool = False) -> list[SearchResult]:
        values = (
            partial(self.compute_values, use_target_network=use_target_network)
            if self.residual
            else self.table
        )
        return self.search_graph.run_searches(roots, values, self.max_expansions)

    def back_up_values(self, result: SearchResult) -> None:
        """Apply the RTAA* update to each expanded node: V(node) = best priority - path cost(node)."""
        if (best_priority := result.value) < math.inf:
            table = self.table
            for node, path_cost in result.closed.items():
                table[node] = best_priority - path_cost

    def run_rollouts(self, start_nodes: Sequence[Node], max_steps: int) -> list[list[SearchTransition]]:
        """Follow the search from each start node through the search graph, and return the episodes.

        With a residual they are added to the buffer. Without one, each search is backed up in the table.
        """
        episodes: list[list[SearchTransition]] = [[] for _ in start_nodes]
        active = list(zip(start_nodes, episodes, strict=True))
        for step_index in range(max_steps):
            results = self.run_searches([node for node, _ in active])
            for (node, episode), result in zip(active, results, strict=True):
                if result.action is not None:
                    action, cost, next_node = self.search_graph.get_edges([node])[0][result.action]
                    episode.append(SearchTransition(node, action, cost, next_node, next_node))
                if not self.residual:
                    self.back_up_values(result)
            active = [(episode[-1].next_node, episode) for _, episode in active if len(episode) > step_index]
        if self.residual:
            for episode in episodes:
                self.buffer.add_episode([step for step in episode if not step.next_node.is_leaf])
        return episodes

    def update_residual(self, roots_only: bool = False, max_value: float = math.inf) -> float:
        """Fit the residual once to searches from sampled states, and return the loss.

        The targets are the backups of all expanded nodes, or with `roots_only` of the roots alone. They are
        clipped at `max_value` or the node's heuristic, whichever is larger.
        """
        assert self.residual is not None
        self._graph_cache.evict_nodes()
        roots = list(dict.fromkeys(self.buffer.sample_nodes(self._value_config.batch_size)))
        nodes, targets, weight = [], [], self._backup_weight
        for root, result in zip(roots, self.run_searches(roots, use_target_network=True), strict=True):
            for node, path_cost in result.closed.items():
                if node.heuristic < math.inf and (node is root or not roots_only):
                    nodes.append(node)
                    targets.append(result.value + (weight - 1) * result.best_path_cost - weight * path_cost)
        heuristics = np.array([node.heuristic for node in nodes])
        residuals = np.clip(targets, 0, np.maximum(max_value, heuristics)) - heuristics
        max_residual = self._value_config.compute_max_residual(self._graph_cache)
        return self.residual.fit_targets(nodes, np.minimum(residuals, max_residual))

    def update_target_network(self) -> None:
        if isinstance(self.residual, NetworkResidual):
            self.residual.network.update_target_network(self._value_config.target_rate)

    def get_state(self) -> SearcherState:
        match self.residual:
            case NetworkResidual(network=network):
                return SearcherState(self.table, network=network.get_state())
            case KernelResidual(targets=targets):
                return SearcherState(self.table, kernel_targets=targets)
        return SearcherState(self.table)

    def restore_state(self, state: SearcherState, is_resuming: bool) -> None:
        """Restore the table, and the residual if `state` has one of the same type."""
        self.table = state.table
        match self.residual:
            case NetworkResidual(network=network) if state.network is not None:
                network.restore_state(state.network, is_resuming)
            case KernelResidual() as residual if state.kernel_targets is not None:
                residual.set_targets(state.kernel_targets)


@final
class RealTimeSearcher(Searcher):
    """A searcher that learns within one episode, from each search and from simulated rollouts."""

    def __init__(
        self,
        graph_cache: GraphCache,
        config: RealTimeSearchConfig,
        value_config: ValueNetworkConfig,
        heuristic_weight: Literal["auto"] | float,
        rng: np.random.Generator,
        edge_function: EdgeFunction | None = None,
    ) -> None:
        value_function_type = config.resolve_value_function_type(graph_cache)
        residual: ValueResidual | None = None
        if value_function_type == "network":
            residual = NetworkResidual(value_config.create_network(graph_cache, rng))
        elif value_function_type == "kernel":
            residual = KernelResidual(config.kernel_width * graph_cache.typical_step_length, config.ridge)
        super().__init__(
            graph_cache,
            value_config,
            rng,
            edge_function,
            residual,
            config.max_expansions,
            config.backup_weight,
        )
        if value_function_type == "kernel":  # it represents a single goal, so samples are not relabeled
            self.buffer = EpisodeBuffer(graph_cache, value_config.capacity, 0, rng)
        self.simulated_update_count = (
            DEFAULT_SIMULATED_UPDATE_COUNTS[value_function_type]
            if config.simulated_update_count is None
            else config.simulated_update_count
        )
        self._rollout_length = config.rollout_length
        self._keeps_value_table = config.keeps_value_table or not residual
        self.update_count, self.loss = 0, math.nan
        self.search_graph.cost_scale = 1 if heuristic_weight == "auto" else 1 / heuristic_weight
        # A residual can learn what the heuristic lacks, so only a table needs calibration.
        self._is_calibration_pending = heuristic_weight == "auto" and not residual

    def search_and_back_up(self, node: Node) -> SearchResult:
        (result,) = self.run_searches([node])
        if self._keeps_value_table:
            self.back_up_values(result)
        if (
            self._is_calibration_pending
            and len(self.table) > CALIBRATION_NODE_COUNT
            and result.value != result.best_path_cost  # the search did not reach a goal
        ):
            self._calibrate_heuristic_weight()
        return result

    def _calibrate_heuristic_weight(self) -> None:
        """Weight the heuristic if it changes much less per step than the step costs.

        Under such a heuristic a limited search is nearly breadth-first. Its best frontier node is then a
        child that it had no expansions left for, which tends to be a poor one.
        """
        self._is_calibration_pending = False
        nodes, slopes = list(self.table)[-CALIBRATION_NODE_COUNT:], []
        for node, edges in zip(nodes, self._graph_cache.expand_nodes(nodes), strict=True):
            edge_slopes = (abs(child.heuristic - node.heuristic) / cost for _, cost, child in edges if cost)
            slopes.append(max((slope for slope in edge_slopes if slope < math.inf), default=0))
        if 0 < (median_slope := statistics.median(slopes)) < MIN_HEURISTIC_SLOPE:
            self.search_graph.cost_scale = median_slope / 2
            self.search_graph.invalidate_cache()
            self.table.clear()

    def run_simulated_updates(self, node: Node) -> None:
        """Alternate a rollout from `node` and an update of the residual, `simulated_update_count` times."""
        for _ in range(self.simulated_update_count):
            self.run_rollouts([node], self._rollout_length)
            if self.buffer:
                self.loss = self.update_residual()
                self.update_count += 1
                self.update_target_network()

    def get_state(self) -> SearcherState:
        state = super().get_state()
        return state._replace(
            cost_scale=self.search_graph.cost_scale,
            is_calibration_pending=self._is_calibration_pending,
            update_count=self.update_count,
        )

    def restore_state(self, state: SearcherState, is_resuming: bool) -> None:
        super().restore_state(state, is_resuming)
        self.update_count = state.update_count if is_resuming else 0
        if self._is_calibration_pending and self.table:
            self.search_graph.cost_scale = state.cost_scale
            self._is_calibration_pending = state.is_calibration_pending
        elif state.cost_scale != self.search_graph.cost_scale:  # the stored values have another unit
            self.table = {}
