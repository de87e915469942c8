"""--seeds: one run for each seed, in workers that keep to their own cores."""

import json
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headstart import __version__
from headstart.api.compare import over_seeds, summary_of
from headstart.api.from_options import Options, method_of, require_known
from headstart.core.errors import HeadstartError, InputError
from headstart.core.settings import Settings, option
from headstart.runs.folder import CONFIG, REPORT, RunFolder
from headstart.runs.job import RunOptions
from headstart.runs.many.children import Worker, cores, share_of_cores
from headstart.runs.many.cluster import Spreading

# With these, the user's objects may remember a run, or hold a device. So each seed gets a new process.
STATEFUL = "controller", "features", "model", "rig"
SEEDS_PER_PROCESS = 20


@dataclass(frozen=True, kw_only=True)
class Seeding(Settings):
    seeds: int | None = option(
        None,
        "So many runs, in RUN/seed-0 and so on, with seeds that count up from --seed.",
        at_least=1,
        at_most=1000,
    )


def train_seeds(
    method: str, *, seeds: int, out: Any, on_seed: Callable[[int], None] = lambda done: None, **options: Any
) -> dict[str, Any]:
    """The summary over the seeds. `options` are the command's, as a config file has them.

    `workers` run at a time, by default one for each core. The same call again resumes each.
    """
    given = {name: value for name, value in options.items() if value is not None}
    try:
        options = json.loads(json.dumps(given | {"method": method}, default=os.fspath))
        folder = RunFolder(Path(out))
    except TypeError as error:
        raise InputError(f"train_seeds takes options as a config file has them: {error}.") from None
    require_known(options, "train_seeds", Spreading)
    method_of(options)
    count, spreading = Seeding(seeds=seeds).seeds or 1, Spreading(**Spreading.share(options))
    if spreading.cluster:
        raise InputError("--seeds runs on this machine. For a cluster, write a sweep with `seeds`.")
    first = RunOptions(seed=options.get("seed", 0)).seed
    names = {seed: f"seed-{seed}" for seed in range(first, first + count)}
    workers = 1 if options.get("rig") else spreading.workers or len(cores())  # a rig is one machine
    shared = {name: value for name, value in options.items() if name != "workers"}
    with folder.locked_for_many(f"seeds of {method}"):
        on_seed(0)
        _run_all(shared, names, folder.path, min(workers, count), on_seed)
        summaries = [summary_of(folder.path / name) for name in names.values()]
        summary = over_seeds(summaries) | {"version": __version__}
        summary["seeds"] = [
            {"run": name, "seed": seed, "score": score}
            | {key: each[key] for key in ("verdict", "delivery", "onnx_withheld") if key in each}
            for (seed, name), score, each in zip(names.items(), summary["scores"], summaries, strict=True)
        ]
        from headstart.report.many import seeds_page

        folder.write_config(options | {"seeds": count})
        folder.write_summary(summary)
        folder.write(REPORT, seeds_page(summary, folder.path))
    return summary


def _run_all(
    options: Options, names: dict[int, str], out: Path, at_once: int, on_seed: Callable[[int], None]
) -> None:
    """A seed that fails stops no other."""
    lifetime = 1 if any(map(options.get, STATEFUL)) else SEEDS_PER_PROCESS
    waiting, failures = iter(names), dict[int, tuple[int, str]]()
    running: dict[Future[tuple[int, str] | None], tuple[int, Worker]] = {}

    def give_next(worker: Worker) -> None:
        """Only the caller's thread does this, so that no seed starts after a Ctrl-C."""
        if (seed := next(waiting, None)) is not None:
            run = ["train", "--config", str(config), "--seed", str(seed), "--out", str(out / names[seed])]
            running[threads.submit(worker.run, [*run, "--processes", "1"])] = seed, worker

    with ExitStack() as stack:
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), CONFIG)
        RunFolder(config.parent).write_config(options)
        workers = [Worker(share_of_cores(place, at_once), lifetime) for place in range(at_once)]
        for worker in workers:
            stack.callback(worker.close)
        threads = stack.enter_context(ThreadPoolExecutor(at_once))
        for worker in workers:
            give_next(worker)
        for done in range(1, len(names) + 1):
            seed, worker = running.pop(future := next(as_completed(running)))
            if failure := future.result():
                failures[seed] = failure
            on_seed(done)
            give_next(worker)
    if failures:
        seed, (status, said) = min(failures.items())
        message = said.rpartition("headstart: ")[2].strip()[-2000:] or "Its process was killed."
        if len(failures) < len(names):
            message = f"{len(failures)} of {len(names)} seeds failed. Seed {seed}: {message}"
        raise (InputError if status == 2 else HeadstartError)(message)
