"""A missing extra names the command that installs it."""

import re
import shlex
import sys
from importlib import metadata

import gymnasium
import pytest

import headstart as hs
from headstart.core import extras
from headstart.envs import adapter


def test_install_command_names_the_interpreter_and_the_packages_of_the_extra(monkeypatch):
    monkeypatch.setattr(extras.util, "find_spec", lambda name: True)
    python, *words, package = shlex.split(extras.build_install_command("cluster"))
    assert (python, words) == (sys.executable, ["-m", "pip", "install"])
    assert re.fullmatch(r"distributed>=[\d.]+", package)


def test_install_command_falls_back_to_uv_and_the_source_directory(monkeypatch):
    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setattr(metadata, "requires", raise_not_found)
    words = shlex.split(extras.build_install_command("atari"))
    assert words == ["uv", "pip", "install", "--python", sys.executable, ".[atari]"]


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("ALE/Pong-v5", "ale_py", "ale-py"),
        ("PongNoFrameskip-v4", "ale_py", "ale-py"),
        ("MinAtar/Breakout-v1", "minatar.gym", "minatar"),
        ("FetchReach-v4", "gymnasium_robotics", "gymnasium-robotics"),
        ("gymnasium_robotics:FetchReach-v4", "gymnasium_robotics", "gymnasium-robotics"),
        ("headstart/SlipperyPush-v0", "gymnasium_robotics", "gymnasium-robotics"),
        ("HalfCheetah-v5", "gymnasium.envs.mujoco.half_cheetah_v5", "mujoco"),
    ],
)
def test_environment_error_names_the_missing_extra(name, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    if name in gymnasium.registry and not name.startswith(("headstart", "Half")):
        monkeypatch.delitem(gymnasium.registry, name)
    with pytest.raises(hs.InputError, match=f'pip install .*"{package}'), adapter.open_environment(name):
        pass


def test_unknown_environment_id_suggests_no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", sys)
    with (
        pytest.raises(hs.InputError, match="ALE/Nothing-v5") as error,
        adapter.open_environment("ALE/Nothing-v5"),
    ):
        pass
    assert "pip install" not in str(error.value)
