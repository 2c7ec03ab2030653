import random

import pytest

from abrun.analysis.summary import analysed
from benchmarks.simulated import clean_episode, compare, design, episode, header, trials

SAVED, EVEN = (episode(7), episode(6)), (episode(6), episode(6))
FAILED = episode(3, completed=False, recovered=False)


def until(pairs, instances=1, clean=(), **matrix):
    return analysed(header(design(instances, **matrix), until_decided=True), trials(pairs, instances, clean))


@pytest.mark.parametrize("seed", range(6))
def test_a_run_that_stopped_has_its_finding(seed):
    rng = random.Random(seed)
    pairs = [(episode(rng.randint(5, 10), completed=rng.random() < 0.8), episode(6)) for _ in range(200)]
    (found,) = until(pairs).comparisons
    assert found.decided_at == len(found.trials) < 200
    assert "difference" in (found.verdict, found.completion_verdict)
    assert [found] == until(pairs[: found.decided_at]).comparisons


def test_trials_after_a_gap_are_left_out():
    first, _, *rest = trials([SAVED] * 100)
    assert analysed(header(until_decided=True), [*rest, first]).comparisons[0].pairs == 1


def test_a_rule_that_never_stopped_gives_no_finding():
    assert compare([SAVED] * 30).verdict == "difference"
    found = compare([SAVED] * 30, until_decided=True)
    assert (found.verdict, found.decided_at, found.anytime_valid) == ("inconclusive", None, True)
    assert found.turn_delta.low < 0
    assert until([EVEN] * 100).comparisons[0].decided_at is None


def test_it_waits_for_the_harm_that_the_fix_undoes():
    result = until([SAVED] * 100)
    assert [harm.verdict for harm in result.harms] == ["difference", "inconclusive"]
    assert result.comparisons[0].decided_at == 48


def test_it_does_not_wait_for_a_harm_that_is_not_there():
    slow = [(clean_episode(7), clean_episode(6))] * 100
    assert until([SAVED] * 100, clean=slow).comparisons[0].decided_at == 40


@pytest.mark.parametrize(
    ("faulted", "verdict"),
    [(FAILED, "completion_verdict"), (episode(6, repeated_writes=["book"]), "repeated_writes_verdict")],
)
def test_one_arm_stops_on_its_harm(faulted, verdict):
    (harm,) = until([(faulted, faulted)] * 100, arms=["baseline"]).harms
    assert (harm.decided_at, getattr(harm, verdict)) == (9, "difference")


def test_the_turn_cap_decides_nothing():
    capped = episode(7, outcome="turn_cap", completed=False)
    assert until([(capped, episode(6))] * 100).comparisons[0].decided_at is None


def test_a_generous_cap_costs_no_trials():
    stops = [until([SAVED] * 100, max_turns=cap).comparisons[0].decided_at for cap in (8, 12, 200)]
    assert stops[0] < stops[1] == stops[2]


def test_repeats_of_an_instance_are_not_paid_for():
    (found,) = until([SAVED] * 100, 5).comparisons
    assert (found.verdict, found.decided_at) == ("inconclusive", 5)
    assert until([SAVED] * 100, 60).comparisons[0].verdict == "difference"
