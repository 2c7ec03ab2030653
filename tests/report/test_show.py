import shlex
import subprocess
import sys

import pytest
from support.cli import ROOT, abrun
from support.reports import adder, counting

from abrun import UsageError
from abrun.record.store import RunFolder
from abrun.report.run.choice import Wanted, of_pair, pick, show_command
from abrun.report.run.ranking import views
from abrun.report.run.recount import recount
from abrun.report.run.show import print_pair


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")

    def show(run, full=False, **wanted):
        print_pair(RunFolder(getattr(run, "path", run)), Wanted(**wanted), full=full)
        return capsys.readouterr().out

    return show


def test_the_command_marks_the_fault_the_parting_and_the_end(three_pairs):
    text = abrun("show", three_pairs.path, "--trial", 2).stdout
    for expected in (
        "trial 2",
        "SCRIPTED",
        "Turn 4: the episodes part",
        "FAULT alias",
        "REPAIRED",
        "in 7 turns",
    ):
        assert expected in text


def test_the_clean_twin_with_what_really_happened(shown, double_booking):
    text = shown(double_booking, twin=True, arm="baseline", target="book_flight")
    for expected in ("clean twin", "the write went through", "REPEATED WRITE", "The check: booked 2 times"):
        assert text.count(expected) == 1


def test_the_shared_part_is_folded_until_asked_for(shown, three_pairs):
    assert "refundable" not in shown(three_pairs)
    assert "refundable" in shown(three_pairs, full=True)


def test_the_conversation_shows_though_it_is_shared(shown, make_run):
    task = counting(user=["Are you sure?", "Thank you."])
    text = shown(make_run(adder(), task=task, injector="none", trials=1, controls=False))
    assert text.index("User: Add one.") < text.index("User: Are you sure?") < text.index("User: Thank you.")


def test_a_control(shown, three_pairs):
    assert "It reached the turn cap." in shown(three_pairs, control="Every-Retry")


def test_a_run_of_format_1(shown):
    run = ROOT / "tests/fixtures/result-1-task"
    assert "FAULT alias: the model sent" in shown(run)
    with pytest.raises(UsageError, match="no faulted episode with a clean twin"):
        shown(run, twin=True)


def test_the_default_is_the_worst_symptom_or_else_the_commonest_outcome(half_gated, three_pairs):
    assert [episode.symptom for episode in pick(half_gated, Wanted()).episodes] == [None, "failed"]
    result = three_pairs.model_copy(deep=True)
    result.comparisons[0].trials[0].episodes[0].turns += 1  # Now the first pair's kind is the rarer one.
    assert pick(result, Wanted()).title == "alias, trial 2"


@pytest.mark.parametrize("run", ["three_pairs", "matrix", "scanned", "buggy_shop"])
def test_every_pair_has_a_command_that_picks_it(request, run):
    result, trials, _ = recount(RunFolder(request.getfixturevalue(run).path))
    for view in views(result):
        pairs = view.every_pair(trials)
        for pair, _ in (*pairs[:1], *pairs[-1:]):
            words = shlex.split(show_command(view, pair.trial))[3:]
            flags = [word for word in words if word != "--twin"]
            options = {name[2:]: value for name, value in zip(flags[::2], flags[1::2], strict=True)}
            wanted = Wanted(**options | {"trial": int(options["trial"]), "twin": "--twin" in words})
            assert pick(result, wanted, trials) == of_pair(view, pair)


def test_a_scan_shows_its_worst_weak_spot(shown, scanned):
    assert shown(scanned).startswith("lost-reply@book_flight / baseline")


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (Wanted(trial=9), "no trial 9.*between 1 and 3"),
        (Wanted(injector="alis"), "Did you mean 'alias'"),
        (Wanted(target="convert_curency"), "Did you mean 'convert_currency'"),
        (Wanted(arm="x"), "Choose from: baseline, fak"),
        (Wanted(control="no-fault", trial=1), "leave out --trial"),
    ],
)
def test_a_pair_that_is_not_there(three_pairs, wanted, message):
    with pytest.raises(UsageError, match=message):
        pick(three_pairs, wanted)


def test_markup_and_escapes_stay_text(hostile):
    text = abrun("show", hostile.path, "--full", env={"COLUMNS": "160", "PYTHONIOENCODING": "ascii"}).stdout
    assert "[red]r[/red]" in text
    assert not {"\x1b", "\x07"} & set(text)


def test_a_pair_is_picked_by_its_symptom_or_its_case(shown, buggy_shop, blocked):
    text = shown(buggy_shop, symptom="Misled", target="ship")
    assert (
        text.index("It arrives") < text.index("FALSE ANSWER") < text.index("MISLED") < text.index("The judge")
    )
    assert "(=case <7> | @x)" in shown(blocked, case="=case <7> | @x")
    with pytest.raises(UsageError, match="no finished pair of that kind"):
        shown(buggy_shop, symptom="crashed")


def test_a_placebo_can_be_opened(shown, buggy_shop, three_pairs):
    assert shown(buggy_shop, injector="placebo", trial=3).startswith("placebo@")
    with pytest.raises(UsageError, match="no placebo of that kind"):
        shown(three_pairs, injector="placebo")


def test_a_scans_clean_episode_can_be_opened(shown, buggy_shop):
    assert shown(buggy_shop, injector="none", trial=2).startswith("The clean episode of trial 2")
    with pytest.raises(UsageError, match="no finished trial"):
        shown(buggy_shop, injector="none", trial=999)


def test_a_clean_episode_is_picked_by_its_symptom_and_arm_too(shown, buggy_shop):
    assert shown(buggy_shop, injector="none", arm="baseline").startswith("The clean episode of trial")
    for wanted in ({"symptom": "crashed"}, {"target": "charge"}):
        with pytest.raises(UsageError, match="no finished trial"):
            shown(buggy_shop, injector="none", **wanted)
    for wanted in ({"symptom": "crahsed"}, {"arm": "basline"}):
        with pytest.raises(UsageError, match=r"'crahsed'|'basline'"):
            shown(buggy_shop, injector="none", **wanted)


def test_a_scan_in_which_nothing_completed_shows_a_clean_episode(shown, scan_shop):
    text = shown(scan_shop(lambda turns: "No.", task=counting(), judge="none"))
    assert text.index("Agent: No.") < text.index("FAILED")


def test_reading_a_run_loads_no_http_client(three_pairs):
    code = (
        "import sys, abrun; from abrun.report.run import publish, show; abrun.replay(sys.argv[1]);"
        "assert 'aiohttp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, three_pairs.path], check=True)
