"""The worked example of docs/ship.md, by the page's own commands, against a scripted upstream."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from guard.rig import KEY, results_in
from support.cli import ROOT, abrun

PAGE = (ROOT / "docs" / "ship.md").read_text().replace("\\\n", "")
BLOCKED, PASSED, REUSING, REPLAYING = (
    shlex.split(line, comments=True)[1:] for line in re.findall(r"^```sh\n(abrun .*)", PAGE, re.M)
)


def script(request):
    order = {"order_id": request["messages"][1]["content"].split()[-1].rstrip(".")}
    worked = [json.loads(result) for result in results_in(request) if "error" not in result]
    if not worked:
        return [("get_order", order)]
    return [("refund", order | {"amount": worked[0]["total"]})] if len(worked) == 1 else ["Refunded."]


@pytest.fixture
def run(upstream, tmp_path):
    upstream.script = script
    shutil.copytree(ROOT / "examples" / "ship", tmp_path, dirs_exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    online = {"OPENAI_BASE_URL": f"{upstream.url}/v1", "OPENAI_API_KEY": KEY}

    def run(command, status, env=online):
        return abrun(*command, cwd=tmp_path, env={"PATH": path, "HOME": str(tmp_path), **env}, status=status)

    return run


def test_removing_a_retry_is_blocked(run, tmp_path):
    said = run(BLOCKED, 4).stdout
    assert "BLOCK" in said and "old beside new: abrun show runs/no-retry --injector error --trial" in said
    assert re.search(r"\| [A-E]\d+ \| 1 of 1 \| 0 of 1 ", (tmp_path / "runs/no-retry/summary.md").read_text())


def test_a_harmless_change_passes_and_is_checked_again_for_nothing(run, upstream, tmp_path):
    assert "PASS" in run(PASSED, 0).stdout
    paid = len(upstream.raw)
    run(REUSING, 5)
    assert "replay matches" in run(REPLAYING, 5, env={}).stdout  # Two trials leave the gate undecided.
    shutil.copy(tmp_path / "no_retry.py", tmp_path / "reworded.py")
    run(REPLAYING, 1, env={})
    assert len(upstream.raw) == paid
