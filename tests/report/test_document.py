"""A run's document, and its brief form."""

from itertools import count

import pytest
from support.cli import ROOT
from support.reports import adder, blocks, counting, rows

from abrun import Grade
from abrun.record.results import Reused
from abrun.record.store import RunFolder
from abrun.report.document import (
    Detail,
    Figure,
    Fold,
    Notice,
    Paragraph,
    Table,
)
from abrun.report.run.ranking import views
from abrun.report.run.recount import recount
from abrun.report.run.report import first_screen, report

COST, FIX, CLEAN = "What the fault cost", "What the fix won back", "What the fix costs on clean episodes"


def titles(document):
    return [section.title for section in document.sections if section.blocks]


def notices(result):
    return [notice.text for notice in blocks(report(result).brief(), Notice)]


def caveats(result):
    return {each.label: each.text for each in blocks(report(result), Paragraph, "Caveats")}


def test_the_three_questions_come_in_order(three_pairs):
    whole = report(three_pairs)
    assert titles(whole)[:4] == ["What was run", COST, FIX, CLEAN]
    assert rows(whole, COST)["turns"] == ["6.00", "7.00", "+1.00"]
    assert rows(whole, COST)["Retry turns per error"] == ["1.00"]
    assert rows(whole, COST)["Recovered"] == ["100% of the 3 completed without the fault"]
    assert rows(whole, FIX)["turns"] == ["7.00", "6.00", "-1.00"]
    assert rows(whole, FIX)["repairs"][:2] == ["0.00", "1.00"]
    assert rows(whole, CLEAN)["turns"] == ["6.00", "6.00", "0.00"]


def test_one_arm_has_only_the_cost(make_run):
    assert {COST, FIX, CLEAN} & {*titles(report(make_run(arms=["baseline"], controls=False)))} == {COST}


@pytest.mark.parametrize("run", ["three_pairs", "half_gated", "matrix", "double_booking", "blocked"])
def test_every_change_is_the_right_side_minus_the_left(request, run):
    for view in views(request.getfixturevalue(run)):
        for change in (view.completion, view.writes, view.turns, view.tokens):
            pairs = [pair for pair in view.counted if pair.comparable or not change.metric.needs_completion]
            sides = [
                [
                    change.metric.of(e)
                    for p in pairs
                    for e in p.episodes
                    if (e.fault, e.arm) == (s.fault, s.arm)
                ]
                for s in (view.left, view.right)
            ]
            if pairs:
                low, high = change.ends() or [change.mean] * 2
                assert change.mean == pytest.approx((sum(sides[1]) - sum(sides[0])) / len(pairs))
                assert low <= change.mean <= high
        assert view.left.fault == "none" if view.is_harm else view.left.arm == view.result.design.arms[0]


def test_result_json_keeps_its_own_sign_between_arms(three_pairs):
    assert three_pairs.comparisons[0].turn_delta.mean == 1
    assert views(three_pairs, "comparisons")[0].turns.mean == -1


@pytest.mark.parametrize("run", ["three_pairs", "matrix", "scanned", "blocked"])
def test_the_terminal_s_first_screen_opens_the_report_too(request, run):
    result = request.getfixturevalue(run)
    first = first_screen(result, views(result))
    assert not blocks(first.brief(), Detail | Fold | Figure)
    assert report(result).opening[: len(first.opening)] == first.opening


def test_failures_stand_beside_the_turns(half_gated):
    found = rows(report(half_gated), COST)
    assert found["Pairs completed by"] == ["both: 8\nonly clean: 8\nonly faulted: 0\nneither: 0"]
    assert found["cost"][:3] == ["unknown", "unknown", "-"]


def test_no_comparable_pair_gives_no_figure(double_booking):
    found = rows(report(double_booking))
    assert found["turns"][:4] == ["-", "-", "-", "not comparable"]
    assert found["Retry turns per error"] == ["not comparable"]
    assert found["Recovered"] == ["0% of the 13 completed without the fault"]
    assert found["13 episodes"] == ["Under baseline: booked 2 times"]
    assert found["pass^8"][:2] == ["100%", "0%"]


def test_a_matrix_opens_with_a_grid_of_faults_and_arms(matrix):
    grid, _ = (block for block in report(matrix).opening if isinstance(block, Table))
    assert grid.header == ["under", "baseline", "fak", "repair"]
    cells = {name.text: [f"{cell.label} {cell.text}".strip() for cell in own] for name, *own in grid.rows}
    assert list(cells) == ["poison", "alias", "drop"]
    assert cells["poison"][0] == "read poison 10/10"
    assert cells["alias"] == ["ok +1.00 turns", "ok", "ok"]
    assert sum(" / " in name for name in rows(report(matrix), COST)) == 9


