"""RTAA* (Koenig and Likhachev 2006), with each mispredicted edge replaced by the observed transition."""

from collections.abc import Hashable, Sequence
from typing import final

import numpy as np

from headstart.algorithms.planning.presets import PAPER_ARM, PAPER_REAL_TIME
from headstart.algorithms.planning.real_time import RealTimeAgent, RealTimePlanner
from headstart.search.graph import Edge, GraphCache, Node, SearchTransition


@final
class RTAA(RealTimePlanner):
    name = "rtaa"
    summary = "Real-time search that corrects your model, state by state, with the observed transitions."
    presets = {"paper": PAPER_REAL_TIME, "arm": PAPER_ARM}

    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> RTAAAgent:
        return RTAAAgent(self, graph_cache, rng)


@final
class RTAAAgent(RealTimeAgent):
    def __init__(self, planner: RTAA, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        self._graph_cache = graph_cache
        self._observed_transitions: dict[Hashable, dict[int, SearchTransition]] = {}  # by key and action
        super().__init__(planner.create_searcher(graph_cache, rng, self._compute_edges))

    def record_discrepancy(self, transition: SearchTransition) -> None:
        self._observed_transitions.setdefault(transition.node.key, {})[transition.action] = transition
        self.search_graph.invalidate_cache(transition.node)

    def _compute_edges(self, nodes: Sequence[Node]) -> list[list[Edge]]:
        edge_lists = [list(edges) for edges in self._graph_cache.expand_nodes(nodes)]
        for node, edges in zip(nodes, edge_lists, strict=True):
            for action, transition in self._observed_transitions.get(node.key, {}).items():
                next_node = node.graph.get_node(transition.next_node.state, transition.next_node.key)
                if node.graph is transition.node.graph:
                    cost = transition.cost
                else:  # it was observed under another goal
                    cost = self._graph_cache.compute_cost(node, action, next_node)
                edges[action] = action, cost, next_node
        return edge_lists
