"""Improving an existing controller: the script of slippery push, and the bath's detuned PI."""

import time
from collections import Counter

import gymnasium
import numpy as np
from scipy.optimize import minimize

import headstart as hs
from harness.timing import dispatch_job, get_peak_memory_gb
from headstart.algorithms.base import AlgorithmFamily
from headstart.envs.bath import DetunedPI
from headstart.envs.push import scripted_push
from headstart.training.online.learner import CompiledLearner
from tasks.datasets import FIRST_TEST_SEED

PUSH_ENV_ID, BATH_ENV_ID = "headstart/SlipperyPush-v0", "headstart/Bath-v0"
WINDOW_EPISODE_COUNT = 5
seconds_by_component = Counter()


def add_timer(component, function):
    """Wrap `function` so that its duration is added to `seconds_by_component`."""

    def call_function(*arguments, **options):
        start_time = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            seconds_by_component[component] += time.perf_counter() - start_time

    return call_function


def measure_push_success(policy=scripted_push):
    """Return the success rate in percent."""
    return 100 * hs.evaluate(policy, PUSH_ENV_ID, episodes=200, seed=FIRST_TEST_SEED).success_rate


def train_on_push(algorithm_name, seed, step_count):
    """Return the success %, minutes, peak GB, % of time in timed components, and % of scripted steps."""
    env, compile_program = gymnasium.make(PUSH_ENV_ID), CompiledLearner.compile_program
    env.step, env.reset = add_timer("simulator", env.step), add_timer("simulator", env.reset)
    CompiledLearner.compile_program = lambda *arguments, **options: add_timer(
        "updates", compile_program(*arguments, **options)
    )
    is_residual = hs.METHODS[algorithm_name].capabilities.family is AlgorithmFamily.RESIDUAL
    controller = add_timer("controller", scripted_push) if is_residual else None
    run = hs.train(algorithm_name, env=env, steps=step_count, seed=seed, controller=controller)
    seconds, peak_gb = run.summary["seconds"], get_peak_memory_gb()
    utilization = seconds_by_component.total() / seconds
    scripted_fraction = run.summary.get("shares", {}).get("controller", np.nan)
    return measure_push_success(run.policy), seconds / 60, peak_gb, 100 * utilization, 100 * scripted_fraction


class BathPID:
    """A PID controller with a filtered derivative on the measurement, and conditional integration."""

    def __init__(self, log_gains):
        self.proportional_gain, self.integral_gain, self.derivative_gain = np.exp(log_gains)

    def reset(self):
        self.integral, self.filtered_temperature = 50.0, None

    def __call__(self, obs):
        _, temperature, setpoint = obs.tolist()
        if self.filtered_temperature is None:
            self.filtered_temperature = temperature
        change = (temperature - self.filtered_temperature) / 2
        self.filtered_temperature += change
        error = setpoint - temperature
        power = self.proportional_gain * error + self.integral - self.derivative_gain * change
        if 0 < power < 100:
            self.integral += self.integral_gain * error
        return [power]


def compute_bath_return(controller, seed=FIRST_TEST_SEED, episode_count=100):
    return hs.evaluate(controller, BATH_ENV_ID, episodes=episode_count, seed=seed).mean_return


def score_bath_baselines():
    """Return the mean returns of the detuned PI and of a PID whose gains are fitted on other episodes."""
    fit = minimize(
        lambda log_gains: -compute_bath_return(BathPID(log_gains), 0, 10),
        np.log([10, 0.3, 30]),
        method="Nelder-Mead",
        options={"maxfev": 80},
    )
    return compute_bath_return(DetunedPI()), compute_bath_return(BathPID(fit.x))


class SeedRecorder(gymnasium.Wrapper):
    reset_seeds = ()

    def reset(self, seed=None, options=None):
        self.reset_seeds += (seed,)
        return super().reset(seed=seed)


def train_on_bath(seed):
    """Return the final mean return, and the % excess cost of the worst training window and episode."""
    env = SeedRecorder(gymnasium.make(BATH_ENV_ID))
    run = hs.train("residual", env=env, controller=DetunedPI, steps=10_000, seed=seed)
    return_pairs = [
        (episode["return"], compute_bath_return(DetunedPI(), reset_seed, 1))
        for episode, reset_seed in zip(run.episodes, env.reset_seeds, strict=True)
    ]
    episode_costs = -np.array(return_pairs)  # columns: training, detuned PI
    window_costs = np.lib.stride_tricks.sliding_window_view(episode_costs, WINDOW_EPISODE_COUNT, 0).sum(-1)
    excess_costs = [100 * (costs[:, 0] / costs[:, 1]).max() - 100 for costs in (window_costs, episode_costs)]
    return compute_bath_return(run.policy), *excess_costs


if __name__ == "__main__":
    dispatch_job(measure_push_success, train_on_push, score_bath_baselines, train_on_bath)
