"""The model as a graph that grows as it is searched, so that no state is stepped twice."""

import math
import statistics
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.start import Start
from headstart.search.model import Model, Vector
from headstart.search.states import frozen, leaves, own

Move = tuple[int, float, "Node"]  # the action's index, its cost, and where it leads
PROBE_DEPTH, PROBE_WIDTH = 5, 16  # of the look for steps that move the projection
MOST_NODES = 200_000  # that are kept for values which can do without them


class Node:
    """A state under one goal. States with one key share a node."""

    __slots__ = ("_features", "_z", "ends", "graph", "heuristic", "key", "moves", "state")

    def __init__(self, graph: Graph, state: Any, key: Hashable) -> None:
        self.graph, self.key = graph, key
        self.stand_for(state)

    def stand_for(self, state: Any) -> None:
        self.state = state
        self.ends, self.heuristic = self.graph.model.appraise(state)  # a search stops at a node that ends
        self.moves: list[Move] | None = None
        self._features: Vector | None = None
        self._z: Vector | None = None

    @classmethod
    def leaf(cls, value: float) -> Node:
        """No state, but an end of the search with this cost still to pay."""
        leaf = object.__new__(cls)
        leaf.ends, leaf.heuristic = True, value
        return leaf

    @property
    def is_leaf(self) -> bool:
        return not hasattr(self, "state")

    @property
    def features(self) -> Vector:
        if self._features is None:
            self._features = self.graph.model.features(self.state)
        return self._features

    @property
    def z(self) -> Vector:
        if self._z is None:
            self._z = self.graph.model.project(self.state)
        return self._z


class Step(NamedTuple):
    """A move that was made."""

    node: Node
    action: int
    cost: float
    after: Node
    predicted: Node  # by the model as it was given
    wrong: bool = False


class Graph:
    """The nodes under one goal."""

    def __init__(self, model: Model, goal: Any) -> None:
        self.model, self.goal = model, goal
        self.nodes: dict[Hashable, Node] = {}

    def node(self, state: Any, key: Hashable = None) -> Node:
        key = self.model.key(state) if key is None else key
        if (node := self.nodes.get(key)) is None:
            node = self.nodes[key] = Node(self, state, key)
        return node


