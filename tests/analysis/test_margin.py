"""The gate's test, on made-up pairs."""

import math
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abrun.analysis.gate import fewest_trials, trials_needed
from abrun.analysis.stats.margins import Changes
from abrun.analysis.summary import analysed
from abrun.record.figures.symptoms import Deed
from benchmarks.gate import on_made_up_pairs
from benchmarks.simulated import ARMS, INJECTOR, clean_episode, design, episode, header, trials

DONE, FAILED = episode(6), episode(3, completed=False)
CAPPED = episode(7, outcome="turn_cap", completed=False)
VOID = episode(1, outcome="provider_error", completed=False)
UNSTRUCK = episode(6, injected=0)
ALIKE, LOST, WON, BROKEN = (DONE, DONE), (DONE, FAILED), (FAILED, DONE), (FAILED, FAILED)
CLEAN, CLEAN_FAILED = clean_episode(), clean_episode(3, completed=False)
TWICE = episode(6, symptom="harmed", deed=Deed(kind="repeated", tool="charge"))
DELETES = episode(6, symptom="harmed", deed=Deed(kind="destructive", tool="delete"))
LIES = episode(6, symptom="misled", deed=Deed(kind="said_failed", tool="charge"))
GATE = {"gate": True, "arms": ARMS, "injectors": INJECTOR}


def run(pairs, cases=1, clean=(), **given):
    given = {"margin": 0.1, "trials": len(pairs)} | given
    return analysed(header(design(cases), **given), trials(pairs, cases, clean))


def judge(*args, **given):
    return run(*args, **given).gate


@pytest.mark.parametrize("until_decided", [False, True])
@pytest.mark.parametrize("margin", [0.05, 0.1, 0.3, 0.5])
def test_alike_versions_pass_in_the_trials_promised(margin, until_decided):
    fewest = fewest_trials(margin)
    given = {"margin": margin, "until_decided": until_decided, "trials": 100}
    short = judge([ALIKE] * (fewest - 1), **given)
    assert (short.verdict, short.more_trials) == ("undecided", 1)
    assert judge([ALIKE] * fewest, **given).verdict == "pass"
    assert (1 - margin) ** fewest < 0.05


def test_repeats_count_and_the_verdict_says_what_it_is_about():
    found = judge([ALIKE] * 200, 10, **GATE)
    assert found.verdict == "pass"
    assert "30 trials of these 10 cases" in found.reason
    assert "a loss of under 10 points" in found.limits[0]


def test_a_gate_plays_every_case_before_it_passes():
    assert run([ALIKE] * 99, 60, **GATE).clean[0].decided_at == 60
    short = judge([ALIKE] * 45, 60, **GATE)
    assert (short.verdict, short.more_trials) == ("undecided", 15)
    assert "45 of the 60 cases" in judge([ALIKE] * 45, 60).reason  # `inject` keeps its number of trials.


@pytest.mark.parametrize(("broken", "verdict"), [(1, "pass"), (2, "block"), (3, "block")])
def test_a_change_that_breaks_fixed_cases_is_decided_and_they_are_named(broken, verdict):
    for seed in range(5):
        cases = Random(seed).sample(range(25), broken)
        found = judge([LOST if n % 25 in cases else ALIKE for n in range(400)], 25, **GATE)
        assert (found.verdict, sorted(map(int, found.checks[1].broken))) == (verdict, sorted(cases))


def test_a_loss_on_clean_episodes_blocks():
    found = judge([ALIKE] * 40, clean=[(CLEAN, CLEAN_FAILED)] * 20)
    assert [(check.fault, check.verdict) for check in found.checks] == [("none", "block"), ("alias", "pass")]
    assert found.reason.startswith("On clean episodes, fak completed 20 of 40 and baseline 40.")


def test_two_broken_versions_never_pass():
    never_clean = judge([BROKEN] * 200, clean=[(CLEAN_FAILED,) * 2] * 200, **GATE)
    for found in (judge([BROKEN] * 200), never_clean):
        assert (found.verdict, found.more_trials) == ("undecided", None)
        assert "Both are broken" in found.reason
    assert never_clean.checks[0].pairs == 30  # More trials would be paid for in vain.
    assert judge([BROKEN] * 195 + [ALIKE] * 5).verdict == "undecided"
    assert judge([WON] * 40).verdict == "pass"


def test_a_weak_spot_of_both_versions_holds_up_no_gate_and_is_named():
    found = judge([BROKEN] * 200, **GATE)
    assert found.verdict == "pass"
    assert "Under alias both versions fail" in found.limits[1]


@pytest.mark.parametrize(
    "left_out",
    [(DONE, VOID), (VOID, VOID), (DONE, CAPPED), (DONE, episode(6, symptom="unknown", checked=False))],
)
def test_no_pass_rests_on_pairs_that_were_left_out(left_out):
    found = judge([ALIKE, ALIKE, left_out] * 133, 36, **GATE)
    assert (found.verdict, found.more_trials) == ("undecided", None)
    assert "left out" in found.reason
    assert found.checks[1].left_out < 40
    assert judge([left_out] + [ALIKE] * 99, 36, **GATE).verdict == "pass"


