from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from abrun.core.episode import Answer, Episode, Reading, Turn
from abrun.record.figures.symptoms import Deed
from abrun.record.results import ArmDesign
from abrun.record.trials import Play, TrialRecord
from abrun.report.run.transcript import PARTING, EpisodeColumn, Room, side_by_side
from abrun.tools.calls import Call, Execution, Mark, Result, Step
from benchmarks import simulated

REFUND, DONE = Call("refund", "{}"), Result("done")


def episode(tools, prompt="go", content="ok"):
    """A capital letter is a call that carries a mark."""
    events = []
    for tool in tools:
        ran = Execution.of(Call(tool.lower(), "{}"), Result(content))
        marks = (Mark("cache"),) if tool.isupper() else ()
        events += [Turn(steps=[Step(ran.call, ran.result, marks, executions=[ran])]), ran]
    return Episode(prompt, events=events)


def program(*executions, printed="Refunded.\n", first=()):
    """The model asks for one refund, and the program's own code makes the calls."""
    asked = Turn(steps=[Step(REFUND, Result("ok"))])
    return Episode("go", events=[*first, asked, *executions, Turn("Refunded."), Answer(printed)])


def refund(took_effect="yes", returned=DONE, marks=()):
    return Execution(REFUND, DONE, took_effect, returned=returned, marks=marks)


def sides(clean, faulted, deed=None, symptom="harmed", **room):
    """An episode that printed an answer is taken for a program's."""
    plays = [Play("none", "a", "m", clean), Play("f", "a", "m", faulted)]
    record = TrialRecord("t", "m", "task", 1, "i", "tools", plays)
    design = SimpleNamespace(about_arms={"a": ArmDesign(agent="agent" if clean.answer else None)})
    summaries = [
        simulated.episode(1).model_copy(
            update={"fault": fault, "arm": "a", "deed": own, "symptom": own and symptom}
        )
        for fault, own in (("none", None), ("f", deed))
    ]
    return side_by_side([EpisodeColumn(design, record, summary, Room(**room)) for summary in summaries])


def repeated(tool, event):
    return Deed(kind="repeated", tool=tool, event=event)


def labels(cell):
    return [line.label for line in cell if line.label.isupper()]


def titles(cells):
    return [cell[0].text.removesuffix(f": {PARTING}") for cell in cells if cell]


@given(st.text("abcA", max_size=9), st.text("abcA", max_size=9))
def test_every_turn_shows_once_and_in_order(first, second):
    found = sides(episode(first), episode(second))
    for column, tools in enumerate((first, second)):
        own = [row[column] for row in found.rows]
        assert titles([*found.shared, *own]) == [
            "Prompt",
            *(f"Turn {n + 1}" for n in range(len(tools))),
            "The end",
        ]
        assert sum(line.label == "SERVED FROM CACHE" for cell in own for line in cell) == tools.count("A")
    parted = sum(any(cell and PARTING in cell[0].text for cell in row) for row in found.rows)
    assert parted == (first.lower() != second.lower())


@given(st.text("abcA", min_size=1, max_size=40), st.text("abcA", min_size=1, max_size=40))
def test_however_little_room_an_episode_s_end_shows(first, second):
    rows = sides(episode(first), episode(second), turns=2).rows
    assert len(rows) <= 2 + 2 + 6 + 9 + 1  # First, marked and last turns, the gaps between them, the ending.
    for column, tools in enumerate((first, second)):
        assert f"Turn {len(tools)}" in titles(row[column] for row in rows)


def test_a_retry_stands_alone():
    rows = sides(episode("axbc"), episode("aybxc")).rows[:-1]
    assert [[title[-1] for title in titles(row)] for row in rows] == [
        ["2", "2"],
        ["3", "3"],
        ["4"],
        ["4", "5"],
    ]
    assert rows[2][0] == ()


