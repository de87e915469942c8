"""The lifecycle that every run shares: locking, resuming, checkpoints, interrupts, callbacks and metrics."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from headstart.core.errors import InputError
from headstart.storage.run_directory import METRICS_FILE, RunDirectory, TableRow
from headstart.training.checkpoint import Checkpoint, RunIdentity, StoredCheckpoint, write_checkpoint
from headstart.training.config import RunConfig
from headstart.training.events import CheckpointPermission, ProgressEvent
from headstart.training.interrupts import defer_interrupts
from headstart.training.options import TrainingBudget
from headstart.training.tensorboard_writer import TensorBoardWriter

if TYPE_CHECKING:
    from headstart.export.deployed_policy import DeployedPolicy

CHECKPOINT_INTERVAL_SECONDS = 10.0  # the most work that a power cut loses
MAX_CHECKPOINT_TIME_FRACTION = 0.03  # large checkpoints are written less often, to stay below this

type Publisher[Result] = Callable[[Result, RunDirectory], None]


class Trainer[Result](ABC):
    """One kind of run. It owns the inner loop, and `run_training` owns everything around it."""

    defers_interrupts: ClassVar[bool] = False  # whether its state is consistent only at events

    def __init__(self, config: RunConfig, identity: RunIdentity) -> None:
        self.config, self.identity = config, identity
        self.directory = config.directory if config.process_group.is_primary else None
        self.metrics: list[TableRow] = []  # the trainer appends rows; the runner stores and restores them

    @abstractmethod
    def iterate_training(self, budget: TrainingBudget) -> Generator[ProgressEvent | None]:
        """Train until `budget` is spent, yielding a few times a second. None only permits an interrupt."""

    @abstractmethod
    def create_checkpoint(self) -> Checkpoint | None:
        """Return the last valid state, or None if the stored checkpoint must stand.

        It is called before training, at events that permit it, and after the loop, however that ends.
        """

    @abstractmethod
    def restore_checkpoint(self, stored: StoredCheckpoint) -> None:
        """Continue from `stored`, whose identity has been validated."""

    @abstractmethod
    def build_result(self) -> Result:
        """Evaluate and summarize the finished run."""

    def prepare_training(self) -> None:  # noqa: B027
        """Do any setup that needs the locked directory or the restored state. Interrupts are not deferred."""

    def get_training_budget(self) -> TrainingBudget:
        """Return the part of the run's budget that is for `iterate_training`."""
        return self.config.budget

    def get_config_options(self) -> Mapping[str, Any]:
        """Return the content of config.toml, which repeats the run."""
        return self.config.get_repeatable_options() | self.identity.settings

    def build_policy(self) -> DeployedPolicy:
        """Return the current policy for the user's callback. It is needed if events request that."""
        raise NotImplementedError

    def write_artifacts(self, directory: RunDirectory, is_final: bool) -> None:  # noqa: B027
        """Write any files that accompany a checkpoint."""

    def build_partial_result(self, error: BaseException) -> Result | None:
        """Return a result to publish although `error` stopped the run, if there is one."""
        return None


def run_training[Result](trainer: Trainer[Result], publish_result: Publisher[Result] | None = None) -> Result:
    """Run `trainer` to the end of its budget, resuming from its directory if that has a checkpoint.

    `publish_result` writes the result files, while the directory is still locked.
    """

    def publish_if_primary(result: Result | None) -> None:
        if result is not None and publish_result and trainer.directory and is_primary:
            publish_result(result, trainer.directory)

    is_primary = trainer.config.process_group.is_primary
    with open_run(trainer) as session:
        if trainer.directory and is_primary:
            trainer.directory.write_config(trainer.get_config_options())
        trainer.prepare_training()
        try:
            session.run_until(trainer.get_training_budget())
        except BaseException as error:
            partial_result = trainer.build_partial_result(error)
            if session.is_final_state_saved:  # published files must not be ahead of the checkpoint
                publish_if_primary(partial_result)
            raise
        result = trainer.build_result()
        publish_if_primary(result)
        return result


