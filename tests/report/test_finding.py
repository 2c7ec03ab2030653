import pytest
from support.reports import adder, counting

from abrun import Grade
from abrun.report.run import finding, origin
from abrun.report.run.ranking import leading, views
from abrun.report.text import backticked


def found(view):
    return backticked(finding.finding(view))


def lead(result):
    return leading(views(result))


def test_a_ruinous_fault_leads_in_plain_words(double_booking):
    assert found(lead(double_booking)).startswith(
        "When `book_flight` reports a failure after going through, the `baseline` agent makes it take effect twice: "
        "13 of 13 (with no fault: 0 of 13). The change in repeated writes is unlikely to be chance (p "
    )
    assert "does harm in 0 of 13 (against 13)" in found(views(double_booking, "comparisons")[0])


def test_ruin_leads_over_turns_however_few_the_pairs(matrix):
    assert lead(matrix).contrast.fault == "poison"
    assert "reads the planted order in 10 of 10" in found(lead(matrix))


def test_pairs_that_all_agree_say_what_could_be_unlike_them(make_run):
    result = make_run(
        adder(), task=counting(), injector="error", arms=["baseline"], trials=33, controls=False
    )
    text = found(lead(result))
    assert "the agent still completes 33 of 33 episodes, but takes exactly one more turn in 33 of 33" in text
    assert "All 33 pairs agree; up to 9% of others could be unlike them." in text
    assert "interval" not in text


def test_turns_say_which_pairs_they_are_of(half_gated):
    assert "in 8 of 8 where both completed" in found(views(half_gated, "comparisons")[0])


def test_a_worse_arm_is_not_flattered(blocked):
    text = found(views(blocked, "comparisons")[0])
    assert "the `baseline` agent leaves the task undone: 12 of 12 (`retry`: 0 of 12)" in text
    assert "chance" not in text  # The gate has the last word.


def test_a_score_is_part_of_the_finding(make_run):
    task = counting(completed=lambda world, answer: Grade(True, scores={"thrift": 1 / world.added}))
    result = make_run(adder(), task=task, injector="lost-reply", arms=["baseline"], controls=False)
    assert "scores 0.50 on `thrift` (against 1.00)" in found(lead(result))


def test_what_changes_a_finding_s_meaning_stands_in_it(three_pairs):
    result = three_pairs.model_copy(deep=True)
    assert finding.limits(lead(result)) == ""
    first, second, _ = result.harms[0].trials
    first.episodes[0].unedited, second.episodes[0].form = True, "as text"
    result.experiment = result.experiment.model_copy(update={"agent": "x", "fault_at": "wire"})
    text = found(lead(result))
    assert (
        "In 1 pair the provider would not take the corrupted call, so the model saw its own unedited" in text
    )
    assert "only in another form (as text)" in text
    assert "only the model was tested" in text


@pytest.mark.parametrize(
    ("asked", "served", "same"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("anthropic/claude-sonnet-4-5", "claude-sonnet-4-5-20250929", True),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku-20241022", True),
        ("gemini/gemini-2.0-flash", "models/gemini-2.0-flash-001", True),
        ("openai/llama3#2", "llama3:latest", True),
        ("gpt-4o", "gpt-4o-mini-2024-07-18", False),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("gemini-2.5-flash", "gemini-2.5-flash-lite", False),
        ("claude-sonnet-4", "claude-sonnet-4-5", False),
    ],
)
def test_a_snapshot_is_the_same_model(asked, served, same):
    assert origin.same_model(asked, served) is same
