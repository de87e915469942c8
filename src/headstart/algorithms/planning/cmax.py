"""CMAX (Vemula, Oza, Bagnell and Likhachev 2020; arXiv 2003.04394): penalize mispredicted actions.

The model is never corrected. The penalty is proportional to the costs, where the paper's is a constant.
"""

from functools import partial
from typing import final

import numpy as np

from headstart.algorithms.planning.presets import PAPER_ARM, PAPER_REAL_TIME
from headstart.algorithms.planning.real_time import RealTimeAgent, RealTimePlanner
from headstart.core.config import declare_group, declare_option
from headstart.search.discrepancies import PenaltyConfig
from headstart.search.graph import GraphCache, SearchTransition

ARM_PRESET = PAPER_ARM | dict(radius=10, metric="manhattan")
KERNEL_STUDY_PRESET = ARM_PRESET | dict(expansions=5, radius=3, backup_weight=10)


@final
class CMAX(RealTimePlanner):
    name = "cmax"
    summary = "Reaches a goal in one episode by avoiding the actions that your model mispredicted."
    presets = {"paper": PAPER_REAL_TIME, "arm": ARM_PRESET, "kernel-study": KERNEL_STUDY_PRESET}

    search_again: bool = declare_option(
        False, "After each step, back up a second search from the previous state."
    )
    penalty: PenaltyConfig = declare_group(PenaltyConfig)

    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> CMAXAgent:
        return CMAXAgent(self, graph_cache, rng)


@final
class CMAXAgent(RealTimeAgent):
    def __init__(self, planner: CMAX, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        self._planner = planner
        self._discrepancies = planner.penalty.create_discrepancy_set(graph_cache)
        edge_function = partial(planner.penalty.compute_penalized_edges, graph_cache, self._discrepancies)
        super().__init__(planner.create_searcher(graph_cache, rng, edge_function))

    def record_discrepancy(self, transition: SearchTransition) -> None:
        if self._discrepancies.add_transition(transition):
            self.search_graph.invalidate_cache(None if self._discrepancies.radius else transition.node)

    def observe_transition(self, transition: SearchTransition) -> None:
        if self._planner.search_again:
            self.searcher.search_and_back_up(transition.node)
        super().observe_transition(transition)
