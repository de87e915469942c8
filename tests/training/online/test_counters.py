"""The stored form of an online run's progress."""

import json

from headstart.algorithms.online.base import EpisodeRecord
from headstart.storage.migrations.v1.online_training import migrate_online_progress
from headstart.training.online.counters import OnlineCounters, UnfinishedEpisode

COUNTERS = OnlineCounters(
    real_step_count=8,
    decision_count=7,
    started_episode_count=6,
    update_count=5,
    scheduled_update_count=4,
    last_scheduled_decision_count=3,
    seconds=2.5,
    replayed_step_count=1,
    terminates_at_goal=True,
    unfinished_episodes=[None, UnfinishedEpisode(5, 2, 1, [0.5, 0.25])],
    finished_episodes=[EpisodeRecord(6, 5, -4.0, 1.0, 3, 2, 0)],
)


def test_progress_round_trips_through_json():
    assert OnlineCounters.from_progress(json.loads(json.dumps(COUNTERS.to_progress()))) == COUNTERS


def test_absent_progress_keys_take_defaults():
    assert OnlineCounters.from_progress({"update_count": 3}) == OnlineCounters(update_count=3)


def test_format_1_progress_is_migrated():
    progress = dict(
        real_steps=8, decisions=7, episodes=6, updates=5, due=4, paid_at=3, seconds=2.5, replayed_steps=1,
        ends_at_goal=True, unfinished=[None, [5, 2, 1, 0.5, 0.25]], finished=[[6, 5, -4.0, 1.0, 3, 2, 0]],
    )  # fmt: skip
    assert migrate_online_progress(progress) == COUNTERS.to_progress()
