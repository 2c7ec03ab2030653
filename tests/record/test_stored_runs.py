"""Runs that a released abrun wrote must open, whole, for ever. Never record these fixtures again."""

import pytest
from support.cli import ROOT, abrun, abrun_json

from abrun.record.results import RESULT_SCHEMA

FIXTURES = ROOT / "tests" / "fixtures"


def test_the_current_format_has_a_fixture():
    assert (FIXTURES / RESULT_SCHEMA.removeprefix("abrun.").replace("/", "-")).is_dir()


@pytest.mark.parametrize("run", sorted(FIXTURES.glob("result-?")), ids=lambda run: run.name)
def test_a_stored_run_replays_passes_the_gate_and_reports(run, tmp_path):
    """A scripted model, on the OpenAI-compatible, Gemini and litellm routes."""
    aliased = [c for c in abrun_json("replay", run)["comparisons"] if c["injector"] == "alias"]
    assert [c["retry_turns_per_error"] for c in aliased] == [1.0] * 3
    abrun("check", run)
    abrun("report", run, "--out", tmp_path)
    assert "get_order" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_a_bare_replay_shows_the_local_models_recording_with_no_model_at_hand(tmp_path):
    empty = {"ABRUN_CACHE": str(tmp_path), "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = abrun_json("replay", cwd=tmp_path, env=empty)
    (comparison,) = result["comparisons"]
    assert (result["source"], comparison["served_models"]) == ("replay", ["SmolLM2-1.7B-Instruct-Q4_0"])
    assert comparison["pairs"] >= 10
    assert list(tmp_path.iterdir()) == []
