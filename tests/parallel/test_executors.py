"""Sweeps and `auto` on local workers, and on a Dask cluster on the loopback interface."""

import json
import sys
import tomllib

import pytest

import headstart as hs
from headstart.experiments.sweep.spec import SweepSpec
from headstart.experiments.sweep.trials import create_trials
from support.runs import FORMAT_1_DIRECTORY, read_summary
from support.toys import LAG_OBJECTIVE, LagPlant
from support.worker_tasks import CRASHING_GRID, LINE_MODEL

SHORT_FIT_PATCH = "headstart.evaluation.fitted_q.MAX_UPDATE_COUNT", 100  # no test needs an accurate estimate


@pytest.fixture(scope="module")
def cluster_address():
    from distributed import Client, LocalCluster

    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=0
    ) as cluster:
        with Client(cluster, set_as_default=False) as client:
            client.run(lambda: pytest.MonkeyPatch().setattr(*SHORT_FIT_PATCH))
        yield cluster.scheduler_address


def create_lag_log():
    plant = LagPlant(load=1)
    table = plant.simulate_table(plant.compute_detuned_action)
    return hs.read_log(table, action="valve", episode="run", **LAG_OBJECTIVE)


def get_trial_mtimes(sweep_directory):
    return {path: path.stat().st_mtime_ns for path in sweep_directory.glob("trial-*/summary.json")}


def test_cluster_without_the_extra_is_one_message(run_cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "dask", None)  # so no connection is attempted
    sweep_path = tmp_path / "sweep.toml"
    sweep_path.write_text('method = "cmax"\nenv = "headstart/IcyGrid-v0"\n[grid]\nexpansions = [3]')
    status, _, stderr = run_cli("sweep", sweep_path, "--out", tmp_path / "out", "--cluster", "unused")
    assert (status, stderr.count("\n"), "cluster extra" in stderr) == (2, 1, True)


def test_sweep_survives_a_killed_worker_and_failed_trials_and_skips_finished_ones(
    run_cli, cluster_address, tmp_path
):
    sweep_path, output_directory, marker_path = (tmp_path / name for name in ("sweep.toml", "out", "marker"))
    sweep_text = (
        f'env = "{CRASHING_GRID}"\nenv-option = {{marker_path = "{marker_path}"}}\nepisodes = 2\nseeds = 2\n'
        '[grid]\nmethod = ["cmax", "cmax-pp"]\ntolerance = [0.5]\n'
    )
    sweep_path.write_text(sweep_text)
    assert run_cli("sweep", sweep_path, "--out", output_directory, "--workers", 2)[0] == 0
    assert set(json.loads(marker_path.read_text())) == {"127.0.0.1"}
    summary = read_summary(output_directory)
    best, second_best = summary["settings"]
    assert (best["iqm"] >= second_best["iqm"], summary["best"]) == (True, best["runs"][0])
    expected_mtimes = get_trial_mtimes(output_directory)
    assert len(expected_mtimes) == 4

    sweep_path.write_text(f'{sweep_text}env = ["{CRASHING_GRID}", "Nowhere-v0"]')
    status, _, stderr = run_cli("sweep", sweep_path, "--out", output_directory, "--cluster", cluster_address)
    error_count = sum("Nowhere-v0" in line for line in stderr.splitlines())
    assert (status, error_count, read_summary(output_directory)["failed"]) == (0, 2, 4)
    assert get_trial_mtimes(output_directory) == expected_mtimes


def test_unreached_goal_ranks_last_and_different_tasks_have_no_best(cluster_address, tmp_path):
    options = {"method": "rtaa", "model": LINE_MODEL}
    summary = hs.sweep(options | {"grid": {"steps": [3, 99]}}, tmp_path, cluster=cluster_address)
    rows = [(row["iqm"], row["fault"]) for row in summary["settings"]]
    assert rows == [(-9, ""), (-3, "it never reached the goal")]
    summary = hs.sweep(options | {"grid": {"max_steps": [50, 99]}}, tmp_path, cluster=cluster_address)
    assert (summary["best"], "differ in max_steps" in summary["finding"]) == (None, True)
    with pytest.raises(hs.InputError, match="already holds a sweep"):
        hs.train_seeds("rtaa", seeds=1, out=tmp_path, model=LINE_MODEL, steps=None)


def test_offline_trials_need_no_shared_disk_and_are_ranked_by_their_verdict(cluster_address, tmp_path):
    hs.write_log(log := create_lag_log(), log_path := tmp_path / "log.parquet")
    options = {"method": "bc", "data": [str(log_path)], "updates": 50, "minutes": 0.5}
    summary = hs.sweep(
        options | {"grid": {"judge": [False, True]}},
        tmp_path / "out",
        cluster=cluster_address,
        on_trial=lambda *counts: log_path.unlink(missing_ok=True),
    )
    evaluated, unevaluated = summary["settings"]
    run_path = tmp_path / "out" / evaluated["runs"][0]
    verdict = read_summary(run_path)["verdict"]
    assert evaluated["rank_by"] == verdict["low"] - verdict["logged_return"]
    assert unevaluated["fault"] == "it was not evaluated"
    assert hs.load(run_path).act(log.obs[0]).shape == (1,)


def test_initial_world_model_run_is_sent_to_the_worker(cluster_address, tmp_path):
    initial_run = FORMAT_1_DIRECTORY / "online/planet"
    options = tomllib.loads((initial_run / "config.toml").read_text())
    options |= {"init": str(initial_run), "steps": 4, "episodes": 1, "grid": {"noise": [0.1]}}
    ((first, second),) = create_trials(SweepSpec.from_table(options | {"seeds": 2}, "sweep"), "sweep")
    assert first.initial_runs is second.initial_runs  # one copy for all trials
    best_name = hs.sweep(options, tmp_path, cluster=cluster_address)["best"]
    assert "started from the model" in " ".join(read_summary(tmp_path / best_name)["notes"])
    with pytest.raises(hs.InputError, match=f"such as .*{best_name}"):
        hs.load(tmp_path)


def test_auto_trains_its_candidates_on_the_cluster(cluster_address, monkeypatch, tmp_path):
    monkeypatch.setattr(*SHORT_FIT_PATCH)
    local_phase_names = set()
    run = hs.train(
        hs.Auto(candidates=("iql",), hidden=(16,)),
        create_lag_log(),
        out=tmp_path,
        updates=100,
        cluster=cluster_address,
        on_progress=lambda event: local_phase_names.add(event.phase_name),
    )
    (iql,) = (candidate for candidate in run.summary["candidates"] if candidate["method"] == "iql")
    assert (iql["updates"] in (30, 100), iql["estimate"] is not None) == (True, True)
    assert ("bc policy" in local_phase_names, "iql policy" in local_phase_names) == (True, False)
