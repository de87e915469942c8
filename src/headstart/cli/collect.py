"""headstart collect"""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from headstart.api.collect import Collection, collect
from headstart.cli.arguments import Parser, add_force, add_supplied, find_modules_here, policy_named
from headstart.cli.progress import bars
from headstart.data.write import require_free
from headstart.envs.camera.options import CameraOptions
from headstart.envs.camera.wrapper import filmed


def run(arguments: Sequence[str]) -> None:
    parser = Parser("collect")
    parser.add_argument(
        "policy", metavar="RUN|random|module:function", help="A run, random actions, or your controller."
    )
    parser.add_argument("--env", metavar="ID", required=True, help="A Gymnasium id, or module:Id.")
    parser.add_argument("--out", metavar="LOG", required=True, help="FILE.parquet, or a folder for Minari.")
    parser.add_argument("--steps", metavar="N", required=True, help="Exactly how many steps to take.")
    parser.add_argument("--seed", metavar="N", help="Episode i is reset with this seed plus i. Default: 0.")
    add_supplied(parser)
    add_force(parser)
    parser.add_settings("camera", CameraOptions)
    options = parser.options(arguments)
    plan, out = Collection(**Collection.share(options)), require_free(options["out"])

    find_modules_here(options["env"])
    with redirect_stdout(sys.stderr), bars() as show, filmed(options) as env:
        log = collect(
            policy_named(options), env, plan.steps, out=out, seed=plan.seed,
            on_step=lambda done: show("steps", done / plan.steps, f"{done:,} of {plan.steps:,}"),
        )  # fmt: skip
    print(
        f"Wrote {len(log):,} transitions in {log.episodes:,} episodes to {out}. "
        f"Mean return {log.mean_return:.5g}."
    )
