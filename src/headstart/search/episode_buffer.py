"""A replay buffer of episodes with hindsight relabeling (Andrychowicz et al. 2017; arXiv 1707.01495)."""

from collections.abc import Iterator

import numpy as np

from headstart.search.graph import GraphCache, Node, SearchTransition


class EpisodeBuffer:
    """Episodes of transitions. Sampling is uniform over episodes, and then over steps.

    Args:
        capacity: Transitions above which the oldest episodes are evicted.
        hindsight_ratio: Relabeled samples per sample that keeps its goal. A relabeled sample gets a goal
            that its episode achieved later. Ignored unless the model has `achieved` and `with_goal`.
    """

    def __init__(
        self, graph_cache: GraphCache, capacity: int, hindsight_ratio: float, rng: np.random.Generator
    ) -> None:
        self._graph_cache, self._capacity, self._rng = graph_cache, capacity, rng
        can_relabel = graph_cache.model.has_methods("achieved", "with_goal")
        self._relabel_probability = hindsight_ratio / (hindsight_ratio + 1) if can_relabel else 0.0
        self._episodes: list[list[SearchTransition]] = []
        self._transition_count = 0

    def __bool__(self) -> bool:
        return bool(self._episodes)

    def add_episode(self, episode: list[SearchTransition]) -> None:
        if episode:
            self._episodes.append(episode)
            self._transition_count += len(episode)
        while self._transition_count > self._capacity and len(self._episodes) > 1:
            self._transition_count -= len(self._episodes.pop(0))

    def add_transition(self, transition: SearchTransition, max_episode_length: int) -> bool:
        """Append to the last episode if `transition` continues it, or else start a new episode.

        Returns whether that episode is now complete.
        """
        episode = self._episodes[-1] if self._episodes else []
        if (
            0 < len(episode) < max_episode_length
            and episode[-1].next_node.key == transition.node.key
            and not episode[-1].next_node.is_terminal
        ):
            episode.append(transition)
            self._transition_count += 1
        else:
            episode = [transition]
            self.add_episode(episode)
        return len(episode) == max_episode_length or transition.next_node.is_terminal

    def sample_nodes(self, count: int) -> list[Node]:
        return [node for node, _ in self._sample_with_goals(count)]

    def sample_transitions(self, count: int) -> list[SearchTransition]:
        samples = self._sample_with_goals(count)
        return [self._relabel_transition(transition, node) for node, transition in samples]

    def get_state(self) -> list[list[SearchTransition]]:
        return self._episodes

    def restore_state(self, state: list[list[SearchTransition]], is_resuming: bool) -> None:
        self._episodes = state
        self._transition_count = sum(map(len, state))

    def _sample_with_goals(self, count: int) -> Iterator[tuple[Node, SearchTransition]]:
        """Yield each sampled transition, after its first node under the sampled goal."""
        if not self._episodes:
            return
        for episode_draw, step_draw, relabel_draw, goal_draw in self._rng.random((count, 4)).tolist():
            episode = self._episodes[int(episode_draw * len(self._episodes))]
            index = int(step_draw * len(episode))
            transition = episode[index]
            node = transition.node
            if relabel_draw < self._relabel_probability:
                future_node = episode[index + int(goal_draw * (len(episode) - index))].next_node
                goal = future_node.graph.model.call_method("achieved", future_node.state)
                goal_graph = self._graph_cache.get_goal_graph(goal, should_cache=False)
                node = goal_graph.get_node(node.state, node.key)
            # A state that already satisfies the new goal carries no learning signal.
            yield transition.node if node.is_terminal else node, transition

    def _relabel_transition(self, transition: SearchTransition, node: Node) -> SearchTransition:
        """Return `transition` under the goal of `node`, with its cost recomputed."""
        if node is transition.node:
            return transition
        next_node = node.graph.get_node(transition.next_node.state, transition.next_node.key)
        cost = self._graph_cache.compute_cost(node, transition.action, next_node)
        return transition._replace(node=node, cost=cost, next_node=next_node)
