"""The quality of policies learned from logs, and of their offline evaluation."""

import json
import tempfile
from itertools import islice, product
from pathlib import Path

import headstart as hs
from harness.processes import evaluate_run, map_on_cpus, run_headstart, run_worker
from harness.tables import format_seed_values, print_table
from headstart.core.spaces import ActionKind
from tasks import heater_model
from tasks.datasets import OFFLINE_TASKS, TRAINING_SEEDS, OfflineTask
from tasks.dmsd import normalize_dmsd_return
from tasks.generated_logs import MUJOCO_LOGS, MUJOCO_TEST_EPISODE_COUNT, write_mujoco_log
from workers import calibration

ALGORITHM_NAMES = ("bc", "moose", "iql", "td3-bc", "cql", "plas", "bcq")
HEATER_GAINS = (0.8, 1, 1.2)
STEADY_STATE_SECONDS = 600


def normalize_return(task_name, mean_return):
    return normalize_dmsd_return(mean_return) if task_name == "DMSD" else mean_return


def report_auto_scores():
    def measure_seed(task_name, seed, cpu):
        task = OFFLINE_TASKS[task_name]
        with tempfile.TemporaryDirectory() as run_directory:
            flags = "--data", task.log_path, "--seed", seed, "--out", run_directory
            training = run_headstart("train", "auto", *flags, cpu=cpu)
            evaluation = evaluate_run(run_directory, task.env_id, task.episode_count, "--force", cpu=cpu)
            summary = json.loads(Path(run_directory, "summary.json").read_text())
        score = normalize_return(task_name, evaluation["mean_return"])
        verdict = f"{summary['verdict']['outcome']} ({summary['kept']})"
        return score, training.seconds, training.peak_gb, verdict

    def measure_row(task_name, cpu):
        results = [measure_seed(task_name, seed, cpu) for seed in TRAINING_SEEDS]
        scores, seconds, peaks_gb, verdicts = zip(*results, strict=True)
        cells = format_seed_values(scores), format_seed_values(seconds, 0), f"{max(peaks_gb):.2f}"
        return task_name, *cells, ", ".join(dict.fromkeys(verdicts))

    header = ["log", "score", "seconds", "peak GB", "verdict (selected)"]
    print_table("From a log to a policy", header, map_on_cpus(measure_row, ("DMSD", "Pendulum, random")))


def report_algorithm_scores():
    offline_tasks, max_seconds = dict(OFFLINE_TASKS), dict.fromkeys(ALGORITHM_NAMES, 0)

    def measure_cell(job, cpu):
        task_name, algorithm_name = job
        action_kind = ActionKind.DISCRETE if task_name == "CartPole" else ActionKind.CONTINUOUS
        if action_kind not in hs.METHODS[algorithm_name].capabilities.action_kinds:
            return ""
        task = offline_tasks[task_name]
        returns, seconds = run_worker("headstart_offline", "score_seeds", algorithm_name, *task, cpu=cpu)
        max_seconds[algorithm_name] = max(max_seconds[algorithm_name], *seconds)
        scores = [normalize_return(task_name, mean_return) for mean_return in returns]
        return format_seed_values(scores, digits=1 if task_name == "DMSD" else 0)

    def iterate_rows():
        cells = map_on_cpus(measure_cell, product(offline_tasks, ALGORITHM_NAMES))
        for task_name in offline_tasks:
            yield task_name, *islice(cells, len(ALGORITHM_NAMES))
        yield "slowest run, s", *(f"{seconds:.0f}" for seconds in max_seconds.values())

    with tempfile.TemporaryDirectory() as directory:
        for name in ("Hopper, narrow", "Hopper, wide"):
            path, spec = Path(directory, f"{name}.npz"), MUJOCO_LOGS[name]
            write_mujoco_log(path, spec)
            offline_tasks[name] = OfflineTask(path, spec.env_id, MUJOCO_TEST_EPISODE_COUNT)
        print_table("Offline algorithms", ["log", *ALGORITHM_NAMES], iterate_rows())


def report_heater_control():
    model, fit_error = heater_model.fit_heater_model()

    def measure_row(seed, cpu):
        log_flags = "--data", *heater_model.LOG_PATHS, *heater_model.LOG_FLAGS.split()
        with tempfile.TemporaryDirectory() as run_directory:
            training = run_headstart(
                "train", "auto", *log_flags, "--seed", seed, "--out", run_directory, cpu=cpu
            )
            policy = hs.load(run_directory, force=True)
        cells = [str(seed), policy.metadata["method"], f"{training.seconds:.0f}"]
        for gain in HEATER_GAINS:
            temperatures = heater_model.simulate_cold_start(policy, model, gain)
            error = abs(temperatures[-STEADY_STATE_SECONDS:] - heater_model.SETPOINT).max()
            cells.append(f"{error:.2f}, {temperatures.max():.1f}")
        return cells

    title = f"The heater, on a model that fits its logs to {fit_error:.2f} °C"
    header = ["seed", "selected", "seconds", *(f"gain {gain}: error, peak" for gain in HEATER_GAINS)]
    print_table(title, header, map_on_cpus(measure_row, TRAINING_SEEDS[:2]))


def report_verdict_calibration():
    def measure_row(case_name, cpu):
        return run_worker("calibration", "measure_case", case_name, cpu=cpu)

    rows = map_on_cpus(measure_row, calibration.CASE_FACTORIES)
    print_table("Verdicts on known plants", calibration.TABLE_HEADER, rows)
