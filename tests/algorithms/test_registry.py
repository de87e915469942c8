import inspect
import sys
from abc import ABC
from typing import Generic

import pytest

import headstart as hs
from headstart.algorithms import offline
from headstart.algorithms.auto import CandidateName
from headstart.algorithms.import_paths import ALGORITHM_IMPORT_PATHS
from headstart.core.option_values import get_literal_choices
from headstart.training.selection.candidates import FIRST_ROUND_FRACTIONS
from support.toys import create_level_log


def test_new_algorithm_takes_one_file_and_one_registry_line(run_cli, tmp_path, monkeypatch):
    source = inspect.getsource(sys.modules[hs.BC.__module__]).replace("class BC", "class NewBC")
    new_lines = 'name = "new-bc"\n    extra: int = declare_option(0, "A new option.")'
    (tmp_path / "new_bc.py").write_text(source.replace('name = "bc"', new_lines))
    monkeypatch.setattr(offline, "__path__", [str(tmp_path), *offline.__path__])
    monkeypatch.setitem(ALGORITHM_IMPORT_PATHS, "new-bc", "offline.new_bc:NewBC")
    assert "new-bc" in hs.METHODS
    assert "headstart.algorithms.offline.new_bc" not in sys.modules

    assert "new-bc" in run_cli("methods")[1]
    hs.write_log(create_level_log(), tmp_path / "log.parquet")
    options = "--data", tmp_path / "log.parquet", "--hidden", 16, "--updates", 1, "--no-judge"
    assert run_cli("train", "new-bc", *options, "--extra", 3, "--out", tmp_path / "run")[0] == 0
    assert hs.load(tmp_path / "run").metadata["settings"]["extra"] == 3


@pytest.mark.parametrize("algorithm_class", hs.METHODS.values())
def test_algorithm_is_public_final_and_uses_no_mixins(algorithm_class):
    assert getattr(hs, algorithm_class.__name__) is algorithm_class
    assert algorithm_class.__final__
    for ancestor in algorithm_class.__mro__:
        assert len(set(ancestor.__bases__) - {ABC, Generic}) <= 1


def test_candidates_option_lists_what_auto_tries():
    assert set(get_literal_choices(CandidateName)) == {"pi", *FIRST_ROUND_FRACTIONS}
