"""The manual's examples run, its options exist and its links lead somewhere."""

import re
import runpy
import shlex
from contextlib import nullcontext, suppress
from pathlib import Path

from headstart.api.methods import METHODS
from headstart.cli.main import COMMANDS, main

ROOT = Path(__file__).resolve().parent.parent
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
OPTION = r"(?<![\w-])--[a-z][a-z\d-]*"


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.S)


def test_every_example_runs(command, tmp_path, monkeypatch, short_contest, shortened, idle_learner):
    # Shortened runs prove nothing, and later examples need their policies. test_delivery.py tests that rule.
    monkeypatch.setattr("headstart.judge.delivery.Delivery.is_rejected", False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples/heater_log.py"))["write"](3, 3)
    examples = [
        found for text in PAGES.values() for found in re.findall(r"```(sh|python)\n(.*?)```", text, re.S)
    ]
    assert len(examples) > 10
    for language, code in examples:
        # The heater's examples show budgets that are meant for a real log.
        with shortened(0.02) if re.search(r"heater\S*\.csv", code) else nullcontext():
            if language == "python":
                exec(code, {})
                continue
            for line in re.findall(r"^headstart (.*)", code.replace("\\\n", ""), re.M):
                status, _, message = command(*shlex.split(line, comments=True))
                assert status == 0, message


def test_every_option_exists(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "10000")  # no option is broken at a hyphen
    for words in [*([name] for name in COMMANDS), *(["train", name] for name in METHODS)]:
        with suppress(SystemExit):
            main([*words, "--help"])
    known = set(re.findall(OPTION, capsys.readouterr().out))
    others = r"#SBATCH.*|(?:pip|\buv|pytest|python benchmarks/\S+) [^`\n]*"  # other programs' options
    unknown = {
        (page.name, option)
        for page, text in PAGES.items()
        for option in re.findall(OPTION, re.sub(others, "", text))
        if option not in known
    }
    assert not unknown


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", prose(PAGES[page]), re.M)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    broken = []
    for page, text in PAGES.items():
        for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(text)):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, link))
    assert not broken


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert not [page.name for page in pages if f"(docs/{page.name})" not in PAGES[readme]]
