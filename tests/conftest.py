import gc
import math
import os
import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import hypothesis
import pytest

from headstart.cli.main import main

ROOT = Path(__file__).parent.parent

# Compilations are shared by the tests, and kept out of the user's own cache.
os.environ["XDG_CACHE_HOME"] = str(ROOT / ".pytest_cache")
# A GPU would otherwise multiply at reduced precision, and be claimed whole by the first process.
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

# The tests compile for longer than they train. These flags make compiling far quicker, and updates a little
# slower. Level 0 would make them up to six times slower.
XLA_FLAGS = [
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
]
os.environ.setdefault("XLA_FLAGS", " ".join(XLA_FLAGS))

# Tracing makes many objects that live long, which the collector would otherwise scan again and again.
gc.set_threshold(100_000)

# Workers that keep to a core each finish far sooner than ones whose threads contend for all.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})
# A plugin loads NumPy before that, so the workers must inherit this from the process that starts them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

# Each worker takes a whole file at a time. They finish together if the slowest files come first.
SLOW_FILES = [
    "storage/test_format_1.py",
    "algorithms/test_offline_contract.py",
    "training/online/test_algorithm_contract.py",
    "algorithms/world_models/test_training.py",
    "algorithms/residual/test_training.py",
    "test_docs.py",
    "training/test_selection.py",
    "algorithms/offline/test_value_learning.py",
    "training/pid/test_trainer.py",
    "evaluation/test_evaluator.py",
    "evaluation/test_delivery.py",
    "algorithms/offline/test_moose.py",
    "training/online/test_warm_start.py",
    "parallel/test_launcher.py",
    "parallel/test_executors.py",
]


def pytest_collection_modifyitems(items):
    ranks = {ROOT / "tests" / path: rank for rank, path in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))
    patterns = [line for line in (ROOT / "tests/extended.txt").read_text().splitlines() if line[0] != "#"]
    for item in items:
        if any(re.search(pattern, item.nodeid) for pattern in patterns):
            item.add_marker("extended")


@pytest.fixture(scope="session", autouse=True)
def cache_compilations():
    import jax  # not before the flags and the CPU affinity are set

    from headstart.training.compilation_cache import enable_compilation_cache

    enable_compilation_cache()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.03)


@pytest.fixture(scope="session")
def scale_update_counts():
    """A context in which offline phases make a fraction of their updates: those named, or else all.

    With the fraction 0, a fit of the offline evaluator keeps its initial state and is not compiled.
    """
    from headstart.training.events import ProgressEvent
    from headstart.training.offline import evaluation, trainer
    from headstart.training.update_loop import BlockResult

    @contextmanager
    def patch_phases(fraction, *phase_names):
        def scale_count(phase, count):
            is_scaled = count and (not phase_names or phase.name in phase_names)
            return math.ceil(fraction * count) if is_scaled else count

        def run_scaled_phases(phases, start, sampler, seed, budget, *others):
            budget = budget.replace_options(updates=scale_count(phases[-1], budget.updates))
            phases = [replace(phase, update_count=scale_count(phase, phase.update_count)) for phase in phases]
            if [phase.update_count for phase in phases] == [0]:
                event = ProgressEvent(phases[0].name, 1)
                yield BlockResult(replace(start, is_phase_complete=True), event, None)
            else:
                yield from run_phases(phases, start, sampler, seed, budget, *others)

        run_phases = trainer.run_phases
        with (
            patch.object(trainer, "run_phases", run_scaled_phases),
            patch.object(evaluation, "run_phases", run_scaled_phases),
        ):
            yield

    return patch_phases


@pytest.fixture(autouse=True)
def skip_learning_curves(request, monkeypatch):
    """Learning curves take longer to plot than a short run takes to train."""
    if not request.node.get_closest_marker("plots"):
        for name in ("plot_learning_curves", "plot_episodes"):
            monkeypatch.setattr(f"headstart.reporting.plots.{name}", lambda *arguments, **options: "data:,")


@pytest.fixture
def disable_updates(monkeypatch):
    """For tests of what surrounds an online learner: its updates, which are slow to compile, do nothing."""
    monkeypatch.setattr(
        "headstart.training.online.learner.CompiledLearner.apply_updates", lambda self, state, *counts: state
    )


@pytest.fixture(scope="session")
def public_data():
    directory = Path(os.environ.get("HEADSTART_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("the public logs are not part of the project; set HEADSTART_DATA to their directory")
    return directory


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs the command, and returns its exit status, stdout and stderr."""

    def run_command(*arguments):
        exit_status = main([str(argument) for argument in arguments])
        return exit_status, *capsys.readouterr()

    return run_command
