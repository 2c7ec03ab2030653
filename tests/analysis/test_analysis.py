import random

import pytest

from abrun.analysis.contrasts import comparisons
from abrun.record.trials import TrialSummary
from abrun.settings import Experiment
from benchmarks.simulated import compare, design, episode, trials

REPAIRED = (episode(7), episode(6, injected_errors=0, retried=None, recovered=None, repairs=1))
UNFIRED = (episode(6, injected=0, injected_errors=0),) * 2
VOID = (episode(7), episode(2, outcome="provider_error", completed=False))
LOST = (episode(12, outcome="turn_cap", completed=False, recovered=False), REPAIRED[1])


def limits(interval):
    return pytest.approx((interval.low, interval.mean, interval.high), abs=0.05)


def test_three_agreeing_pairs_are_inconclusive():
    found = compare([REPAIRED] * 3)
    assert limits(found.turn_delta) == (-2.8, 1.0, 4.8)
    assert (found.verdict, found.retry_turns_per_error, found.recovery_rate) == ("inconclusive", 1, 1)
    assert found.token_delta.low == pytest.approx(1000 * found.turn_delta.low)
    assert found.cost_delta.high == pytest.approx(0.001 * found.turn_delta.high)
    assert found.seconds_delta.high == pytest.approx(0.5 * found.turn_delta.high)


@pytest.mark.parametrize("until_decided", [False, True])
def test_the_hint_is_the_number_that_settles_it(until_decided):
    needed = 3 + compare([REPAIRED] * 3, until_decided=until_decided).more_pairs
    assert compare([REPAIRED] * (needed - 1), until_decided=until_decided).verdict == "inconclusive"
    settled = compare([REPAIRED] * needed, until_decided=until_decided)
    assert (settled.verdict, settled.more_pairs) == ("difference", None)


def test_the_hint_allows_for_pairs_that_the_gate_drops():
    assert compare([REPAIRED, LOST] * 3).more_pairs == 2 * 14
    assert compare([(episode(6), episode(6))] * 3).more_pairs is None


def test_one_pair():
    assert limits(compare([REPAIRED]).turn_delta) == (-4.7, 1, 6.7)


def test_the_reach_follows_the_episodes_and_not_the_cap():
    assert limits(compare([REPAIRED] * 3, max_turns=100).turn_delta) == (-2.8, 1, 4.8)
    assert limits(compare([(episode(3), episode(2))] * 3).turn_delta) == (-2.8, 1, 4.8)
    assert limits(compare([(episode(101), episode(100))] * 3, max_turns=200).turn_delta) == (-62.2, 1, 64.2)


def test_the_gate_and_the_cells():
    neither = (episode(12, completed=False, retried=False, recovered=False), episode(3, completed=False))
    found = compare([REPAIRED, (episode(9, injected_errors=3), REPAIRED[1]), LOST, neither, UNFIRED, VOID])
    assert (found.pairs, found.both_completed, found.not_fired, found.void) == (4, 2, 1, 1)
    assert found.cells.model_dump() == {"both": 2, "first_only": 0, "second_only": 1, "neither": 1}
    assert (found.turn_delta.mean, found.retry_turns_per_error, found.completion_delta.mean) == (2, 1, -0.25)
    first = found.totals[0]
    assert (first.met_error, first.retried, first.recovered, found.recovery_rate) == (4, 3, 2, 0.5)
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
        ([LOST] * 10, ("not_comparable", "difference")),
    ],
)
def test_verdicts_without_a_gated_pair(pairs, verdicts, until_decided):
    found = compare(pairs, until_decided=until_decided)
    assert (found.verdict, found.completion_verdict) == verdicts
    assert found.turn_delta is found.retry_turns_per_error is found.more_pairs is None


def test_a_fault_in_either_arm_counts():
    found = compare([(UNFIRED[0], episode(7))])
    assert (found.pairs, found.retry_turns_per_error, found.recovery_rate) == (1, None, None)


def test_without_an_injector_every_pair_counts():
    trial = TrialSummary("t", "scripted", "task", 1, "", {("none", arm): UNFIRED[0] for arm in design().arms})
    assert comparisons(Experiment(), design(injectors=["none"]), [trial])[0].both_completed == 1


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
        15,
    )
    assert compare([LOST] * 100, instances=2).completion_verdict == "inconclusive"
    assert compare([REPAIRED] * 3, instances=50).more_pairs == 14


def test_one_gated_instance_does_not_speak_for_the_others():
    assert compare([REPAIRED, LOST] * 50, instances=2).verdict == "inconclusive"


def test_order_gaps_and_controls_change_nothing():
    run = trials((episode(6 + n % 4), episode(6)) for n in range(20))[::2]
    shuffled = [*random.Random(0).sample(run, len(run)), TrialSummary("c", "scripted", "task", 0, "", {})]
    assert comparisons(Experiment(), design(), shuffled) == comparisons(Experiment(), design(), run)


def test_a_matrix_is_in_label_order_and_corrected():
    matrix = design(models=["z", "a"], injectors=["drop", "alias"], arms=["baseline", "repair", "fak"])
    episodes = {(i, arm): REPAIRED[arm != "baseline"] for i in matrix.injectors for arm in matrix.arms}

    def run(count):
        done = [TrialSummary("t", m, "task", n + 1, "", episodes) for m in "az" for n in range(count)]
        return comparisons(Experiment(), matrix, done)

    found = run(17)
    labels = [(c.model, c.injector, c.arms[1]) for c in found]
    assert labels[:3] == [("z", "drop", "repair"), ("z", "drop", "fak"), ("z", "alias", "repair")]
    assert found[0].turn_delta.p_value < 0.05
    assert found[0].turn_delta.p_adjusted == pytest.approx(8 * found[0].turn_delta.p_value)
    assert {c.verdict for c in found} == {"inconclusive"}
    assert {c.verdict for c in run(17 + found[0].more_pairs)} == {"difference"}
