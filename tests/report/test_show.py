import pytest
from support.cli import abrun

from abrun import UsageError
from abrun.record.store import RunFolder
from abrun.report.choice import Wanted, most_telling, pick
from abrun.report.show import print_pair


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")

    def show(result, full=False, **wanted):
        print_pair(RunFolder(result.path), Wanted(**wanted), full=full)
        return capsys.readouterr().out

    return show


def test_the_command_marks_fault_divergence_and_verdict(three_pairs):
    text = abrun("show", three_pairs.path, "--trial", 2).stdout
    for expected in (
        "trial 2",
        "SCRIPTED",
        "Turn 4: the arms diverge",
        "[FAULT] alias",
        "[REPAIRED]",
        "in 7 turns",
    ):
        assert expected in text


def test_the_shared_prefix_is_folded_until_asked_for(shown, three_pairs):
    assert "refundable" not in shown(three_pairs)
    assert "refundable" in shown(three_pairs, full=True)


def test_a_control(shown, three_pairs):
    assert "not completed after 12 turns (turn cap)" in shown(three_pairs, control="Every-Retry")


def test_a_cell_of_a_matrix(shown, matrix):
    text = shown(matrix, injector="poison", arm="repair", trial=7)
    assert text.startswith("poison / repair, trial 7")
    assert "[POISON]" in text


def test_the_default_is_the_commonest_outcome(half_gated):
    result = half_gated.model_copy(deep=True)
    del result.comparisons[0].trials[2]  # Now the first pair's kind is the rarer one.
    assert pick(result, Wanted()).title == "alias, trial 2"


def test_the_options_in_a_report_pick_that_pair(matrix):
    for _, choice in most_telling(matrix, 100):
        options = {
            name[2:]: value for name, value in zip(choice.options[::2], choice.options[1::2], strict=True)
        }
        trial = {"trial": int(options["trial"])} if "trial" in options else {}
        assert pick(matrix, Wanted(**options | trial)) == choice


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (Wanted(trial=9), "no trial 9.*between 1 and 3"),
        (Wanted(injector="alis"), "Did you mean 'alias'"),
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
