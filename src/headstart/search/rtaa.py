"""The limited-expansion A* search of RTAA* (Koenig and Likhachev 2006)."""

import math
from collections.abc import Callable, Generator, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple

from headstart.search.graph import Edge, GraphCache, Node

type EdgeFunction = Callable[[Sequence[Node]], list[list[Edge]]]
type ValueFunction = Callable[[Sequence[Node]], list[float]]
type ValueTable = dict[Node, float]  # the value of an absent node is its heuristic
# Priority (path cost + value), value, order of first insertion, path cost, node, first action of the path.
type FrontierEntry = tuple[float, float, int, float, Node, Any]

MAX_ZERO_COST_EXPANSIONS = 1000  # in addition to the expansion limit


class SearchResult(NamedTuple):
    """The result of one search. The best node is the frontier node with the lowest priority."""

    action: int | None  # the first on the path to the best node; None at a goal or if no path exists
    value: float  # the priority of the best node
    closed: dict[Node, float]  # the expanded nodes and their path costs from the root
    best_path_cost: float = 0.0  # from the root to the best node


class SearchGraph:
    """The graph that a planner searches: the model's edges, as modified by `edge_function`.

    The modified edges of a node are cached until `invalidate_cache`.

    Attributes:
        cost_scale: Factor on all edge costs. A value below 1 is equivalent to weighting the heuristic.
    """

    def __init__(self, graph_cache: GraphCache, edge_function: EdgeFunction | None = None) -> None:
        self._edge_function = edge_function or graph_cache.expand_nodes
        self._cached_edges: dict[Node, list[Edge]] = {}
        self.cost_scale = 1.0
        graph_cache.dependent_caches.append(self._cached_edges)

    def get_edges(self, nodes: Sequence[Node]) -> list[list[Edge]]:
        cached_edges = self._cached_edges
        if uncached_nodes := [node for node in nodes if node not in cached_edges]:
            edge_lists = self._edge_function(uncached_nodes)
            if (scale := self.cost_scale) != 1:
                edge_lists = [
                    [(action, scale * cost, child) for action, cost, child in edges] for edges in edge_lists
                ]
            cached_edges.update(zip(uncached_nodes, edge_lists, strict=True))
        return [cached_edges[node] for node in nodes]

    def invalidate_cache(self, node: Node | None = None) -> None:
        """Drop the cached edges of `node`, or of all nodes if it is None."""
        if node is None:
            self._cached_edges.clear()
        else:
            self._cached_edges.pop(node, None)

    def run_searches(
        self, roots: Sequence[Node], values: ValueTable | ValueFunction, max_expansions: int
    ) -> list[SearchResult]:
        """Search from each root. The searches run in lockstep, to batch calls to the model and `values`."""
        if not callable(values) and len(roots) == 1:  # fast path: nothing to batch
            for message in _iterate_search(roots[0], self._cached_edges, values, max_expansions):
                if type(message) is Node:
                    self.get_edges([message])
            return [message]  # type: ignore[list-item]
        # With a value function, a node is ready only once the values of its children have been computed.
        ready_edges, table = ({}, {}) if callable(values) else (self._cached_edges, values)
        results: list[Any] = [None] * len(roots)
        pending = [
            (index, _iterate_search(root, ready_edges, table, max_expansions))
            for index, root in enumerate(roots)
        ]
        while True:
            active, pending = pending, []
            requested_nodes: dict[Node, None] = {}
            for index, search in active:
                if isinstance(message := next(search), Node):
                    pending.append((index, search))
                    requested_nodes[message] = None
                else:
                    results[index] = message
            if not requested_nodes:
                return results
            edge_lists = self.get_edges(list(requested_nodes))
            if callable(values):
                ready_edges.update(zip(requested_nodes, edge_lists, strict=True))
                children = dict.fromkeys(child for edges in edge_lists for _, _, child in edges)
                if new_nodes := [node for node in children if not (node.is_terminal or node in table)]:
                    table.update(zip(new_nodes, values(new_nodes), strict=True))

    def is_goal_unreachable(self, root: Node, max_expansions: int) -> bool:
        """Return whether a greedy best-first search exhausts the reachable nodes without finding a goal."""
        frontier = [(root.heuristic, 0, root)]
        visited = {root}
        insertion_counter = count(1)
        for _ in range(max_expansions):
            if not frontier:
                return True
            node = heappop(frontier)[2]
            if node.is_terminal:
                return False
            for _, cost, child in self.get_edges([node])[0]:
                if cost < math.inf and child not in visited:
                    visited.add(child)
                    heappush(frontier, (child.heuristic, -next(insertion_counter), child))
        return False


def _iterate_search(
    root: Node, edges: dict[Node, list[Edge]], values: ValueTable, max_expansions: int
) -> Generator[Node | SearchResult]:
    """Run A* from `root`, and yield the result last.

    Before that, yield each node that is missing from `edges`. The caller must add it, and may add the
    values of its children to `values`.
    """
    frontier: list[FrontierEntry] = []
    entries: dict[Node, FrontierEntry] = {root: (0.0, 0.0, 0, 0.0, root, None)}
    closed: dict[Node, float] = {}
    get_value = values.get
    node, path_cost, priority, first_action = root, 0.0, 0.0, None
    # No backup raises a value along zero-cost edges, so the search must expand past them.
    while not node.is_terminal and len(closed) < (
        max_expansions if path_cost else max_expansions + MAX_ZERO_COST_EXPANSIONS
    ):
        if node not in edges:
            yield node
        closed[node] = path_cost
        for action, step_cost, child in edges[node]:
            child_cost = path_cost + step_cost
            if child not in entries:
                value, insertion_order = get_value(child, child.heuristic), len(entries)
            elif child_cost < (entry := entries[child])[3] and child not in closed:
                value, insertion_order = entry[1:3]
            else:
                continue
            entries[child] = entry = (
                child_cost + value,
                value,
                insertion_order,
                child_cost,
                child,
                action if first_action is None else first_action,
            )
            heappush(frontier, entry)
        while frontier and node in closed:
            priority, _, _, path_cost, node, first_action = heappop(frontier)
        if node in closed or priority == math.inf:
            first_action, priority, path_cost = None, math.inf, 0.0
            break
    yield SearchResult(first_action, priority, closed, path_cost)
