import pytest
from support.cli import abrun_json
from support.provider import Provider, serving

from abrun.report.audit_words import caveats
from abrun.traces.audit import audit


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    with serving(Provider()) as provider:
        result = abrun_json("inject", *provider.options, "--trials", 3, "--out", folder)
    return folder, [episode for pair in result["comparisons"][0]["trials"] for episode in pair["episodes"]]


@pytest.mark.parametrize("name", ["..", ".", "result.json", "trials.jsonl"])
def test_a_run_agrees_with_its_own_record(run, name):
    folder, episodes = run
    result = audit(folder / name)
    totals = result.totals
    assert totals.episodes == len(episodes) == 6
    for ours, theirs in (("turns", "turns"), ("calls", "tool_calls"), ("errors", "tool_errors")):
        assert getattr(totals, ours) == sum(episode[theirs] for episode in episodes)
    assert result.tokens.prompt_tokens == sum(episode["prompt_tokens"] for episode in episodes)
    # Both arms' transcripts show the fault, and only the baseline paid for it.
    assert (totals.invalid_calls, totals.repairable_calls, totals.addressable_repairs) == (6, 6, 3)
    assert (result.recovery, result.undeclared_tools, result.cost) == ({1: 3}, [], None)
    assert [skipped.reason for skipped in result.skipped] == ["controls of a run, which are built to fail"]
    assert "Scripted" in " ".join(caveats(result))


def test_a_torn_last_trial_is_named(run, tmp_path):
    (tmp_path / "result.json").write_bytes((run[0] / "result.json").read_bytes())
    (tmp_path / "trials.jsonl").write_bytes((run[0] / "trials.jsonl").read_bytes() + b'{"id": "t')
    result = audit(tmp_path)
    assert (result.totals.episodes, result.skipped[-1].reason) == (6, "half-written last line")
