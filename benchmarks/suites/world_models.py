"""The world models' scores, and Dreamer's update rate compared with SheepRL's."""

from harness.processes import SHEEPRL_PYTHON, map_on_cpus, run_worker
from harness.tables import print_table
from tasks.datasets import TRAINING_SEEDS

COLUMNS = "steps", "return", "seconds", "GB", "microseconds", "planner's return", "planner's microseconds"


def report_final_scores():
    def measure_row(job, cpu):
        measurements = run_worker("world_models", "train_and_score", *job, cpu=cpu)
        return *map(str, job), *(
            f"{measurements[name]:.4g}" if name in measurements else "" for name in COLUMNS
        )

    jobs = [("cartpole", "dreamer", 0), ("pixels", "dreamer", 0)]
    jobs += [("no velocity", name, seed) for name in ("dreamer", "planet") for seed in TRAINING_SEEDS]
    print_table("World models", ["task", "method", "seed", *COLUMNS], map_on_cpus(measure_row, jobs))


def report_matched_update_rates():
    own_rates = run_worker("world_models", "measure_update_rates")
    peer_rates = run_worker("peer_sheeprl", "measure_update_rates", python=SHEEPRL_PYTHON)
    rows = [
        (name, f"{rate:.2f}", f"{peer_rates[name]:.2f}", f"{rate / peer_rates[name]:.2f}")
        for name, rate in own_rates.items()
    ]
    print_table("Dreamer's updates per second", ["workload", "headstart", "SheepRL", "ratio"], rows)
