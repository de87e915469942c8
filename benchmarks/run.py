"""Prints the tables of docs/benchmarks.md. Name sections to run only those. Keep the machine idle."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, product
from pathlib import Path
from statistics import mean, stdev

import tomli_w

import calibration as verdicts
import headstart as hs
import heater as rig
import sized
import tasks
from timing import SEEDS

HERE = Path(__file__).resolve().parent
PEERS, SHEEPRL = HERE / ".peers/bin/python", HERE / ".sheeprl/bin/python"
MOMENTS = "began", "trained", "ended"
HEADSTART = (sys.executable, "-m", "headstart")


def launch(*command, cache=None):
    """A command's output, wall time and peak GB. Without a `cache` it has compiled nothing before."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as errors:
        environment = os.environ | {"XDG_CACHE_HOME": cache or empty, "PYTHONPATH": str(HERE)}
        environment["PYTHONPATH"] += os.pathsep + os.environ.get("PYTHONPATH", "")
        start = time.perf_counter()
        with subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, env=environment
        ) as child:
            output = child.stdout.read().decode()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            raise RuntimeError(errors.read().decode())
    return output, time.perf_counter() - start, usage.ru_maxrss / 1e6


def contest(side, *job):
    python = sys.executable if side in ("headstart", "readers") or not PEERS.exists() else PEERS
    python = SHEEPRL if side == "sheeprl" else python
    return json.loads(launch(python, HERE / f"with_{side}.py", *job)[0].splitlines()[-1])


def table(title, header, rows):
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def listed(values, digits=1):
    return f"{mean(values):.{digits}f} ({', '.join(f'{value:.{digits}f}' for value in values)})"


def train_and_score(method, log, env, episodes, core):
    """For each seed, through the command: the score, the seconds, the peak GB and the run's summary."""
    results, command = [], ("taskset", "-c", core, *HEADSTART)
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as out:
            job = "--data", log, "--seed", seed, "--out", out
            _, *cost = launch(*command, "train", method, *job)
            trial = "--env", env, "--episodes", episodes, "--seed", tasks.FIRST_TEST_SEED, "--json"
            result = json.loads(launch(*command, "evaluate", out, "--force", *trial)[0])["mean_return"]
            summary = json.loads(Path(out, "summary.json").read_text())
        results.append((tasks.dmsd_score(result) if "DMSD" in env else result, *cost, summary))
    return zip(*results, strict=True)


def on_each_core(function, jobs):
    """`function(job, core)` for each job, in order, with one job at a time on a core."""
    cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run(job):
        try:
            return function(job, core := cores.get())
        finally:
            cores.put(core)

    with ThreadPoolExecutor(cores.qsize()) as pool:
        yield from pool.map(run, jobs)


def scores():
    def row(name, core):
        score, seconds, memory, summaries = train_and_score("auto", *tasks.SCORED[name], core)
        verdicts = ", ".join(dict.fromkeys(f"{s['verdict']['outcome']} ({s['kept']})" for s in summaries))
        return (
            name,
            listed(score),
            listed(seconds, 0),
            f"{max(memory):.2f}",
            verdicts,
        )

    rows = on_each_core(row, ("DMSD", "Pendulum, random"))
    table("From a log to a policy", ["log", "score", "seconds", "peak GB", "verdict (kept)"], rows)


def race():
    def seconds(side, *job):
        start = time.time()
        result = contest(side, "race", *job)
        return result["finish"] - start if result["good"] else float("inf")

    times = {name: [seconds("headstart", name, seed) for seed in SEEDS] for name in ("moose", "iql")}
    times["d3rlpy IQL"] = theirs = [seconds("d3rlpy", seed) for seed in SEEDS]
    rows = [(name, listed(each), f"{mean(theirs) / mean(each):.1f}") for name, each in times.items()]
    table("Seconds to a return of -180 on Pendulum", ["method", "seconds", "times sooner"], rows)


def latency():
    def row(width):
        ours, theirs = contest("headstart", "latency", width), contest("d3rlpy", "latency", width)
        against = (f"{1e6 * theirs[name]:.1f} ({theirs[name] / ours['act']:.1f}x)" for name in ("iql", "bc"))
        return (
            f"{width}, {width}",
            *(f"{1e6 * ours[name]:.1f}" for name in ("act", "onnx", "batch")),
            *against,
        )

    header = ["layers", "policy.act", "policy.onnx", "a row of 10,000", "d3rlpy IQL", "d3rlpy BC"]
    table("Microseconds per action", header, map(row, (64, 256)))