@contextmanager
def open_run(trainer: Trainer[Any]) -> Iterator[TrainingSession]:
    """Lock the trainer's directory, if it has one, and restore its checkpoint or write the initial one."""
    session, directory = TrainingSession(trainer), trainer.directory
    if directory is None:
        yield session
        return
    with directory.lock_run():
        if directory.checkpoint_path.exists():
            _resume_trainer(trainer, StoredCheckpoint(directory.checkpoint_path))
        elif checkpoint := trainer.create_checkpoint():
            write_checkpoint(directory.checkpoint_path, checkpoint, trainer.identity, trainer.metrics)
        yield session


class TrainingSession:
    """Drives one trainer's loop while its directory is locked."""

    def __init__(self, trainer: Trainer[Any]) -> None:
        self._trainer, self._tensorboard = trainer, None
        self.is_final_state_saved = False
        if trainer.config.output.use_tensorboard and trainer.directory:
            self._tensorboard = TensorBoardWriter(trainer.directory.path / "tensorboard")
        self._next_checkpoint_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

    def run_until(self, budget: TrainingBudget) -> None:
        """Train until `budget` is spent. However this ends, the directory holds the last valid state."""
        trainer = self._trainer
        with defer_interrupts(trainer.defers_interrupts) as raise_pending_interrupt:
            try:
                with closing(trainer.iterate_training(budget)) as events:
                    for event in events:
                        if event is not None:
                            self._handle_event(event)
                        raise_pending_interrupt()
            except Exception as error:
                if trainer.directory:
                    error.add_note(f"The last good checkpoint is kept in {trainer.directory.path}.")
                raise
            finally:
                self.save_checkpoint(is_final=True)
                self.is_final_state_saved = True

    def save_checkpoint(self, is_final: bool = False) -> None:
        trainer, directory = self._trainer, self._trainer.directory
        if directory is None or (checkpoint := trainer.create_checkpoint()) is None:
            return
        start_time = time.monotonic()  # after `create_checkpoint`, which may wait for the compiler
        write_checkpoint(directory.checkpoint_path, checkpoint, trainer.identity, trainer.metrics)
        if trainer.metrics or is_final:
            directory.write_table(METRICS_FILE, trainer.metrics)
        if self._tensorboard:
            self._tensorboard.write_rows(trainer.metrics)
        trainer.write_artifacts(directory, is_final)
        end_time = time.monotonic()
        self._next_checkpoint_time = end_time + get_checkpoint_interval(end_time - start_time)

    def _handle_event(self, event: ProgressEvent) -> None:
        trainer, config = self._trainer, self._trainer.config
        if event.is_callback_due and config.callback and config.process_group.is_primary:
            trainer.metrics[-1] |= _convert_metrics(config.callback(trainer.build_policy()))
        is_overdue = time.monotonic() > self._next_checkpoint_time
        if event.checkpoint is CheckpointPermission.REQUIRED or (
            event.checkpoint is CheckpointPermission.ALLOWED and is_overdue
        ):
            self.save_checkpoint()
        config.on_progress(event)


def get_checkpoint_interval(write_seconds: float) -> float:
    """Return the seconds until the next checkpoint, after one that took `write_seconds` to write."""
    return max(CHECKPOINT_INTERVAL_SECONDS, write_seconds / MAX_CHECKPOINT_TIME_FRACTION)


def _resume_trainer(trainer: Trainer[Any], stored: StoredCheckpoint) -> None:
    stored.validate_identity(trainer.identity)
    trainer.metrics = stored.metrics
    trainer.restore_checkpoint(stored)


def _convert_metrics(metrics: Mapping[str, float] | None) -> dict[str, float]:
    try:
        return {str(name): float(value) for name, value in ({} if metrics is None else metrics).items()}
    except AttributeError, TypeError, ValueError:
        raise InputError(
            f"The callback returned {metrics!r:.80}; expected a dict of numbers, or None."
        ) from None
