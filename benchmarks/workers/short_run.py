"""Profiles one short run. Imports are part of the measurement, so they are inside the functions."""

import json
import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # must be set before onnxruntime loads


def profile_command(config_path, run_directory):
    """Run `headstart train`, recording events in place of its progress bars. Timestamps are Unix times."""
    from headstart.cli.main import main
    from headstart.core.preload import preload_module
    from headstart.storage.run_kind import RunKind

    preload_module("headstart.cli.train")
    timed_events = []
    recorder = nullcontext(lambda event: timed_events.append((time.time(), event)))
    sys.modules["headstart.cli.train"].open_training_bars = lambda: recorder
    status = main(["train", "--config", config_path, "--out", run_directory])
    timestamps = {"end": time.time()}
    if status:
        raise SystemExit(status)
    summary = json.loads(Path(run_directory, "summary.json").read_text())
    if summary["kind"] == RunKind.PLANNING:
        return {"timestamps": timestamps, "rate": summary["real_steps"] / summary["seconds"]}

    last_phase_name = timed_events[-1][1].phase_name
    updates = [(timestamp, event) for timestamp, event in timed_events if event.update_count]
    (first_time, first_event), *_, (last_time, last_event) = (
        (timestamp, event) for timestamp, event in updates if event.phase_name == last_phase_name
    )
    timestamps |= {"first_update": updates[0][0], "last_update": last_time}
    rate = (last_event.update_count - first_event.update_count) / (last_time - first_time)
    return {"timestamps": timestamps, "rate": rate}


def profile_python_api(config_path, run_directory):
    """Time the same run in this process without a run directory, then the policy and its ONNX file."""
    import tomllib

    import jax
    import onnxruntime

    import headstart as hs
    from harness.timing import measure_seconds_per_call
    from headstart.experiments.execution import execute_policy_run
    from headstart.training.config import parse_run_config
    from tasks.linear_plant import compute_proportional_action

    options, start_time = tomllib.loads(Path(config_path).read_text()), time.perf_counter()
    execute_policy_run(parse_run_config(options))
    seconds = time.perf_counter() - start_time
    controller = compute_proportional_action if "controller" in options else None
    policy = hs.load(run_directory, controller=controller)
    examples = policy.guarded_policy.create_example_inputs()
    inputs = {name: jax.device_get(example)[None] for name, example in examples.items()}
    session, obs = onnxruntime.InferenceSession(f"{run_directory}/policy.onnx"), inputs["obs"][0]
    return {
        "python_seconds": seconds,
        "act_microseconds": 1e6 * measure_seconds_per_call(lambda: policy.act(obs), 300),
        "onnx_microseconds": 1e6 * measure_seconds_per_call(lambda: session.run(None, inputs), 300),
    }


def profile_command_and_api(config_path, run_directory):
    return profile_command(config_path, run_directory) | profile_python_api(config_path, run_directory)


if __name__ == "__main__":  # not `dispatch_job`, whose module imports Gymnasium before the preload
    jobs = {function.__name__: function for function in (profile_command, profile_command_and_api)}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
