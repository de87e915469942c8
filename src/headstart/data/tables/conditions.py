"""Row selection by --where, and the marking of rows in manual mode by --manual or a mode column."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.expressions import Expression
from headstart.core.names import find_matching_indices, format_names, get_column_index
from headstart.data.options import LogOptions
from headstart.data.tables.modes import MANUAL_LABELS, find_action_mode, find_mode_columns, normalize_labels
from headstart.data.tables.roles import ColumnRoles
from headstart.data.tables.rows import Rows, RowSelection, read_rows
from headstart.data.tables.table import LINE_COLUMN, Table

type Columns = Mapping[str, NDArray[Any]]

EXCLUDED_REASON = "excluded by --where"  # a key in JSON output
KEY_PREFIX = "\0"  # of derived columns; no name in a table contains it
QUOTING_ADVICE = "Put text in quotes, as in \"Mode == 'AUTO'\"."


class ConditionColumn(NamedTuple):
    """An operand of a condition: a column's numbers or, with `labels`, whether it contains one of them."""

    name: str
    flag: str  # the option that refers to it; empty for a recognized mode column
    labels: tuple[str, ...] = ()


class RowConditions:
    """The parsed conditions. Their expressions refer to the keys of `columns`."""

    def __init__(
        self,
        options: LogOptions,
        names: Sequence[str],
        action_names: Sequence[str],
        mode_names: Sequence[str],
    ) -> None:
        self.options = options
        self.names = names
        self.columns: dict[str, ConditionColumn] = {}
        self.seen_labels: defaultdict[str, set[str]] = defaultdict(set)
        self.conditions = (
            self._parse_condition(options.where, "--where").split_conjunction() if options.where else []
        )
        self.manual_conditions: list[Expression | None]  # for each action
        if options.manual:
            self.manual_conditions = [self._parse_condition(options.manual, "--manual")] * len(action_names)
        else:
            where_names = {column.name for column in self.columns.values()}
            selected_modes = [name for name in mode_names if name in where_names]
            fallback = selected_modes[0] if len(selected_modes) == 1 else None
            modes = [find_action_mode(name, mode_names) or fallback for name in action_names]
            self.manual_conditions = [self._create_mode_condition(name) if name else None for name in modes]
        self.mode_names = self._get_names(list(filter(None, self.manual_conditions)))

    @property
    def required_keys(self) -> set[str]:
        """The keys of the columns that `select_rows` needs."""
        expressions = [*self.conditions, *filter(None, self.manual_conditions)]
        return {key for expression in expressions for key in expression.columns}

    def find_column_index(self, table: Table, key: str) -> int:
        return table.get_column_index(self.columns[key].name, self.columns[key].flag or "the mode column")

    def parse_cells(self, key: str, table: Table, cells: pl.Series, line_numbers: pl.Series) -> NDArray[Any]:
        """Return the values of the column `key`, given the cells of the table's column that it refers to."""
        column = self.columns[key]
        if not column.labels:
            try:
                return table.parse_column(cells, line_numbers, column.name, self.options)
            except InputError as error:
                raise InputError(f"{column.flag}: {error} {QUOTING_ADVICE}") from None
        if column.flag:
            self.seen_labels[column.name].update(
                cells.cast(pl.String).str.strip_chars().fill_null("").unique()
            )
        labels = normalize_labels(pl.Series(column.labels))
        return normalize_labels(cells).is_in(labels.to_list()).cast(pl.Float64).to_numpy()

    def validate_labels(self) -> None:
        """Raise `InputError` if a condition compares with a label that no parsed cell contains."""
        for column in self.columns.values():
            seen_labels = sorted(self.seen_labels[column.name])
            normalized_labels = {label.lower() for label in seen_labels}
            for label in column.labels if column.flag else ():
                if label.strip().lower() not in normalized_labels:
                    raise InputError(
                        f"{column.flag}: {column.name!r} is never {label!r}. "
                        f"Its values are {format_names(seen_labels)}."
                    )

    def remove_conditions(self, keys: Collection[str]) -> list[Expression]:
        """Remove and return the parts of --where that use only the columns `keys`, and not the mode."""
        removed = [
            item
            for item in self.conditions
            if item.columns <= set(keys) and not self._is_mode_condition(item)
        ]
        self.conditions = [item for item in self.conditions if item not in removed]
        return removed

    def evaluate_conditions(
        self, conditions: Sequence[Expression], values: Columns, row_count: int
    ) -> NDArray[np.bool_]:
        """Return a mask of the rows that satisfy all `conditions`. NaN counts as false."""
        mask = np.ones(row_count, bool)
        with np.errstate(all="ignore"):
            for condition in conditions:
                mask &= np.nan_to_num(condition.compute_value(values, np)) != 0
        return mask

    def select_rows(self, values: Columns, row_count: int) -> RowSelection:
        is_manual = np.zeros((row_count, len(self.manual_conditions)), bool)
        for index, condition in enumerate(self.manual_conditions):
            if condition:
                is_manual[:, index] = self.evaluate_conditions([condition], values, row_count)
        is_selected = self.evaluate_conditions(self.conditions, values, row_count)
        other_conditions = [item for item in self.conditions if not self._is_mode_condition(item)]
        is_valid = self.evaluate_conditions(other_conditions, values, row_count)
        return RowSelection(is_selected, is_selected | (is_valid & is_manual.any(axis=1)), is_manual)

    def describe_modes(self, selection: RowSelection) -> list[str]:
        """Return a note on the rows in manual mode, if there are any or --manual expects some."""
        fraction = (selection.is_manual.any(axis=1) & selection.is_usable).mean()
        if not fraction:
            return ["No row satisfies --manual."] if self.options.manual else []
        source = "--manual" if self.options.manual else format_names(sorted(self.mode_names))
        return [
            f"According to {source}, {100 * fraction:.3g}% of the rows are in manual mode. They are used for "
            "identification, and do not count toward the present controller's score."
        ]

    def _get_names(self, expressions: Sequence[Expression]) -> set[str]:
        return {self.columns[key].name for expression in expressions for key in expression.columns}

    def _is_mode_condition(self, condition: Expression) -> bool:
        return bool(condition.columns) and self._get_names([condition]) <= self.mode_names

    def _add_column(self, column: ConditionColumn) -> str:
        key = f"{KEY_PREFIX}{len(self.columns)}"
        self.columns[key] = column
        return key

    def _create_mode_condition(self, name: str) -> Expression:
        return Expression(self._add_column(ConditionColumn(name, "", tuple(sorted(MANUAL_LABELS)))))

    def _parse_condition(self, text: str, flag: str) -> Expression:
        def resolve_labels(name: str, labels: tuple[str, ...]) -> str:
            try:
                index = get_column_index(name, self.names, flag)
            except InputError as error:
                raise InputError(f"{error} {QUOTING_ADVICE}") from None
            return self._add_column(ConditionColumn(self.names[index], flag, labels))

        def resolve_column(name: str) -> str:
            return name if name in self.columns else resolve_labels(name, ())

        if not text.isidentifier() and find_matching_indices(text, self.names):
            text = f"`{text}`"
        return Expression.parse_text(text, resolve_column, flag, resolve_labels)


