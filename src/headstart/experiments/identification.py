"""Identification of a log from end to end: the model, its summary and its directory."""

import time
from pathlib import Path

from headstart.core.errors import InputError
from headstart.data.audit import collect_warnings
from headstart.data.log import Log
from headstart.data.prepare import select_model_rate, validate_log
from headstart.dynamics.identification import records
from headstart.dynamics.identification.controller import identify_controllers
from headstart.dynamics.identification.diagnostics import diagnose_loops
from headstart.dynamics.identification.identified_model import IdentifiedModel, encode_model
from headstart.dynamics.identification.identify import identify_plant, select_usable_recordings
from headstart.dynamics.identification.plant_log import create_recordings, get_row_period
from headstart.dynamics.identification.setpoint_detection import infer_signal_roles
from headstart.dynamics.identification.simulator import select_simulator
from headstart.reporting.identification import render_identification_report
from headstart.reporting.model_fit import measure_model_fit
from headstart.storage.run_directory import RunDirectory
from headstart.storage.run_kind import RunKind


def run_identification(log: Log, output_directory: Path | None, seed: int) -> IdentifiedModel:
    """Identify `log`. An `output_directory` is checked and locked before any work is done."""
    if seed < 0:
        raise InputError(f"Expected --seed >= 0; got {seed}.")
    validate_log(log)
    if output_directory is None:
        return _identify_log(log, None, seed)
    directory = RunDirectory(output_directory)
    with directory.lock_model():
        return _identify_log(log, directory, seed)


def _identify_log(log: Log, directory: RunDirectory | None, seed: int) -> IdentifiedModel:
    start_time = time.monotonic()
    log = select_model_rate(log)
    roles, notes = infer_signal_roles(log)
    period = get_row_period(log)
    recordings = select_usable_recordings(create_recordings(log, roles), period)
    result = identify_plant(recordings, period)
    simulator = select_simulator(result, recordings, seed)
    bounds = None
    if not log.actions_with_inferred_bounds:
        bounds = list(zip(*log.action_space.describe_actions()["bounds"].values(), strict=True))
    diagnostics = diagnose_loops(recordings, period, result.valves, bounds)
    fit = measure_model_fit(roles, recordings, result.model, simulator, log.period is not None)
    if log.period is None:
        notes.append("The log has no period, so times are in steps. Give --time or --period for seconds.")
    summary = {
        "kind": RunKind.IDENTIFICATION.value,
        "period": log.period,
        "rows": sum(recording.row_count for recording in recordings),
        "observations": roles.observation_names,
        "actions": roles.action_names,
        "outputs": roles.output_names,
        "disturbances": roles.disturbance_names,
        "setpoints": dict(roles.setpoints),
        "is_identifiable": result.is_identifiable,
        "simulator": "linear" if simulator is result.model else "nonlinear",
        "channels": records.create_channel_records(result, roles),
        "proposed_tests": records.create_step_test_records(result, roles),
        "fit": [
            {
                "output": output.name,
                "simulation_fit": output.fit,
                "simulation_rmse": output.rmse,
                "prediction_deviation": noise.innovation_deviation,
                "noise_deviation": noise.measurement_deviation,
            }
            for output, noise in zip(fit.outputs, result.model.noise_models, strict=True)
        ],
        "old_tuning": records.create_controller_records(
            identify_controllers(recordings, period, bounds), roles
        ),
        "diagnostics": records.create_diagnostic_records(diagnostics, roles, result.is_identifiable),
        "notes": notes + collect_warnings(log),
        "seconds": round(time.monotonic() - start_time, 2),
    }
    model = IdentifiedModel(roles, simulator, log.steps_per_period, records.convert_to_json(summary))
    if directory:
        report = render_identification_report(
            roles, recordings, result, diagnostics, model.summary, simulator
        )
        directory.write_model(encode_model(model), model.summary, report)
    return model
