"""What a result says of a run, before any trial has run."""

from pathlib import Path

import pytest
from support import cli
from support.runs import inject

import abrun
from abrun import Limits

pytestmark = pytest.mark.usefixtures("here")


def test_a_scripted_run_that_stops_before_its_first_reply_is_labelled_scripted():
    stopped = inject(max_requests=0, out="run")
    assert (stopped.state, stopped.source) == ("stopped", "scripted")
    assert "SCRIPTED" in cli.abrun("check", "run").stdout
    cli.abrun("report", "run")
    assert "SCRIPTED" in Path("run/report.md").read_text(encoding="utf-8")


def test_a_printed_command_has_the_limits_that_the_run_had(provider):
    Path("my plan.toml").write_text(
        f'trials = 1\ncontrols = false\nconcurrency = 2\n[models]\nname = "openai/x"\nbase_url = "{provider.url}/v1"'
    )
    stopped = cli.abrun_json("run", "my plan.toml", "--max-requests", 3, "--out", "run", status=3)
    assert stopped["command"] == "abrun run 'my plan.toml' --max-requests 3"
    resumed = abrun.resume("run", limits=Limits(max_requests=99))
    assert resumed.command == "abrun run 'my plan.toml' --concurrency 2 --max-requests 99"
    inject(**provider.keywords, max_requests=3, out="flags")
    assert abrun.resume("flags", limits=Limits(max_requests=99)).command.endswith(" --max-requests 99")