def throughput():
    ours, peers = contest("headstart", "throughput"), {"PyTorch": contest("torch", "throughput")}
    if PEERS.exists():
        peers["d3rlpy"] = contest("d3rlpy", "throughput")

    def row(work):
        theirs = (f"{p[work]:.0f} ({ours[work] / p[work]:.1f}x)" if work in p else "" for p in peers.values())
        return work, f"{ours[work]:.0f}", *theirs

    rows = map(row, ("cloning", "model", "support", "policy"))
    table(f"Updates per second on {ours['device']}", ["update", "headstart", *peers], rows)


def same_work():
    ours, theirs = contest("headstart", "same_work"), contest("d3rlpy", "same_work")
    rows = [
        (name, f"{ours[name]:.1f}", f"{rate:.1f}", f"{ours[name] / rate:.1f}")
        for name, rate in theirs.items()
    ]
    table("Updates per second of the same work", ["method", "headstart", "d3rlpy", "ratio"], rows)


def twice(options, core, *more):
    """A first run and a second of the same shape, with each one's moments counted from its launch."""
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "config.toml")).write_text(tomli_w.dumps(options))
        for number in (0, 1):
            command = sys.executable, HERE / "speed.py", config, f"{folder}/{number}", *more * number
            start, output = time.time(), launch("taskset", "-c", core, *command, cache=folder)[0]
            figures = json.loads(output.splitlines()[-1])
            yield figures | {name: figures[name] - start for name in figures if name in MOMENTS}


def both_sizes(title, header, figures, names):
    """A row for each name, in which each cell has the small task's figure and then the large one's."""
    results = on_each_core(figures, list(product(names, sized.SIZES)))
    rows = ((name, *map(" / ".join, zip(next(results), next(results), strict=True))) for name in names)
    table(title, header, rows)


def short_runs():
    def figures(job, core):
        (name, size), kind = job, hs.METHODS[job[0]]
        choices, options = "continuous" not in kind.actions, {"method": name, "updates": 400}
        if kind.family == "offline":
            options |= logs[size, choices] | {"judge": False}
        else:
            options |= {"env": sized.env_id(size, choices)}
            options |= {"controller": "sized:controller"} if kind.family == "residual" else {}
        first, second = twice(options, core, "python")
        seconds = first["began"], second["began"], second["ended"] - second["trained"], second["python"]
        return *(f"{x:.1f}" for x in seconds), *(f"{second[key]:,.0f}" for key in ("rate", "act", "onnx"))

    names = [name for name, kind in hs.METHODS.items() if kind.family != "planning" and name != "auto"]
    header = "first start, s", "second start, s", "export and report, s", "again in Python, s"
    with tempfile.TemporaryDirectory() as folder:
        logs = {job: sized.write_log(folder, *job) for job in product(sized.SIZES, (False, True))}
        header = "method", *header, "updates a second", "act, µs", "ONNX, µs"
        both_sizes("Short runs", header, figures, names)


def short_plans():
    def figures(job, core):
        options = {"method": job[0], "env": "headstart/IcyGrid-v0", "steps": 2000}
        first, second = twice(options | {"env_option": {"size": sized.SIZES[job[1]][2], "ice": 0.6}}, core)
        return f"{first['ended']:.1f}", f"{second['ended']:.1f}", f"{second['rate']:,.0f}"

    names = [name for name, kind in hs.METHODS.items() if kind.family == "planning"]
    both_sizes("Short plans", ["method", "first run, s", "second, s", "real steps a second"], figures, names)


