import pickle

import numpy as np
import pytest

import headstart as hs
from headstart.core.config import Config, declare_group, declare_option


class InnerConfig(Config):
    learning_rate: float = declare_option(0.1, "A rate.", key="rate", above=0)
    size: int = declare_option(1, "A size.")
    mode: str = declare_option("a", "A mode.")


class OuterConfig(Config):
    size: int = declare_option(2, "A size.")
    inner: InnerConfig = declare_group(InnerConfig, rate=0.5, size=2, fixed={"mode": "b"})


def test_flat_keywords_reach_every_group_that_declares_them():
    config = OuterConfig(size="7", rate="0.25")
    assert (config.size, config.inner.size, config.inner.learning_rate) == (7, 7, 0.25)
    assert config.get_options() == {"size": 7, "rate": 0.25}


def test_group_defaults_are_overridden_and_fixed_options_are_hidden():
    assert OuterConfig().inner == InnerConfig(rate=0.5, size=2, mode="b")
    assert {key: option.default for key, option in OuterConfig.get_declared_options().items()} == {
        "size": 2,
        "rate": 0.5,
    }
    for key in ("mode", "learning_rate", "inner"):
        with pytest.raises(TypeError, match=key):
            OuterConfig(**{key: 1})


def test_config_is_immutable_hashable_and_picklable():
    config = OuterConfig(size=3)
    assert {config, pickle.loads(pickle.dumps(config)), OuterConfig().replace_options(size=3)} == {config}
    with pytest.raises(AttributeError):
        config.size = 4


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"mode": "serach"}, "--mode.*'serach'.*search, critic"),
        ({"discount": 1}, "--discount.*below 1"),
        ({"hidden": (64, 0)}, "--hidden: 0.*at least 1"),
        ({"horizon": 2.5}, "--horizon: 2.5"),
        ({"batch_size": 0}, "--batch-size: 0"),
        ({"learning_rate": "0,01"}, "--learning-rate: '0,01'.*point"),
        ({"learning_rate": np.inf}, "--learning-rate: inf"),
        ({"clone_first": "no"}, "--clone-first: 'no'"),
    ],
)
def test_invalid_option_error_names_the_flag_and_the_value(options, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        hs.MOOSE(**options)


def test_options_are_converted_and_override_a_preset():
    options = hs.MOOSE.preset("paper", hidden=["8", "4"]).get_options()
    assert (options["hidden"], options["members"], options["horizon"]) == ((8, 4), 5, 5)


@pytest.mark.parametrize("name", hs.METHODS)
def test_every_method_and_preset_is_rebuilt_from_its_options(name):
    algorithm_class = hs.METHODS[name]
    for algorithm in (algorithm_class(), *map(algorithm_class.preset, algorithm_class.presets)):
        assert algorithm_class(**algorithm.get_options()) == algorithm
