"""Ranking the settings of a sweep, and correcting the winner's verdict for multiple comparisons."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headstart import __version__
from headstart.evaluation.decision import Outcome
from headstart.evaluation.estimate import CONFIDENCE
from headstart.experiments.run_scores import RunScore, aggregate_scores
from headstart.storage.run_kind import RunKind

# Settings that differ in one of these options solve different tasks.
TASK_KEYS = "env", "env_option", "max_steps", "data", "reward", "hold", "period", "terminal", "failure"


@dataclass(frozen=True)
class SettingResult:
    setting: Mapping[str, Any]
    trial_names: list[str]
    runs: Sequence[RunScore] = ()  # one per seed; empty if a trial failed
    error: str | None = None
    rank_score: float | None = None
    disqualification: str = ""  # for display; empty if the setting can win
    success_rate: float | None = None  # planners only

    def get_sort_key(self) -> tuple[bool, bool, float, float]:
        success_rate = 1 if self.success_rate is None else self.success_rate
        return self.rank_score is None, bool(self.disqualification), -success_rate, -(self.rank_score or 0)

    def to_summary(self) -> dict[str, Any]:
        row = {
            "setting": self.setting,
            "runs": self.trial_names,
            "rank_by": self.rank_score,
            "fault": self.disqualification,
        }
        if self.error is not None:
            return row | {"fault": "failed", "error": self.error}
        success = {} if self.success_rate is None else {"success": self.success_rate}
        return row | aggregate_scores(self.runs) | success


def score_setting(
    setting: Mapping[str, Any], trial_names: list[str], runs: Sequence[RunScore], episode_count: int
) -> SettingResult:
    if runs[0].kind is RunKind.OFFLINE:
        return SettingResult(
            setting, trial_names, runs, None, *_score_verdicts([run.summary for run in runs])
        )
    evaluations = [run.summary.get("evaluation", {}) for run in runs]  # absent for a planner with no --env
    measure = f"mean return over {episode_count} episodes"
    runs = [
        run.replace_score(evaluation["mean_return"], measure) if evaluation else run
        for run, evaluation in zip(runs, evaluations, strict=True)
    ]
    result = SettingResult(setting, trial_names, runs, rank_score=aggregate_scores(runs)["iqm"])
    if runs[0].kind is not RunKind.PLANNING:
        return result
    # Cost alone would favor an episode that is cut short.
    success_rate = statistics.mean(
        evaluation.get("success_rate", run.summary["reached"])
        for run, evaluation in zip(runs, evaluations, strict=True)
    )
    disqualification = "" if success_rate else "it never reached the goal"
    return replace(result, success_rate=success_rate, disqualification=disqualification)


def summarize_sweep(results: Sequence[SettingResult], failed_count: int) -> dict[str, Any]:
    ranked = sorted(results, key=SettingResult.get_sort_key)
    best = ranked[0] if ranked[0].rank_score is not None and not ranked[0].disqualification else None
    if difference := _describe_incomparability(
        [result for result in ranked if result.rank_score is not None]
    ):
        best, finding = None, f"None is the best, as their scores don't compare: they differ in {difference}."
    elif best is None:
        finding = "No setting finished with a score that can be trusted."
    else:
        finding = _describe_winner(best.runs[0], len(ranked))
    return {
        "kind": RunKind.SWEEP.value,
        "best": best.trial_names[0] if best else None,
        "finding": finding,
        "failed": failed_count,
        "settings": [result.to_summary() for result in ranked],
        "version": __version__,
    }


def _score_verdicts(summaries: Sequence[Mapping[str, Any]]) -> tuple[float | None, str]:
    """Rank as `auto` does: by the lower end of the estimated gain. Return that, and any disqualification."""
    verdicts = [summary["verdict"] for summary in summaries]
    if any(verdict["low"] is None for verdict in verdicts):
        return None, "it was not evaluated"
    gain = statistics.mean(verdict["low"] - verdict["logged_return"] for verdict in verdicts)
    if any(verdict["limits_kept"] is False for verdict in verdicts):
        return gain, "it breaks a limit"
    failed = [check["name"] for summary in summaries for check in summary["checks"] if not check["passed"]]
    return gain, f"it does not pass the check {failed[0]!r}" if failed else ""


def _describe_incomparability(results: Sequence[SettingResult]) -> str:
    if len({result.runs[0].kind for result in results}) > 1:
        return "how they are scored"
    return ", ".join(
        key for key in TASK_KEYS if len({repr(result.setting.get(key)) for result in results}) > 1
    )


def _describe_winner(run: RunScore, setting_count: int) -> str:
    """The best of many is biased upwards, so its verdict must hold with a Bonferroni-widened interval."""
    if run.kind is not RunKind.OFFLINE:
        return f"It is the best of {setting_count} on these episodes, so expect a little less on others."
    verdict = run.summary["verdict"]
    if verdict["outcome"] != Outcome.BETTER:
        message = run.summary.get("delivery", {}).get("message", "")  # absent in format 1
        return f"Its verdict is {verdict['outcome']}. {message}".strip()
    tail_probability, normal = (1 - CONFIDENCE) / 2, statistics.NormalDist()
    widening = normal.inv_cdf(tail_probability / setting_count) / normal.inv_cdf(tail_probability)
    low = verdict["estimated_return"] - widening * (verdict["estimated_return"] - verdict["low"])
    if low > verdict["logged_return"]:
        return f"It is better than the log, even allowing for its being the best of {setting_count}."
    return f"By itself it would be better than the log, but as the best of {setting_count} it is unproven."
