"""The scan period of a compressed historian export, which stores a tag at only some of its scans."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headstart.data.tables.timestamps import Seconds

MIN_SAMPLE_COUNT = 20
MAX_REGULAR_FRACTION = 0.9  # a tag is compressed if fewer of its intervals than this equal their median
MAX_SCANS_PER_INTERVAL = 6  # in the shortest intervals
MIN_COHERENCE = 0.8  # the mean resultant length of the timestamps' phases; 1 without jitter


class ScanGrid(NamedTuple):
    period: float  # seconds
    origin: float  # the time of one scan

    def snap_times(self, times: Seconds) -> Seconds:
        """Return the time of the nearest scan, so that the tags of one scan share a row despite jitter."""
        return self.origin + self.period * np.round((times - self.origin) / self.period)


def find_scan_grid(tag_times: Sequence[Seconds]) -> ScanGrid | None:
    """Return the coarsest grid that the sorted times of all tags lie on, or None if none is compressed."""
    tag_intervals = [np.diff(times) for times in tag_times if len(times) >= MIN_SAMPLE_COUNT]
    if not any(map(_is_irregular, tag_intervals)):
        return None
    intervals, times = np.concatenate(tag_intervals), np.concatenate(tag_times)
    start_time = times.min()
    lowest = min(np.quantile(values, 0.05, method="lower") for values in tag_intervals)
    shortest = float(np.median(intervals[(intervals >= lowest) & (intervals < 1.3 * lowest)]))
    for scan_count in range(1, MAX_SCANS_PER_INTERVAL + 1):
        estimate = _refine_period(intervals, shortest / scan_count)
        # The roundest period that fits as well as any is the configured one.
        periods = [float(f"{estimate:.{digit_count}g}") for digit_count in range(1, 9)]
        periods = [period for period in periods if abs(period / estimate - 1) < 0.01]
        phasors = [np.exp(2j * np.pi * (times - start_time) / period).mean() for period in periods]
        threshold = max(MIN_COHERENCE, max(map(abs, phasors)) - 0.02)
        for period, phasor in zip(periods, phasors, strict=True):
            if abs(phasor) >= threshold:
                return ScanGrid(period, float(start_time + period * np.angle(phasor) / (2 * np.pi)))
    return None


def _is_irregular(intervals: Seconds) -> bool:
    return bool(np.isclose(intervals, np.median(intervals), rtol=0.3, atol=0).mean() < MAX_REGULAR_FRACTION)


def _refine_period(intervals: Seconds, period: float) -> float:
    """Count the scans in ever longer intervals. The jitter of consecutive intervals cancels in their sum."""
    for max_scan_count in (MAX_SCANS_PER_INTERVAL + 1, 30, 300, np.inf):
        counts = np.round(intervals / period)
        is_counted = counts <= max_scan_count
        if counts[is_counted].any():
            period = float(intervals[is_counted].sum() / counts[is_counted].sum())
    return period
