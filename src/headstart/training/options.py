"""The groups of options that belong to a run, and not to its algorithm."""

import math
from pathlib import Path
from typing import Any, Literal

from headstart.algorithms.auto import CandidateName
from headstart.core.config import Config, declare_option
from headstart.core.errors import InputError

type DeviceChoice = Literal["auto", "cpu", "gpu"]


class TrainingBudget(Config):
    """Totals over all invocations of a run. The first one reached ends it, with a usable policy."""

    updates: int | None = declare_option(
        None, "Updates of the policy phase. Default: the method's planned number.", at_least=1
    )
    steps: int | None = declare_option(
        None, "Environment steps. Offline training takes none.", is_common=True, at_least=0
    )
    minutes: float | None = declare_option(None, "Wall time for all phases.", is_common=True, above=0)

    @property
    def seconds(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes


class LearningConfig(Config):
    """Options that affect what is learned, so they can't change when a run resumes."""

    seed: int = declare_option(
        0, "Random seed; it determines the policy.", is_common=True, at_least=0, below=2**32
    )
    history: tuple[Literal["auto"] | int, ...] = declare_option(
        (),
        "Past steps that the policy observes: one number, or one for observations and one for actions. "
        "Default: auto for the method auto, and otherwise 0.",
        "auto|N",
        at_least=0,
        at_most=1000,
    )
    enable_offline_evaluation: bool = declare_option(
        True, "Hold part of the log out, and evaluate the policy on it.", key="judge"
    )

    def validate_options(self) -> None:
        if len(self.history) > 2 or (len(self.history) == 2 and "auto" in self.history):
            raise InputError(
                "--history takes auto, one number, or one for observations and one for actions; "
                f"got {' '.join(map(str, self.history))}."
            )


class OutputConfig(Config):
    """Options that only affect what is written."""

    force_onnx: bool = declare_option(
        False, "Write policy.onnx whatever the verdict, and even if a --limit is broken."
    )
    use_tensorboard: bool = declare_option(
        False, "Also write the metrics to RUN/tensorboard.", key="tensorboard"
    )
    callback_interval: int = declare_option(
        1000, "Policy updates between checkpoints and callbacks.", key="every", at_least=1
    )


class DeviceConfig(Config):
    """Where the updates run. It is no part of a run's identity, so a run may resume on another device."""

    choice: DeviceChoice = declare_option(
        "auto", "Where the updates run. auto takes a GPU only for work that is large enough.", key="device"
    )


class EnvironmentConfig(Config):
    """Options of a run that steps an environment."""

    is_hardware: bool = declare_option(
        False, "Real hardware: update only between episodes, and never repeat a step.", key="rig"
    )
    initial_run: str | None = declare_option(None, "Start from this run's policy.", "RUN", key="init")
    allow_undelivered_run: bool = declare_option(
        False, "Let --init or --controller name an auto run that delivered no controller.", key="force"
    )
    pretraining_method: Literal["auto", "bc"] | CandidateName | None = declare_option(
        None,
        "With --data and no --init: the method that learns the initial policy from the log. Default: iql.",
        key="start_with",
    )
    environment_count: int | None = declare_option(
        None, "Copies of the environment to step as a batch.", key="envs", at_least=1, at_most=4096
    )
    max_episode_steps: int | None = declare_option(
        None, "Truncate episodes here, if the environment has no limit.", key="max_steps", at_least=1
    )
    video_interval: int | None = declare_option(
        None, "Record every Nth episode in RUN/videos.", key="video", at_least=1
    )

    def validate_options(self) -> None:
        if self.initial_run and self.pretraining_method:
            raise InputError("--init and --start-with each name the initial policy. Give one.")
        if self.allow_undelivered_run and not self.initial_run:
            raise InputError(
                "--force applies to a run given as --init or --controller. Did you mean --force-onnx?"
            )

    def get_fixed_options(self) -> dict[str, Any]:
        """Return the options that can't change on resuming, independent of the working directory."""
        options = {key: value for key, value in self.get_options().items() if key not in ("video", "force")}
        return options | {"init": self.initial_run and str(Path(self.initial_run).resolve())}
