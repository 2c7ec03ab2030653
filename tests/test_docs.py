"""Every example in the docs runs, with a scripted model in the local model's place."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import ROOT
from support.provider import AIRLINE, follower

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKING = [*PAGES, *sorted(ROOT.glob("e*/**/*.md"))]
STAND_IN = """#!{python}
import abrun.launch
from abrun.cli import main
from abrun.models.compatible import CompatibleModel

abrun.launch.route = lambda settings: CompatibleModel(settings, "{url}/v1", None)
main()
"""


def any_documented_task(provider):
    def script(failures):
        request = provider.requests[-1]
        if "refund" not in [tool["function"]["name"] for tool in request["tools"]]:
            return follower(AIRLINE)(failures)
        order = re.search(r"order (\w+)", json.dumps(request["messages"]))[1]
        totals = re.findall(r"total\W+([\d.]+)", json.dumps(request["messages"]))
        refund = {"order_id": order, "amount": float(totals[0]) if totals else 0}
        return follower([("get_order", {"order_id": order}), ("refund", refund)])(failures)

    return script


def commands(language, code):
    """Saves a block that is a file, and yields what to run."""
    named = re.match(r"# ([\w-]+\.(?:py|toml))\n", code)
    if named:
        Path(named[1]).write_text(code, encoding="utf-8")
        if named[1].startswith("test_"):
            yield [sys.executable, "-m", "pytest", "-q", named[1]]
    elif language == "python":
        yield [sys.executable, "-c", code]
    elif language == "sh":
        lines = code.replace("\\\n", " ").splitlines()
        yield from (["sh", "-c", line] for line in lines if line.startswith("abrun") and " # " not in line)


@pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, provider, here, tmp_path_factory):
    provider.script = any_documented_task(provider)
    stand_in = tmp_path_factory.mktemp("bin") / "abrun"
    stand_in.write_text(STAND_IN.format(python=sys.executable, url=provider.url))
    stand_in.chmod(0o755)
    env = os.environ | {"PATH": os.pathsep.join([str(stand_in.parent), *os.get_exec_path()])}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        for command in commands(language, code):
            done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8")
            assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", LINKING, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_error_wording_example_tells_its_arms_apart(provider, here):
    import abrun
    from abrun.record.store import RunFolder

    experiment = abrun.Experiment.load(ROOT / "examples/error-wording/experiment.toml").model_dump()
    experiment |= {
        "models": [{"name": "openai/scripted-1", "base_url": f"{provider.url}/v1"}],
        "tasks": ["airline"],
        "arms": [str(ROOT / "examples/error-wording" / arm) for arm in experiment["arms"]],
        "trials": 1,
    }
    record = RunFolder(abrun.run(abrun.Experiment(**experiment)).path).trial("trial-0001")
    terse, helpful = (
        next(step.result.message for step in record.play("drop", arm).episode.steps if step.failed)
        for arm in ("terse", "helpful")
    )
    assert terse == "Invalid request."
    assert "missing" in helpful.lower()
