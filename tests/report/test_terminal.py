import os
import re
import subprocess
import sys

import pytest
from support.cli import ROOT
from support.reports import adder, counting

import abrun
from abrun.report.run.terminal import print_result


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def show(result):
        print_result(result)
        text = capsys.readouterr().out
        assert all(
            len(line) <= 80 or str(result.path) in line or "Try fixes" in line for line in text.splitlines()
        )
        return " ".join(text.split())

    return show


def test_the_three_questions_come_in_order(printed, three_pairs):
    text = printed(three_pairs)
    expected = (
        "SCRIPTED",
        "What the fault cost",
        "95% interval worst case",
        "turns 6.00 7.00 +1.00",
        "both: 3, only clean: 0, only faulted: 0, neither: 0",
        "Retry turns per error 1.00",
        "Recovered 100% (3 of 3)",
        "What the fix won back",
        f"About {three_pairs.comparisons[0].more_pairs} more pairs",
        "turns 7.00 6.00 -1.00",
        "repairs 0.00 1.00",
        "What the fix costs on clean episodes",
        "Controls passed",
        f"Saved in {three_pairs.path}",
    )
    assert re.search(".*".join(map(re.escape, expected)), text)


def test_one_arm_has_only_the_cost(printed, make_run):
    text = printed(make_run(arms=["baseline"], controls=False))
    assert "Retry turns per error 1.00" in text
    assert "the fix" not in text


def test_failures_stand_beside_the_turns(printed, half_gated):
    text = printed(half_gated)
    assert "both: 8, only clean: 8, only faulted: 0, neither: 0" in text
    assert "7.00 against 6.00, in the 8 pairs where both completed" in text
    assert "cost unknown unknown" in text
    assert "$" not in text


def test_no_comparable_pair_gives_no_figure(printed, double_booking):
    text = printed(double_booking)
    assert "Retry turns per error not comparable" in text
    assert "Recovered 0% (0 of 13)" in text
    assert "13 episodes Under baseline: booked 2 times" in text
    assert "pass^8 100% 0%" in text


def test_a_matrix_has_a_row_for_each_fault(printed, matrix):
    text = printed(matrix)
    assert re.search(r"alias / baseline 10/0/0/0 \+1.00\*? 1.00 0", text)
    assert "poison / baseline 10/0/0/0 0.00 - 10" in text


def test_a_scan_is_a_grid_and_then_its_weak_spots(printed, scanned):
    text = printed(scanned)
    assert re.search(
        r"broke/tried error lost-reply .* get_user_details 0/2 \. fetch_policy ! (\d+)/\1 \.", text
    )
    assert "0/2 was tried only twice" in text
    assert "safe" not in text
    assert re.search(r"1\. When `book_flight` times out after going through, .* makes the write again", text)
    assert re.search(r"2\. When `fetch_policy` answers 503, .* retry cures it: 0 of \d+ break", text)
    assert "clean episodes: no cost seen" in text
    assert "--injector error --target fetch_policy" in text


def test_rates_have_their_table(printed, make_run):
    options = {"injector": "error", "arms": ["baseline"], "rate": [0.5, 1.0], "trials": 6, "controls": False}
    text = printed(make_run(adder(lambda: True), task=counting(), **options))
    assert re.search(r"at a rate of 0% 50% 100% .* 6 of 6 \d of 6 0 of 6", text)


def test_the_gate_s_verdict_leads(printed, blocked):
    text = printed(blocked)
    assert text.index("BLOCK.") < text.index("SCRIPTED") < text.index("What the fault cost")
    assert "=case <0> | @x: only retry completed" in text


def test_a_simulated_user_s_cost_is_apart(printed, three_pairs):
    result = three_pairs.model_copy(deep=True, update={"notes": ["Declare the alias."]})
    result.design.about_tasks["airline"].credit = "The suite is by others."
    for side in result.harms[0].totals:
        side.user_turns, side.user_cost_usd, side.wall_seconds, side.tool_errors = 2, 0.5, 1.0, None
    text = printed(result)
    for expected in (
        "user's cost $0.5000 $0.5000",
        "wall time",
        "errors unknown unknown",
        "Declare the",
        "by others.",
    ):
        assert expected in text


def test_a_bare_replay_does_not_claim_that_the_program_ran(printed):
    text = printed(abrun.replay(ROOT / "tests/fixtures/result-1-agent"))
    assert "The program did not run" in text
    assert "matches" not in text
    assert "only the model was tested" in text


def test_a_replay_gives_its_verdict(printed, three_pairs, copy):
    run = copy(three_pairs)
    text = printed(abrun.replay(run))
    assert "SCRIPTED REPLAY" in text
    assert "The replay matches" in text
    record = run / "trials.jsonl"
    record.write_text(record.read_text().replace("UA123 is booked", "DL456 is booked", 1))
    text = printed(abrun.replay(run))
    assert "The replay DIFFERS" in text
    assert re.search(r"turn \d: the model's text differs", text)


def test_a_stop_gives_its_reason_and_the_way_on(printed, make_run):
    stopped = make_run(max_requests=2)
    text = printed(stopped)
    assert "nothing was measured" in text
    assert f"Stopped after 0 of 3 trials: {stopped.stop_reason}"[:60] in text
    assert f"abrun resume {stopped.path}" in text


def test_a_fault_that_never_fired_is_a_problem(printed, make_run):
    text = printed(make_run(lambda turns: "Done.", controls=False))
    assert text.count("Nothing was measured: the alias fault never fired in 3 pairs.") == 2  # Harm and fix.
    assert "can't be trusted" in text


def test_escapes_stay_text(printed, hostile):
    text = printed(hostile)
    assert "\x1b" not in text
    assert r"*m* \x1b[2J" in text


def test_an_ascii_terminal_is_served_without_slow_imports(three_pairs):
    code = (
        "import sys; from abrun.record.store import RunFolder;"
        "from abrun.report.run.terminal import print_result;"
        "result = RunFolder(sys.argv[1]).result(); result.design.tasks[0] = 'caf\\xe9'; print_result(result);"
        "assert not {'jinja2', 'scipy', 'vcr', 'numpy', 'litellm', 'rich.console'} & set(sys.modules)"
    )
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output([sys.executable, "-c", code, three_pairs.path], env=environment)
    assert r"caf\xe9" in out.decode("ascii")
