import random

import pytest

from abrun.analysis.contrasts import comparisons
from abrun.analysis.stopping import Stopper
from abrun.record.trials import TrialSummary
from abrun.settings import Experiment
from benchmarks.simulated import compare, design, episode, trials

UNTIL = Experiment(until_decided=True)
SAVED, EVEN = (episode(7), episode(6)), (episode(6), episode(6))


def stops_after(run, matrix=None, experiment=UNTIL):
    stopper = Stopper(experiment, matrix or design())
    for count, trial in enumerate(run, 1):
        stopper.add(trial)
        if stopper.decided("scripted", "task"):
            return count
    return None


@pytest.mark.parametrize("seed", range(8))
def test_the_analysis_stops_where_the_run_did(seed):
    rng = random.Random(seed)
    run = trials((episode(rng.randint(5, 10), completed=rng.random() < 0.8), episode(6)) for _ in range(200))
    (found,) = comparisons(UNTIL, design(), run)
    assert found.decided_at == stops_after(run) == len(found.trials)
    assert "difference" in (found.verdict, found.completion_verdict)
    assert [found] == comparisons(UNTIL, design(), run[: found.decided_at])


def test_trials_count_in_their_own_order():
    first, *rest = trials([SAVED] * 100)
    controls = TrialSummary("c", "scripted", "task", 0, "", {})
    assert stops_after([controls, *reversed(rest), first]) == 101
    assert comparisons(UNTIL, design(), [first, *rest[1:]])[0].pairs == 1


def test_a_rule_that_never_stopped_gives_no_finding():
    assert compare([SAVED] * 30).verdict == "difference"
    found = compare([SAVED] * 30, until_decided=True)
    assert (found.verdict, found.decided_at, found.anytime_valid) == ("inconclusive", None, True)
    assert found.turn_delta.low < 0


def test_an_arm_that_never_completes_stops_the_run():
    assert stops_after(trials([(episode(12, completed=False), episode(6))] * 100)) == 10


def test_a_tighter_cap_decides_sooner():
    run = trials([SAVED] * 100)
    assert stops_after(run, experiment=Experiment(until_decided=True, max_turns=8)) < stops_after(run) == 40


def test_a_matrix_needs_more_evidence_and_every_comparison():
    assert stops_after(trials([SAVED] * 100), design(models=["scripted", "other"])) > 40
    run = trials([SAVED] * 100)
    for trial in run:
        trial.episodes["alias", "same"] = SAVED[0]
    assert stops_after(run, design(arms=["baseline", "fak", "same"])) is None
    assert stops_after(trials([EVEN] * 100)) is None


def test_repeats_of_an_instance_are_not_paid_for():
    assert stops_after(trials([SAVED] * 100, 5), design(5)) == 5
    found = compare([SAVED] * 100, 5, until_decided=True)
    assert (found.verdict, found.decided_at, found.more_instances) == ("inconclusive", 5, 35)
    assert compare([SAVED] * 100, 60, until_decided=True).verdict == "difference"
