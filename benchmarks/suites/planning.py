"""Planning with an inaccurate model. `workers.planning` defines the planners and the tasks."""

from itertools import product
from statistics import mean, stdev

from harness.processes import map_on_cpus, run_worker
from harness.tables import print_table


def print_instance_table(title, jobs):
    """Each job is (planner name, task name, instance count, step limit[, ice fraction])."""

    def measure_row(job, cpu):
        planner_name, _, instance_count, _, *task_arguments = job
        steps, seconds_per_step, model_steps = run_worker("planning", "solve_instances", *job, cpu=cpu)
        standard_error = stdev(steps) / len(steps) ** 0.5 if len(steps) > 1 else 0
        return (
            f"`{planner_name}`" + "".join(f", ice {fraction}" for fraction in task_arguments),
            f"{len(steps)} of {instance_count}",
            f"{mean(steps):,.0f} ± {standard_error:.0f}" if steps else "",
            f"{1 / seconds_per_step:,.0f}",
            f"{model_steps:.0f}",
        )

    header = ["method", "reached", "steps, if reached", "real steps per second", "model steps per real step"]
    print_table(title, header, map_on_cpus(measure_row, jobs))


def report_icy_grid():
    cases = product(("cmax", "rtaa", "residual-dqn"), (0, 0.4, 0.8))
    print_instance_table("The icy grid", [(name, "ice", 50, 100_000, fraction) for name, fraction in cases])


def report_box_pushing():
    other_names = [
        *(f"cmax --values {values}" for values in ("network", "kernel", "network --preset paper")),
        *(f"residual-dynamics{flags}" for flags in ("", " --correct-with gp", " --correct-with network")),
        *("cmax-pp", "rtaa", "residual-dqn"),
    ]
    jobs = [(name, "boxes", 20, 1000) for name in ("cmax", "cmax --expansions 5")]
    print_instance_table("Pushing among boxes", jobs + [(name, "boxes", 5, 1000) for name in other_names])


def report_broken_arm():
    jobs = [(name, "arm", 10, 300) for name in ("cmax", "cmax --preset arm", "rtaa")]
    print_instance_table("The broken arm", jobs)


def report_heavy_lift():
    def measure_row(planner_name, cpu):
        instances = run_worker("planning", "repeat_lift", planner_name, cpu=cpu)
        reached = [is_reached for repetitions in instances for is_reached, _ in repetitions]
        steps = [
            mean(repetitions[number - 1][1] for repetitions in instances) for number in (1, 2, 5, 10, 20)
        ]
        return f"`{planner_name}`", f"{sum(reached)} of 200", *(f"{value:.0f}" for value in steps)

    rows = map_on_cpus(measure_row, ("cmax-pp", "cmax-pp --adaptive halving", "cmax"))
    print_table("The heavy lift", ["method", "reached", "mean steps in lift 1", "2", "5", "10", "20"], rows)


def report_episodic_training():
    def measure_row(job, cpu):
        planner_name, task_name = job
        result = run_worker("planning", "train_episodic_planner", *job, 0, cpu=cpu)
        assert not result["cost_increase_count"], f"{planner_name} accepted an update that increased the cost"
        scores = (f"{steps:.1f}, {success:.0f}%" for steps, success in (result["before"], result["after"]))
        return (
            f"`{planner_name}`",
            task_name,
            *scores,
            f"{result['real_steps']:,}",
            f"{result['seconds']:.0f}",
        )

    jobs = [*product(("heuristic", "heuristic --targets model-free", "model-pretrain"), ("open", "map"))]
    jobs += product(["ilc"], ("walls", "sphere"))
    header = ["method", "task", "steps and success before", "after", "real steps of training", "seconds"]
    print_table("Training over many goals", header, map_on_cpus(measure_row, jobs))
