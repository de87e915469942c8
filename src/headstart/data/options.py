"""Options for reading a log."""

from typing import Any, Literal

from headstart.core.config import Config, declare_option
from headstart.core.errors import InputError
from headstart.core.option_values import Range

SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
# Alternative spellings of the values of `time_unit` and `date_order`.
CANONICAL_SPELLINGS = {
    "nanoseconds": "ns", "microseconds": "us", "μs": "us", "milliseconds": "ms", "msec": "ms", "seconds": "s",
    "sec": "s", "secs": "s", "minutes": "min", "mins": "min",
    "hour": "h", "hrs": "h", "hours": "h", "hr": "h", "days": "d",
    "day-first": "day", "dmy": "day", "month-first": "month", "mdy": "month",
}  # fmt: skip


class LogOptions(Config):
    """How to read a table as a log. Datasets in a known format need none of these options."""

    obs: tuple[str, ...] = declare_option((), "Observation columns.", "COL", is_common=True)
    action: tuple[str, ...] = declare_option((), "Action columns.", "COL", is_common=True)
    discrete: bool = declare_option(False, "Treat the action as a discrete id.")
    bounds: dict[str, Range] = declare_option(
        {}, "Actuator ranges. Default: the logged range.", "COL=LO:HI", is_common=True
    )
    exogenous: tuple[str, ...] = declare_option(
        (), "Observations that actions do not affect, such as setpoints.", "COL", is_common=True
    )

    reward: str | None = declare_option(
        None,
        "Reward column, or an expression such as '-abs(T1 - 45) - 0.01 * Q1'. It is added to --hold.",
        "EXPR",
        is_common=True,
    )
    hold: dict[str, float | str] = declare_option(
        {}, "Regulate a column to a setpoint: a number or another column.", "COL=TARGET", is_common=True
    )
    limit: tuple[str, ...] = declare_option(
        (), "Constraints to satisfy. Penalized in training; not an interlock.", "EXPR", is_common=True
    )
    terminal: str | None = declare_option(None, "Column or condition that marks a termination.", "EXPR")
    failure: str | None = declare_option(
        None,
        "Column or condition that marks a failure, after which the worst reward repeats forever.",
        "EXPR",
    )
    episode: str | None = declare_option(None, "Column of episode ids.", "COL")
    episode_steps: int | None = declare_option(
        None, "Episode step limit, for D4RL files without timeouts.", at_least=1
    )

    time: str | None = declare_option(
        None, "Column of timestamps: numbers, dates or times of day.", "COL", is_common=True
    )
    period: float | None = declare_option(
        None, "Control period to resample to.", "SECONDS", above=0, is_common=True
    )
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = declare_option(
        None, "Unit of numeric timestamps. Default: the unit in the column name, or seconds."
    )
    date_order: Literal["day", "month"] | None = declare_option(
        None, "Which field comes first in a date such as 05/07/2017."
    )
    max_gap: float | None = declare_option(
        None, "Longest interval between rows that does not end the episode.", "SECONDS", above=0
    )
    long: tuple[str, ...] = declare_option(
        (), "For tables with one value per row: the TAG and VALUE columns.", "COL"
    )

    where: str | None = declare_option(
        None, "Keep only the rows that satisfy a condition, such as \"Quality != 'Bad'\".", "EXPR"
    )
    manual: str | None = declare_option(
        None, "Condition that marks rows in manual mode. Default: from a column of AUTO and MAN.", "EXPR"
    )
    missing: tuple[float | str, ...] = declare_option(
        (), "Sentinel values that mark a sensor fault.", "VALUE"
    )
    columns: tuple[str, ...] = declare_option((), "Names of all columns, for files without a header.", "NAME")
    decimal: Literal["point", "comma"] | None = declare_option(
        None, "Decimal separator, for ambiguous numbers such as 1,234."
    )

    def resolve_options(self, options: dict[str, Any]) -> dict[str, Any]:
        values = {key: options.get(key) for key in ("time_unit", "date_order")}
        return options | {key: CANONICAL_SPELLINGS.get(str(value), value) for key, value in values.items()}

    def validate_options(self) -> None:
        if self.hold and self.terminal:
            raise InputError(
                "--hold cannot be used with --terminal: its rewards are negative, so terminating early would "
                "increase the return. Give one of them, or mark trips with --failure."
            )
        if len(self.long) not in (0, 2):
            raise InputError(f"--long expects 2 columns, the tag and its value; got {len(self.long)}.")
        if self.long and self.episode:
            raise InputError(
                "--long cannot be used with --episode, because it merges all rows by time. "
                "Convert each run separately."
            )
        if not self.time and (self.long or self.max_gap):
            raise InputError("--long and --max-gap need timestamps. Name their column with --time.")

    @property
    def sentinel_values(self) -> tuple[float, ...]:
        """The numeric entries of `missing`, including those written with a decimal comma."""
        sentinels = []
        for value in self.missing:
            if not isinstance(value, str):
                sentinels.append(value)
            elif (text := value.replace(",", ".")).lstrip("-").replace(".", "", 1).isdecimal():
                sentinels.append(float(text))
        return tuple(sentinels)
