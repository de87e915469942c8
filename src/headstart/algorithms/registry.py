"""The algorithms by name. Each is imported on first use."""

import pkgutil
from collections.abc import Iterator, Mapping

from headstart.algorithms.base import AlgorithmConfig
from headstart.algorithms.import_paths import ALGORITHM_IMPORT_PATHS
from headstart.core.errors import InputError


class AlgorithmRegistry(Mapping[str, type[AlgorithmConfig]]):
    """A read-only mapping from names to classes. `import_paths` are relative to `headstart.algorithms`."""

    def __init__(self, import_paths: Mapping[str, str]) -> None:
        self._import_paths = import_paths

    def __getitem__(self, name: str) -> type[AlgorithmConfig]:
        algorithm_class = pkgutil.resolve_name(f"headstart.algorithms.{self._import_paths[name]}")
        assert algorithm_class.name == name, f"{algorithm_class.name!r} is registered as {name!r}"
        return algorithm_class

    def __contains__(self, name: object) -> bool:
        return name in self._import_paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._import_paths)

    def __len__(self) -> int:
        return len(self._import_paths)

    def __repr__(self) -> str:
        return repr(dict(self))

    def register_policy_schemas(self) -> None:
        """Import every algorithm that can define a class in a policy file. Planners define none."""
        for name, import_path in self._import_paths.items():
            if not import_path.startswith("planning."):
                self[name]


METHODS = AlgorithmRegistry(ALGORITHM_IMPORT_PATHS)


def get_algorithm_class(name: str) -> type[AlgorithmConfig]:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]
