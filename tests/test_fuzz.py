"""Whatever our parsers are given, they answer or raise InputError, soon and in little memory.

HEADSTART_FUZZ=N runs N times as many cases. A failure names its seed.
"""

import json
import os
import random
import re
import signal
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import headstart as hs
from headstart.core.expression import Expression
from headstart.core.settings import env_options, read_config
from headstart.data.options import LogOptions
from headstart.data.tables.sources import open_tables
from headstart.data.tables.survey import survey
from headstart.deploy import archive
from headstart.envs.errands.moving_ai import MovingAI
from headstart.runs.many.plan import Plan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

STORED = Path(__file__).parent / "files/format-1"
MOST_SECONDS, MOST_BYTES = 10, 2**30
WORDS = [
    *"\0\n\r\t\"'`\\,;|:=#.-+()[]{} ²٣é\ufeff", "", "0", "-1", "0.5", "1e-30", "1e18", "1e308", "-1e308",
    "1e999", "nan", "inf", "9" * 10, "9" * 19, "9" * 400, "9" * 5000, "[" * 3000, "true", "x", "sep=é\n",
    "2024-02-30", "9999-12-31", "25:61", "+99:00", "**", " and ", " < x", "not ",
]  # fmt: skip
VALUES = [
    None, True, 0, -1, 2, 0.5, 10**9, 2**63, 10**400, 1e308, -1e308, np.inf, np.nan, "", "x", "1:2", "a=b",
    [], [[]], [0], [None], ["x"], [10**9], [-1e308, 1e308], [0, 2**64], {}, {"x": 1}, {"array": "x"},
]  # fmt: skip


