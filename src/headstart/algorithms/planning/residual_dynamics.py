"""Real-time search in a model with a learned correction: the baselines of Vemula et al. 2020.

The Gaussian process predicts its mean, with a length scale derived from the step length. The network has
one head per action, where the paper's takes the action as an input.
"""

from typing import Literal, final

import numpy as np

from headstart.algorithms.planning.base import ComponentName, drop_nan_metrics
from headstart.algorithms.planning.presets import PAPER_REAL_TIME
from headstart.algorithms.planning.real_time import RealTimeAgent, RealTimePlanner
from headstart.core.config import declare_group, declare_option
from headstart.search.corrections import (
    DynamicsConfig,
    DynamicsCorrection,
    NeuralCorrection,
    NonparametricCorrection,
)
from headstart.search.graph import GraphCache, SearchTransition

PAPER_PRESET = PAPER_REAL_TIME | dict(
    correct_with="network", dynamics_hidden=(32, 32), dynamics_learning_rate=1e-3, dynamics_weight_decay=0.01,
    dynamics_batch_size=64, dynamics_loss="squared",
)  # fmt: skip


@final
class ResidualDynamics(RealTimePlanner):
    name = "residual-dynamics"
    summary = "Real-time search that learns a correction to your model from every real step."
    presets = {"paper": PAPER_PRESET}

    correction_type: Literal["neighbours", "gp", "network"] = declare_option(
        "neighbours", "Regressor of the model's error.", key="correct_with", is_common=True
    )
    radius: float | None = declare_option(
        None,
        "Radius of the neighborhood, or length scale of the Gaussian process. "
        "Default: a typical step; half of one for discrete states.",
        above=0,
    )
    noise_variance: float = declare_option(
        0.01, "gp: noise variance, as a fraction of the variance of the errors.", key="noise", above=0
    )
    dynamics_update_count: int = declare_option(
        5, "Updates of the dynamics network per real step.", key="dynamics_updates", at_least=0
    )
    dynamics: DynamicsConfig = declare_group(DynamicsConfig)

    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> ResidualDynamicsAgent:
        return ResidualDynamicsAgent(self, graph_cache, rng)

    def create_correction(self, graph_cache: GraphCache, rng: np.random.Generator) -> DynamicsCorrection:
        if self.correction_type == "network":
            return NeuralCorrection(graph_cache, self.dynamics, self.value_network, rng)
        noise_variance = self.noise_variance if self.correction_type == "gp" else None
        return NonparametricCorrection(graph_cache, self.radius, noise_variance)


@final
class ResidualDynamicsAgent(RealTimeAgent):
    def __init__(self, planner: ResidualDynamics, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        self._planner = planner
        self._correction = planner.create_correction(graph_cache, rng)
        super().__init__(planner.create_searcher(graph_cache, rng, self._correction.compute_corrected_edges))
        self.components[ComponentName.DYNAMICS_CORRECTION] = self._correction

    def observe_transition(self, transition: SearchTransition) -> None:
        self._correction.add_transition(transition)
        self._correction.run_updates(self._planner.dynamics_update_count)
        self.search_graph.invalidate_cache()
        super().observe_transition(transition)

    def get_metrics(self) -> dict[str, float]:
        return super().get_metrics() | drop_nan_metrics(dynamics_loss=self._correction.loss)