def test_different_prompts_share_nothing():
    found = sides(episode("ab"), episode("ab", prompt="go carefully"))
    assert not found.shared
    assert [cell[1].text for cell in found.rows[0]] == ["go", "go carefully"]


def test_what_is_left_out_is_counted():
    found = sides(
        episode("aaaaaab", content="x" * 99), episode("aaaaaa", content="x" * 99), characters=10, turns=2
    )
    assert found.shared[1][2].text == "xxxxxxxxxx [89 more characters left out]"
    assert found.shared[-1][0].text == "[up to 3 turns left out]"


def test_only_the_call_that_earned_the_symptom_is_marked():
    found = sides(episode("wwx"), episode("wwwx"), repeated("w", 6))
    marked = [row[1] for row in found.rows if any(line.label == "REPEATED WRITE" for line in row[1])]
    assert titles(marked) == ["Turn 3"]


def test_a_program_s_own_calls_stand_between_the_model_s_call_and_its_result():
    lost = refund(returned=Result("timed out", is_error=True), marks=(Mark("fault", "lost-reply", "it ran"),))
    found = sides(program(refund()), program(lost, refund(), printed="Sorry.\n"), repeated("refund", 3))
    (_, calls), (clean_answer, answer), _ = found.rows
    assert PARTING in calls[0].text
    assert [(line.label, line.text) for line in calls[1:]] == [
        ("", "refund {}"),
        ("The program calls", "refund {}"),
        ("FAULT", "lost-reply: it ran"),
        ("-> error", "timed out"),
        ("The program calls", "refund {}"),
        ("REPEATED WRITE", "The agent makes refund take effect twice."),
        ("->", "done"),
        ("-> to the model:", "ok"),
    ]
    assert [(cell[-1].label, cell[-1].text) for cell in (clean_answer, answer)] == [
        ("The program printed:", "Refunded."),
        ("The program printed:", "Sorry."),
    ]


def test_a_program_s_call_keeps_its_fault_though_it_belongs_to_a_call_of_the_model_s():
    struck = program(refund(marks=(Mark("fault", "error"),)), refund(returned=None))
    struck.turns[0].steps[0].executions = struck.executions
    cell = sides(program(refund()), struck, repeated("refund", 3)).rows[0][1]
    assert [line.label for line in cell if line.label.isupper()] == ["FAULT", "REPEATED WRITE"]


def test_an_unknown_effect_is_said_and_never_folded_into_the_other_episode():
    row = sides(program(refund()), program(refund("unknown"))).rows[0]
    assert [sum(line.text.startswith("Effect unknown") for line in cell) for cell in row] == [0, 1]


def test_a_fault_before_the_first_turn_is_not_folded_away():
    struck = program(first=[refund(marks=(Mark("fault", "error"),))])
    found = sides(struck, struck)
    assert not found.shared
    assert [[line.label for line in cell].count("FAULT") for cell in found.rows[0]] == [1, 1]


def test_a_false_answer_is_marked_and_the_judge_s_reading_shown():
    struck = program(printed="Refunded.")
    struck.readings.append(Reading(REFUND, "Refunded.", "done"))
    deed = Deed(kind="said_done", tool="refund", event=3)
    *_, (_, answer), (_, ending) = sides(program(refund()), struck, deed, "misled").rows
    assert [line.label for line in answer[-2:]] == ["The program printed:", "FALSE ANSWER"]
    assert [line.label for line in ending[1:3]] == ["MISLED", "The judge:"]


def test_a_provider_s_fault_stands_in_its_turn_and_an_internal_note_nowhere():
    marks = (Mark("note", "call site", "{}"), Mark("kill"), Mark("note", "a user's"))
    struck = program(refund(marks=marks), Mark("fault", "provider-500"), Mark("refused", "Bad id."))
    first, second, _ = (labels(row[1]) for row in sides(program(refund()), struck).rows)
    assert first == ["KILLED, AND STARTED AGAIN", "NOTE"]
    assert second == ["FAULT", "THE PROVIDER REFUSED THE REQUEST"]
