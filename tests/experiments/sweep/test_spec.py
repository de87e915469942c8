import numpy as np
import pytest

from headstart.experiments.sweep.spec import SweepSpec


def test_spec_crosses_the_grid_with_samples_that_are_stable_as_their_count_grows():
    random = {"rate": {"log-uniform": [1e-4, 1e-2]}, "size": {"integers": [1, 2]}, "kind": ["a", "b"]}
    small, large = (
        SweepSpec.from_table({"grid": {"x": [1, 2]}, "random": random, "samples": count}, "").settings
        for count in (3, 200)
    )
    assert (len(small), large[:6]) == (6, small)
    assert np.median([np.log10(setting["rate"]) for setting in large]) == pytest.approx(-3, abs=0.2)
    assert {(setting["size"], setting["kind"]) for setting in large} == {
        (1, "a"),
        (1, "b"),
        (2, "a"),
        (2, "b"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "varies nothing"),
        ("[grid]\nexpansions = 3", "'expansions' should be a list"),
        ("[grid]\nexpansion = [3]", "Did you mean 'expansions'"),
        ("[grid]\nexpansions = [3, 0]", "--expansions: 0 must be at least 1"),
        ("[random]\nridge = {log_uniform = [0, 1]}", "lower end first"),
        ("samples = 100000\n[random]\nridge = {uniform = [0, 1]}", "at most 10,000"),
        ("rig = true\n[grid]\nridge = [1]", "`rig`"),
    ],
)
def test_invalid_sweep_is_rejected_before_any_output(text, message, run_cli, tmp_path):
    (tmp_path / "sweep.toml").write_text(f'method = "cmax"\nenv = "headstart/IcyGrid-v0"\n{text}')
    status, _, stderr = run_cli("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out")
    assert (status, message in stderr, (tmp_path / "out").exists()) == (2, True, False)
