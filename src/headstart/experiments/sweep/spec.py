"""A sweep's file: the options that its trials share, and those that vary."""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from headstart.core.config import Config, declare_option
from headstart.core.errors import InputError

MAX_TRIALS = 10_000
MAX_BOUND = 2**63  # of the ends of a range
DISTRIBUTIONS = ("uniform", "log_uniform", "integers")


class SweepConfig(Config):
    sample_count: int = declare_option(10, "Random samples per grid point.", key="samples", at_least=1)
    seed_count: int = declare_option(1, "Runs of each setting.", key="seeds", at_least=1)
    episode_count: int = declare_option(
        10, "Episodes that score an online trial.", key="episodes", at_least=1
    )
    search_seed: int = declare_option(0, "Seed of the random samples.", at_least=0)


@dataclass(frozen=True)
class SweepSpec:
    shared_options: dict[str, Any]
    settings: list[dict[str, Any]]  # each holds values of the varied options
    config: SweepConfig

    @classmethod
    def from_table(cls, table: Mapping[str, Any], source: object) -> Self:
        """`source` names the table in error messages."""
        grid, random = _get_section(table, "grid", source), _get_section(table, "random", source)
        _validate_sections(grid, random, source)
        config = SweepConfig.from_options(table)
        own_keys = ("grid", "random", *SweepConfig.get_declared_options())
        sample_count = config.sample_count if random else 1
        trial_count = math.prod(map(len, grid.values())) * sample_count * config.seed_count
        if trial_count > MAX_TRIALS:
            raise InputError(f"{source} defines {trial_count:,} trials; expected at most {MAX_TRIALS:,}.")
        # A value depends only on its key and its sample index, so raising `samples` keeps earlier trials.
        samples = [
            {
                key: _sample_value(key, spec, [config.search_seed, index], source)
                for key, spec in random.items()
            }
            for index in range(sample_count)
        ]
        points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        settings = [point | sample for sample in samples for point in points]
        unique_settings = {json.dumps(setting, default=str): setting for setting in settings}
        shared_options = {key: value for key, value in table.items() if key not in own_keys}
        return cls(shared_options, list(unique_settings.values()), config)

    def list_trial_options(self, setting: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the complete options of each seed of `setting`."""
        options = self.shared_options | dict(setting)
        if not isinstance(first_seed := options.get("seed", 0), int):
            raise InputError(f"--seed: {first_seed!r} is not a whole number.")
        return [options | {"seed": first_seed + offset} for offset in range(self.config.seed_count)]


def _get_section(table: Mapping[str, Any], name: str, source: object) -> dict[str, Any]:
    if not isinstance(section := table.get(name, {}), dict):
        raise InputError(f"{source}: {name!r} should be a table, [{name}]; got {section!r:.60}.")
    return {key.replace("-", "_"): value for key, value in section.items()}


def _validate_sections(grid: Mapping[str, Any], random: Mapping[str, Any], source: object) -> None:
    if not grid and not random:
        raise InputError(f"{source} varies nothing. Give it a [grid] or a [random] table.")
    for key, values in grid.items():
        if key in random:
            raise InputError(f"{source}: {key!r} is in both [grid] and [random].")
        if not (isinstance(values, list) and values):
            raise InputError(f"{source}: in [grid], {key!r} should be a list of values; got {values!r:.60}.")


def _sample_value(key: str, spec: Any, seed: list[int], source: object) -> Any:
    rng = np.random.default_rng([*seed, zlib.crc32(key.encode())])
    if isinstance(spec, list) and spec:
        return spec[rng.integers(len(spec))]
    if isinstance(spec, dict) and len(spec) == 1:
        ((distribution, bounds),) = spec.items()
        match distribution.replace("-", "_"), bounds:
            case "uniform", [int() | float() as low, int() | float() as high] if (
                -MAX_BOUND < low < high < MAX_BOUND
            ):
                return rng.uniform(low, high)
            case "log_uniform", [int() | float() as low, int() | float() as high] if (
                0 < low < high < MAX_BOUND
            ):
                return math.exp(rng.uniform(math.log(low), math.log(high)))
            case "integers", [int() as first, int() as last] if -MAX_BOUND < first <= last < MAX_BOUND:
                return int(rng.integers(first, last + 1))
    raise InputError(
        f"{source}: in [random], {key!r} should be a list of choices, or a range such as "
        f"{{log_uniform = [1e-4, 1e-2]}}, with one of {', '.join(DISTRIBUTIONS)} and the lower end first; "
        f"got {spec!r:.60}."
    )
