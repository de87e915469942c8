"""Reaching goals with an inaccurate model. Instance i of a task is its seed i."""

import os
import time

import numpy as np

import headstart as hs
from harness.timing import dispatch_job
from headstart.algorithms.planning.base import EpisodePurpose
from headstart.envs.planning.arm import BrokenArm
from headstart.envs.planning.grid import IcyGrid
from headstart.envs.planning.lift import HeavyLift
from headstart.envs.planning.moving_ai import MovingAI
from headstart.envs.planning.pushing import PushingEnvironment
from headstart.training.options import TrainingBudget
from tasks.datasets import DATA_DIRECTORY

MAP_PATH = DATA_DIRECTORY / "movingai/den201d.map"
FIRST_UNSEEN_GOAL_SEED = 10_000
PLANNERS = {
    "cmax": hs.CMAX(),
    "cmax --expansions 5": hs.CMAX(expansions=5),
    "cmax --values network": hs.CMAX(values="network"),
    "cmax --values kernel": hs.CMAX(values="kernel"),
    "cmax --values network --preset paper": hs.CMAX.preset("paper", values="network"),
    "cmax --preset arm": hs.CMAX.preset("arm"),
    "cmax-pp": hs.CMAXPP(),
    "cmax-pp --adaptive halving": hs.CMAXPP(adaptive="halving"),
    "rtaa": hs.RTAA(),
    "residual-dynamics": hs.ResidualDynamics(),
    "residual-dynamics --correct-with gp": hs.ResidualDynamics(correct_with="gp"),
    "residual-dynamics --correct-with network": hs.ResidualDynamics(correct_with="network"),
    "residual-dqn": hs.ResidualDQN(),
    "heuristic": hs.Heuristic(),
    "heuristic --targets model-free": hs.Heuristic(targets="model-free"),
    "model-pretrain": hs.ModelPretrain(),
    "ilc": hs.ILC(),
}
ENV_FACTORIES = {
    "ice": IcyGrid,
    "boxes": PushingEnvironment,
    "arm": BrokenArm,
    "lift": HeavyLift,
    "open": lambda: PushingEnvironment(boxes=False),
    "sphere": lambda: PushingEnvironment(boxes=False, model_shape="sphere"),
    "map": lambda: MovingAI(MAP_PATH, scenario=os.devnull),
    "walls": lambda: MovingAI(MAP_PATH, scenario=os.devnull, known=False),
}


def run_planner(planner, env, seed, max_steps, **options):
    start = env.start_episode(seed)
    options |= {"reset": env.start_episode, "seed": seed}
    return hs.reach_goal(planner, env.planning_model, env.execute, start, max_steps, **options)


def solve_instances(planner_name, task_name, instance_count, max_steps, *task_arguments):
    """Return the steps of each solved instance, and the seconds and model steps per real step."""
    planner, env = PLANNERS[planner_name], ENV_FACTORIES[task_name](*map(float, task_arguments))
    run_planner(planner, env, 0, 0)  # keeps lazy imports out of the timing
    seconds, outcomes = 0.0, []
    for seed in range(instance_count):
        start = env.start_episode(seed)
        start_time = time.perf_counter()
        result = hs.reach_goal(planner, env.planning_model, env.execute, start, max_steps, seed=seed)
        seconds += time.perf_counter() - start_time
        outcomes.append((result.reached, result.steps, result.model_steps))
    reached, steps, model_steps = np.array(outcomes).T
    return steps[reached > 0].tolist(), seconds / steps.sum(), model_steps.sum() / steps.sum()


def repeat_lift(planner_name):
    """Return (reached, steps) for each repetition of each instance."""
    env = HeavyLift()
    results = [run_planner(PLANNERS[planner_name], env, seed, 2000, repetitions=20) for seed in range(10)]
    return [[(episode.reached, episode.steps) for episode in result.attempts] for result in results]


def score_unseen_goals(runner, env, max_steps):
    """Return the mean steps and the success % of the planner's own search on 100 unseen goals."""
    episodes = [
        runner.run_episode(env.start_episode(FIRST_UNSEEN_GOAL_SEED + index), max_steps, EpisodePurpose.TEST)
        for index in range(100)
    ]
    mean_steps = np.mean([episode.steps for episode in episodes])
    return mean_steps, 100 * np.mean([episode.reached for episode in episodes])


def train_episodic_planner(planner_name, task_name, seed):
    """Return the scores before and after training, and the cost of training."""
    planner, env = PLANNERS[planner_name], ENV_FACTORIES[task_name]()
    max_steps = planner.max_episode_steps
    result = run_planner(planner, env, seed, max_steps)
    cost_rows = [row for row in result.metrics if "cost_after" in row]
    measurements = {
        "real_steps": result.real_steps,
        "seconds": result.summary["seconds"],
        "cost_increase_count": sum(row["cost_after"] > row["cost_before"] for row in cost_rows),
    }
    measurements["after"] = score_unseen_goals(result.runner, env, max_steps)
    untrained_runner = run_planner(planner, env, seed, max_steps, steps=0).runner
    untrained_runner.set_budget(TrainingBudget())
    measurements["before"] = score_unseen_goals(untrained_runner, env, max_steps)
    return measurements


if __name__ == "__main__":
    dispatch_job(solve_instances, repeat_lift, train_episodic_planner)
