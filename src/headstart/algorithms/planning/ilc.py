"""Iterative learning control (after Abbeel, Quigley and Ng 2006), with a line search on the real system.

Training in the corrected model gives an update direction for the value network, and real trials choose the
step size. The dynamics correction affects the policy too, so its update is part of the same step.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal, final

import numpy as np

from headstart.algorithms.planning.base import (
    ComponentName,
    EpisodePurpose,
    PlanningEpisode,
    drop_nan_metrics,
)
from headstart.algorithms.planning.episodic import (
    EpisodeFunction,
    EpisodicAgent,
    EpisodicPlanner,
    EpochMetrics,
    Resumable,
    summarize_test_episodes,
)
from headstart.algorithms.planning.presets import PAPER_EPISODIC
from headstart.core.config import declare_group, declare_option
from headstart.core.errors import InputError
from headstart.networks.optimizer import update_target_network
from headstart.networks.regressor import RegressorParameters
from headstart.parallel.process_group import ProcessGroup
from headstart.search.corrections import DynamicsConfig, NeuralCorrection
from headstart.search.discrepancies import create_discrepancy_test
from headstart.search.graph import GraphCache, Node, SearchTransition

PAPER_PRESET = PAPER_EPISODIC | dict(
    smallest_step=1e-5, ties="reject", confidence=0, dynamics_hidden=(128,) * 3, dynamics_learning_rate=1e-3,
    dynamics_weight_decay=1e-3, dynamics_batch_size=256, dynamics_updates=20,
)  # fmt: skip


@final
class ILC(EpisodicPlanner):
    name = "ilc"
    summary = "Improves values in your model, and keeps only the changes that cost less on the real system."
    presets = {"paper": PAPER_PRESET}

    start_count: int = declare_option(
        10, "Start-goal pairs that each epoch trains on and evaluates.", key="starts", at_least=1
    )
    min_step_size: float = declare_option(
        0.2,
        "The line search halves its step size from 1 down to this.",
        key="smallest_step",
        above=0,
        at_most=1,
    )
    min_standard_errors: float = declare_option(
        1.5,
        "Required decrease of the real cost, in standard errors of the paired differences.",
        key="confidence",
        at_least=0,
    )
    tie_break: Literal["nearer", "reject"] = declare_option(
        "nearer", "At an equal real cost: accept a step with a lower final heuristic, or reject.", key="ties"
    )
    planning_only: bool = declare_option(
        False, "Accept every update from the model, with no line search and no dynamics correction."
    )
    correct_dynamics: bool = declare_option(
        True, "Learn the model's error, if the model has project and with_projection."
    )
    dynamics_update_count: int = declare_option(
        1000, "Updates of the dynamics network per epoch.", key="dynamics_updates", at_least=0
    )
    test_episode_count: int = declare_option(
        0, "Real test episodes after each epoch, in addition to the trials.", key="test_episodes", at_least=0
    )
    dynamics: DynamicsConfig = declare_group(DynamicsConfig)

    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> ILCAgent:
        return ILCAgent(self, graph_cache, rng)


@final
class ILCAgent(EpisodicAgent[ILC]):
    def __init__(self, planner: ILC, graph_cache: GraphCache, rng: np.random.Generator) -> None:
        self._correction: NeuralCorrection | None = None
        can_correct = graph_cache.model.has_methods("project", "with_projection")
        if can_correct and planner.correct_dynamics and not planner.planning_only:
            self._correction = NeuralCorrection(graph_cache, planner.dynamics, planner.value_network, rng)
        edge_function = self._correction.compute_corrected_edges if self._correction else None
        super().__init__(planner, graph_cache, rng, edge_function)
        self._networks = [self.network]
        if self._correction:
            self._networks.append(self._correction.network)
            self.components[ComponentName.DYNAMICS_CORRECTION] = self._correction
        self._accepted_parameters: list[RegressorParameters] = []  # set only while a step is pending
        self._start_nodes: dict[int, Node] = {}  # of this epoch, by seed
        self._do_nodes_differ = create_discrepancy_test(graph_cache, planner.tolerance)

    def join_process_group(self, process_group: ProcessGroup) -> None:
        super().join_process_group(process_group)
        for network in self._networks:
            network.process_group = process_group

    def start_training(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]:
        return self._test_on_new_seeds(run_episode)

    def train_epoch(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]:
        seeds = self.process_group.gather_objects(self.sample_seeds(self.planner.start_count))[0]
        self._start_nodes.clear()
        run_episode = partial(self._run_and_validate_start, run_episode)
        baseline = yield from self.run_episodes(run_episode, seeds, EpisodePurpose.TRIAL)
        self._accepted_parameters = self._get_parameters()
        metrics = {"cost_before": self.score_episodes(baseline).mean_cost}
        if self._correction:
            self._correction.run_updates(self.planner.dynamics_update_count)
            self.search_graph.invalidate_cache()
            metrics |= drop_nan_metrics(dynamics_loss=self._correction.loss)
        metrics["value_loss"] = self._train_in_model(list(self._start_nodes.values()))
        if not self.planner.planning_only:
            metrics |= yield from self._run_line_search(run_episode, seeds, baseline)
            self._set_parameters(self._accepted_parameters)
        self._accepted_parameters = []
        return metrics | (yield from self._test_on_new_seeds(run_episode))

    def finish_training(self) -> None:
        """Revert a step that has not been accepted yet."""
        self._set_parameters(self._accepted_parameters)

    def observe_transition(self, transition: SearchTransition) -> None:
        super().observe_transition(transition)
        if self._correction:
            self._correction.add_transition(transition)

    def _get_parameters(self) -> list[RegressorParameters]:
        return [network.parameters for network in self._networks]

    def _set_parameters(self, parameter_list: list[RegressorParameters]) -> None:
        for network, parameters in zip(self._networks, parameter_list, strict=False):
            network.set_parameters(parameters)
        self.search_graph.invalidate_cache()

    def _run_and_validate_start(
        self, run_episode: EpisodeFunction, seed: int, purpose: EpisodePurpose
    ) -> Resumable[PlanningEpisode]:
        """Run an episode, and require that `seed` gave the same start as earlier in this epoch."""
        episode = yield from run_episode(seed, purpose)
        if self.episode_transitions:
            actual = self.episode_transitions[0].node
            expected = self._start_nodes.setdefault(seed, actual)
            if expected.graph is not actual.graph or self._do_nodes_differ(expected, actual):
                raise InputError(
                    f"ilc compares trials from the same starts, but for seed={seed} reset returned "
                    f"{expected.state!r:.60} and then {actual.state!r:.60}. "
                    "Give reset a `seed` parameter that determines the start, or raise --tolerance."
                )
        return episode

    def _train_in_model(self, start_nodes: Sequence[Node]) -> float:
        """Run an epoch's cycles on rollouts from `start_nodes`, round-robin. Return the last cycle's loss."""
        planner, loss = self.planner, 0.0
        for cycle in range(planner.cycles_per_epoch):
            indices = range(cycle * planner.episodes_per_cycle, (cycle + 1) * planner.episodes_per_cycle)
            roots = [start_nodes[index % len(start_nodes)] for index in indices] if start_nodes else []
            self.searcher.run_rollouts(roots, planner.max_episode_steps)
            loss = self.update_values()
        return loss

    def _run_line_search(
        self, run_episode: EpisodeFunction, seeds: list[int], baseline: list[PlanningEpisode]
    ) -> Resumable[EpochMetrics]:
        """Accept the largest step from the accepted toward the current parameters that beats `baseline`."""
        old_parameters, new_parameters = self._accepted_parameters, self._get_parameters()
        step_size = 1.0
        while step_size >= self.planner.min_step_size:
            self._set_parameters(update_target_network(old_parameters, new_parameters, step_size))
            trials = yield from self.run_episodes(run_episode, seeds, EpisodePurpose.TRIAL)
            if self._is_improvement(baseline, trials):
                self._accepted_parameters = self._get_parameters()
                return {"step_size": step_size, "cost_after": self.score_episodes(trials).mean_cost}
            step_size /= 2
        return {"step_size": 0.0, "cost_after": self.score_episodes(baseline).mean_cost}

    def _is_improvement(self, baseline: list[PlanningEpisode], trials: list[PlanningEpisode]) -> bool:
        before, after = self.score_episodes(baseline), self.score_episodes(trials)
        if after.negative_success_count > before.negative_success_count:
            return False
        # Over many line searches on few starts, a worse policy would eventually win one by chance.
        savings = self.compute_episode_costs(baseline) - self.compute_episode_costs(trials)
        threshold = self.planner.min_standard_errors * savings.std() / np.sqrt(max(len(savings) - 1, 1))
        if not savings.mean() >= threshold:
            return False
        if after.mean_cost == before.mean_cost and self.planner.tie_break == "nearer":
            return after.mean_final_heuristic < before.mean_final_heuristic
        return after.mean_cost < before.mean_cost

    def _test_on_new_seeds(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]:
        seeds = self.sample_seeds(self.planner.test_episode_count)
        episodes = yield from self.run_episodes(run_episode, seeds, EpisodePurpose.TEST)
        return summarize_test_episodes(episodes) if episodes else {}
