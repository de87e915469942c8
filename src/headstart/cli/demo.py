"""headstart demo"""

import sys
from collections.abc import Sequence
from pathlib import Path

from headstart.api.demo import TEST_EPISODES, demo
from headstart.cli.arguments import Parser
from headstart.cli.delivery import format_delivery
from headstart.cli.progress import training_bars
from headstart.runs.folder import REPORT


def run(arguments: Sequence[str]) -> None:
    parser = Parser("demo")
    parser.add_argument("--out", metavar="DIR", default="runs/demo", help="Default: runs/demo.")
    out = Path(parser.options(arguments)["out"])
    print(
        "Logging a water bath under a badly tuned PI controller, then learning from that file.",
        file=sys.stderr,
    )
    with training_bars() as on_tick:
        outcome = demo(out, on_tick)

    verdict = outcome.summary["verdict"]
    print(f"\nBest candidate: {outcome.summary['kept']}. Verdict: {verdict['outcome']}. {verdict['reason']}")
    print(f"\nOn the true plant, over {TEST_EPISODES} new episodes:")
    for name, result in (("old", outcome.old), ("new", outcome.new)):
        error = -sum(result.returns) / result.steps
        print(f"  {name} controller: {error:.2f} °C off the setpoint, return {result.mean_return:.0f}")
    print(f"\nLog:     {outcome.log}\nReport:  {outcome.run / REPORT}")
    print(*format_delivery(outcome.summary, outcome.run), sep="\n")
