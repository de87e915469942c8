"""Scoring what a planning run has learned."""

from collections.abc import Callable
from dataclasses import replace

from headstart.algorithms.planning.base import Planner
from headstart.algorithms.registry import get_algorithm_class
from headstart.evaluation.rollouts import Evaluation, RolloutConfig
from headstart.training.planning.episode_runner import EpisodeRunner
from headstart.training.planning.planner_file import PlannerFile
from headstart.training.planning.planner_state import warm_start_agent
from headstart.training.planning.problem import PlanningProblem, convert_to_start


def evaluate_planner_file(
    planner_file: PlannerFile,
    problem: PlanningProblem,
    config: RolloutConfig,
    on_episode: Callable[[int], None],
) -> Evaluation:
    """Run each episode with a new agent, warm-started from `planner_file`. Its return is minus its cost.

    `on_episode` receives the number of completed episodes.
    """
    planner = get_algorithm_class(planner_file.settings["method"]).from_options(planner_file.settings)
    assert isinstance(planner, Planner)
    assert problem.system.reset is not None
    episodes = []
    for seed in range(config.seed, config.seed + config.episode_count):
        start = convert_to_start(problem.system.reset(seed), "reset")
        runner = EpisodeRunner(planner, replace(problem, start=start), seed)
        warm_start_agent(runner, planner_file.document)
        episodes.append(runner.run_episode(start, config.max_steps or problem.default_max_steps))
        on_episode(len(episodes))
    returns = [-episode.cost for episode in episodes]
    return Evaluation(
        mean_return=sum(returns) / len(returns),
        returns=returns,
        steps=sum(episode.steps for episode in episodes),
        fallback_steps=0,
        success_rate=sum(episode.reached for episode in episodes) / len(episodes),
    )
