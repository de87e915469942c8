"""The base of the planners that train a goal-conditioned value network over many episodes.

Training is written as generators. They yield between real steps, where the trainer may report progress and
save a checkpoint, and return their result.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headstart.algorithms.planning.base import (
    ComponentName,
    EpisodePurpose,
    Planner,
    PlanningAgent,
    PlanningEpisode,
)
from headstart.core.config import declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.networks.regressor import FloatArray, RegressorParameters, RegressorState
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from headstart.search.config import ValueNetworkConfig
from headstart.search.episode_buffer import EpisodeBuffer
from headstart.search.graph import GraphCache, Node, SearchTransition
from headstart.search.rtaa import EdgeFunction
from headstart.search.searcher import Searcher
from headstart.search.value_functions import NetworkResidual

type Resumable[Result] = Generator[None, None, Result]
type EpochMetrics = dict[str, float]
# Resets the real system with a seed, and runs one episode on it.
type EpisodeFunction = Callable[[int, EpisodePurpose], Resumable[PlanningEpisode]]


class EpisodicPlanner(Planner):
    is_episodic = True

    max_expansions: int = declare_option(
        3, "Maximum node expansions per search.", key="expansions", is_common=True, at_least=1
    )
    backup_weight: float = declare_option(1.0, "Weight of the path cost in the value targets.", above=0)
    epoch_count: int = declare_option(
        10, "Training epochs. May be raised when resuming.", key="epochs", is_common=True, at_least=1
    )
    cycles_per_epoch: int = declare_option(
        10,
        "Cycles per epoch. A cycle collects episodes, updates the value network and then its target network.",
        key="cycles",
        at_least=1,
    )
    episodes_per_cycle: int = declare_option(2, "Episodes per cycle.", key="cycle_episodes", at_least=1)
    updates_per_cycle: int = declare_option(10, "Value updates per cycle.", key="cycle_updates", at_least=1)
    max_episode_steps: int = declare_option(
        50, "Step limit of a training episode.", key="episode_steps", at_least=1
    )
    test_episode_count: int = declare_option(
        10, "Real test episodes after each epoch.", key="test_episodes", at_least=0
    )
    value_network: ValueNetworkConfig = declare_group(
        ValueNetworkConfig, batch_size=64, hindsight=1.0, residual_limit=50.0
    )

    @abstractmethod
    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> EpisodicAgent[Any]: ...


@register_schema("planning.evaluation_score")
class EvaluationScore(NamedTuple):
    """The score of a set of episodes. Scores compare lexicographically, and lower is better."""

    negative_success_count: int
    mean_cost: float
    mean_final_heuristic: float


@register_schema("planning.training_progress")
class TrainingProgress(NamedTuple):
    best_score: EvaluationScore | None = None
    best_parameters: RegressorParameters | None = None
    latest_network: RegressorState | None = None
    round_index: int = 0


class EpisodicAgent[P: EpisodicPlanner](PlanningAgent):
    """By default, training ends with the parameters that scored best in the test episodes.

    Attributes:
        episode_transitions: The transitions of the latest real episode.
    """

    def __init__(
        self,
        planner: P,
        graph_cache: GraphCache,
        rng: np.random.Generator,
        edge_function: EdgeFunction | None = None,
        head_count: int = 1,
    ) -> None:
        self.planner, self.graph_cache, self.rng = planner, graph_cache, rng
        self.network = planner.value_network.create_network(graph_cache, rng, head_count)
        self.searcher = Searcher(
            graph_cache,
            planner.value_network,
            rng,
            edge_function,
            NetworkResidual(self.network),
            planner.max_expansions,
            planner.backup_weight,
        )
        self.search_graph = self.searcher.search_graph
        self.components = {
            ComponentName.VALUE_FUNCTION: self.searcher,
            ComponentName.VALUE_BUFFER: self.searcher.buffer,
            ComponentName.TRAINING_PROGRESS: self,
        }
        self.episode_transitions: list[SearchTransition] = []
        self.process_group = SINGLE_PROCESS
        self._test_seeds = self.sample_seeds(planner.test_episode_count)
        self._epsilon = 0.0
        self._round_index = 0
        self._best_score: EvaluationScore | None = None
        self._best_parameters: RegressorParameters | None = None
        self._latest_network: RegressorState | None = None  # training resumes from it, not from the best

    def join_process_group(self, process_group: ProcessGroup) -> None:
        self.process_group = self.network.process_group = process_group

    def start_training(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]:
        """Score the initial parameters, as epoch 0."""
        return self.run_test_episodes(run_episode)

    def run_epoch(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]:
        metrics = yield from self.train_epoch(run_episode)
        self._round_index = 0
        return metrics

    @abstractmethod
    def train_epoch(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]: ...

    def finish_training(self) -> None:
        """Switch to the best parameters. This is also called when training is interrupted."""
        if self._best_parameters is not None:
            self._latest_network = self.network.get_state()
            self.network.set_parameters(self._best_parameters)

    def iterate_rounds(self, end_index: int) -> Iterator[int]:
        """Count the rounds of an epoch up to `end_index`. The count is stored, to resume within an epoch."""
        while self._round_index < end_index:
            yield self._round_index
            self._round_index += 1

    def run_test_episodes(self, run_episode: EpisodeFunction) -> Resumable[EpochMetrics]:
        """Run the fixed test seeds, and keep the current parameters if they score best so far."""
        episodes = yield from self.run_episodes(run_episode, self._test_seeds, EpisodePurpose.TEST)
        if not episodes:
            return {}
        score = self.score_episodes(episodes)
        if self._best_score is None or score <= self._best_score:
            self._best_score, self._best_parameters = score, self.network.parameters
        return summarize_test_episodes(episodes)

    def run_episodes(
        self, run_episode: EpisodeFunction, seeds: Sequence[int], purpose: EpisodePurpose
    ) -> Resumable[list[PlanningEpisode]]:
        """Divide `seeds` among the processes, and return the episodes of all of them."""
        local_episodes = []
        for seed in seeds[self.process_group.rank :: self.process_group.size]:
            local_episodes.append((yield from run_episode(seed, purpose)))
        episode_lists = self.process_group.gather_objects(local_episodes)
        return [PlanningEpisode.from_json(episode) for episodes in episode_lists for episode in episodes]

    def collect_episode(
        self, run_episode: EpisodeFunction, seed: int, epsilon: float, buffer: EpisodeBuffer
    ) -> Resumable[None]:
        """Run one real, epsilon-greedy episode, and add it to `buffer` even if it is interrupted."""
        self._epsilon, self.episode_transitions = epsilon, []
        try:
            yield from run_episode(seed, EpisodePurpose.TRAINING)
        finally:
            self._epsilon = 0.0
            buffer.add_episode(self.episode_transitions)

    def compute_episode_costs(self, episodes: Sequence[PlanningEpisode]) -> FloatArray:
        """Charge a failed episode the largest step cost for each unused step, so that failing early loses."""
        max_step_cost = self.process_group.gather_scalars(self.graph_cache.max_step_cost).max()
        unused_steps = [
            0 if episode.reached else self.planner.max_episode_steps - episode.steps for episode in episodes
        ]
        return np.array([episode.cost for episode in episodes]) + np.array(unused_steps) * max_step_cost

    def score_episodes(self, episodes: Sequence[PlanningEpisode]) -> EvaluationScore:
        return EvaluationScore(
            negative_success_count=-sum(episode.reached for episode in episodes),
            mean_cost=float(self.compute_episode_costs(episodes).mean()),
            mean_final_heuristic=float(np.mean([episode.final_heuristic for episode in episodes])),
        )

    def update_values(self) -> float:
        """Run one cycle's updates on the roots of searches, and return their mean loss."""
        losses = [
            self.searcher.update_residual(roots_only=True, max_value=self.max_episode_cost)
            for _ in range(self.planner.updates_per_cycle)
        ]
        self.searcher.update_target_network()
        return sum(losses) / len(losses)

    @property
    def max_episode_cost(self) -> float:
        """An upper bound on the values. It is infinite until a step with a positive cost is known."""
        return self.planner.max_episode_steps * self.graph_cache.max_step_cost or math.inf

    def sample_seeds(self, count: int) -> list[int]:
        return self.rng.integers(2**31, size=count).tolist()

    def start_episode(self, previous_episodes: Sequence[PlanningEpisode]) -> None:
        self.episode_transitions = []

    def select_action(self, node: Node) -> int | None:
        if self._epsilon and self.rng.random() < self._epsilon:
            edges = self.search_graph.get_edges([node])[0]
            allowed_actions = [action for action, cost, _ in edges if cost < math.inf]
            return allowed_actions[self.rng.integers(len(allowed_actions))] if allowed_actions else None
        return self.searcher.run_searches([node])[0].action

    def observe_transition(self, transition: SearchTransition) -> None:
        self.episode_transitions.append(transition)

    @property
    def update_count(self) -> int:
        return self.network.update_count

    def get_state(self) -> TrainingProgress:
        return TrainingProgress(
            self._best_score, self._best_parameters, self._latest_network, self._round_index
        )

    def restore_state(self, state: TrainingProgress, is_resuming: bool) -> None:
        if not is_resuming:
            return
        self._best_score, self._best_parameters = state.best_score, state.best_parameters
        self._round_index = state.round_index
        if state.latest_network is not None:
            self.network.restore_state(state.latest_network, is_resuming)


def summarize_test_episodes(episodes: Sequence[PlanningEpisode]) -> EpochMetrics:
    rows = [(episode.reached, episode.steps, episode.cost) for episode in episodes]
    success_rate, mean_steps, mean_cost = np.mean(rows, axis=0).tolist()
    return {"test_success": success_rate, "test_steps": mean_steps, "test_cost": mean_cost}
