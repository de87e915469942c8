"""Learns the dynamics, and then values inside the learned dynamics, to warm-start other planners.

The dynamics network predicts the change of the projection. The user's `step` is used only by the searches
of the real episodes.
"""

from collections.abc import Sequence
from typing import final

import numpy as np

from headstart.algorithms.planning.base import ComponentName, drop_nan_metrics
from headstart.algorithms.planning.episodic import (
    EpisodeFunction,
    EpisodicAgent,
    EpisodicPlanner,
    EpochMetrics,
    Resumable,
)
from headstart.algorithms.planning.presets import PAPER_EPISODIC
from headstart.core.config import declare_group, declare_option
from headstart.parallel.process_group import ProcessGroup
from headstart.search.corrections import DynamicsConfig, NeuralCorrection
from headstart.search.graph import Edge, GraphCache, Node, SearchTransition, stack_projections
from headstart.search.rtaa import SearchGraph

PAPER_PRESET = PAPER_EPISODIC | dict(
    hidden=(64,) * 3, batch_size=64, hindsight=1, cycles=20, cycle_episodes=1, cycle_updates=20, epsilon=0,
    real_episodes=1, dynamics_learning_rate=1e-3, dynamics_weight_decay=0.01, dynamics_batch_size=64,
    dynamics_updates=20, dynamics_loss="squared",
)  # fmt: skip


@final
class ModelPretrain(EpisodicPlanner):
    name = "model-pretrain"
    summary = "Learns the dynamics and, inside them, values that the other planners can start from."
    presets = {"paper": PAPER_PRESET}

    max_expansions: int = declare_option(
        4, "Maximum node expansions per search.", key="expansions", is_common=True, at_least=1
    )
    real_episode_count: int = declare_option(
        10,
        "Real episodes at the start of each epoch, to train the dynamics.",
        key="real_episodes",
        at_least=1,
    )
    epsilon: float = declare_option(
        0.2, "Probability of a random action in the real episodes.", at_least=0, at_most=1
    )
    dynamics_update_count: int = declare_option(
        100, "Updates of the dynamics network per cycle.", key="dynamics_updates", at_least=0
    )
    dynamics: DynamicsConfig = declare_group(DynamicsConfig)

    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> ModelPretrainAgent:
        return ModelPretrainAgent(self, graph_cache, rng)


@final
class ModelPretrainAgent(EpisodicAgent[ModelPretrain]):
    def __init__(self, planner: ModelPretrain, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        super().__init__(planner, graph_cache, rng)
        self._dynamics = NeuralCorrection(graph_cache, planner.dynamics, planner.value_network, rng)
        self._real_buffer = planner.value_network.create_buffer(graph_cache, rng)
        self._learned_graph = SearchGraph(graph_cache, self._compute_learned_edges)
        self.components[ComponentName.LEARNED_DYNAMICS] = self._dynamics
        self.components[ComponentName.REAL_BUFFER] = self._real_buffer

    def join_process_group(self, process_group: ProcessGroup) -> None:
        super().join_process_group(process_group)
        self._dynamics.network.process_group = process_group

    def train_epoch(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]:
        for _ in self.iterate_rounds(self.planner.real_episode_count):
            (seed,) = self.sample_seeds(1)
            yield from self.collect_episode(run_episode, seed, self.planner.epsilon, self._real_buffer)
        self.searcher.search_graph = self._learned_graph
        try:
            metrics = self._train_in_learned_dynamics()
        finally:
            self.searcher.search_graph = self.search_graph
        return metrics | (yield from self.run_test_episodes(run_episode))

    def _train_in_learned_dynamics(self) -> EpochMetrics:
        planner, metrics = self.planner, {}
        for _ in self.iterate_rounds(planner.real_episode_count + planner.cycles_per_epoch):
            self._dynamics.run_updates(planner.dynamics_update_count)
            self._learned_graph.invalidate_cache()
            self._simulate_episodes(planner.episodes_per_cycle)
            metrics = drop_nan_metrics(dynamics_loss=self._dynamics.loss, value_loss=self.update_values())
        if episodes := self._simulate_episodes(planner.real_episode_count):
            successes = [bool(episode) and episode[-1].next_node.is_terminal for episode in episodes]
            metrics["imagined_success"] = float(np.mean(successes))
        return metrics

    def _simulate_episodes(self, count: int) -> list[list[SearchTransition]]:
        start_nodes = self._real_buffer.sample_nodes(count)
        return self.searcher.run_rollouts(start_nodes, self.planner.max_episode_steps)

    def observe_transition(self, transition: SearchTransition) -> None:
        super().observe_transition(transition)
        # The whole dynamics are the correction to a model that predicts no change.
        self._dynamics.add_transition(transition._replace(predicted_node=transition.node))

    def _compute_learned_edges(self, nodes: Sequence[Node]) -> list[list[Edge]]:
        graph_cache, points = self.graph_cache, stack_projections(nodes)
        next_points = points[:, None] + self._dynamics.predict_errors(points)
        edge_lists = []
        for node, projections in zip(nodes, next_points, strict=True):
            children = enumerate(graph_cache.get_node_at_projection(node, point) for point in projections)
            edge_lists.append(
                [(action, graph_cache.compute_cost(node, action, child), child) for action, child in children]
            )
        return edge_lists
