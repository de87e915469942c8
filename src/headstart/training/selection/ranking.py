"""The results of the candidates on the validation split, and the rules that rank them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any, Self

from headstart.evaluation.estimate import ReturnEstimate

BASELINE = "bc"
MAX_FINALISTS = 2


class Disqualification(StrEnum):
    """Why a candidate can't win. The values are stored in checkpoints."""

    DIVERGED = auto()
    BREAKS_LIMIT = auto()
    LEAVES_SUPPORT = auto()
    TERMINATES_EARLY = auto()
    NOT_STARTED = auto()
    ELIMINATED = auto()


_DESCRIPTIONS = {
    Disqualification.DIVERGED: "its training diverged",
    Disqualification.BREAKS_LIMIT: "it breaks a limit",
    Disqualification.LEAVES_SUPPORT: "it leaves the data",
    Disqualification.TERMINATES_EARLY: "its runs end early",
    Disqualification.NOT_STARTED: "no time was left",
    Disqualification.ELIMINATED: "dropped after the first round",
}


class SelectionStatus(StrEnum):
    """The values appear as `fate` in summary.json."""

    SELECTED = "kept"
    FAILED_TEST = "led, but was not certified"
    OUT_OF_TIME = "ran out of time"


@dataclass(frozen=True)
class CandidateResult:
    method_name: str
    update_count: int
    estimate: ReturnEstimate | None
    disqualifications: tuple[Disqualification, ...] = ()
    status: SelectionStatus | None = None

    def describe_disqualifications(self) -> str:
        return " and ".join(_DESCRIPTIONS[reason] for reason in self.disqualifications)

    def to_summary(self) -> dict[str, Any]:
        fate = self.status.value if self.status else self.describe_disqualifications() or "outranked"
        return self._get_figures() | {"fate": fate}

    def to_progress(self) -> dict[str, Any]:
        """Return the form that a checkpoint stores."""
        return self._get_figures() | {"disqualifications": list(self.disqualifications)}

    @classmethod
    def from_progress(cls, stored: Mapping[str, Any]) -> Self:
        estimate = stored["estimate"] and ReturnEstimate(**stored["estimate"])
        disqualifications = tuple(map(Disqualification, stored["disqualifications"]))
        return cls(stored["method"], stored["updates"], estimate, disqualifications)

    def _get_figures(self) -> dict[str, Any]:
        estimate = self.estimate._asdict() if self.estimate else None
        return {"method": self.method_name, "updates": self.update_count, "estimate": estimate}


class CandidateRanking(dict[str, CandidateResult]):
    """Results by method name. Candidates rank by the lower end of their estimated return."""

    def update_result(self, name: str, **changes: Any) -> None:
        self[name] = replace(self[name], **changes)

    def list_ranked_names(self) -> list[str]:
        """Return the candidates that have an estimate, best first."""
        estimates = self._get_estimates()
        return sorted(estimates, key=lambda name: -estimates[name].low)

    def select_finalists(self, unfinished_names: Sequence[str]) -> list[str]:
        """Return the first few of `unfinished_names` whose intervals reach the leader's."""
        leader_low = max((estimate.low for estimate in self._get_eligible().values()), default=-math.inf)
        estimates = self._get_estimates()
        return [name for name in unfinished_names if estimates[name].high >= leader_low][:MAX_FINALISTS]

    def select_leader(self) -> str:
        eligible = self._get_eligible()
        return max(eligible, key=lambda name: eligible[name].low, default=self.list_ranked_names()[0])

    def explain_failure(self, leader: str) -> str:
        """Return the sentences that precede the verdict of a `leader` that is not `better`."""
        explanation = self._explain_baseline_lead() if leader == BASELINE else ""
        return f"No candidate was shown to beat the log. {explanation}The best candidate is {leader}. "

    def _explain_baseline_lead(self) -> str:
        """Return a sentence, or "", on why no other candidate leads."""
        best = self[self.list_ranked_names()[0]]
        if best.method_name != BASELINE:
            return f"{best.method_name} was estimated to do better, but {best.describe_disqualifications()}. "
        if any(Disqualification.NOT_STARTED in result.disqualifications for result in self.values()):
            return "Some were never tried: raise --minutes. "
        return ""

    def _get_estimates(self) -> dict[str, ReturnEstimate]:
        return {name: result.estimate for name, result in self.items() if result.estimate}

    def _get_eligible(self) -> dict[str, ReturnEstimate]:
        estimates = self._get_estimates().items()
        return {name: estimate for name, estimate in estimates if not self[name].disqualifications}
