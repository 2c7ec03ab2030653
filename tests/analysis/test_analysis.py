import random
from dataclasses import replace

import pytest

from abrun.analysis.summary import analysed
from abrun.record.trials import Condition
from abrun.report.run.finding import what_happened
from abrun.report.run.views import View
from benchmarks.simulated import clean_episode, compare, design, episode, header, trials

REPAIRED = (episode(7), episode(6, injected_errors=0, retried=None, recovered=None, repairs=1))
UNFIRED = (episode(6, injected=0, injected_errors=0),) * 2
VOID = (episode(7), episode(2, outcome="provider_error", completed=False))
LOST = (episode(12, outcome="turn_cap", completed=False, recovered=False), REPAIRED[1])


def test_three_agreeing_pairs_are_inconclusive_and_every_metric_has_their_width():
    found = compare([REPAIRED] * 3)
    assert (found.verdict, found.turn_delta.mean, found.turn_delta.low <= 0) == ("inconclusive", 1, True)
    assert found.token_delta.high == pytest.approx(1000 * found.turn_delta.high)
    assert found.cost_delta.high == pytest.approx(0.001 * found.turn_delta.high)


def test_the_hint_is_the_number_that_settles_it():
    needed = 3 + compare([REPAIRED] * 3).more_pairs
    assert compare([REPAIRED] * (needed - 1)).verdict == "inconclusive"
    settled = compare([REPAIRED] * needed)
    assert (settled.verdict, settled.more_pairs) == ("difference", None)


def test_the_hint_allows_for_pairs_that_did_not_both_complete():
    assert compare([REPAIRED, LOST] * 3).more_pairs == 2 * 3
    assert compare([(episode(6), episode(6))] * 3).more_pairs is None


def test_which_pairs_count_and_their_cells():
    neither = (episode(12, completed=False, retried=False, recovered=False), episode(3, completed=False))
    found = compare([REPAIRED, (episode(9, injected_errors=3), REPAIRED[1]), LOST, neither, UNFIRED, VOID])
    assert (found.pairs, found.both_completed, found.not_fired, found.void) == (4, 2, 1, 1)
    assert found.cells.model_dump() == {"both": 2, "first_only": 0, "second_only": 1, "neither": 1}
    assert (found.turn_delta.mean, found.retry_turns_per_error, found.completion_delta.mean) == (2, 1, -0.25)
    first = found.totals[0]
    assert (first.met_error, first.retried, first.recovered, first.recoverable) == (4, 3, 2, 4)
    # Recovery is within the first arm, so it counts the trial in which only the other arm was void.
    assert found.recovery_rate == 3 / 5
    assert (first.turns, first.turns_when_both_completed) == (10, 8)
    assert first.outcomes == {"answered": 3, "turn_cap": 1}
    assert len(found.trials) == 6


@pytest.mark.parametrize("until_decided", [False, True])
@pytest.mark.parametrize(
    ("pairs", "verdicts"),
    [
        ([], ("not_comparable", "not_comparable")),
        ([VOID] * 3, ("not_comparable", "not_comparable")),
        ([UNFIRED, VOID], ("not_injected", "not_injected")),
        ([LOST] * 5, ("not_comparable", "inconclusive")),
        ([LOST] * 12, ("not_comparable", "difference")),
    ],
)
def test_verdicts_without_a_pair_that_both_completed(pairs, verdicts, until_decided):
    found = compare(pairs, until_decided=until_decided)
    assert (found.verdict, found.completion_verdict) == verdicts
    assert found.turn_delta is found.more_pairs is None


@pytest.mark.parametrize("outcome", ["crashed", "context_full", "hung"])
def test_breaking_off_after_the_work_is_no_saving(outcome):
    result = analysed(header(), trials([(episode(5, outcome=outcome), episode(7))] * 8))
    harm = result.harms[0]
    assert (harm.both_completed, harm.verdict) == (8, "not_comparable")
    assert harm.retry_turns_per_error is harm.token_delta is harm.totals[0].turns_when_both_completed is None
    assert what_happened(View(result, "harms", 0)).endswith(
        "but an episode breaks off after its work in 8 pairs."
    )


def test_a_fault_in_either_arm_counts():
    found = compare([(UNFIRED[0], episode(7))])
    assert (found.pairs, found.retry_turns_per_error, found.recovery_rate) == (1, None, None)


def test_a_figure_that_is_unknown_or_has_no_scale_is_none():
    unknown = compare([REPAIRED, (episode(7, prompt_tokens=None, cost_usd=None), episode(6))])
    assert unknown.token_delta is unknown.cost_delta is unknown.totals[0].tokens is None
    assert unknown.totals[1].tokens == 6000
    free = compare([(episode(7, cost_usd=0, model_seconds=0), episode(6, cost_usd=0, model_seconds=0))])
    assert free.cost_delta is free.seconds_delta is None
    assert free.totals[0].cost_usd == 0


def test_repeats_of_two_instances_are_not_a_hundred_pairs():
    found = compare([REPAIRED] * 100, instances=2)
    assert found.turn_delta.low == compare([REPAIRED] * 2).turn_delta.low
    assert (found.verdict, found.instances, found.more_pairs, found.more_instances) == (
        "inconclusive",
        2,
        None,
        4,
    )
    assert compare([LOST] * 100, instances=2).completion_verdict == "inconclusive"
    assert compare([REPAIRED] * 3, instances=50).more_pairs == 3


def test_one_completed_instance_does_not_speak_for_the_others():
    assert compare([REPAIRED, LOST] * 50, instances=2).verdict == "inconclusive"


def test_a_simulated_user_costs_nothing_where_there_is_none():
    def cost(*episodes):
        return compare([(each, episode(6)) for each in episodes]).totals[0].user_cost_usd

    assert cost(episode(6, user_turns=2, user_cost_usd=0.5), episode(6)) == 0.25
    assert cost(episode(6, user_turns=2), episode(6)) is None


def test_a_contrast_of_a_condition_that_no_finished_trial_played_is_left_out():
    (trial,) = trials([REPAIRED])
    trial.episodes = {condition: e for condition, e in trial.episodes.items() if condition.fault != "none"}
    trial.behaviours = {}
    runs = analysed(header(), []), analysed(header(), [trial])
    assert [(len(run.harms), len(run.comparisons), len(run.clean)) for run in runs] == [(2, 1, 1), (0, 1, 0)]


def test_the_order_of_trials_changes_nothing():
    run = trials((episode(6 + n % 4), episode(6)) for n in range(20))[::2]
    assert analysed(header(), random.Random(0).sample(run, len(run))) == analysed(header(), run)


def test_a_matrix_is_in_label_order_and_corrected():
    matrix = design(models=["z", "a"], arms=["baseline", "repair", "fak"])
    repair = {Condition("alias", "repair"): REPAIRED[1], Condition("none", "repair"): clean_episode()}

    def run(count):
        done = [replace(trial, model=model) for model in "az" for trial in trials([REPAIRED] * count)]
        for trial in done:
            trial.episodes |= repair
            trial.behaviours |= dict.fromkeys(repair, 0)
        return analysed(header(matrix), done).comparisons

    found = run(6)
    assert [(c.model, c.arms[1]) for c in found] == [(m, arm) for m in "za" for arm in ("repair", "fak")]
    assert found[0].turn_delta.p_adjusted == pytest.approx(4 * found[0].turn_delta.p_value)
    assert (found[0].turn_delta.p_value < 0.05, {c.verdict for c in found}) == (True, {"inconclusive"})
    assert {c.verdict for c in run(6 + found[0].more_pairs)} == {"difference"}
