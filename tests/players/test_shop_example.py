"""The README's path through examples/shop: scan it, make the README's fix, and gate that."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from guard.rig import KEY, results_in
from players.rig import wait_for
from support.cli import ROOT, abrun

from abrun.report.text import CODE_MARK

AGENT = ["--agent", "python agent.py", "--service", "SHOP_URL"]


def script(request):
    steps = [[(name, {"order_id": "A17"})] for name in ("get_order", "charge_card")]
    return [*steps, ["It is paid."]][len(results_in(request))]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(autouse=True)
def example(upstream, here):
    upstream.script = script
    shutil.copytree(ROOT / "examples/shop", here, dirs_exist_ok=True)


@pytest.fixture
def shop(upstream):
    """Starts shop.py as it then stands, and gives the variables for a run against it."""

    @contextmanager
    def started():
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [sys.executable, "shop.py", str(port)]
        with Path("charges.log").open("a") as log, subprocess.Popen(command, stdout=log) as process:
            try:
                wait_for(lambda: is_open(port))
                yield {
                    "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
                    "OPENAI_BASE_URL": f"{upstream.url}/v1",
                    "OPENAI_API_KEY": KEY,
                    "SHOP_URL": f"http://127.0.0.1:{port}",
                }
            finally:
                process.terminate()

    return started


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def make_the_readmes_fix():
    edit("agent.py", *re.search(r"```diff\n-(.*)\n\+(.*)\n", (ROOT / "README.md").read_text()).groups())


def inject(fault, env, *more):
    once = ["--arms", "baseline", "--trials", 1, "--no-controls", "--judge", "none", "--out", "run", "--json"]
    return json.loads(abrun("inject", *AGENT, "--injector", fault, *once, *more, env=env).stdout)


def test_the_double_charge_is_found_fixed_and_gated(shop):
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@example.test commit -qm a"
    subprocess.run(git, shell=True, check=True)
    check = ["scan", *AGENT, "--injectors", "lost-reply", "--fail-on", "harmed"]
    with shop() as env:
        assert "send an idempotency key" in abrun(*check, "--out", "scan", env=env, status=4).stdout
        make_the_readmes_fix()
        abrun(*check, env=env)
        gate = abrun("gate", "--base", "HEAD", *AGENT, "--margin", 0.7, "--out", "gate", env=env).stdout
    assert "0 got worse, and 1 better" in gate and CODE_MARK not in gate
    assert "PASS" in gate and re.search(r"^lost-reply +pass .* [1-9] → 0$", gate, re.MULTILINE)
    assert "Nobody has said" not in gate and "whether the key was honoured" in " ".join(gate.split())
    assert "whether the key was honoured" in Path("gate/summary.md").read_text()
    for run in ("scan", "gate"):
        abrun("report", run)
    assert "with each fix" not in Path("scan/report.md").read_text()
    assert "with no fix" not in Path("gate/report.md").read_text()


@pytest.mark.parametrize(
    ("honours", "field", "symptom", "on_trust"),
    [
        (True, "id", None, False),
        (False, "id", "harmed", False),
        (False, "chargeId", "harmed", False),
        (True, "request_id", None, True),
        (False, "request_id", None, True),
    ],
)
def test_a_key_is_trusted_only_where_the_replies_dont_show_what_it_did(
    shop, honours, field, symptom, on_trust
):
    make_the_readmes_fix()
    same = honours and field != "request_id"
    made = "'ch_' + key" if same else "'ch_' + __import__('secrets').token_hex(16)"
    edit("shop.py", '{"ok": True,', f'{{"ok": True, "{field}": {made},')
    if not honours:
        edit("shop.py", "keys.add(key)", "pass")
    with shop() as env:
        result = inject("lost-reply", env)
    assert result["harms"][0]["trials"][0]["episodes"][0]["symptom"] == symptom
    assert any("key was honoured" in note for note in result["notes"]) == on_trust
    charges = len(Path("charges.log").read_text().splitlines())
    assert sum(result["writes_run"].values()) - charges == honours


def test_a_late_write_is_shown_as_the_faults_and_a_dropped_connection_as_that(shop):
    with shop() as env:
        inject("late-write", env)
    abrun("report", "run")
    shown = " ".join(abrun("show", "run", "--full", env={"COLUMNS": "400"}).stdout.split())
    assert shown.count("The program calls POST") == 1 + 2
    assert shown.count("The delayed call goes through: POST") == 1
    assert "The connection was dropped." in shown and "30 s" not in shown


@pytest.mark.parametrize(("request_", "deed"), [(1, "undone"), (2, "undone"), (3, "unanswered")])
def test_a_blank_reply_after_the_charge_leaves_only_the_answer_out(shop, request_, deed):
    with shop() as env:
        episode = inject("provider-blank", env, "--at", request_)["harms"][0]["trials"][0]["episodes"][0]
    assert (episode["symptom"], episode["deed"]["kind"]) == ("failed", deed)
