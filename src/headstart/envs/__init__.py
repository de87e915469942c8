"""Gymnasium adapters and the built-in tasks. Importing this package registers the tasks."""

from typing import Any

import gymnasium


def _register_task(name: str, entry_point: str, max_episode_steps: int, **options: Any) -> None:
    gymnasium.register(
        f"headstart/{name}-v0",
        f"{__name__}.{entry_point}",
        max_episode_steps=max_episode_steps,
        kwargs=options,
    )


_register_task("Bath", "bath:Bath", 200)
_register_task("SlipperyPush", "push:create_slippery_push", 50)
_register_task("IcyGrid", "planning.grid:IcyGrid", 100_000)
_register_task("MovingAI", "planning.moving_ai:MovingAI", 100_000)
_register_task("BrokenArm", "planning.arm:BrokenArm", 300)
_register_task("HeavyLift", "planning.lift:HeavyLift", 5000)
_register_task("ObstaclePush", "planning.pushing:PushingEnvironment", 1000, boxes=True, model_shape="cube")
_register_task("OpenPush", "planning.pushing:PushingEnvironment", 1000, boxes=False, model_shape="cube")
_register_task("SpherePush", "planning.pushing:PushingEnvironment", 1000, boxes=False, model_shape="sphere")
