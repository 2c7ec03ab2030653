import pytest
from support.cli import abrun_json
from support.provider import Provider, serving

from abrun.report.audit import audit_document
from abrun.traces.audit import audit


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    with serving(Provider()) as provider:
        result = abrun_json("inject", *provider.options, "--trials", 3, "--out", folder)
    return folder, result


@pytest.mark.parametrize("name", ["..", ".", "result.json", "trials.jsonl"])
def test_a_run_counts_each_turn_once(run, name):
    folder, stored = run
    result = audit(folder / name)
    totals = result.totals
    # The clean episode is the same in both arms, and the faulted ones fork from it.
    assert totals.episodes == 9
    assert totals.turns < 9 * min(e["turns"] for e in stored["comparisons"][0]["trials"][0]["episodes"])
    # Both arms' transcripts show the fault, and only the baseline paid for it.
    assert (totals.invalid_calls, totals.repairable_calls, totals.addressable_repairs) == (6, 6, 3)
    assert (result.recovery, result.undeclared_tools, result.cost) == ({1: 3}, [], None)
    assert "controls of a run, which are built to fail" in [skipped.reason for skipped in result.skipped]
    assert "Scripted" in str(audit_document(result).opening)


def test_a_torn_last_trial_is_named(run, tmp_path):
    (tmp_path / "result.json").write_bytes((run[0] / "result.json").read_bytes())
    (tmp_path / "trials.jsonl").write_bytes((run[0] / "trials.jsonl").read_bytes() + b'{"id": "t')
    result = audit(tmp_path)
    assert (result.totals.episodes, result.skipped[-1].reason) == (9, "half-written last line")
