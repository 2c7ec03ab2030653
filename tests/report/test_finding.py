from dataclasses import replace
from itertools import count

import pytest

from abrun.report import origin
from abrun.report.caveats import caveats
from abrun.report.finding import finding, run_finding
from abrun.tasks.airline import task


def said(result):
    return {caveat.topic: caveat.text for caveat in caveats(result)}


def test_a_fix_that_costs_turns_is_called_worse(make_run):
    result = make_run(arms=["fak", "baseline"], trials=20, controls=False)
    assert "baseline took 1.00 more turns than fak" in run_finding(result)
    assert "On turns, baseline is worse." in run_finding(result)
    assert "Few pairs" not in said(result)


def test_a_matrix_names_the_arms_that_are_worse(matrix):
    result = matrix.model_copy(deep=True)
    c = result.comparisons[0]
    c.verdict, c.completion_verdict, c.cells.first_only = "difference", "difference", 9
    assert "On turns: 1 better, 5 inconclusive. On completion: 1 worse" in run_finding(result)
    assert run_finding(result).endswith("inconclusive. Worse: alias / fak.")


def test_poison_is_part_of_the_finding(matrix):
    poisoned = next(c for c in matrix.comparisons if c.injector == "poison")
    assert "Poison reached the model in 10 of 10 episodes under baseline" in finding(poisoned)


def test_caveats_follow_the_data(three_pairs, half_gated, matrix):
    assert list(said(three_pairs)) == [
        "Scripted",
        "Few pairs",
        "One task instance",
        "Near-duplicate transcripts",
    ]
    assert (
        "leaves out 8 of 16 pairs: baseline failed the task in 8, fak in 0"
        in said(half_gated)["What the gate hides"]
    )
    assert {"Unknown price", "No controls"} <= set(said(half_gated))
    assert "Holm's correction across 6 comparisons" in said(matrix)["Many comparisons"]


def test_void_pairs_and_independent_pairing(make_run):
    calls = count()

    def check(world, answer):
        return 1 / next(calls) > 0

    found = said(make_run(task=replace(task, completed=check), pairing="independent", controls=False))
    assert "failed in 1 pair." in found["Void pairs"]
    assert "Independent pairing" in found


def test_early_stopping(make_run):
    result = make_run(until_decided=True, trials=400, max_turns=7, controls=False)
    assert f"after trial {result.comparisons[0].decided_at}." in said(result)["Early stopping"]


def as_model(result, asked, served):
    result = result.model_copy(deep=True)
    result.source = "live"
    result.design.models, result.design.routes = [asked], {asked: next(iter(result.design.routes.values()))}
    result.comparisons[0].model, result.comparisons[0].served_models = asked, [served]
    return result


def test_caveats_on_the_model(three_pairs):
    swapped = said(as_model(three_pairs, "model-a", "model-b"))
    assert swapped["Another model answered"].startswith("model-a was asked for, but model-b answered.")
    assert not {"Scripted", "Strict schema"} & set(swapped)
    local = said(as_model(three_pairs, "local", "some-weights"))
    assert "Strict schema" in local
    assert "Another model answered" not in local


def test_signed_turns_and_unsettled_controls(three_pairs):
    result = three_pairs.model_copy(deep=True)
    result.comparisons[0].trials[0].episodes[0].unedited = True
    result.controls[1].status = "inconclusive"
    assert said(result)["Unedited signed turns"].startswith("In 1 pair ")
    assert "every-retry" in said(result)["Inconclusive controls"]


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
