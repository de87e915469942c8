"""From generated closed-loop logs to controllers, scored on the true plants.

    python benchmarks/process_control.py tuning --out runs/process --start 0 --stop 100

Each case's result is a file under `--out`, so the cases can run in pieces; the table covers all that are
there. The reference controllers of a case are computed once. Run `held_out` only to publish its table.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import headstart as hs
from headstart.evaluation.closed_loop.results import Estimate
from headstart.training.config import parse_run_config
from headstart.training.offline.factory import create_offline_trainer
from headstart.training.offline.result import OfflineResult
from headstart.training.runner import run_training
from tasks.process_plants.cases import SPLITS, generate_case
from tasks.process_plants.channels import (
    Array,
)
from tasks.process_plants.pid import ControllerFactory
from tasks.process_plants.reference_controllers import (
    TruePlantAnalysis,
    create_factory,
    simulate_true_step,
    tune_by_rules,
    tune_oracle,
)
from tasks.process_plants.simulation import (
    LOG_SEED,
    SCORE_SEEDS,
    Case,
    Trajectory,
    score_controller,
    simulate_case,
)

type Record = dict[str, Any]

MAX_ERROR_RATIO = 1.05
MIN_AVAILABLE_GAIN = 0.2


def train_auto(case: Case, log: Trajectory) -> OfflineResult:
    """Run `headstart train auto --hold`. Of `case`, it gets the period, the bounds and the columns' roles."""
    signals = {"y": log.outputs, "r": log.setpoints, "d": log.disturbances, "u": log.actions}
    names = {key: [f"{key}{index}" for index in range(values.shape[1])] for key, values in signals.items()}
    table = pl.DataFrame(np.hstack(list(signals.values())), [name for key in signals for name in names[key]])
    data = hs.read_log(
        table.with_columns(time=np.arange(case.row_count) * case.period),
        time="time",
        obs=names["y"] + names["r"] + names["d"],
        action=names["u"],
        exogenous=names["d"],
        hold=dict(zip(names["y"], names["r"], strict=True)),
        bounds=dict(zip(names["u"], map(tuple, case.bounds.T.tolist()), strict=True)),
    )
    return run_training(create_offline_trainer(parse_run_config({"method": "auto", "data": data})))


def create_exported_factory(policy: hs.DeployedPolicy) -> ControllerFactory:
    """Run the ONNX graph with its guards. Like a deployed policy, it is not told the previous action."""
    return lambda previous_actions: policy.create_controller().select_action


def score_references(case: Case, log: Trajectory) -> Record:
    """Return the old controller's errors, and the other references' errors relative to them."""
    old_errors = score_controller(case, case.old_controller.create_controller).absolute_error
    analysis = TruePlantAnalysis(case, log.actions)
    tunings = {"oracle": tune_oracle(case, analysis, 1 / old_errors)}
    if case.output_count == 1:
        tunings |= tune_by_rules(log, case.period)
    record: Record = {"old_errors": old_errors.tolist()}
    for name, tuning in tunings.items():
        ratios = score_controller(case, create_factory(case, tuning)).absolute_error / old_errors
        record[name] = {
            "ratios": ratios.tolist(),
            "is_stable": bool(analysis.analyze_tuning(tuning).is_stable.all()),
        }
    return record


def score_pipeline(case: Case, log: Trajectory, old_errors: Array) -> Record:
    start = time.process_time()
    result = train_auto(case, log)
    report = result.closed_loop_report
    assert report is not None
    record: Record = {
        "seconds": time.process_time() - start,
        "cause": next((check.name for check in report.checks if not check.passed), "delivered"),
        "is_delivered": result.delivery.is_deployable,
    }
    verdict, tuning = report.result, report.tuning
    if verdict is None or tuning is None:
        return record
    analysis = TruePlantAnalysis(case, log.actions).analyze_tuning(tuning)
    run = simulate_case(case, create_exported_factory(result.policy), (LOG_SEED, *SCORE_SEEDS))
    errors, travels = (
        abs(run.setpoints - run.outputs).mean(axis=1),
        abs(np.diff(run.actions, axis=1)).mean(axis=1),
    )
    ratios = errors[1:].mean(axis=0) / old_errors
    step = verdict.new.step_responses[0]
    progress = simulate_true_step(case, tuning, step.step_size, len(step.times))
    settling_steps = np.flatnonzero(abs(progress - 1) > 0.05)[-1] + 1
    pairs: dict[str, list[tuple[Estimate, float]]] = {
        "overshoot": [(step.overshoot, max(progress.max() - 1, 0))],
        "settling time": [
            (
                step.settling_time,
                settling_steps * case.period if settling_steps <= 0.8 * len(progress) else np.inf,
            )
        ],
        "maximum sensitivity": [
            (margins.max_sensitivity, abs(analysis.sensitivity[0, :, index, index]).max())
            for index, margins in enumerate(verdict.new.margins)
        ],
    }
    if performance := verdict.performance:
        pairs["mean error"] = [(item.new, errors[0, index]) for index, item in performance.errors.items()]
        pairs["error ratio, new scenarios"] = [
            (item.ratio, ratios[index]) for index, item in performance.errors.items()
        ]
        pairs["actuator travel"] = [
            (item.new, travels[0, index]) for index, item in enumerate(performance.travels)
        ]
    return record | {
        "ratios": ratios.tolist(),
        "is_stable": bool(analysis.is_stable.all()),
        "max_sensitivity": float(analysis.magnitudes.max()),
        "intervals": {
            name: [(e.lower, float(truth), e.upper) for e, truth in items] for name, items in pairs.items()
        },
    }