def test_rates_have_their_table(make_run):
    options = {"injector": "error", "arms": ["baseline"], "rate": [0.5, 1.0], "trials": 6, "controls": False}
    brief = report(make_run(adder(lambda: True), task=counting(), **options)).brief()
    (table,) = blocks(brief, Table, "Fault rates")
    assert table.header[1:] == ["0%", "50%", "100%"]
    assert table.rows[0][1::2] == ["6 of 6", "0 of 6"]


def test_the_gate_s_verdict_leads_and_names_the_flipped_cases(blocked):
    brief = report(blocked).brief()
    assert (brief.opening[0].text.split()[0], brief.opening[0].tone) == ("BLOCK.", "bad")
    flips, checks = (block for block in brief.opening if isinstance(block, Table))
    assert [row[0] for row in checks.rows] == ["error", "no fault"]
    assert flips.rows[0][0].text == "=case <0> | @x"


def test_a_simulated_user_s_cost_is_apart(three_pairs):
    result = three_pairs.model_copy(deep=True)
    for side in result.harms[0].totals:
        side.user_turns, side.user_cost_usd, side.wall_seconds, side.tool_errors = 2, 0.5, 1.0, None
    found = rows(report(result), COST)
    assert found["user's cost"][:2] == ["$0.5000", "$0.5000"]
    assert found["tool errors"][:2] == ["unknown", "unknown"]
    assert "wall time" in found


def test_every_trial_is_accounted_for(make_run):
    clean = count()

    def script(turns):
        return "No." if not turns and next(clean) % 4 == 0 else adder()(turns)

    whole = report(
        make_run(script, task=counting(), injector="error", arms=["baseline"], trials=8, controls=False)
    )
    assert rows(whole)["completion"][:2] == ["6 of 6", "6 of 6"]
    assert rows(whole)["Pairs left out"] == ["the error fault never fired in 2 pairs"]
    assert "6 of 8 trials" in whole.opening[2].text


def test_clean_episodes_at_the_turn_cap_are_named(make_run, three_pairs):
    assert notices(make_run(max_turns=3, controls=False))[-1].startswith(
        "6 of 6 clean episodes hit the turn cap"
    )
    assert [text.partition(":")[0] for text in notices(three_pairs)] == ["SCRIPTED"]


def test_reused_replies_have_their_age(three_pairs):
    reused = Reused(
        run="runs/a", replies=7, oldest="2026-01-01T10:00:00+00:00", newest="2026-01-05T10:00:00+00:00"
    )
    result = three_pairs.model_copy(update={"reused": reused, "started": "2026-01-31T12:00:00+00:00"})
    assert notices(result)[-1].startswith(
        "Reused 7 replies from runs/a. The oldest is of 2026-01-01, and was 30 days"
    )


def test_another_model_s_answer_is_a_warning(three_pairs):
    result = three_pairs.model_copy(deep=True, update={"source": "live"})
    for contrast in (*result.harms, *result.comparisons, *result.clean):
        contrast.model, contrast.served_models = "model-a", ["model-b"]
    warning = notices(result)[-1]
    assert warning.startswith("model-a was asked for, but model-b answered")


def test_caveats_follow_the_data(three_pairs, half_gated, make_run):
    assert {"Few pairs", "One task instance", "Near-duplicate transcripts"} <= set(caveats(three_pairs))
    assert not {"Unknown price", "No controls", "Turns leave out failures"} & set(caveats(three_pairs))
    assert "8 of 16 pairs" in caveats(half_gated)["Turns leave out failures"]
    assert {"Unknown price", "No controls"} <= set(caveats(half_gated))
    assert "Independent pairing" in caveats(make_run(pairing="independent", trials=1, controls=False))


def test_early_stopping(make_run):
    result = make_run(
        adder(), task=counting(), injector="error", arms=["baseline", "retry"], until_decided=True
    )
    assert f"after trial {result.comparisons[0].decided_at}." in caveats(result)["Early stopping"]


def test_an_older_run_keeps_the_caveats_of_its_release():
    result = recount(RunFolder(ROOT / "tests/fixtures/result-1-local")).result
    assert len(result.design.caveats) == 2
    assert result.design.caveats.items() <= caveats(result).items()


def test_reasons_that_differ_only_by_an_id_are_one(make_run):
    ids = count(4000)
    task = counting(
        completed=lambda world, _: world.added == 1 or Grade(False, f"No refund for ord_{next(ids)}.")
    )
    result = make_run(adder(lambda: True), task=task, injector="error", arms=["baseline"], controls=False)
    ((times, (cause,)),) = rows(report(result), "Why episodes failed").items()
    assert (times, cause.endswith("(or the like)")) == ("3 episodes", True)