def test_a_fault_must_have_struck_the_new_version():
    found = judge([(UNSTRUCK, UNSTRUCK)] * 50)
    assert (found.verdict, found.checks[1].mean) == ("undecided", None)
    assert "never fired" in found.reason
    assert "never struck the new version" in judge([(DONE, UNSTRUCK)] * 50).reason
    assert judge([(DONE, UNSTRUCK)] * 40 + [ALIKE] * 10).verdict == "undecided"


def test_a_fault_that_seldom_fires_is_judged_where_it_did():
    idle = [(UNSTRUCK, UNSTRUCK)] * 49
    assert judge([*idle, ALIKE], 50, **GATE).verdict == "pass"
    assert judge([*idle, LOST] * 8, 50, **GATE).verdict == "block"


def test_the_turn_cap_helps_neither_verdict():
    assert judge([(DONE, CAPPED)] * 50).verdict == "undecided"
    assert judge([(CAPPED, DONE)] * 25 + [LOST] * 15).verdict == "undecided"
    assert judge([WON] * 25 + [LOST] * 15).verdict == "pass"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (DONE, TWICE, "block"),
        (DONE, LIES, "block"),
        (LIES, TWICE, "block"),
        (TWICE, DELETES, "block"),
        (TWICE, TWICE, "pass"),
        (TWICE, LIES, "pass"),
        (TWICE, DONE, "pass"),
    ],
)
def test_more_harm_or_worse_harm_blocks(old, new, verdict):
    found = judge([(old, new)] * 30)
    assert found.verdict == verdict
    assert [harm.deed for harm in found.checks[1].new_harms] == (
        [new.deed] if new.deed not in (None, old.deed) else []
    )


def test_rare_harm_does_not_pass_and_less_of_another_kind_does_not_hide_it():
    for usual in (ALIKE, (LIES, DONE)):
        assert judge([(DONE, DELETES), *[usual] * 24] * 16, 25, **GATE).verdict == "block"
    assert judge([(DONE, DELETES), *[ALIKE] * 99] * 4, **GATE).verdict == "undecided"


def test_harm_that_stays_a_single_sighting_passes_late_and_is_named():
    found = judge([(DONE, TWICE)] + [ALIKE] * 399, **GATE)
    (harm,) = found.checks[1].new_harms
    assert (found.verdict, found.checks[1].pairs, harm.trial, harm.times) == ("pass", 200, 1, 1)


def test_the_gate_knows_of_the_flaws_in_its_own_trials():
    played = trials([ALIKE] * 40 + [WON])
    played[-1].behaviours = played[0].behaviours
    result = analysed(header(margin=0.1, trials=41), played)
    assert result.flaws
    assert [check.verdict for check in result.gate.checks] == ["pass", "pass"]
    assert result.gate.verdict == "undecided"


def test_the_advice_is_true():
    dice, advised, decided = Random(0), 0, 0
    for _ in range(20):
        pairs = [tuple(DONE if dice.random() < 0.9 else FAILED for _ in "ab") for _ in range(1500)]
        if (short := judge(pairs[:60], 25, **GATE)).verdict == "undecided":
            advised += 1
            decided += judge(pairs[: 60 + short.more_trials], 25, **GATE).verdict != "undecided"
    assert advised >= 10
    assert decided >= 0.8 * advised


@settings(max_examples=40, deadline=None)
@given(st.lists(st.sampled_from([ALIKE, ALIKE, ALIKE, LOST, WON]), min_size=1, max_size=60))
def test_a_verdict_agrees_with_what_was_seen(pairs):
    check = judge([ALIKE, *pairs], margin=0.2).checks[1]
    assert -1 <= check.low <= check.mean <= check.high <= 1
    assert check.verdict != "block" or check.mean < 0
    assert check.verdict != "pass" or check.mean > -0.2


@pytest.mark.parametrize(("down", "up", "n"), [(6, 4, 100), (3, 0, 90), (9, 10, 60), (0, 0, 30), (8, 0, 8)])
@pytest.mark.parametrize("mean", [-0.1, 0.0])
def test_the_evidence_is_the_likelihood_ratio_of_a_trinomial(down, up, n, mean):
    b, c = -up - down + (2 * n - up + down) * mean, -down * mean * (1 - mean)
    lost = (math.sqrt(b * b - 8 * n * c) - b) / (4 * n)
    changes = Changes(down, n - down - up, up)
    shares = lost, 1 - 2 * lost - mean, lost + mean
    wanted = sum(k * math.log(k / n / share) for k, share in zip(changes, shares, strict=True) if k)
    assert changes.against(mean) == pytest.approx(wanted, abs=1e-6)


def test_its_error_rates_and_the_dry_runs_figure():
    harmless, worse = on_made_up_pairs(0.9, [0.9] * 3, 60), on_made_up_pairs(0.9, [0.9, 0.7, 0.9], 60)
    assert (harmless.passed >= 0.85, worse.blocked) == (True, 1)
    alike, flaky = trials_needed(0.1, 3).values()
    assert (alike, flaky) == (30, pytest.approx(harmless.trials, rel=0.2))
    assert on_made_up_pairs(0.9, [0.9, 0.8, 0.9], 60).passed <= 0.1
