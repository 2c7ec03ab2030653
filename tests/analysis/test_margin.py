import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abrun.analysis.gate import fewest_trials, gate, trials_needed
from abrun.analysis.stats.margins import MarginTest
from abrun.analysis.summary import analysed
from benchmarks.gate import real_run, verdicts
from benchmarks.simulated import clean_episode, design, episode, header, trials

DONE, FAILED = episode(6), episode(3, completed=False)
CAPPED = episode(7, outcome="turn_cap", completed=False)
ALIKE, LOST, WON, BROKEN = (DONE, DONE), (DONE, FAILED), (FAILED, DONE), (FAILED, FAILED)
CLEAN, CLEAN_FAILED = clean_episode(), clean_episode(3, completed=False)


def run(pairs, cases=1, clean=(), **settings):
    settings = {"margin": 0.1, "trials": len(pairs)} | settings
    return analysed(header(design(cases), **settings), trials(pairs, cases, clean))


def judge(*args, **settings):
    return run(*args, **settings).gate


@pytest.mark.parametrize("until_decided", [False, True])
@pytest.mark.parametrize("margin", [0.05, 0.1, 0.3, 0.5])
def test_alike_versions_pass_in_the_trials_promised(margin, until_decided):
    fewest = fewest_trials(margin, until_decided)
    settings = {"margin": margin, "until_decided": until_decided, "trials": 100}
    short = judge([ALIKE] * (fewest - 1), **settings)
    assert (short.verdict, short.more_trials) == ("undecided", 1)
    assert judge([ALIKE] * fewest, **settings).verdict == "pass"
    assert (1 - margin) ** fewest < 0.05


def test_the_trials_for_flaky_versions_are_about_enough():
    alike, flaky = trials_needed(0.1, 1).values()
    assert alike == 30
    assert 0.78 < verdicts(0.95, 0.95, flaky, 400)["pass"] < 0.92


@pytest.mark.parametrize("until_decided", [False, True])
def test_a_pass_needs_cases_and_not_repeats(until_decided):
    few = judge([ALIKE] * 200, 10, until_decided=until_decided)
    assert (few.verdict, few.more_trials) == ("undecided", 20)
    assert "at least 30 different cases" in few.reason
    assert judge([ALIKE] * 40, 30, until_decided=until_decided).verdict == "pass"


def test_a_short_run_is_judged_only_at_its_end():
    assert judge([ALIKE] * 31, until_decided=True, trials=33).verdict == "undecided"


def test_a_loss_on_clean_episodes_blocks():
    found = judge([ALIKE] * 40, clean=[(CLEAN, CLEAN_FAILED)] * 20)
    assert [(check.fault, check.verdict) for check in found.checks] == [("none", "block"), ("alias", "pass")]
    assert found.verdict == "block"
    assert found.reason.startswith("On clean episodes, fak completed 20 of 40 and baseline 40.")


def test_two_broken_versions_never_pass():
    for found in (judge([BROKEN] * 200), judge([BROKEN] * 200, clean=[(CLEAN_FAILED,) * 2] * 200)):
        assert (found.verdict, found.more_trials) == ("undecided", None)
        assert "Both are broken" in found.reason
    assert judge([BROKEN] * 195 + [ALIKE] * 5).verdict == "undecided"
    assert judge([WON] * 40).verdict == "pass"


def test_a_fault_that_never_fired_is_no_pass():
    found = judge([(episode(6, injected=0),) * 2] * 50)
    assert (found.verdict, found.checks[1].mean) == ("undecided", None)
    assert "never fired" in found.reason


def test_the_turn_cap_helps_neither_verdict():
    assert judge([(DONE, CAPPED)] * 50).verdict == "undecided"
    assert judge([(CAPPED, DONE)] * 25 + [LOST] * 15).verdict == "undecided"
    assert judge([WON] * 25 + [LOST] * 15).verdict == "pass"


def test_a_run_that_cannot_be_trusted_does_not_pass():
    result = run([ALIKE] * 40)
    result.flaws = ["The check is flaky."]
    assert gate(result).verdict == "undecided"


def test_the_gate_knows_of_the_flaws_in_its_own_trials():
    played = trials([ALIKE] * 40 + [WON])
    played[-1].behaviours = played[0].behaviours
    result = analysed(header(margin=0.1, trials=41), played)
    assert result.flaws
    assert [check.verdict for check in result.gate.checks] == ["pass", "pass"]
    assert result.gate.verdict == "undecided"


@given(
    st.lists(st.sampled_from([ALIKE, ALIKE, ALIKE, LOST, WON]), min_size=1, max_size=60), st.integers(1, 40)
)
def test_the_limits_agree_with_the_verdict(pairs, cases):
    check = judge([ALIKE, *pairs], cases, margin=0.2).checks[1]
    assert -1 <= check.low <= check.mean <= check.high <= 1
    assert (check.verdict == "block") == (check.high < -0.2)
    assert check.verdict != "pass" or check.low > -0.2


@pytest.mark.parametrize(("wins", "losses", "n"), [(4, 6, 100), (0, 3, 90), (10, 9, 60)])
def test_on_wins_and_losses_it_is_tangos_test(wins, losses, n):
    limit = MarginTest(1, 0.05, counts={1: wins, -1: losses, 0: n - wins - losses}).limit()
    b, c = -wins - losses + (2 * n - wins + losses) * limit, -losses * limit * (1 - limit)
    lost = (math.sqrt(b * b - 8 * n * c) - b) / (4 * n)
    score = (wins - losses - n * limit - 0.25) / math.sqrt(n * (2 * lost + limit * (1 - limit)))
    assert score == pytest.approx(1.6449, abs=1e-3)


def test_its_error_rates():
    assert verdicts(0.95, 0.95, 100, 500)["pass"] >= 0.85
    assert verdicts(0.95, 0.65, 100, 500)["block"] >= 0.94
    for options in ({}, {"cases": 40}, {"until_decided": True}):
        found = verdicts(0.95, 0.85, 100, 300, **options)
        assert max(found["pass"], found["block"]) <= 0.07


def test_through_the_runner():
    alike, worse = real_run(1, 1, until_decided=True), real_run(1, 0, until_decided=True)
    assert (alike.exit_status, alike.trials_done) == (0, 36)
    assert (worse.exit_status, worse.trials_done) == (4, 8)
    assert real_run(0, 0, trials=40).exit_status == 5
