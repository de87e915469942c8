"""Learns a residual on the heuristic over many goals, so that a shallow search acts like a deep one.

It needs a system that can be reset, and assumes that the model is accurate.
"""

from typing import Literal, final

import numpy as np

from headstart.algorithms.planning.episodic import (
    EpisodeFunction,
    EpisodicAgent,
    EpisodicPlanner,
    EpochMetrics,
    Resumable,
)
from headstart.algorithms.planning.presets import PAPER_EPISODIC
from headstart.core.config import declare_option
from headstart.search.graph import GraphCache
from headstart.search.value_functions import ActionValueFunction, stack_heuristics

MODEL_FREE_EPSILON = 0.3


@final
class Heuristic(EpisodicPlanner):
    name = "heuristic"
    summary = "Learns a better heuristic over many goals, so that a shallow search is enough."
    presets = {"paper": PAPER_EPISODIC | dict(optimiser="sgd")}

    target_source: Literal["search", "model-free"] = declare_option(
        "search", "Source of the value targets: searches in the model, or real transitions.", key="targets"
    )
    epsilon: float | None = declare_option(
        None,
        f"Probability of a random action in training. Default: {MODEL_FREE_EPSILON} if model-free, else 0.",
        at_least=0,
        at_most=1,
    )

    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> HeuristicAgent:
        return HeuristicAgent(self, graph_cache, rng)


@final
class HeuristicAgent(EpisodicAgent[Heuristic]):
    def __init__(self, planner: Heuristic, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        self._is_model_free = planner.target_source == "model-free"
        default_epsilon = MODEL_FREE_EPSILON if self._is_model_free else 0.0
        self._training_epsilon = default_epsilon if planner.epsilon is None else planner.epsilon
        head_count = len(graph_cache.actions) if self._is_model_free else 1
        super().__init__(planner, graph_cache, rng, head_count=head_count)

    def train_epoch(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]:
        losses = []
        for _ in self.iterate_rounds(self.planner.cycles_per_epoch):
            for seed in self.sample_seeds(self.planner.episodes_per_cycle):
                yield from self.collect_episode(
                    run_episode, seed, self._training_epsilon, self.searcher.buffer
                )
            losses.append(self._update_action_values() if self._is_model_free else self.update_values())
        metrics = {"value_loss": float(np.mean(losses))} if losses else {}
        return metrics | (yield from self.run_test_episodes(run_episode))

    def _update_action_values(self) -> float:
        """Run one cycle's double Q-learning updates on real transitions, and return their mean loss."""
        config, update_count = self.planner.value_network, self.planner.updates_per_cycle
        action_values = ActionValueFunction(self.network, stack_heuristics)
        mean_loss = 0.0
        self.graph_cache.evict_nodes()
        for _ in range(update_count):
            transitions = self.searcher.buffer.sample_transitions(config.batch_size)
            heuristics = [transition.node.heuristic for transition in transitions]
            max_values = np.maximum(self.max_episode_cost, heuristics)
            targets = np.minimum(action_values.compute_double_q_targets(transitions), max_values)
            max_residual = config.compute_max_residual(self.graph_cache)
            mean_loss += action_values.fit_targets(transitions, targets, max_residual) / update_count
        self.searcher.update_target_network()
        return mean_loss
