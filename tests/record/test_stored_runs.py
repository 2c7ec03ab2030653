"""Runs that a released abrun wrote must open, whole, for ever. Never record these fixtures again."""

import json
import shutil
import sys

import pytest
import vcr
from support.cli import ROOT, abrun_json
from support.cli import abrun as command
from support.provider import REFUND, follower
from support.runs import edit

import abrun
from abrun.record import serializer
from abrun.record.results import RESULT_SCHEMA
from abrun.record.store import seal

FIXTURES = ROOT / "tests" / "fixtures"
RUNS = sorted(FIXTURES.glob("result-*"))


def shas(result):
    pairs = [pair for comparison in result["comparisons"] for pair in comparison["trials"]]
    return sorted((pair["id"], e["arm"], e["transcript_sha"]) for pair in pairs for e in pair["episodes"])


def test_the_current_format_has_a_fixture():
    assert (FIXTURES / RESULT_SCHEMA.removeprefix("abrun.").replace("/", "-")).is_dir()


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_run_replays_with_its_shas_and_gets_a_report(run, tmp_path):
    stored, replayed = json.loads((run / "result.json").read_bytes()), abrun.replay(run)
    assert (replayed.differences, replayed.recorded_as) == ([], stored["schema"])
    assert shas(replayed.model_dump()) == shas(stored) != []
    assert {c.retry_turns_per_error for c in replayed.comparisons} == {
        c["retry_turns_per_error"] for c in stored["comparisons"]
    }
    assert [(c.name, c.status) for c in replayed.controls] == [
        (c["name"], c["status"]) for c in stored["controls"]
    ]
    for file in (run / "cassettes").iterdir():
        assert len(vcr.cassette.Cassette.load(path=file, serializer=serializer))
    command("report", run, "--out", tmp_path)
    assert next(iter(replayed.design.toolsets.values()))[0].name in (tmp_path / "report.md").read_text(
        encoding="utf-8"
    )


def test_the_stored_runs_pass_the_check():
    command("check", *RUNS)


@pytest.mark.parametrize("name", ["result-1-task", "result-1-stopped", "result-2", "result-3"])
def test_a_stored_run_replays_with_its_task(name):
    assert abrun.replay(FIXTURES / name, task=FIXTURES / "refunds.py").differences == []


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("result.json", '"mean": 1.0', '"mean": 2.0'),
        ("result.json", '"both_completed": 2', '"both_completed": 3'),
        ("result.json", '"retry_turns_per_error": 1.0', '"retry_turns_per_error": 3.0'),
        ("result.json", '"turns": 4,', '"turns": 5,'),
        ("result.json", '"trials": 2', '"trials": 3'),
        ("trials.jsonl", '"completed":true', '"completed":false'),
        ("trials.jsonl", '"kind":"repair"', '"kind":"cache"'),
        ("cassettes/trial-0001.json", "in full", "in part"),
    ],
)
def test_an_edit_of_a_run_in_format_1_is_found(tmp_path, file, old, new):
    run = shutil.copytree(FIXTURES / "result-1-task", tmp_path / "run")
    edit(run / file, old, new)
    assert abrun.replay(run).exit_status == 1


def test_a_stopped_run_in_format_1_says_how_to_go_on_and_its_replies_are_reused(provider, here):
    provider.script = follower(REFUND, "Refunded.")
    shutil.copytree(FIXTURES / "result-1-stopped", "old")
    shutil.copy(FIXTURES / "refunds.py", ".")
    with pytest.raises(abrun.UsageError, match=r"no clean episodes.*abrun inject .* --reuse old"):
        abrun.resume("old")
    result = abrun.inject(**provider.keywords, task="refunds.py", trials=3, controls=False, reuse="old")
    assert (result.reused.replies, result.requests) == (9, 3 * 6 - 9)
    assert result.reused.oldest == abrun.replay("old").started
    assert abrun.replay(result.path).differences == []


def test_a_stopped_run_in_format_2_is_finished_in_todays(provider, here):
    provider.script = follower(REFUND, "Refunded.")
    shutil.copytree(FIXTURES / "result-2-stopped", "old")
    shutil.copy(FIXTURES / "refunds.py", ".")
    stored = json.loads((here / "old" / "result.json").read_bytes())
    # The fixture's server had another port.
    stored["experiment"]["models"][0]["base_url"] = provider.keywords["base_url"]
    (here / "old" / "result.json").write_text(json.dumps(stored | {"seal": seal(stored)}))
    result = abrun.resume("old", limits=abrun.Limits(max_requests=99))
    assert (result.state, result.recorded_as, result.requests) == ("finished", RESULT_SCHEMA, 3 * 6)
    assert abrun.replay("old").differences == []


def test_a_programs_run_in_format_2_replays_with_its_program(here):
    shutil.copy(FIXTURES / "retrying_agent.py", ".")
    result = abrun.replay(FIXTURES / "result-2-agent", agent=f"{sys.executable} retrying_agent.py")
    assert result.differences == []
    assert [harm.repeated_writes for harm in result.harms] == [0, 0, 1, 1, 1, 1]


def test_a_bare_replay_shows_the_local_models_recording_with_no_model_at_hand(tmp_path):
    empty = {"ABRUN_CACHE": str(tmp_path), "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = abrun_json("replay", cwd=tmp_path, env=empty)
    (comparison,) = result["comparisons"]
    assert (result["source"], comparison["served_models"][0][:6]) == ("replay", "SmolLM")
    assert list(tmp_path.iterdir()) == []
