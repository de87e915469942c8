"""Running the unfinished trials of a sweep, and writing its summary and report."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from headstart.experiments.run_scores import RunScore
from headstart.experiments.sweep.ranking import SettingResult, score_setting, summarize_sweep
from headstart.experiments.sweep.spec import SweepSpec
from headstart.experiments.sweep.trials import SweepTrial, create_trials, run_trial, store_run_files
from headstart.parallel.executor_config import ExecutorConfig
from headstart.parallel.executors import open_executor
from headstart.storage.run_directory import REPORT_FILE, SUMMARY_FILE, RunDirectory

type TrialCallback = Callable[[int, int], None]  # takes the finished and the total number of trials


def run_sweep(
    spec: SweepSpec,
    source: object,
    directory: RunDirectory,
    execution: ExecutorConfig,
    on_trial: TrialCallback,
) -> dict[str, Any]:
    """Return the summary. `source` names the sweep in error messages."""
    from headstart.reporting.comparison import render_sweep_report  # slow to import

    trials_by_setting, episode_count = create_trials(spec, source), spec.config.episode_count
    # Every setting's first seed precedes any second, so that workers don't compile the same program at once.
    trials = {trial.name: trial for trial in chain.from_iterable(zip(*trials_by_setting, strict=True))}
    with directory.lock_collection("a sweep"):
        errors = _run_unfinished_trials(list(trials.values()), directory, execution, episode_count, on_trial)
        results = []
        for setting, setting_trials in zip(spec.settings, trials_by_setting, strict=True):
            names = [trial.name for trial in setting_trials]
            if failed_names := [name for name in names if name in errors]:
                results.append(SettingResult(setting, names, error=errors[failed_names[0]]))
            else:
                runs = [RunScore.from_directory(directory.path / name) for name in names]
                results.append(score_setting(setting, names, runs, episode_count))
        summary = summarize_sweep(results, len(errors))
        directory.write_summary(summary)
        directory.write_file(REPORT_FILE, render_sweep_report(summary))
    return summary


def _run_unfinished_trials(
    trials: Sequence[SweepTrial],
    directory: RunDirectory,
    execution: ExecutorConfig,
    episode_count: int,
    on_trial: TrialCallback,
) -> dict[str, str]:
    """Return the error messages of the trials that failed, by name."""
    unfinished = [trial for trial in trials if not (directory.path / trial.name / SUMMARY_FILE).exists()]
    finished_count, errors = len(trials) - len(unfinished), dict[str, str]()
    if not unfinished:
        on_trial(finished_count, len(trials))
        return errors
    with open_executor(execution, len(unfinished)) as executor:  # it may refuse, before any progress is shown
        on_trial(finished_count, len(trials))
        inputs = {id(value): value for trial in unfinished for value in (trial.log, trial.initial_runs)}
        handles = {key: executor.share_value(value) if value else value for key, value in inputs.items()}
        calls = {
            trial.name: (
                trial.options,
                handles[id(trial.log)],
                handles[id(trial.initial_runs)],
                episode_count,
            )
            for trial in unfinished
        }
        for name, result in executor.map_unordered(run_trial, calls):
            if isinstance(result, BaseException):
                errors[name] = str(result)
            else:
                store_run_files(directory.path / name, result)
            finished_count += 1
            on_trial(finished_count, len(trials))
    return errors
