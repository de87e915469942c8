"""The base of the planners that learn within one episode: search, act, then update values in the model."""

from typing import Literal

import numpy as np

from headstart.algorithms.planning.base import ComponentName, Planner, PlanningAgent, drop_nan_metrics
from headstart.core.config import declare_group, declare_option
from headstart.search.config import RealTimeSearchConfig, ValueNetworkConfig
from headstart.search.graph import GraphCache, Node, SearchTransition
from headstart.search.rtaa import EdgeFunction
from headstart.search.searcher import RealTimeSearcher


class RealTimePlanner(Planner):
    heuristic_weight: Literal["auto"] | float = declare_option(
        "auto",
        "Weight of the heuristic. auto is 1, but is raised for a value table if the heuristic changes "
        "much less per step than the step costs.",
        "auto|N",
        above=0,
    )
    search: RealTimeSearchConfig = declare_group(RealTimeSearchConfig)
    value_network: ValueNetworkConfig = declare_group(ValueNetworkConfig)

    def create_searcher(
        self, graph_cache: GraphCache, rng: np.random.Generator, edge_function: EdgeFunction | None = None
    ) -> RealTimeSearcher:
        return RealTimeSearcher(
            graph_cache, self.search, self.value_network, self.heuristic_weight, rng, edge_function
        )


class RealTimeAgent(PlanningAgent):
    """Subclasses differ in the edge function of `searcher`."""

    def __init__(self, searcher: RealTimeSearcher) -> None:
        self.searcher, self.search_graph = searcher, searcher.search_graph
        self.components = {
            ComponentName.VALUE_FUNCTION: searcher,
            ComponentName.VALUE_BUFFER: searcher.buffer,
        }

    def select_action(self, node: Node) -> int | None:
        return self.searcher.search_and_back_up(node).action

    def observe_transition(self, transition: SearchTransition) -> None:
        self.searcher.run_simulated_updates(transition.node)

    @property
    def update_count(self) -> int:
        return self.searcher.update_count

    def get_metrics(self) -> dict[str, float]:
        return drop_nan_metrics(value_loss=self.searcher.loss)
