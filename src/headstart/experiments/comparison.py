"""Comparing runs, each of one seed or of several."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headstart.core.errors import InputError
from headstart.experiments.run_scores import RunScore, aggregate_scores, list_seed_directories


def compare_runs(
    paths: Sequence[Path], env: str | None, episode_count: int, seed: int, options: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Implement `hs.compare`."""

    def read_score(directory: Path) -> RunScore:
        run_score = RunScore.from_directory(directory)
        if not env:
            return run_score
        from headstart.experiments.scoring import score_run  # imports Gymnasium

        evaluation = score_run(directory, env, episode_count, seed, options)
        return run_score.replace_score(
            evaluation.mean_return, f"mean return over {episode_count} episodes of {env}"
        )

    if options.get("force") and not env:
        raise InputError("--force loads policies to score them, so it requires --env.")
    return [
        {"run": str(path)} | aggregate_scores(list(map(read_score, list_seed_directories(path))))
        for path in paths
    ]
