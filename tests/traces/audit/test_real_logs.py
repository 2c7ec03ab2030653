"""Other projects' transcripts, against counts that were made independently of abrun."""

import json
import re

import pytest
from support.cli import ROOT

from abrun.traces.audit import audit

KEYS = (
    "episodes",
    "turns",
    "calls",
    "errors",
    "repeated_reads",
    "stale_repeats",
    "pure_calls",
    "invalid_calls",
)


@pytest.mark.parametrize(
    ("path", "preset", "figures"),
    [
        ("tau-bench/gpt-4o-airline.json", "tau-airline", (100, 1229, 572, 33, 4, 0, 46, 0, 7)),
        ("tau-bench", "tau-airline", (100, 1229, 572, 33, 4, 0, 46, 0, 7)),
        ("tau2/airline-gpt-4.1.json", "tau-airline", (20, 206, 148, 1, 0, 0, 4, None, 0)),
        ("claude-code", "claude-code", (9, 56, 87, 7, 0, 0, 0, 0, 0)),
    ],
)
def test_the_independent_count(shared_data, path, preset, figures):
    result = audit(shared_data / "traces" / path)
    assert tuple(getattr(result.totals, key) for key in (*KEYS, "repeated_failed_writes")) == figures
    assert ([source.preset for source in result.sources], result.undeclared_tools) == ([preset], [])
    assert sum(tool.calls for tool in result.tools) == result.totals.calls


def test_every_call_finds_its_result_and_nothing_is_damaged(shared_data):
    result = audit(shared_data / "traces")
    # Of the 155 episodes, 20 are tau-bench's again, as OpenAI's messages.
    assert (result.totals.episodes, result.totals.unanswered_calls) == (135, 0)
    assert {skipped.reason for skipped in result.skipped} == {
        "turn that is counted where it first stands",
        "unrelated file",
        "tool schemas, not a log",
        "call made by the user, not the agent",
    }


def test_telecom_counts_the_agent_alone(shared_data):
    result = audit(shared_data / "traces/tau2/telecom-gpt-4.1-mini.json")
    assert (result.totals.calls, result.skipped[0].count) == (4, 5)
    assert result.cost.usd == pytest.approx(0.0112996)  # The simulation's own `agent_cost`.


@pytest.mark.parametrize("path", ["tau-bench", "tau2/airline-gpt-4.1.json", "claude-code"])
def test_the_manual_gives_the_rates_as_they_come_out(shared_data, path):
    rate = audit(shared_data / "traces" / path).addressable
    manual = (ROOT / "docs/audit.md").read_text(encoding="utf-8")
    assert f"{rate.share:.1%} [{rate.low * 100:.1f}, {rate.high * 100:.1f}]" in manual


def test_each_further_log_is_read_right_or_refused_by_name(shared_data):
    folder = shared_data / "more-logs"
    refused = audit(folder).files_left_out
    assert len(refused) == 4  # With the manifest.
    for entry in json.loads((folder / "manifest.json").read_text()):
        path = folder / entry["file"]
        if str(path) in refused:
            assert re.search("Bedrock|written as text", refused[str(path)])
        else:
            totals = audit(path).totals
            assert [totals.episodes, totals.turns, totals.calls, totals.errors] == [*entry["counts"].values()]
