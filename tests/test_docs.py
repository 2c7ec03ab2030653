"""Every example in the docs runs, with a scripted model on loopback in the place of any other."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import logs
from support.cli import ROOT
from support.provider import AIRLINE, KEY, follower

from abrun import UsageError
from abrun.tasks.airline_varied import TRIPS
from abrun.tasks.bfcl import suite

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKING = [*PAGES, *sorted(page for page in ROOT.glob("e*/**/*.md") if "node_modules" not in page.parts)]
STAND_IN = """#!{python}
import abrun.launch
from abrun.cli import main
from abrun.models.compatible import CompatibleModel

abrun.launch.route = lambda settings: CompatibleModel(settings, "{url}/v1", None)
main()
"""
SET_UP = re.compile(r"python3 -m venv .venv && .venv/bin/pip install -q -e \S+ && .venv/bin/")
RUN_ELSEWHERE = ("python -m pytest -n auto", "python -m benchmarks", ".ci/run")
"""This suite itself, and what takes a quiet machine and many minutes."""


def any_documented_task(provider):
    def script(failures):
        if "refund" not in [tool["function"]["name"] for tool in provider.body["tools"]]:
            user = re.search(r"[a-z]+_[a-z]+_\d{4}", json.dumps(provider.body["messages"]))
            return follower(AIRLINE)(failures) if user[0] == "mia_li_3668" else varied(user[0])(failures)
        order = re.search(r"order (\w+)", json.dumps(provider.body["messages"]))[1]
        totals = re.findall(r"total\W+([\d.]+)", json.dumps(provider.body["messages"]))
        refund = {"order_id": order, "amount": float(totals[0]) if totals else 0}
        return follower([("get_order", {"order_id": order}), ("refund", refund)])(failures)

    return script


def varied(user):
    trip = next(trip for trip in TRIPS if trip.user_id == user)
    conversion = {"from_currency": "USD", "to_currency": trip.currency, "amount": trip.fares[trip.cheapest]}
    calls = [("convert_currency", conversion), ("book_flight", {"user_id": user, "flight_id": trip.cheapest})]
    return follower(calls, str(trip.price))


def lay_out(text, home):
    """What a page takes its reader to have: a clone, an example's folder, or logs of their own."""
    for example in re.findall(r"\]\(\.\./(examples/ship)\)", text):
        shutil.copytree(ROOT / example, ".", dirs_exist_ok=True)
    for folder in ("experiments", "cassettes", "examples"):
        if re.search(rf"^abrun .*\b{folder}\b", text, re.M):
            Path(folder).symlink_to(ROOT / folder)
    if "abrun audit" in text:
        use = logs.claude_use(1, "Read", {"file_path": "a.py"})
        logs.write_lines(home / ".claude/projects/app/session.jsonl", logs.claude_line(1, use))
        logs.write_lines(Path("logs/run.jsonl"), logs.chat(("weather", {"city": "Oslo"}, "Rain.")))
        Path("tools.json").write_text(json.dumps([logs.WEATHER]))
        Path("policy.toml").write_text('tools.weather = { effect = "read" }')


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
        lines = (SET_UP.sub("", line) for line in code.replace("\\\n", " ").splitlines())
        yield from (["sh", "-c", line] for line in lines if not line.startswith(RUN_ELSEWHERE))


def fetch_bfcl():
    try:
        suite()
    except UsageError as error:
        pytest.skip(f"BFCL can't be had: {error}")


def serves(line, url, env):
    """A gateway runs until it is stopped, and here it stands in front of loopback."""
    line = re.sub(r"https://\S+", url, line.partition(" # ")[0])
    with subprocess.Popen(
        f"exec {line} --port 0",
        shell=True,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as guard:
        try:
            return any("Listening on" in said for said in guard.stdout)
        finally:
            guard.terminate()


@pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, provider, here, tmp_path_factory):
    text, home = page.read_text(encoding="utf-8"), tmp_path_factory.mktemp("home")
    provider.script = any_documented_task(provider)
    stand_in = home / "abrun"
    stand_in.write_text(STAND_IN.format(python=sys.executable, url=provider.url))
    stand_in.chmod(0o755)
    path = os.pathsep.join([str(home), str(Path(sys.executable).parent), *os.get_exec_path()])
    env = os.environ | {"PATH": path, "OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY}
    lay_out(text, home)
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        for command in commands(language, code):
            line = command[-1]
            if line.startswith("abrun guard"):
                assert serves(line, provider.url, env), line
                continue
            if "--task bfcl" in line:
                fetch_bfcl()
            own = env | {"HOME": str(home)} if "~/" in line else env
            done = subprocess.run(command, env=own, capture_output=True, encoding="utf-8")
            status = re.search(r"# exits (\d)", line)
            assert done.returncode == (int(status[1]) if status else 0), (
                f"{line}\n{done.stdout}\n{done.stderr}"
            )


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
