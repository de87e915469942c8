"""Options, declared once and validated alike from Python, the command line and TOML.

A `Config` holds options and nested groups of options. Users see one flat namespace of keys:
`SAC(discount=0.9)` routes `discount` to every group that declares that key.
"""

import dataclasses
import typing
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from headstart.core.errors import InputError
from headstart.core.option_values import convert_value, validate_limits


class Option(NamedTuple):
    """One declared option. `key` is its keyword, its TOML and stored key and, with hyphens, its flag."""

    key: str
    annotation: Any
    default: Any
    help: str
    metavar: str | None
    is_common: bool
    limits: Mapping[str, float]


class _Group(NamedTuple):
    config_class: type[Config]
    defaults: Mapping[str, Any]
    fixed: Mapping[str, Any]


def declare_option[T](
    default: T,
    help: str,
    metavar: str | None = None,
    *,
    key: str | None = None,
    is_common: bool = False,
    **limits: float,
) -> T:
    """Declare an option of a `Config`.

    Args:
        key: The public name, where it differs from the field name.
        is_common: List it in the first group of `--help`.
        limits: Any of `above`, `at_least`, `below` and `at_most`, applied to each number in the value.
    """
    option = Option(key or "", None, default, help, metavar, is_common, limits)
    return typing.cast(T, dataclasses.field(metadata={"option": option}))


def declare_group[G: Config](
    config_class: type[G], *, fixed: Mapping[str, Any] = MappingProxyType({}), **defaults: Any
) -> G:
    """Declare a nested group. `defaults` override the group's own; `fixed` options are set and hidden."""
    unknown = (defaults.keys() | fixed.keys()) - config_class.get_declared_options().keys()
    assert not unknown, f"{config_class.__name__} declares no options {sorted(unknown)}"
    return typing.cast(G, dataclasses.field(metadata={"group": _Group(config_class, defaults, fixed)}))


def format_flag(key: str) -> str:
    return "--" + key.replace("_", "-")


class Config:
    """An immutable, hashable set of options, constructed from flat keyword arguments.

    Each value is converted to its annotated type, from text if necessary. Subclasses need no decorator,
    and check combinations of options in `validate_options`.
    """

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        dataclasses.dataclass(frozen=True, init=False)(cls)

    def __init__(self, **options: Any) -> None:
        if unknown := sorted(options.keys() - self.get_declared_options().keys()):
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {unknown[0]!r}")
        options = self.resolve_options(options)
        for name, member in self._get_members().items():
            object.__setattr__(self, name, _build_member(member, options))
        self.validate_options()

    def resolve_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Override to fill in options whose defaults depend on others. `options` are not yet converted."""
        return options

    def validate_options(self) -> None:
        """Override to raise `InputError` for an invalid combination of options."""

    @classmethod
    def get_declared_options(cls) -> dict[str, Option]:
        """Return the public options by key, including those of nested groups."""
        return _get_declared_options(typing.cast(type, cls))

    @classmethod
    def _get_members(cls) -> dict[str, Option | _Group]:
        return _get_members(typing.cast(type, cls))

    @classmethod
    def select_options(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of `options` whose keys this class declares."""
        return {key: options[key] for key in cls.get_declared_options() if key in options}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Construct from the entries of `options` that this class declares, ignoring the others."""
        return cls(**cls.select_options(options))

    def get_options(self) -> dict[str, Any]:
        """Return the value of every public option, by key."""
        options: dict[str, Any] = {}
        for name, member in self._get_members().items():
            value = getattr(self, name)
            if isinstance(member, Option):
                options[member.key] = value
            else:
                nested = {key: item for key, item in value.get_options().items() if key not in member.fixed}
                options = nested | options
        return {key: options[key] for key in self.get_declared_options()}

    def get_active_options(self) -> dict[str, Any]:
        """Return the options that are neither None, empty nor False."""
        options = self.get_options().items()
        return {key: value for key, value in options if value is not False and value not in (None, (), {})}

    def replace_options(self, **options: Any) -> Self:
        """Return a copy with `options` changed."""
        return type(self)(**self.get_options() | options)


@cache
def _get_members(config_class: type) -> dict[str, Option | _Group]:
    """Return the options and groups that `config_class` holds directly, by field name."""
    if config_class is Config:
        return {}
    annotations = typing.get_type_hints(config_class)
    members: dict[str, Option | _Group] = {}
    for field in dataclasses.fields(typing.cast(Any, config_class)):
        if option := field.metadata.get("option"):
            key = option.key or field.name
            members[field.name] = option._replace(key=key, annotation=annotations[field.name])
        else:
            members[field.name] = field.metadata["group"]
    return members


@cache
def _get_declared_options(config_class: type) -> dict[str, Option]:
    members = _get_members(config_class).values()
    options = {member.key: member for member in members if isinstance(member, Option)}
    for group in (member for member in members if isinstance(member, _Group)):
        for key, option in group.config_class.get_declared_options().items():
            if key not in group.fixed:
                options.setdefault(key, option._replace(default=group.defaults.get(key, option.default)))
    return options


def _build_member(member: Option | _Group, options: Mapping[str, Any]) -> Any:
    if isinstance(member, _Group):
        return member.config_class.from_options({**member.defaults, **options, **member.fixed})
    try:
        value = convert_value(options.get(member.key, member.default), member.annotation)
        validate_limits(value, member.limits)
    except ValueError as error:
        raise InputError(f"{format_flag(member.key)}: {error}.") from None
    return value
