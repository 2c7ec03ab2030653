import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support.cli import ROOT

import abrun
from abrun.cli.progress import shown_progress
from abrun.experiment.runner import Progress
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


def test_the_brief_form_comes_first_and_the_next_steps_last(printed, three_pairs):
    result = three_pairs.model_copy(deep=True, update={"notes": ["Declare the alias."]})
    result.design.about_tasks["airline"].credit = "The suite is by others."
    expected = (
        "SCRIPTED",
        "exactly one more turn in 3 of 3",
        "3 pairs are too few to rule out chance",
        f"A new run of about {3 + result.harms[0].more_pairs} such pairs",
        "baseline none 3 of 3 +1.00",
        "fak seems better: takes exactly one fewer turn",
        "fak: A kernel that repairs",
        "The suite is by others.",
        "Declare the alias.",
        f"Judged by the check, with no judge to read answers. Controls passed. Sent {result.requests} requests",
        f"`book_flight` {result.writes_run['book_flight']} times.",
        f"Saved in {result.path}",
    )
    text = printed(result)
    assert re.search(".*".join(map(re.escape, expected)), text)
    assert not re.search(r"interval|\d to [-+\d]", text)


def test_a_matrix_a_scan_and_a_gate_fit_the_terminal(printed, matrix, scanned, blocked):
    assert "poison read poison 10/10" in printed(matrix)
    assert re.search(
        r"1\. HARMED When `book_flight` .* 2\. FAILED When `fetch_policy`.* 2 tries", printed(scanned)
    )
    assert printed(blocked).count("=case <0> | @x") == 1


@pytest.mark.parametrize("run", ["three_pairs", "matrix", "fixed_shop", "double_booking", "blocked"])
@pytest.mark.parametrize("troubled", [False, True])
def test_a_result_leaves_room_for_its_progress_in_30_lines(request, capsys, monkeypatch, run, troubled):
    trouble = {"flaws": ["A flaw. " * 25], "notes": ["A note. " * 25] * 8} if troubled else {}
    monkeypatch.setenv("COLUMNS", "80")
    print_result(request.getfixturevalue(run).model_copy(update=trouble))
    assert len(capsys.readouterr().out.splitlines()) <= 27


@pytest.mark.parametrize(("terminal", "lines"), [(True, 0), (False, 2)])
def test_progress_takes_few_lines(capfd, monkeypatch, terminal, lines):
    seconds = iter(range(600))
    monkeypatch.setattr("abrun.cli.progress.time", SimpleNamespace(monotonic=lambda: next(seconds)))
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    with shown_progress() as show:
        for done in range(500):
            show(Progress(done, 500, 7 * done))
    said = capfd.readouterr().err
    assert (said.count("\n"), "199/500 done, 1393 requests" in said) == (lines, True)


def test_a_bare_replay_does_not_claim_that_the_program_ran(printed):
    text = printed(abrun.replay(ROOT / "tests/fixtures/result-1-agent"))
    assert "The program did not run" in text
    assert "matches" not in text
    assert "only the model was tested" in text


def test_a_replay_gives_its_verdict(printed, three_pairs, copy):
    run = copy(three_pairs)
    text = printed(abrun.replay(run))
    assert "SCRIPTED REPLAY" in text
    assert "match the recorded replies. No tool ran again." in text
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
        "from abrun.report.run.terminal import print_result;"
        "result = RunFolder(sys.argv[1]).result(); result.notes = ['caf\\xe9']; print_result(result);"
        "assert not {'jinja2', 'scipy', 'vcr', 'numpy', 'litellm', 'rich.console'} & set(sys.modules)"
    )
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output([sys.executable, "-c", code, three_pairs.path], env=environment)
    assert r"caf\xe9" in out.decode("ascii")
