"""The result of a run in an environment."""

from dataclasses import dataclass
from typing import Any, Self

from headstart.evaluation.decision import Verdict
from headstart.parallel.process_group import ProcessGroup
from headstart.storage.run_kind import RunKind
from headstart.training.online.counters import OnlineCounters
from headstart.training.results import PolicyResult


@dataclass(frozen=True, kw_only=True)
class OnlineTotals:
    """The counters of a run, over all its processes."""

    update_count: int
    real_step_count: int
    replayed_step_count: int
    episode_count: int
    fallback_step_count: int
    seconds: float
    recent_return: float | None

    @classmethod
    def from_counters(cls, counters: OnlineCounters, process_group: ProcessGroup) -> Self:
        """Every process must call this, since it is a collective operation."""
        episodes = counters.finished_episodes
        counts = process_group.gather_scalars(
            counters.real_step_count,
            counters.replayed_step_count,
            len(episodes),
            sum(episode.fallback_step_count for episode in episodes),
        )
        real_step_count, replayed_step_count, episode_count, fallback_step_count = map(int, counts.sum(0))
        returns = [
            value for value in process_group.gather_objects(counters.recent_return) if value is not None
        ]
        return cls(
            update_count=counters.update_count,
            real_step_count=real_step_count,
            replayed_step_count=replayed_step_count,
            episode_count=episode_count,
            fallback_step_count=fallback_step_count,
            seconds=counters.seconds,
            recent_return=sum(returns) / len(returns) if returns else None,
        )


@dataclass(frozen=True, kw_only=True)
class OnlineResult(PolicyResult):
    selected_name: str  # the algorithm that ran, which differs from `method_name` for `auto`
    totals: OnlineTotals
    trial_summary: dict[str, Any]  # the entries that the algorithm's evaluation trials add to the summary
    verdict: Verdict | None  # with a log: that it can't evaluate this policy

    def to_summary(self) -> dict[str, Any]:
        totals = self.totals
        details = {
            "updates": totals.update_count,
            "real_steps": totals.real_step_count,
            "replayed_steps": totals.replayed_step_count,
            "episodes": totals.episode_count,
            "fallback_steps": totals.fallback_step_count,
            "seconds": round(totals.seconds, 2),
            "recent_return": totals.recent_return,
            **self.trial_summary,
            **({"verdict": self.verdict.to_dict()} if self.verdict else {}),
        }
        return self._build_summary(RunKind.ONLINE, self.selected_name, details)
