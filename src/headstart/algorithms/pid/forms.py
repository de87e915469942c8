"""A loop's parameters in the forms that control systems use, and as records for `summary.json`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from headstart.algorithms.pid.margins import Margins
from headstart.algorithms.pid.tuning import PIDLoop, PIDTuning


@dataclass(frozen=True, kw_only=True)
class ParallelForm:
    """kp + ki / s + kd·s / (1 + filter_time·s), with time in seconds."""

    kp: float
    ki: float
    kd: float
    filter_time: float


@dataclass(frozen=True, kw_only=True)
class SeriesForm:
    """kc · (1 + 1 / (ti·s)) · (1 + td·s) / (1 + filter_time·s), with time in seconds."""

    kc: float
    ti: float
    td: float
    filter_time: float


def convert_to_parallel(loop: PIDLoop) -> ParallelForm:
    """Return the same feedback law in the parallel form."""
    return ParallelForm(kp=loop.kc, ki=loop.kc / loop.ti, kd=loop.kc * loop.td, filter_time=loop.filter_time)


def convert_to_series(loop: PIDLoop) -> SeriesForm | None:
    """Return the same feedback law in the series form, or None if its zeros are complex."""
    if not loop.td:
        return SeriesForm(kc=loop.kc, ti=loop.ti, td=0.0, filter_time=0.0)
    # The zeros' time constants have the sum ti + filter_time and the product ti · (td + filter_time).
    total, lead_time = 1 + loop.filter_time / loop.ti, loop.td + loop.filter_time
    discriminant = total**2 - 4 * lead_time / loop.ti
    if discriminant < 0:
        return None
    factor = (total + math.sqrt(discriminant)) / 2
    return SeriesForm(
        kc=loop.kc * factor, ti=loop.ti * factor, td=lead_time / factor, filter_time=loop.filter_time
    )


def create_tuning_records(
    tuning: PIDTuning,
    margins: Margins,
    *,
    output_names: Sequence[str],
    action_names: Sequence[str],
    disturbance_names: Sequence[str] = (),
) -> list[dict[str, object]]:
    """Return one JSON-compatible record for each loop. An infinite value becomes None."""

    def replace_infinities(values: dict[str, float]) -> dict[str, float | None]:
        return {key: float(value) if math.isfinite(value) else None for key, value in values.items()}

    records: list[dict[str, object]] = []
    for loop, loop_margins in zip(tuning.loops, margins.loops, strict=True):
        series = convert_to_series(loop)
        keys = "kc", "ti", "td", "filter_time", "proportional_weight", "derivative_weight"
        records.append(
            {
                "observation": output_names[loop.output_index],
                "action": action_names[loop.action_index],
                **replace_infinities({key: asdict(loop)[key] for key in keys}),
                "parallel": asdict(convert_to_parallel(loop)),
                "series": series and replace_infinities(asdict(series)),
                "feedforward": [
                    {
                        "observation": disturbance_names[term.disturbance_index],
                        "gain": term.gain,
                        "lead_time": term.lead_time,
                        "lag_time": term.lag_time,
                    }
                    for term in tuning.feedforwards
                    if term.action_index == loop.action_index
                ],
                "decoupling": [
                    {"action": action_names[index], "factor": factor} for index, factor in loop.decoupling
                ],
                "margins": replace_infinities(asdict(loop_margins)),
            }
        )
    return records
