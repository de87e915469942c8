"""Install the last commit as a newcomer would, unpinned and outside the clone, and use it.

    python benchmarks/installing.py --wheel --git

It needs only git and a package index, and runs on any recent Python: uv finds or downloads the version in
.python-version. To remake the README's picture, with chromium on the PATH:

    python benchmarks/installing.py --wheel --parts demo --picture docs/report.png
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
TRY = "evaluate zero --episodes 1 --max-steps 5 --env"
# The extras in an order in which each is still missing, and commands that need them.
FEATURES = {
    "tensorboard": ["train bc --data demo/bath.csv --obs bath --action power --updates 100 --no-judge "
                    "--tensorboard --out board"],
    "cluster": ["sweep sweep.toml --workers 1 --out sweep"],
    "camera": [f"{TRY} Pendulum-v1 --camera film.gif"],
    "atari": [f"{TRY} ALE/Pong-v5", f"{TRY} MinAtar/Breakout-v1"],
    "mujoco": [f"{TRY} HalfCheetah-v5", f"{TRY} headstart/OpenPush-v0"],
    "robotics": [f"{TRY} FetchReach-v4", f"{TRY} headstart/SlipperyPush-v0"],
}  # fmt: skip
SWEEP = 'method = "cmax"\nenv = "headstart/IcyGrid-v0"\n[grid]\nexpansions = [5, 10]\n'
FILM = """from PIL import Image
first, *rest = (Image.new("RGB", (64, 64), (shade, 0, 0)) for shade in range(0, 250, 10))
first.save("film.gif", save_all=True, append_images=rest, duration=40)"""
SHRINK = """import sys; from PIL import Image
Image.open(sys.argv[1]).convert("RGB").quantize(256).save(sys.argv[2], optimize=True)"""


class Clean:
    """A virtual environment, with a working folder and a compilation cache of its own."""

    def __init__(self, folder, uv, python_version):
        self.folder, self.python, self.uv = folder, folder / "venv/bin/python", uv
        self.is_new = not self.python.exists()
        if self.is_new:
            subprocess.run(
                [
                    uv,
                    "venv",
                    "--quiet",
                    "--seed",
                    "--no-project",
                    "--python",
                    python_version,
                    folder / "venv",
                ],
                check=True,
            )

    def run(self, *command, status=0, typed=None):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        variables["XDG_CACHE_HOME"] = str(self.folder / "cache")
        done = subprocess.run(
            command, cwd=self.folder, env=variables, input=typed, capture_output=True, text=True
        )
        if done.returncode != status:
            sys.exit(f"{shlex.join(map(str, command))} gave {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def headstart(self, line, status=0):
        return self.run(self.python.with_name("headstart"), *line.split(), status=status)

    def pip(self, *arguments):
        return self.run(self.python, "-m", "pip", *arguments)

    def evaluate(self, expression):
        program = f"import platform; from importlib.metadata import version; print({expression})"
        return self.run(self.python, "-c", program).stdout.strip()


def install_uv(directory):
    """Return the path of uv, installed as docs/installing.md describes."""
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([directory / "bin/pip", "install", "--quiet", "uv"], check=True)
    return directory / "bin/uv"


def install(clean, source):
    if source == "git":
        clean.pip("install", f"git+{ROOT.as_uri()}")
        return
    clean.run("git", "clone", ROOT, "clone")
    clean.pip("wheel", "--no-deps", "--wheel-dir", "dist", "./clone")
    shutil.rmtree(clean.folder / "clone")
    clean.pip("install", *clean.folder.glob("dist/*.whl"))


def demo(clean):
    shutil.rmtree(clean.folder / "demo", ignore_errors=True)
    start = time.perf_counter()
    done = clean.headstart("demo --out demo")
    seconds = time.perf_counter() - start
    print(done.stderr, done.stdout, file=sys.stderr)
    old, new = re.findall(r"([\d.]+) °C off", done.stdout)
    return f"{re.search(r'Verdict: ([a-z]+)', done.stdout)[1]}, from {old} to {new} °C, in {seconds:.0f} s"


def bare_loop(clean):
    """The example gives what `hs.load` gives, in an environment with only onnxruntime and NumPy."""
    bare = Clean(clean.folder / "bare", clean.uv, clean.python)
    bare.pip("install", "onnxruntime", "numpy")
    rows = [[50, 45, 48], [52, 46, 48], [float("nan"), 46, 48], [53, 47, 48]]
    typed = "".join(",".join(map(str, row)) + "\n" for row in rows)
    policy = clean.folder / "demo/run/policy.onnx"
    theirs = bare.run(bare.python, ROOT / "examples/control_loop.py", policy, typed=typed).stdout.split()
    program = "import headstart as hs; from math import nan; policy = hs.load('demo/run')\n"
    ours = clean.run(clean.python, "-c", f"{program}for row in {rows}: print(*policy.act(row))").stdout
    same = all(abs(float(a) - float(b)) < 1e-3 for a, b in zip(theirs, ours.split(), strict=True))
    return "the same commands" if same else "OTHER COMMANDS"


def extras(clean):
    """Each feature is refused with a command, and works once that has been run."""
    (clean.folder / "sweep.toml").write_text(SWEEP)
    clean.run(clean.python, "-c", FILM)
    for extra, lines in FEATURES.items():
        messages = [clean.headstart(line, status=2).stderr for line in lines]
        print(*messages, sep="", end="", file=sys.stderr)
        (command,) = {re.search(rf"the {extra} extra: `(.*?)`", message)[1] for message in messages}
        clean.run(*shlex.split(command), "--no-compile")
        for line in lines:
            clean.headstart(line)
    return f"all {len(FEATURES)} install as told"


def picture(clean, path):
    """The top of the demo's report."""
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync "
    flags += "disable-component-update hide-scrollbars window-size=1000,960 force-device-scale-factor=1.5 "
    flags += "screenshot=shot.png user-data-dir=profile" + " no-sandbox" * (os.geteuid() == 0)
    page = (clean.folder / "demo/run/report.html").as_uri()
    clean.run("chromium", *(f"--{flag}" for flag in flags.split()), page)
    clean.run(clean.python, "-c", SHRINK, "shot.png", path.resolve())


PARTS = {
    "demo": ("`headstart demo`", demo),
    "loop": ("the ONNX loop, alone", bare_loop),
    "extras": ("missing extras", extras),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--wheel", action="store_true", help="Install a built wheel.")
    parser.add_argument("--git", action="store_true", help="Install from the clone's git URL.")
    parser.add_argument(
        "--python", default=PYTHON_VERSION, help="A version or an interpreter. Default: %(default)s."
    )
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS), help="Default: all.")
    parser.add_argument("--work", type=Path, help="Keep the environments here, and use any that are there.")
    parser.add_argument("--picture", type=Path, help="Write a PNG of the demo's report.")
    options = parser.parse_args()
    sources = [source for source in ("wheel", "git") if getattr(options, source)]
    if not sources:
        parser.error("give --wheel, --git or both")

    header = ["from", "Python", "JAX", *(PARTS[part][0] for part in options.parts)]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        uv = install_uv(Path(temporary, "uv-env"))
        for source in sources:
            clean = Clean((options.work or Path(temporary)).resolve() / source, uv, options.python)
            if clean.is_new:
                install(clean, source)
            cells = [source, *clean.evaluate("platform.python_version(), version('jax')").split()]
            cells += [PARTS[part][1](clean) for part in options.parts]
            print(f"| {' | '.join(cells)} |", flush=True)
        if options.picture:
            picture(clean, options.picture)


if __name__ == "__main__":
    main()
