"""The fixed costs of short runs: startup, compilation, export and whole commands."""

import tempfile
import time
from itertools import product
from pathlib import Path

import tomli_w

import headstart as hs
from harness.processes import map_on_cpus, run_headstart, run_worker
from harness.tables import print_table
from headstart.algorithms.base import AlgorithmFamily
from headstart.core.spaces import ActionKind
from tasks.linear_plant import EPISODE_STEPS, TASK_SIZES, get_env_id, write_random_log


def profile_cold_and_warm(options, cpu, warm_job="profile_command"):
    """Yield the profiles of two runs that share a compilation cache. Timestamps are seconds from launch."""
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "config.toml")
        config_path.write_text(tomli_w.dumps(options))
        for name, job in (("cold", "profile_command"), ("warm", warm_job)):
            start_time = time.time()
            paths = config_path, Path(directory, name)
            profile = run_worker("short_run", job, *paths, cpu=cpu, cache_directory=directory)
            yield profile | {key: timestamp - start_time for key, timestamp in profile["timestamps"].items()}


def print_size_table(title, header, measure_cells, algorithm_names):
    """Print one row per algorithm, with "small / large" in each cell."""
    results = map_on_cpus(measure_cells, product(algorithm_names, TASK_SIZES))
    rows = (
        (name, *map(" / ".join, zip(next(results), next(results), strict=True))) for name in algorithm_names
    )
    print_table(title, header, rows)


def list_planner_names():
    return [name for name in hs.METHODS if hs.METHODS[name].capabilities.family is AlgorithmFamily.PLANNING]


def report_short_training_runs():
    def measure_cells(job, cpu):
        algorithm_name, size_name = job
        capabilities = hs.METHODS[algorithm_name].capabilities
        is_discrete = ActionKind.CONTINUOUS not in capabilities.action_kinds
        options = {"method": algorithm_name, "updates": 400}
        if capabilities.family is AlgorithmFamily.OFFLINE:
            options |= log_options[size_name, is_discrete] | {"judge": False}
        else:
            options["env"] = get_env_id(size_name, is_discrete)
        if capabilities.family is AlgorithmFamily.RESIDUAL:
            options["controller"] = "tasks.linear_plant:compute_proportional_action"
        cold, warm = profile_cold_and_warm(options, cpu, "profile_command_and_api")
        export_seconds = warm["end"] - warm["last_update"]
        durations = cold["first_update"], warm["first_update"], export_seconds, warm["python_seconds"]
        return (
            *(f"{seconds:.1f}" for seconds in durations),
            *(f"{warm[key]:,.0f}" for key in ("rate", "act_microseconds", "onnx_microseconds")),
        )

    excluded_names = {"auto", "pi", *list_planner_names()}
    names = [name for name in hs.METHODS if name not in excluded_names]
    header = ["method", "cold start, s", "warm start, s", "export and report, s", "repeat in Python, s"]
    header += ["updates per second", "act, µs", "ONNX, µs"]
    with tempfile.TemporaryDirectory() as directory:
        log_options = {key: write_random_log(directory, *key) for key in product(TASK_SIZES, (False, True))}
        print_size_table("Short training runs", header, measure_cells, names)


def report_short_planning_runs():
    def measure_cells(job, cpu):
        algorithm_name, size_name = job
        options = {"method": algorithm_name, "env": "headstart/IcyGrid-v0", "steps": 2000}
        options["env_option"] = {"size": TASK_SIZES[size_name].grid_size, "ice": 0.6}
        cold, warm = profile_cold_and_warm(options, cpu)
        return f"{cold['end']:.1f}", f"{warm['end']:.1f}", f"{warm['rate']:,.0f}"

    header = ["method", "cold run, s", "warm run, s", "real steps per second"]
    print_size_table("Short planning runs", header, measure_cells, list_planner_names())


def measure_command_durations(size_name, cpu):
    with tempfile.TemporaryDirectory() as directory:
        log_options = write_random_log(directory, size_name, is_discrete=False)
        log_arguments = *log_options["data"], "--obs", *log_options["obs"], "--action", "u", "--hold", "x0=1"
        env_flags, row_count = ("--env", get_env_id(size_name)), TASK_SIZES[size_name].row_count
        run_path, log_path, new_path = (
            Path(directory, name) for name in ("run", "log.parquet", "new.parquet")
        )
        commands = {
            "--help": ("--help",),
            "inspect": ("inspect", *log_arguments),
            "convert": ("convert", *log_arguments, "--out", log_path),
            "train auto": ("train", "auto", "--data", *log_arguments, "--out", run_path),
            "evaluate RUN --env": (
                "evaluate",
                run_path,
                *env_flags,
                "--episodes",
                row_count // EPISODE_STEPS,
            ),
            "evaluate RUN --data": ("evaluate", run_path, "--data", log_path),
            "collect": ("collect", run_path, *env_flags, "--steps", row_count, "--out", new_path),
            "compare": ("compare", run_path, run_path),
        }
        return {label: run_headstart(*arguments, cpu=cpu).seconds for label, arguments in commands.items()}


def report_command_durations():
    small, large = map_on_cpus(measure_command_durations, TASK_SIZES)
    rows = [(f"`{label}`", f"{small[label]:.2f} / {large[label]:.2f}") for label in small]
    with tempfile.TemporaryDirectory() as directory:
        rows.append(("`demo`, on both cores", f"{run_headstart('demo', '--out', directory).seconds:.0f}"))
    print_table("Whole commands", ["headstart", "seconds"], rows)