def commands():
    def seconds(size, core):
        with tempfile.TemporaryDirectory() as folder:
            csv, env = sized.write_log(folder, size, False), ("--env", sized.env_id(size))
            log = "--obs", *csv["obs"], "--action", "u", "--hold", "x0=1"
            run, rows = f"{folder}/run", sized.SIZES[size][1]
            jobs = {
                "--help": (),
                "inspect": (*csv["data"], *log),
                "convert": (*csv["data"], *log, "--out", f"{folder}/log.parquet"),
                "train auto": ("--data", *csv["data"], *log, "--out", run),
                "evaluate RUN --env": (run, *env, "--episodes", rows // sized.EPISODE),
                "evaluate RUN --data": (run, "--data", f"{folder}/log.parquet"),
                "collect": (run, *env, "--steps", rows, "--out", f"{folder}/new.parquet"),
                "compare": (run, run),
            }
            return {
                name: launch("taskset", "-c", core, *HEADSTART, *name.split(" RUN")[0].split(), *job)[1]
                for name, job in jobs.items()
            }

    small, large = on_each_core(seconds, sized.SIZES)
    rows = [(f"`{name}`", f"{small[name]:.2f} / {large[name]:.2f}") for name in small]
    with tempfile.TemporaryDirectory() as folder:
        rows.append(("`demo`, on both cores", f"{launch(*HEADSTART, 'demo', '--out', folder)[1]:.0f}"))
    table("Whole commands", ["headstart", "seconds"], rows)


def reading():
    def best(job, path):
        return min((contest("readers", job, path) for _ in range(3)), key=lambda result: result["seconds"])

    def csv_row(rows):
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            contest("readers", "write_table", file.name, rows)
            ours, theirs = best("table", file.name), best("polars", file.name)
        memory = f"{ours['peak']:.2f} ({ours['peak'] / ours['arrays']:.1f}x)"
        return (
            f"{rows:,}",
            f"{ours['seconds']:.2f}",
            f"{theirs['seconds']:.2f}",
            f"{ours['arrays']:.2f}",
            memory,
        )

    def minari_row(episodes, steps):
        with tempfile.TemporaryDirectory() as folder:
            contest("readers", "write_minari", f"{folder}/set", episodes, steps)
            ours, theirs = (best(job, f"{folder}/set")["seconds"] for job in ("data_set", "minari"))
        return f"{episodes:,} of {steps:,}", f"{ours:.2f}", f"{theirs:.2f} ({theirs / ours:.1f}x)"

    header = ["rows", "read_log, s", "polars.read_csv, s", "the Log's arrays, GB", "peak GB"]
    table("A CSV of 20 columns", header, map(csv_row, (10**5, 10**6, 10**7)))
    table(
        "A Minari set",
        ["episodes", "read_log, s", "Minari, s"],
        map(minari_row, (5000, 1000), (50, 1000), strict=False),
    )


def methods():
    names = ["bc", "moose", "iql", "td3-bc", "cql", "plas", "bcq"]
    with tempfile.TemporaryDirectory() as folder:
        logs, slowest = dict(tasks.SCORED), dict.fromkeys(names, 0)
        for name, (env, *policies) in tasks.MUJOCO.items():
            logs[name] = tasks.write_mujoco_log(f"{folder}/{name}.npz", env, *policies), env, 10

        def cell(job, core):
            log, method = job
            if ("discrete" if log == "CartPole" else "continuous") not in hs.METHODS[method].actions:
                return ""
            command = "taskset", "-c", core, sys.executable, HERE / "with_headstart.py", "seeds", method
            returns, seconds = json.loads(launch(*command, *logs[log])[0].splitlines()[-1])
            score = list(map(tasks.dmsd_score, returns)) if log == "DMSD" else returns
            slowest[method] = max(slowest[method], *seconds)
            return listed(score, int(log == "DMSD"))

        def rows():
            cells = on_each_core(cell, product(logs, names))
            yield from ((log, *islice(cells, len(names))) for log in logs)
            yield "slowest run, s", *(f"{seconds:.0f}" for seconds in slowest.values())

        table("The offline methods", ["log", *names], rows())


def heater():
    model, error = rig.fitted()

    def row(seed, core):
        with tempfile.TemporaryDirectory() as out:
            job = "--data", *rig.LOGS, *rig.JOB.split(), "--seed", seed, "--out", out
            seconds, policy = (
                launch("taskset", "-c", core, *HEADSTART, "train", "auto", *job)[1],
                hs.load(out, force=True),
            )
        runs = [rig.warm_up(policy, model, gain) for gain in (0.8, 1, 1.2)]
        results = (f"{abs(run[-600:] - 45).max():.2f}, {run.max():.1f}" for run in runs)
        return str(seed), policy.metadata["method"], f"{seconds:.0f}", *results

    header = ["seed", "keeps", "seconds", *(f"gain {gain}: miss, peak" for gain in (0.8, 1, 1.2))]
    table(
        f"The heater, on a model that fits its logs to {error:.2f} °C", header, on_each_core(row, SEEDS[:2])
    )


def calibration():
    def row(name, core):
        output = launch("taskset", "-c", core, sys.executable, HERE / "calibration.py", name)[0]
        return json.loads(output.splitlines()[-1])

    table("Verdicts on known plants", verdicts.HEADER, on_each_core(row, verdicts.CASES))


def million():
    def row(job, core):
        with tempfile.TemporaryDirectory() as out:
            command = "taskset", "-c", core, *HEADSTART, "train", *job
            _, seconds, memory = launch(*command, "--data", log.name, "--out", out)
        return " ".join(job), f"{seconds:.0f}", f"{memory:.2f}"

    with tempfile.NamedTemporaryFile(suffix=".npz") as log:
        tasks.write_linear_log(log.name, steps=10**6)
        rows = on_each_core(row, [["cql"], ["auto", "--minutes", "1.5"]])
        table("A million transitions", ["train", "seconds", "peak GB"], rows)


def online_race():
    """One core each, two at a time."""

    def result(job, core):
        python, side = (sys.executable, "headstart") if job[0] in hs.METHODS else (PEERS, "sb3")
        script, start = HERE / f"with_{side}.py", time.time()
        ended = json.loads(
            launch("taskset", "-c", core, python, script, "online_race", *job)[0].splitlines()[-1]
        )
        return (ended["finish"] - start, ended["steps"]) if ended["good"] else (float("inf"),) * 2

    names = {"sac": "sac", "auto": "auto", "sbx": "SBX SAC", "stable_baselines3": "SB3 SAC"}
    results = on_each_core(result, product(names, SEEDS))
    runs = {name: list(zip(*islice(results, len(SEEDS)), strict=True)) for name in names.values()}
    peer = min(mean(runs[name][0]) for name in ("SBX SAC", "SB3 SAC"))
    rows = [
        (name, listed(steps, 0), listed(times), f"{peer / mean(times):.1f}")
        for name, (times, steps) in runs.items()
    ]
    table("To a return of -200 on Pendulum", ["method", "real steps", "seconds", "times sooner"], rows)


def online_scores():
    def result(job, core):
        (method, env, steps, episodes, _), seed = job
        with tempfile.TemporaryDirectory() as out:
            command = "taskset", "-c", core, *HEADSTART
            seconds = launch(
                *command, "train", method, "--env", env, "--steps", steps, "--seed", seed, "--out", out
            )[1]
            trial = "--env", env, "--episodes", episodes, "--seed", tasks.FIRST_TEST_SEED, "--json"
            score = json.loads(launch(*command, "evaluate", out, *trial)[0])
        return 100 * score["success_rate"] if "success_rate" in score else score["mean_return"], seconds

    def rows():
        results = on_each_core(result, [(task, seed) for task in tasks.ONLINE for seed in SEEDS[: task[-1]]])
        for method, env, steps, _, seeds in tasks.ONLINE:
            scores, seconds = zip(*islice(results, seeds), strict=True)
            yield env.split(":")[-1], method, f"{steps:,}", listed(scores), f"{mean(seconds):.0f}"

    table("Final policies", ["task", "method", "real steps", "score", "seconds"], rows())


def online_peer():
    job = "score", "sbx", "HalfCheetah-v5", 50_000, 10
    score, seconds = json.loads(
        launch("taskset", "-c", 0, PEERS, HERE / "with_sb3.py", *job)[0].splitlines()[-1]
    )
    table(
        "SBX's SAC",
        ["task", "real steps", "score", "seconds"],
        [(job[2], "50,000", f"{score:.1f}", f"{seconds:.0f}")],
    )


def online_work():
    ours = [contest("headstart", "online_work", steps) for steps in (10, 1)]
    peers = [contest("sb3", "same_work", library) for library in ("stable_baselines3", "sbx")]

    def row(name):
        theirs = (
            f"{peer[name]:.0f} ({ours[0][name] / peer[name]:.1f}x)" if name in peer else "" for peer in peers
        )
        return name, *(f"{rates[name]:.0f}" for rates in ours), *theirs

    table("Steps per second", ["work", "headstart", "with --round-steps 1", "SB3", "SBX"], map(row, ours[0]))


def frames():
    def row(capacity, steps):
        memory, micros = contest("headstart", "atari_memory", capacity, steps)
        return f"{capacity:,}", f"{memory:.2f}", f"{micros:.0f}"

    table(
        "Stacks of four 84 by 84 frames",
        ["capacity", "GB", "microseconds a step"],
        map(row, (1000, 100_000), (20_000, 100_000), strict=False),
    )


def pinned(job, core, script="controllers.py"):
    output = launch("taskset", "-c", core, sys.executable, HERE / script, *job)[0]
    return json.loads(output.splitlines()[-1])


def worlds():
    jobs = [("cartpole", "dreamer", 0), ("pixels", "dreamer", 0)]
    jobs += [("blind", method, seed) for method in ("dreamer", "planet") for seed in SEEDS]

    def row(job, core):
        figures = pinned(("learn", *job), core, "worlds.py")
        return *map(str, job), *(f"{figures[name]:.4g}" if name in figures else "" for name in names)

    names = "steps", "return", "seconds", "GB", "microseconds", "planner's return", "planner's microseconds"
    table("World models", ["task", "method", "seed", *names], on_each_core(row, jobs))


def world_work():
    ours = json.loads(launch(sys.executable, HERE / "worlds.py", "updates")[0].splitlines()[-1])
    theirs = contest("sheeprl", "updates")
    rows = (
        (name, *(f"{x:.2f}" for x in (rate, theirs[name], rate / theirs[name])))
        for name, rate in ours.items()
    )
    table("Dreamer's updates per second", ["work", "headstart", "SheepRL", "ratio"], rows)


def push():
    seeds = {"residual": SEEDS, "ddpg": SEEDS[:1], "switch": SEEDS[:1], "psdp": SEEDS[:1]}
    jobs = [("push", method, seed, 150_000) for method in seeds for seed in seeds[method]]
    results = on_each_core(pinned, [("script",), *jobs])

    def rows():
        yield "the script", "", f"{next(results):.1f}", "", "", "", ""
        for method, each in seeds.items():
            success, *others = zip(*islice(results, len(each)), strict=True)
            yield (
                method,
                "150,000",
                listed(success),
                *(f"{mean(values):.1f}".replace("nan", "") for values in others),
            )

    header = [
        "method",
        "real steps",
        "success, %",
        "minutes",
        "peak GB",
        "busy, %",
        "steps left to the script, %",
    ]
    table("Slippery push", header, rows())


def bath():
    (detuned, tuned), *runs = on_each_core(pinned, [("pids",), *(("bath", seed) for seed in SEEDS)])
    returns, stretches, episodes = zip(*runs, strict=True)
    closed = [100 * (each - detuned) / (tuned - detuned) for each in returns]
    row = (
        f"{detuned:.0f}",
        f"{tuned:.0f}",
        *(listed(each, 0) for each in (returns, closed, stretches, episodes)),
    )
    header = [
        "detuned PI",
        "tuned PID",
        "residual",
        "gap closed, %",
        "worst 5 episodes, %",
        "worst episode, %",
    ]
    table("The bath", header, [row])


planned = partial(pinned, script="planning.py")


def single_runs(title, jobs):
    """Each job is a variant, a task, how many instances, the cap, and the task's arguments."""

    def row(job, core):
        steps, seconds, model_steps = planned(("single_runs", *job), core)
        error = stdev(steps) / len(steps) ** 0.5 if steps[1:] else 0
        return (
            ", ice ".join([f"`{job[0]}`", *map(str, job[4:])]),
            f"{len(steps)} of {job[2]}",
            f"{mean(steps):,.0f} ± {error:.0f}" if steps else "",
            f"{1 / seconds:,.0f}",
            f"{model_steps:.0f}",
        )

    header = ["method", "reached", "steps, if reached", "real steps a second", "model steps per real one"]
    table(title, header, on_each_core(row, jobs))


def ice():
    jobs = product(("cmax", "rtaa", "residual-dqn"), (0, 0.4, 0.8))
    single_runs("The icy grid", [(method, "ice", 50, 100_000, share) for method, share in jobs])


def boxes():
    others = [f"cmax --values {kind}" for kind in ("network", "kernel", "network --preset paper")]
    others += [f"residual-dynamics{kind}" for kind in ("", " --correct-with gp", " --correct-with network")]
    counts = dict.fromkeys(["cmax", "cmax --expansions 5"], 20)
    counts |= dict.fromkeys([*others, "cmax-pp", "rtaa", "residual-dqn"], 5)
    single_runs("Pushing among boxes", [(method, "boxes", count, 1000) for method, count in counts.items()])


def arm():
    single_runs(
        "The broken arm", [(method, "arm", 10, 300) for method in ("cmax", "cmax --preset arm", "rtaa")]
    )


def lift():
    def row(method, core):
        runs = planned(("repeated", method), core)
        steps = (f"{mean(run[number - 1][1] for run in runs):.0f}" for number in (1, 2, 5, 10, 20))
        return f"`{method}`", f"{sum(reached for run in runs for reached, _ in run)} of 200", *steps

    rows = on_each_core(row, ("cmax-pp", "cmax-pp --adaptive halving", "cmax"))
    table("The heavy lift", ["method", "finished", "steps in lift 1", "2", "5", "10", "20"], rows)


def episodic():
    jobs = [*product(("heuristic", "heuristic --targets model-free", "model-pretrain"), ("open", "map"))]
    jobs += product(["ilc"], ("walls", "sphere"))

    def row(job, core):
        steps, success, steps_after, success_after, real_steps, seconds, worse = planned(
            ("trained", *job, 0), core
        )
        assert not worse, "a step that cost more was accepted"
        scores = f"{steps:.1f}, {success:.0f}%", f"{steps_after:.1f}, {success_after:.0f}%"
        return f"`{job[0]}`", job[1], *scores, f"{real_steps:,}", f"{seconds:.0f}"

    header = ["method", "task", "steps and success before", "after", "real steps of training", "seconds"]
    table("Training over many goals", header, on_each_core(row, jobs))


def family(*arguments, cores=None):
    pinning = ("taskset", "-c", cores) if cores else ()
    with tempfile.TemporaryDirectory() as out:
        command = *pinning, sys.executable, HERE / "many.py", "family", "-m", "headstart"
        return json.loads(launch(*command, *arguments, "--out", out)[0])


def seeds():
    """SB3's settings: the paper's, but for 100 steps of warm-up."""
    steps, job = 2000, ("train", "sac", "--env", "Pendulum-v1", "--preset", "paper", "--warmup-steps", 100)
    ours = {count: family(*job, "--steps", steps, "--seeds", count) for count in (2, 8)}

    def theirs(seed, core):
        launch("taskset", "-c", core, PEERS, HERE / "with_sb3.py", "one_seed", seed, steps)

    start = time.perf_counter()
    list(on_each_core(theirs, range(8)))
    peer = time.perf_counter() - start
    rows = [
        (f"`--seeds {count}`", f"{seconds:.0f}", f"{peak:.2f}") for count, (seconds, peak) in ours.items()
    ]
    rows.append(("SB3, 8 runs, two at a time", f"{peer:.0f} ({peer / ours[8][0]:.2f}x)", ""))
    table("Seeds of sac", ["", "seconds", "peak GB"], rows)


def sweep():
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as plan:
        grid = "[grid]\nlearning_rate = [1e-3, 3e-3]\nn_step = [1, 3]"
        print(f'method = "sac"\nenv = "Pendulum-v1"\nsteps = 4000\nseeds = 2\n{grid}', file=plan, flush=True)
        one, two = (family("sweep", plan.name, cores=cores)[0] for cores in ("0", "0,1"))
    table(
        "A sweep of 8 trials",
        ["one worker, s", "two, s", "ratio"],
        [(f"{one:.0f}", f"{two:.0f}", f"{one / two:.2f}")],
    )


SECTIONS = {
    section.__name__: section
    for section in (
        scores,
        race,
        methods,
        heater,
        calibration,
        same_work,
        throughput,
        million,
        latency,
        short_runs,
        short_plans,
        commands,
        reading,
        online_race,
        online_scores,
        online_peer,
        online_work,
        frames,
        push,
        bath,
        ice,
        boxes,
        arm,
        lift,
        episodic,
        worlds,
        world_work,
        seeds,
        sweep,
    )
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
