"""Resolution of the column names in the options to the columns of a table."""

from collections import Counter
from dataclasses import dataclass

from headstart.core.errors import InputError
from headstart.core.expressions import Expression
from headstart.core.names import find_matching_indices, format_names, get_column_index
from headstart.data.objective import ObjectiveSpec, parse_objective
from headstart.data.options import LogOptions


@dataclass(frozen=True)
class ColumnRoles:
    """The role of each requested column. Names keep the user's spelling, which is the same for all files."""

    observation_names: list[str]
    action_names: list[str]
    objective: ObjectiveSpec
    requested_columns: dict[str, str]  # column name -> the first flag that requested it

    def get_logged_column(self, expression: Expression | None) -> str | None:
        """Return the column if `expression` is only a logged reward or flag, which belongs to row t."""
        term = expression.term if expression else None
        if isinstance(term, str) and term not in (*self.observation_names, *self.action_names):
            return term
        return None

    @property
    def expressions(self) -> list[Expression]:
        """The reward expression and the end conditions."""
        return [*filter(None, [self.objective.reward]), *self.objective.end_conditions]

    @property
    def logged_columns(self) -> list[str]:
        """The columns that contain logged rewards or end flags."""
        return list(filter(None, map(self.get_logged_column, self.expressions)))

    @property
    def end_flag_columns(self) -> list[str]:
        return list(filter(None, map(self.get_logged_column, self.objective.end_conditions)))

    @property
    def float32_columns(self) -> set[str]:
        """The observations that no expression uses, which need only the precision of a policy's input."""
        return set(self.observation_names).difference(
            *(expression.columns for expression in self.expressions)
        )


def resolve_column_roles(column_names: list[str], source_name: str, options: LogOptions) -> ColumnRoles:
    """Match the names and indices in `options` to `column_names`."""
    names_by_index: dict[int, str] = {}
    requested_columns: dict[str, str] = {}

    def resolve_column(name: str, flag: str) -> str:
        index = get_column_index(name, column_names, f"{source_name}: {flag}")
        is_given_by_index = not find_matching_indices(name, column_names)
        if is_given_by_index and column_names.count(column_names[index]) == 1:
            name = column_names[index]
        name = names_by_index.setdefault(index, name)
        requested_columns.setdefault(name, flag)
        return name

    if not options.obs or not options.action:
        raise InputError(
            f"{source_name}: name the observation columns with --obs and the action columns with --action. "
            f"The columns are {format_names(column_names)}."
        )
    observation_names = [resolve_column(name, "--obs") for name in options.obs]
    action_names = [resolve_column(name, "--action") for name in options.action]
    for name, count in Counter(observation_names + action_names).items():
        if count > 1:
            raise InputError(f"{name!r} is named twice among --obs and --action. Name each column once.")
    if options.discrete and len(action_names) > 1:
        raise InputError(f"--discrete expects 1 --action column of action ids; got {len(action_names)}.")
    objective = parse_objective(options, column_names, resolve_column)
    return ColumnRoles(observation_names, action_names, objective, requested_columns)