def run_case(case: Case, directory: Path) -> Record:
    log = simulate_case(case, case.old_controller.create_controller).select_run(0)
    reference_path = directory / f"reference_{case.seed[1]:04d}.json"
    if not reference_path.exists():
        reference_path.write_text(json.dumps(score_references(case, log)))
    record: Record = json.loads(reference_path.read_text())
    record |= {"name": case.name, "size": case.output_count, "has_setpoint_steps": case.has_setpoint_steps}
    record["headstart"] = score_pipeline(case, log, np.array(record["old_errors"]))
    (directory / f"result_{case.seed[1]:04d}.json").write_text(json.dumps(record))
    return record


def summarize_method(records: list[Record], method: str) -> dict[str, str]:
    """Return one column of the table. A tuning rule always delivers; an undelivered case closes no gap."""
    delivered = [record[method] for record in records if record[method].get("is_delivered", True)]
    is_delivered, closed_gaps = [], []
    for record in records:
        available_gain = 1 - np.mean(record["oracle"]["ratios"])
        if record["has_setpoint_steps"] and available_gain >= MIN_AVAILABLE_GAIN:
            is_delivered.append(record[method].get("is_delivered", True))
            gain = 1 - np.mean(record[method]["ratios"]) if is_delivered[-1] else 0
            closed_gaps.append(gain / available_gain)
    return {
        "logs": str(len(records)),
        "delivered": str(len(delivered)),
        "delivered and unstable": str(sum(not result["is_stable"] for result in delivered)),
        "delivered and over 5% worse in any output": str(
            sum(max(r["ratios"]) > MAX_ERROR_RATIO for r in delivered)
        ),
        "delivered, given setpoint steps and a 20% gain": f"{sum(is_delivered)} of {len(is_delivered)}",
        "median gap closed there": f"{np.median(closed_gaps):.0%}" if closed_gaps else "-",
    }


def format_tables(records: list[Record]) -> str:
    single_loops = [record for record in records if record["size"] == 1]
    columns = {
        "headstart, all": summarize_method(records, "headstart"),
        "headstart, single loops": summarize_method(single_loops, "headstart"),
        "SIMC, single loops": summarize_method(single_loops, "SIMC"),
        "AMIGO, single loops": summarize_method(single_loops, "AMIGO"),
    }
    lines = [f"| | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|"]
    lines += [
        f"| {row} | {' | '.join(c[row] for c in columns.values())} |" for row in columns["headstart, all"]
    ]
    coverage: dict[str, list[bool]] = {}
    for record in records:
        for name, intervals in record["headstart"].get("intervals", {}).items():
            coverage.setdefault(name, []).extend(
                lower - 1e-9 <= truth <= upper + 1e-9 for lower, truth, upper in intervals
            )
    lines += ["", "| 90% interval | covers the truth | count |", "|---|---|---|"]
    lines += [f"| {name} | {np.mean(flags):.0%} | {len(flags)} |" for name, flags in coverage.items()]
    lines += ["", "| plant | median CPU seconds | maximum |", "|---|---|---|"]
    for size in sorted({record["size"] for record in records}):
        seconds = [record["headstart"]["seconds"] for record in records if record["size"] == size]
        lines.append(f"| {size}x{size} | {np.median(seconds):.1f} | {max(seconds):.1f} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("split", choices=SPLITS)
    parser.add_argument("--out", type=Path, required=True, help="directory for the results")
    parser.add_argument("--start", type=int, default=0, help="first case")
    parser.add_argument("--stop", type=int, default=200, help="last case, exclusive")
    arguments = parser.parse_args()
    directory = arguments.out / arguments.split
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(arguments.start, arguments.stop):
        record = run_case(generate_case(arguments.split, index), directory)
        ratios = [np.round(record[name].get("ratios", []), 2) for name in ("headstart", "oracle")]
        print(
            index,
            record["name"],
            record["headstart"]["cause"],
            "error / old: {}, oracle {}".format(*ratios),
            flush=True,
        )
    print(format_tables([json.loads(path.read_text()) for path in sorted(directory.glob("result_*.json"))]))


if __name__ == "__main__":
    main()
