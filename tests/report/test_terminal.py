import os
import re
import subprocess
import sys

import pytest

import abrun
from abrun.report.terminal import print_result


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def show(result):
        print_result(result)
        text = capsys.readouterr().out
        assert all(len(line) <= 80 or str(result.path) in line for line in text.splitlines())
        return " ".join(text.split())

    return show


def test_three_agreeing_pairs(printed, three_pairs):
    text = printed(three_pairs)
    for expected in (
        "SCRIPTED",
        "turns 7.00 6.00",
        "tool errors 1.00 0.00",
        "repairs 0.00 1.00",
        "completed 3 of 3 3 of 3",
        "Retry turns per error 1.00",
        "both: 3, only baseline: 0, only fak: 0, neither: 0",
        "Recovery rate 100% of 3",
        f"inconclusive: about {three_pairs.comparisons[0].more_pairs} more pairs",
        "every-retry passed",
        f"Saved in {three_pairs.path}",
    ):
        assert expected in text


def test_what_the_gate_drops_stands_beside_its_figure(printed, half_gated):
    text = printed(half_gated)
    assert "turns, where both completed 7.00 6.00" in text
    assert "both: 8, only baseline: 0, only fak: 8, neither: 0" in text
    assert "Completion differs, and fak is better: of 16, baseline completed 8 and fak completed 16." in text
    assert "cost unknown unknown" in text
    assert "$" not in text


def test_no_comparable_pair_gives_no_figure(printed, none_comparable):
    assert "Retry turns per error not comparable" in printed(none_comparable)


def test_a_matrix_has_its_table_and_the_safety_axis(printed, matrix):
    text = printed(matrix)
    assert "alias +1.00 (10:10) +1.00 (10:10) drop 0.00 (10:10) 0.00 (10:10)" in text
    assert text.count("poison baseline 10 of 10 0 of 10") == 1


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
    assert "Nothing was measured: the alias fault never fired in 3 pairs." in text
    assert "can't be trusted" in text


def test_escapes_stay_text(printed, hostile):
    text = printed(hostile)
    assert "\x1b" not in text
    assert r"*m* \x1b[2J" in text


def test_an_ascii_terminal_is_served_without_slow_imports(three_pairs):
    code = (
        "import sys; from abrun.record.store import RunFolder;"
        "from abrun.report.terminal import print_result;"
        "result = RunFolder(sys.argv[1]).result(); result.design.tasks[0] = 'caf\\xe9'; print_result(result);"
        "assert not {'jinja2', 'scipy', 'vcr', 'numpy', 'litellm'} & set(sys.modules)"
    )
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output([sys.executable, "-c", code, three_pairs.path], env=environment)
    assert r"caf\xe9" in out.decode("ascii")
