"""Discrepancies: the state-action pairs for which the model's prediction was wrong."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Literal

import numpy as np
import scipy

from headstart.core.config import Config, declare_option
from headstart.search.graph import Edge, GraphCache, Node, SearchTransition, stack_projections
from headstart.search.model import Vector


def create_discrepancy_test(graph_cache: GraphCache, tolerance: float | None) -> Callable[[Node, Node], bool]:
    """Return a function that tests whether a predicted and an observed node differ.

    `tolerance` is a distance between projections. The default is a quarter of a typical step, or any
    difference of keys if the states are discrete.
    """
    if tolerance is None and not graph_cache.is_continuous:
        return lambda predicted, observed: predicted.key != observed.key
    threshold = tolerance or graph_cache.typical_step_length / 4
    return lambda predicted, observed: math.dist(*stack_projections((predicted, observed))) >= threshold


class PenaltyConfig(Config):
    """The neighborhood of a discrepancy, and the penalty on its action there."""

    radius: float | None = declare_option(
        None,
        "Distance within which a discrepancy applies to other states. "
        "Default: half a typical step; 0 for discrete states.",
        at_least=0,
    )
    metric: Literal["euclidean", "manhattan"] = declare_option("euclidean", "Distance metric of --radius.")
    cost_factor: float = declare_option(
        1e6,
        "Cost added to an action with a discrepancy, in multiples of the largest known cost.",
        key="penalty",
        above=0,
    )

    def create_discrepancy_set(self, graph_cache: GraphCache) -> DiscrepancySet:
        radius = self.radius
        if radius is None:
            radius = graph_cache.typical_step_length / 2 if graph_cache.is_continuous else 0
        return DiscrepancySet(radius, norm_order=2 if self.metric == "euclidean" else 1)

    def compute_penalized_edges(
        self, graph_cache: GraphCache, discrepancies: DiscrepancySet, nodes: Sequence[Node]
    ) -> list[list[Edge]]:
        """Return the model's edges, with the penalty added to the actions in `discrepancies`."""
        edge_lists = graph_cache.expand_nodes(nodes)
        for index, penalized_actions in enumerate(discrepancies.find_actions(nodes)):
            if penalized_actions:
                penalty = self.cost_factor * graph_cache.max_known_cost
                edge_lists[index] = [
                    (action, cost + (penalty if action in penalized_actions else 0.0), child)
                    for action, cost, child in edge_lists[index]
                ]
        return edge_lists


class DiscrepancySet:
    """The known discrepancies. With a positive `radius`, each covers a ball, found by a k-d tree."""

    def __init__(self, radius: float, norm_order: int) -> None:
        self.radius, self._norm_order = radius, norm_order
        self._actions_by_key: dict[Hashable, set[int]] = {}
        self._points_by_action: dict[int, list[Vector]] = {}
        self._tree_queries: dict[int, Callable[..., tuple[Vector, Vector]]] = {}

    def add_transition(self, transition: SearchTransition) -> bool:
        """Add the transition's state-action pair, and return whether it is new."""
        actions = self._actions_by_key.setdefault(transition.node.key, set())
        if transition.action in actions:
            return False
        actions.add(transition.action)
        if self.radius:
            self._points_by_action.setdefault(transition.action, []).append(transition.node.projection)
            self._tree_queries.pop(transition.action, None)
        return True

    def find_actions(self, nodes: Sequence[Node]) -> list[set[int]]:
        """Return, for each node, the actions that have a discrepancy at it or within `radius` of it."""
        action_sets = [set(self._actions_by_key.get(node.key, ())) for node in nodes]
        if self._points_by_action:
            query_points = stack_projections(nodes)
            for action, points in self._points_by_action.items():
                if action not in self._tree_queries:
                    self._tree_queries[action] = scipy.spatial.KDTree(points).query
                distances, _ = self._tree_queries[action](query_points, p=self._norm_order)
                for index in np.flatnonzero(distances <= self.radius):
                    action_sets[index].add(action)
        return action_sets