def garbled(text, rng):
    """With a few of its words replaced, put in, repeated or left out."""
    words = re.findall(r"\w+|\W", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randint(0, len(words)) if rng.random() < 0.9 else 0
        span = slice(start, start + rng.choice([0, 1, 1, 1, 2, 4, 30, len(words)]))
        words[span] = [rng.choice(WORDS)] if rng.random() < 0.8 else words[span] * rng.choice([2, 450])
        del words[20_000:]
    return "".join(words)


def altered(tree, rng):
    """With one branch replaced or left out. Text that holds JSON is a branch too."""
    if isinstance(tree, str) and tree.startswith("{"):
        return json.dumps(altered(json.loads(tree), rng))
    if not (isinstance(tree, dict | list) and tree) or rng.random() < 0.1:
        return rng.choice(VALUES)
    tree, key = tree.copy(), rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    tree[key] = altered(tree[key], rng)
    if rng.random() < 0.05:
        del tree[key]
    return tree


def written(path, text):
    path.write_text(text, "utf-8")
    return path


def expression(rng, folder):
    text = rng.choice(
        ["-abs(x - 45) - 0.01 * `a b` ** 2", "0 < x <= 3 or not x", "min(x, 2, pi) if x else 1"]
    )
    for _ in range(rng.choice([0, 0, 0, 3, 100])):
        text = rng.choice(["0<({})<1", "-({})", "max({}" + ",x" * 8 + ")"]).format(text)
    formula = Expression.parse(garbled(text, rng), lambda name: name, "--reward")
    formula.targets(), formula.smooth, hash(formula)
    with np.errstate(all="ignore"):
        formula.margin().evaluate(dict.fromkeys(formula.columns, np.arange(3.0)), np)


def table(rng, folder):
    head, row, options = rng.choice([
        ("t,x,u", "{t},{x}.5,{u}", {}),
        ("t,x,u", "{t},{x}.5,{u}", {"period": 2}),
        ("Plant 7\nt;x;u\ns;°C;%", "13.01.2024 10:00:{t:02};{x},5;{u}", {}),
        ("# t x u", "10:00:{t:02}.5  {x}e0 {u}", {"discrete": True}),
        ('"t","x","u",run', '"2024-01-13T10:00:{t:02}+01:00",{x},"{u}",a', {"episode": "run"}),
        ("t\ttag\tvalue", "{t}\tx\t{x}\n{t}\tu\t{u}", {"long": ["tag", "value"], "period": 1}),
    ])  # fmt: skip
    text = "\n".join([head, *(row.format(t=t, x=t * 7 % 11, u=t % 3) for t in range(12))])
    path = written(folder / "log.csv", garbled(text, rng))
    if rng.random() < 0.3:
        survey(open_tables([path], LogOptions()), LogOptions())
    else:
        hs.read_log(path, time="t", obs="x", action="u", hold={"x": 1}, **options)


def log_description(rng, folder):
    description = str(altered(pl.read_parquet_metadata(STORED / "log.parquet")["headstart"], rng))
    if rng.random() < 0.2:
        choice = rf"Discrete\", \"start\": 0, \"n\": {rng.choice([3, 10**10])}, \"x\": \""
        description = description.replace("Box", choice)
    table = pl.read_parquet(STORED / "log.parquet")
    table.write_parquet(folder / "log.parquet", metadata={"headstart": description})
    hs.read_log(folder / "log.parquet").spec()


def archive_header(rng, folder):
    content = (STORED / "bc/policy.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    if (draw := rng.random()) < 0.3:
        header["__metadata__"][rng.choice(sorted(header["__metadata__"]))] = rng.choice(WORDS)
    elif draw < 0.8:
        header = altered(header, rng)
    text = (
        json.dumps(header).encode().replace(b"F32", rng.choice([b"F32"] * 5 + [b"I32", b"BF16", b"F8_E5M2"]))
    )
    (folder / "policy").write_bytes(len(text).to_bytes(8, "little") + text + content[end:])
    archive.read(folder / "policy", "policy")


def policy_layout(rng, folder):
    """Its checksums hold, as they would if another program had written it."""
    arrays, description = archive.read(STORED / rng.choice(["bc", "pi"]) / "policy.safetensors", "policy")
    archive.write(folder / "policy", "policy", arrays, altered(description, rng))
    hs.load(folder / "policy")


def settings(rng, folder):
    text = (STORED / rng.choice(["moose", "online/td3", "planning/cmax-pp"]) / "config.toml").read_text()
    kind = rng.choice([hs.METHODS[tomllib.loads(text)["method"]], LogOptions])
    options = read_config(written(folder / "config.toml", garbled(text, rng) if rng.random() < 0.4 else text))
    options[rng.choice([*kind.names(), "env_option"])] = rng.choice(VALUES + WORDS)
    env_options(options), env_options({"env_option": [garbled("ice=[0.5]", rng)]})
    kind(**kind.share(options))


def sweep_plan(rng, folder):
    plan = {
        "seed": 1, "seeds": 2, "samples": 3, "search_seed": 0, "grid": {"hidden": [[4], [8]]},
        "random": {"a": {"uniform": [0, 1]}, "b": {"log_uniform": [1, 2]}, "c": {"integers": [1, 5]}},
    }  # fmt: skip
    key = rng.choice([*plan, *["random"] * 6])
    plan[key] = altered(plan[key], rng)
    planned = Plan.of(plan, "plan.toml")
    planned.trials(planned.settings[0])


def moving_ai(rng, folder):
    texts = [
        "type octile\nheight 2\nwidth 3\nmap\n..@\n.T.\n",
        "version 1\n0\ta.map\t3\t2\t0\t0\t1\t0\t1.0\n",
    ]
    which = rng.randrange(2)
    texts[which] = garbled(texts[which], rng)
    MovingAI(*map(written, [folder / "a.map", folder / "a.scen"], texts, strict=False)).reset(seed=0)


@contextmanager
def capped():
    import resource

    def overdue(*_):
        pytest.fail(f"It took over {MOST_SECONDS} s.")

    used = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGPROF, overdue)
    resource.setrlimit(resource.RLIMIT_DATA, (used + MOST_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def is_refused(case, seed, folder):
    try:
        with capped():
            case(random.Random(seed), folder)
    except BaseException as error:
        error.add_note(f"The seed is {seed}.")
        # Python's own parser calls deep nesting a MemoryError.
        swelled = isinstance(error.__context__, MemoryError) and case is not expression
        if swelled or not isinstance(error, hs.InputError):
            raise
        return True
    return False


CASES = {
    expression: 300, table: 30, log_description: 30, archive_header: 100, policy_layout: 30, settings: 150,
    sweep_plan: 300, moving_ai: 200,
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_only_our_own_errors_come_out(case, tmp_path):
    seeds = range(CASES[case] * int(os.environ.get("HEADSTART_FUZZ", 1)))
    assert {is_refused(case, seed, tmp_path) for seed in seeds} == {True, False}


def test_what_longer_campaigns_found(tmp_path):
    def read(text):
        return hs.read_log(written(tmp_path / "log.csv", text), time="t", obs="x", action="u")

    rows = "t,x,u\n" + "".join(f"10:00:0{t}.5,{t},{t % 2}\n" for t in range(9))
    assert len(read(rows + '10:00:09.5,"')) == 8
    with pytest.raises(hs.InputError, match="is not a valid time"):
        read(rows.replace("3.5", "3.5٣"))
