"""Double Q-learning on top of a one-step model lookahead: the model-free baseline of Vemula et al. 2020."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, final

import numpy as np

from headstart.algorithms.planning.base import (
    ActionValueTableState,
    ComponentName,
    Planner,
    PlanningAgent,
    drop_nan_metrics,
)
from headstart.algorithms.planning.presets import PAPER_VALUE_NETWORK
from headstart.core.config import declare_group, declare_option
from headstart.networks.regressor import FloatArray
from headstart.search.config import ValueNetworkConfig
from headstart.search.graph import GraphCache, Node, SearchTransition
from headstart.search.rtaa import SearchGraph
from headstart.search.searcher import Searcher
from headstart.search.value_functions import ActionValueFunction, NetworkResidual


@final
class ResidualDQN(Planner):
    name = "residual-dqn"
    summary = "Q-learning within one episode, initialized by a one-step lookahead in your model."
    presets = {"paper": PAPER_VALUE_NETWORK | dict(residual_limit=1000, epsilon=0.3, prior="heuristic")}

    value_function_type: Literal["auto", "table", "network"] = declare_option(
        "auto",
        "Action-value function. auto: a network for continuous states, unless the model has a key and no "
        "features; otherwise a table.",
        key="values",
        is_common=True,
    )
    prior: Literal["model", "heuristic"] = declare_option(
        "model", "Initial values of a table: a one-step lookahead in the model, or the state's heuristic."
    )
    epsilon: float = declare_option(0.2, "Probability of a random action.", at_least=0, at_most=1)
    round_steps: int = declare_option(
        3, "Real steps per round. Each round is stored as one episode, and followed by updates.", at_least=1
    )
    updates_per_round: int = declare_option(5, "Updates after each round.", key="round_updates", at_least=1)
    value_network: ValueNetworkConfig = declare_group(
        ValueNetworkConfig, batch_size=64, residual_limit=1000.0, target_rate=0.1
    )

    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> QLearningAgent:
        if self.value_function_type == "auto":
            model = graph_cache.model
            is_tabular = not graph_cache.is_continuous or (
                model.has_key and not model.has_methods("features")
            )
        else:
            is_tabular = self.value_function_type == "table"
        return TabularQAgent(self, graph_cache, rng) if is_tabular else NetworkQAgent(self, graph_cache, rng)


class QLearningAgent(PlanningAgent):
    """An epsilon-greedy agent. Action values are costs, so the greedy action has the lowest."""

    def __init__(
        self,
        planner: ResidualDQN,
        graph_cache: GraphCache,
        rng: np.random.Generator,
        state_value_residual: NetworkResidual | None = None,
    ) -> None:
        self._planner, self._graph_cache, self._rng = planner, graph_cache, rng
        self.search_graph = SearchGraph(graph_cache)
        # The state values are never trained here, but `init` may load them from another run.
        self._state_values = Searcher(graph_cache, planner.value_network, rng, residual=state_value_residual)
        self.components = {ComponentName.VALUE_FUNCTION: self._state_values}

    @abstractmethod
    def get_action_values(self, node: Node) -> Sequence[float]: ...

    def select_action(self, node: Node) -> int | None:
        values = self.get_action_values(node)
        allowed_actions = [action for action, value in enumerate(values) if value < math.inf]
        if allowed_actions and self._rng.random() < self._planner.epsilon:
            return allowed_actions[self._rng.integers(len(allowed_actions))]
        return min(allowed_actions, key=values.__getitem__, default=None)

    def compute_lookahead_values(self, nodes: Sequence[Node]) -> FloatArray:
        """Return step cost + value of the predicted next state, of shape (node, action)."""
        edges = [edge for node_edges in self._graph_cache.expand_nodes(nodes) for edge in node_edges]
        next_values = self._state_values.compute_values([child for _, _, child in edges])
        return np.add([cost for _, cost, _ in edges], next_values).reshape(len(nodes), -1)


@final
class TabularQAgent(QLearningAgent):
    def __init__(self, planner: ResidualDQN, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        super().__init__(planner, graph_cache, rng)
        self._table: dict[Node, list[float]] = {}
        self.components[ComponentName.ACTION_VALUE_TABLE] = self

    def get_action_values(self, node: Node) -> list[float]:
        if node not in self._table:
            values = self.compute_lookahead_values([node])[0]
            if self._planner.prior == "heuristic":
                values = np.where(values < math.inf, node.heuristic, values)
            self._table[node] = values.tolist()
        return self._table[node]

    def observe_transition(self, transition: SearchTransition) -> None:
        next_node = transition.next_node
        next_value = 0 if next_node.is_terminal else min(self.get_action_values(next_node))
        self.get_action_values(transition.node)[transition.action] = transition.cost + next_value

    def get_state(self) -> ActionValueTableState:
        return ActionValueTableState(self._table)

    def restore_state(self, state: ActionValueTableState, is_resuming: bool) -> None:
        self._table = state.table


@final
class NetworkQAgent(QLearningAgent):
    def __init__(self, planner: ResidualDQN, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        config = planner.value_network
        super().__init__(planner, graph_cache, rng, NetworkResidual(config.create_network(graph_cache, rng)))
        network = config.create_network(graph_cache, rng, head_count=len(graph_cache.actions))
        self._action_values = ActionValueFunction(network, self.compute_lookahead_values)
        self._buffer = config.create_buffer(graph_cache, rng)
        self._loss = math.nan
        self.components[ComponentName.ACTION_VALUE_NETWORK] = network
        self.components[ComponentName.REAL_BUFFER] = self._buffer

    def get_action_values(self, node: Node) -> list[float]:
        return self._action_values([node])[0].tolist()

    def observe_transition(self, transition: SearchTransition) -> None:
        is_round_complete = self._buffer.add_transition(transition, self._planner.round_steps)
        if not is_round_complete:
            return
        config = self._planner.value_network
        self._graph_cache.evict_nodes()
        for _ in range(self._planner.updates_per_round):
            transitions = self._buffer.sample_transitions(config.batch_size)
            targets = self._action_values.compute_double_q_targets(transitions)
            max_residual = config.compute_max_residual(self._graph_cache)
            self._loss = self._action_values.fit_targets(transitions, targets, max_residual)
            self._action_values.network.update_target_network(config.target_rate)

    @property
    def update_count(self) -> int:
        return self._action_values.network.update_count

    def get_metrics(self) -> dict[str, float]:
        return drop_nan_metrics(action_loss=self._loss)