class Atlas:
    """The graphs of all goals. If the model has a `cost` apart from its `step`, they share its steps."""

    def __init__(self, model: Model, start: Start) -> None:
        self.model, self.actions = model, model.actions
        self.model_steps, self.largest_cost = 0, 0.0
        self.caches: list[dict[Node, Any]] = []  # of what others have derived from nodes' moves
        self._graphs: dict[Hashable, Graph] = {None: Graph(model, None)}
        self._shared: dict[Hashable, list[Any]] | None = {} if model.prices_any_step() else None
        self.first, self._first_moves = self.arrive(self.towards(start.goal), start.state), []
        with suppress(*[InputError] * self.first.ends):  # a model may stop at its goal
            self._first_moves = [move for move in self.expand([self.first])[0] if move[1] < math.inf]
        states = [self.first.state, *(child.state for _, _, child in self._first_moves)]
        parts = [leaf for state in states for leaf in leaves(state)]
        measurable = model.has("project") or all(isinstance(part, int | float) for part in parts)
        self.continuous = measurable and any(isinstance(part, float) for part in parts)

    @property
    def step_cost(self) -> float:
        """A typical one, which is the unit of all that is learned."""
        costs = [cost for _, cost, _ in self._first_moves if cost]
        return statistics.median(costs) if costs else self.horizon_cost

    @property
    def horizon_cost(self) -> float:
        """The largest cost that is known: of a step, or of the whole way by the heuristic."""
        return max(self.largest_cost, self.first.heuristic if self.first.heuristic < math.inf else 0) or 1.0

    @cached_property
    def step_length(self) -> float:
        """How far a typical step moves the projection. A system at rest may need a few steps to move."""
        pairs = [(self.first, child) for _, _, child in self._first_moves]
        for _ in range(PROBE_DEPTH):
            lengths = [math.dist(*projections(pair)) for pair in pairs]
            if moving := [length for length in lengths if length > max(lengths) / 100]:
                return statistics.median(moving)
            nodes = [node for node in dict.fromkeys(child for _, child in pairs) if not node.ends][
                :PROBE_WIDTH
            ]
            moves = zip(nodes, self.expand(nodes), strict=True)
            pairs = [(node, child) for node, each in moves for _, _, child in each]
        return 1.0

    def towards(self, goal: Any, keep: bool = True) -> Graph:
        if (graph := self._graphs.get(name := frozen(goal))) is None:
            self.model.require("a start with a goal of its own", "with_goal")
            graph = Graph(Model(self.model.ask("with_goal", own(goal))), own(goal))
            if keep:
                self._graphs[name] = graph
        return graph

    def arrive(self, graph: Graph, state: Any) -> Node:
        """The node of a real state. Among those of its key, the node then stands for this very one."""
        node = graph.node(state := own(state))
        if graph.model.keyed and node.state is not state and frozen(node.state) != frozen(state):
            node.stand_for(state)
            for cache in self.caches:
                cache.pop(node, None)
            if self._shared:
                self._shared.pop(node.key, None)
        return node

    def expand(self, nodes: Sequence[Node]) -> list[list[Move]]:
        """The moves from each node, by action. The model is asked for those it never gave, in batches."""
        fresh: dict[Graph, list[Node]] = {}
        for node in dict.fromkeys(nodes):
            if node.moves is None:
                fresh.setdefault(node.graph, []).append(node)
        if self._shared is not None and fresh:
            self._expand_shared([node for group in fresh.values() for node in group], self._shared)
        else:
            for graph, group in fresh.items():
                for node, outcomes in zip(group, self._outcomes(graph.model, group), strict=True):
                    node.moves = [
                        (action, cost, graph.node(state) if cost < math.inf else node)
                        for action, (state, cost) in enumerate(outcomes)
                    ]
        return [node.moves for node in nodes]  # type: ignore[misc]

    def _expand_shared(self, nodes: list[Node], shared: dict[Hashable, list[Any]]) -> None:
        if unknown := list({node.key: node for node in nodes if node.key not in shared}.values()):
            model = unknown[0].graph.model
            for node, outcomes in zip(unknown, self._outcomes(model, unknown), strict=True):
                shared[node.key] = [cost < math.inf and (state, model.key(state)) for state, cost in outcomes]
        for node in nodes:
            graph = node.graph
            node.moves = [
                (index, graph.model.cost(node.state, action, after[0]), graph.node(*after))
                if after
                else (index, math.inf, node)
                for index, (action, after) in enumerate(zip(self.actions, shared[node.key], strict=True))
            ]

    def _outcomes(self, model: Model, nodes: list[Node]) -> list[list[tuple[Any, float]]]:
        outcomes = model.outcomes([node.state for node in nodes])
        self.model_steps += len(nodes) * len(self.actions)
        for each in outcomes:
            for _, cost in each:
                if self.largest_cost < cost < math.inf:
                    self.largest_cost = cost
        return outcomes

    def cost(self, node: Node, action: int, after: Node) -> float:
        """Of a step that may not end where the model's does."""
        if self._shared is None:
            return self.expand([node])[0][action][1]
        return node.graph.model.cost(node.state, self.actions[action], after.state)

    def moved(self, node: Node, z: Vector) -> Node:
        return node.graph.node(node.graph.model.ask("with_projection", own(node.state), z))

    def tidy(self) -> None:
        """Bound the memory that it takes, by forgetting what the model can say again."""
        for cache in self.caches:
            if len(cache) > MOST_NODES // 10:
                cache.clear()
        if sum(len(graph.nodes) for graph in self._graphs.values()) + len(self._shared or ()) > MOST_NODES:
            for graph in self._graphs.values():
                for node in graph.nodes.values():
                    node.moves = None
                graph.nodes.clear()
            for cache in self.caches:
                cache.clear()
            self._shared = None if self._shared is None else {}


def stacked(vectors: Iterable[Vector], member: str) -> NDArray[np.float64]:
    try:
        return np.array(list(vectors))
    except ValueError:
        raise InputError(f"The model's {member} gave more numbers for some states than others.") from None


def features(nodes: Iterable[Node]) -> NDArray[np.float64]:
    return stacked((node.features for node in nodes), "features")


def projections(nodes: Iterable[Node]) -> NDArray[np.float64]:
    return stacked((node.z for node in nodes), "project")