def read_selected_rows(tables: Sequence[Table], roles: ColumnRoles, options: LogOptions) -> Rows:
    """Read the rows of wide tables, with their `selection` if there is a condition or a mode column."""
    mode_names = [
        name
        for name in find_mode_columns(tables[0])
        if all(len(find_matching_indices(name, table.column_names)) == 1 for table in tables)
    ]
    conditions = RowConditions(options, tables[0].column_names, roles.action_names, mode_names)
    if not (conditions.conditions or any(conditions.manual_conditions)):
        return read_rows(
            tables, roles.requested_columns, options, roles.float32_columns, roles.end_flag_columns
        )
    # The masks pass through `read_rows` as additional columns, so that they are reordered with the rows.
    mask_names = [f"{KEY_PREFIX}{index}" for index in range(2 + len(roles.action_names))]
    rows = read_rows(
        [_append_masks(table, conditions, roles, mask_names) for table in tables],
        roles.requested_columns | dict.fromkeys(mask_names, "--where"),
        options,
        roles.float32_columns | set(mask_names),
        roles.end_flag_columns,
    )
    conditions.validate_labels()
    is_selected, is_usable, *is_manual = (rows.columns.pop(name) == 1 for name in mask_names)
    selection = RowSelection(is_selected, is_usable, np.column_stack(is_manual))
    return replace(rows, selection=selection, notes=(*rows.notes, *conditions.describe_modes(selection)))


def _append_masks(
    table: Table, conditions: RowConditions, roles: ColumnRoles, mask_names: list[str]
) -> Table:
    """Return `table` with the columns of a `RowSelection`. Unusable rows are blanked, and so never parsed."""
    indices = {key: conditions.find_column_index(table, key) for key in conditions.required_keys}
    signal_columns = [str(table.get_column_index(*item)) for item in roles.requested_columns.items()]
    column_count = len(table.column_names)

    def iterate_chunks(float_indices: set[int]) -> Iterator[pl.DataFrame]:
        own_indices = {index for index in float_indices if index < column_count} - set(indices.values())
        for chunk in table.iterate_chunks(own_indices):
            values = {
                key: conditions.parse_cells(key, table, chunk[str(index)], chunk[LINE_COLUMN])
                for key, index in indices.items()
            }
            is_selected, is_usable, is_manual = conditions.select_rows(values, len(chunk))
            masks = enumerate([is_selected, is_usable, *is_manual.T], start=column_count)
            yield chunk.with_columns(
                pl.when(pl.Series(is_usable)).then(pl.col(signal_columns)).name.keep(),
                *(pl.Series(str(index), np.ascontiguousarray(mask)) for index, mask in masks),
            )

    return replace(table, column_names=[*table.column_names, *mask_names], iterate_chunks=iterate_chunks)
