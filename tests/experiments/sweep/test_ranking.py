from headstart.experiments.run_scores import RunScore
from headstart.experiments.sweep.ranking import _describe_winner
from headstart.storage.run_kind import RunKind


def test_winner_among_more_settings_needs_a_wider_margin():
    verdict = {"outcome": "better", "estimated_return": 3, "low": 1, "logged_return": 0}
    winner = RunScore(RunKind.OFFLINE, {"verdict": verdict}, 3, "return", "better")
    assert "better than the log, even" in _describe_winner(winner, 2)
    assert "unproven" in _describe_winner(winner, 50)
